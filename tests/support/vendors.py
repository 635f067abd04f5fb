"""Hosted models as mocks: each is a function of a request's body, for `MockServer.reply`.

Each refuses and answers as its vendor is documented or reported to: see the page on providers.
Every model here picks the second option, with a probability of 0.9.
"""

import json
import re

from tests.support.openai_mock import Reply, completion, failure, usage

REASONING = 504
TOO_SHORT = "Could not finish the message because max_tokens or model output limit was reached."


def limit(body):
    return body.get("max_completion_tokens") or body["max_tokens"]


def by_letter(body):
    return "single letter" in body["messages"][0]["content"]


def answer(body):
    if by_letter(body):
        return "B"
    second = re.findall(r'^"(.*?)"', body["messages"][0]["content"], re.MULTILINE)[1]
    return json.dumps({"answer": second, "confidence": 0.9})


def plain(body):
    """A model that answers at once, on a server that takes everything."""
    if "top_logprobs" in body:
        return completion("B", top={"A": 0.1, "B": 0.9})
    text = answer(body)
    return completion(text, top={text: 0.9} if "logprobs" in body else None)


def refusal(parameter, message, status=400):
    reply = failure(status, message, code="unsupported_parameter")
    reply.body["error"]["param"] = parameter
    return reply


def unsupported(name):
    return refusal(name, f"Unsupported parameter: '{name}' is not supported with this model.")


def reasoned(body, **message):
    """The reasoning counts toward the limit, and comes first."""
    if limit(body) < REASONING + 20:
        spent = usage(27, limit(body), reasoning=limit(body))
        return completion("", finish="length", usage=spent, **message)
    return completion(answer(body), usage=usage(27, REASONING + 20, reasoning=REASONING), **message)


def openai_reasoning(body):
    if "max_tokens" in body:
        return unsupported("max_tokens")
    if "logprobs" in body:
        return unsupported("logprobs")
    if "temperature" in body:
        return refusal("temperature", "Unsupported value: 'temperature' does not support 0.")
    return reasoned(body)


def openai_forbidding(body):
    if "logprobs" in body:
        return failure(403, "You are not allowed to request logprobs from this model")
    if "max_tokens" not in body and "temperature" not in body and limit(body) < REASONING:
        return failure(400, TOO_SHORT)
    return openai_reasoning(body)


def openai_not_reasoning(body):
    """A newer model whose reasoning is off: it has logprobs, and takes no limit of one token."""
    if "max_tokens" in body:
        return unsupported("max_tokens")
    return failure(400, TOO_SHORT) if limit(body) < 16 else plain(body)


def azure(body):
    if body.get("top_logprobs", 0) > 5:
        message = "Invalid value for 'top_logprobs': must be less than or equal to 5."
        return refusal("top_logprobs", message)
    return plain(body)


def anthropic_ignoring(body):
    """It passes over logprobs and the schema, and fences its JSON."""
    if "temperature" in body:
        return failure(400, "`temperature` is deprecated for this model.")
    text = answer(body)
    return completion(text if by_letter(body) else f"```json\n{text}\n```\n\nIt reads so.")


def anthropic(body):
    if "minimum" in json.dumps(body.get("response_format")):
        message = "For 'number' type, properties maximum, minimum are not supported"
        return failure(400, f"output_config.format.schema: {message}")
    return anthropic_ignoring(body)


def gemini(body):
    """Errors come in a list, and only the total counts the reasoning."""
    if unknown := [name for name in ("logprobs", "top_logprobs", "seed") if name in body]:
        lines = [f'Invalid JSON payload received. Unknown name "{name}".' for name in unknown]
        error = {"code": 400, "message": "\n".join(lines), "status": "INVALID_ARGUMENT"}
        return Reply([{"error": error}], 400)
    counted = {"prompt_tokens": 27, "completion_tokens": 45, "total_tokens": 576}
    if limit(body) >= 549:
        return completion(answer(body), usage=counted)
    counted |= {"completion_tokens": 0, "total_tokens": 27 + limit(body)}
    reply = completion(None, finish="length", usage=counted)
    del reply.body["choices"][0]["message"]
    return reply


def xai(body):
    """The limit does not hold the reasoning, and logprobs are passed over."""
    counted = usage(27, min(45, limit(body)), reasoning=REASONING)
    counted["total_tokens"] += REASONING
    return completion(answer(body), usage=counted, reasoning_content="Let me see.")


def _routed(reply, host):
    reply.body["provider"] = host
    return reply


def openrouter_claude(body):
    """No host of this model has logprobs, and a host's error is passed on as text."""
    if body.get("provider") and "logprobs" in body:
        message = "No endpoints found that can handle the requested parameters."
        return Reply({"error": {"code": 404, "message": message}}, 404)
    if (reply := anthropic(body)).status == 200:
        return _routed(reply, "Anthropic")
    metadata = {"raw": json.dumps(reply.body), "provider_name": "Anthropic"}
    error = {"code": 400, "message": "Provider returned error", "metadata": metadata}
    return Reply({"error": error}, 400)


def openrouter_open_model(body):
    """Only some hosts of this model have logprobs."""
    if body.get("provider") == {"require_parameters": True}:
        return _routed(plain(body), "Second")
    return _routed(completion(answer(body)), "First")


def vllm_thinking(body):
    """With no reasoning parser, the reasoning is in the content."""
    if limit(body) < REASONING:
        return completion("<think>", top={"<think>": 1}, finish="length")
    text = '<think>Not {"answer": "billing", "confidence": 1}.</think>\n' + answer(body)
    return completion(text, top={text: 0.9} if "logprobs" in body else None)


def vllm_parsing(body):
    """The template has opened the reasoning, whose first word here looks like an option."""
    if limit(body) < REASONING:
        reply = completion("A", top={"A": 0.95, "The": 0.05}, finish="length", reasoning="A")
        reply.body["choices"][0]["message"]["content"] = None
        return reply
    text = answer(body)
    return completion(text, top={text: 0.9} if "logprobs" in body else None, reasoning="A user")


def vllm_unmarked(body):
    """The template has opened the reasoning, and no parser tells it from an answer."""
    if limit(body) < REASONING:
        return completion("Okay", top={"Okay": 0.9, "The": 0.1}, finish="length")
    return completion("Okay, the user says so.</think>\n" + answer(body))


def vllm_capped(body):
    if body.get("top_logprobs", 0) > 5:
        message = "Requested sample logprobs of 20, which is greater than max allowed: 5"
        return Reply({"object": "error", "message": message, "param": None, "code": 400}, 400)
    return plain(body)


def ollama_old(body):
    """It has no logprobs, and knows only the older name of the limit."""
    assert "max_tokens" in body
    return completion(answer(body))


def ollama_thinking(body):
    assert "max_tokens" in body
    return reasoned(body, reasoning="" if limit(body) == 1 else "Okay, the user")


def no_schemas(body):
    if "response_format" in body:
        return failure(400, "This response_format type is unavailable now")
    return completion(answer(body))


def decisions(body):
    """OpenAI's Decisions API, held to the SDK's own types for the request and the response."""
    from openai.types import Decision, DecisionCreateParams
    from pydantic import TypeAdapter

    [question] = TypeAdapter(DecisionCreateParams).validate_python(body)["questions"]
    found = {"type": question["type"], "name": None}
    if found["type"] == "predicate":
        found["probability"] = 0.1
    else:
        options = list(question.get("choices") or question["levels"])
        shares = [0.1, 0.9] + [0.0] * (len(options) - 2)
        found["confidence"] = 0.4
        found["probabilities"] = [
            {"value": option.get("value", index), "probability": share}
            | ({"label": option["label"]} if "label" in option else {})
            for index, (option, share) in enumerate(zip(options, shares, strict=True))
        ]
        found |= {"choice": options[1]["value"]} if found["type"] == "choice" else {"score": 0.9}
    counted = {
        "input_tokens": 300,
        "input_tokens_details": {"cached_tokens": 100, "cache_write_tokens": 0},
        "output_tokens": 0,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": 300,
    }
    response = {"model": body["model"], "answers": [found], "usage": counted}
    Decision.model_validate(response)
    return Reply(response)
