"""A chat response as probabilities. What breaks the protocol raises `ValueError`."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from decision.core.pricing import InvalidUsageError, chat_tokens
from decision.core.questions import Boolean
from decision.core.request import Decline
from decision.core.vocabulary import Reason
from decision.providers.llm.prompts import LETTERS
from decision.providers.remote.faults import REFUSED
from decision.providers.remote.options import NO, YES, Options, Reading

NO_LOGPROBS = Decline(Reason.UNAVAILABLE, "NO_LOGPROBS")
OUTPUT_LIMIT = Decline(Reason.UNAVAILABLE, "OUTPUT_LIMIT")
REASONS_FIRST = Decline(Reason.UNAVAILABLE, "REASONS_FIRST")
LOW_LABEL_MASS = Decline(Reason.ABSTAIN, "LOW_LABEL_MASS")

# Around a label: spaces, punctuation, and the marks that raw tokenizers write for a space.
_TRIM = " \t\r\n.:()[]*\"'`▁Ġ"
# Qwen and DeepSeek, Mistral, gpt-oss, and Gemma.
_REASONING_OPENS = re.compile(r"\s*(<think|<thought|\[THINK\]|<\|channel)")
_REASONING_ENDS = re.compile(r"</think(?:ing)?>|</thought>|\[/THINK\]")
_ANSWER = re.compile(rb'"answer"\s*:\s*"((?:[^"\\]|\\.)*)"')


class _Candidate(BaseModel):
    token: str
    # Rounding can put a sure token a hair over 0. JSON has no -inf, so some servers write null.
    logprob: Annotated[float, Field(le=0.001)] | None

    @property
    def probability(self) -> float:
        return 0.0 if self.logprob is None else math.exp(min(self.logprob, 0))


class _Token(_Candidate):
    utf8: list[int] | None = Field(None, alias="bytes")
    top_logprobs: list[_Candidate] | None = None


class _Logprobs(BaseModel):
    content: list[_Token] | None = None


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: Any = None


class _Choice(BaseModel):
    # Gemini leaves it out when it has nothing to say.
    message: _Message = _Message()
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None

    @property
    def refused(self) -> bool:
        ending = self.finish_reason or ""
        return bool(self.message.refusal) or ending.startswith(("content_filter", "refusal"))

    @property
    def reasons(self) -> bool:
        message = self.message
        start = self.tokens[0].token if self.tokens else message.content or ""
        return bool(message.reasoning or message.reasoning_content or _REASONING_OPENS.match(start))

    @property
    def tokens(self) -> list[_Token]:
        return (self.logprobs and self.logprobs.content) or []


class _Response(BaseModel):
    choices: tuple[_Choice]


class _Named(BaseModel):
    # With no schema to hold it, a model writes a Score's level as a number.
    model_config = ConfigDict(coerce_numbers_to_str=True)

    answer: str
    confidence: Annotated[float, Field(ge=0, le=1, strict=True)] | None = None


def read_letter(
    response: dict[str, Any], options: Options, names: Sequence[str], min_mass: float
) -> Reading | Decline:
    """The first token's candidates, with the spellings of each label added up."""
    [choice] = _Response.model_validate(response).choices
    if choice.refused:
        return REFUSED
    silent = not choice.message.content
    # Reasoning may well begin with "A".
    if silent and choice.reasons:
        return REASONS_FIRST
    if not choice.tokens or not choice.tokens[0].top_logprobs:
        cut = choice.finish_reason == "length"
        return REASONS_FIRST if cut and (silent or choice.reasons) else NO_LOGPROBS
    labels = dict(zip(LETTERS.lower(), names, strict=False))
    if isinstance(options.question, Boolean):
        labels |= {YES: YES, NO: NO}
    weights = dict.fromkeys(options.descriptions, 0.0)
    for candidate in choice.tokens[0].top_logprobs:
        if name := labels.get(candidate.token.strip(_TRIM).lower()):
            weights[name] += candidate.probability
    if sum(weights.values()) >= min_mass:
        return Reading.of(weights)
    return REASONS_FIRST if choice.reasons else LOW_LABEL_MASS


def read_name(response: dict[str, Any], options: Options, stated: bool) -> Reading | Decline:
    """The JSON answer, with the confidence that it states or the probability of its tokens."""
    [choice] = _Response.model_validate(response).choices
    if choice.refused:
        return REFUSED
    if choice.finish_reason == "length":
        return OUTPUT_LIMIT
    named = _Named.model_validate_json(_object_in(choice.message.content or ""))
    if not stated and not choice.tokens:
        return NO_LOGPROBS
    confidence = named.confidence if stated else _probability(choice.tokens, named.answer, options)
    if named.answer not in options.descriptions or confidence is None:
        raise ValueError("not an answer to the question")
    return Reading({named.answer: confidence}, named.answer)


def spent_on_reasoning(response: dict[str, Any]) -> bool:
    """Of an answer that was cut off. One that only ran on would do so at any limit."""
    with suppress(InvalidUsageError):
        if (tokens := chat_tokens(response.get("usage"))) and tokens.reasoning:
            return True
    [choice] = _Response.model_validate(response).choices
    return choice.reasons or not choice.message.content


def _object_in(content: str) -> str:
    """Without the reasoning, code fence or prose that a server with no schema lets through."""
    answer = _REASONING_ENDS.split(content)[-1]
    return answer[answer.find("{") : answer.rfind("}") + 1]


def _probability(tokens: list[_Token], answer: str, options: Options) -> float | None:
    """The product over the tokens that spell the answer.

    Each token's own logprob is used: a grammar may force one that is not among the top candidates.
    """
    pieces = [bytes(token.utf8) if token.utf8 else token.token.encode() for token in tokens]
    # The last, since a model may have mused on the answer before it gave one.
    found = list(_ANSWER.finditer(b"".join(pieces)))
    if not found:
        return None
    start, end = found[-1].span(1)
    # The closing quote says something only where a longer name could have gone on.
    end += any(name != answer and name.startswith(answer) for name in options.descriptions)
    probability, position = 1.0, 0
    for token, piece in zip(tokens, pieces, strict=True):
        if position < end and position + len(piece) > start:
            probability *= token.probability
        position += len(piece)
    return probability
