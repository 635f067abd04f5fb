"""Builders and a Hypothesis strategy for OpenAI-style conversations."""

import json

from hypothesis import strategies as st

from decision.agents.messages import injected

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 400}}


def system(text="You are an agent."):
    return {"role": "system", "content": text}


def user(content="Do the task."):
    return {"role": "user", "content": content}


def assistant(text):
    return {"role": "assistant", "content": text}


def tool_call(call_id, name, /, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": call_id, "type": "function", "function": function}


def batch(label, *results, name="search"):
    """An assistant's message with a call for each result, and then the results."""
    ids = [f"{label}-{number}" for number in range(len(results))]
    return [
        {"role": "assistant", "content": None, "tool_calls": [tool_call(i, name) for i in ids]},
        *(
            {"role": "tool", "tool_call_id": i, "content": result}
            for i, result in zip(ids, results, strict=True)
        ),
    ]


def calls_match_results(messages):
    calls = [call["id"] for message in messages for call in message.get("tool_calls") or ()]
    return sorted(calls) == sorted(m["tool_call_id"] for m in messages if m["role"] == "tool")


def holds(view, messages):
    """Whether these very messages are all in the view."""
    return {id(message) for message in messages} <= {id(message) for message in view}


_texts = st.builds(str.__mul__, st.sampled_from(["word ", "进度", "😀", '"\n']), st.integers(1, 80))


@st.composite
def conversations(draw):
    messages = [system(), user()]
    for label in range(draw(st.integers(0, 20))):
        results = draw(st.lists(_texts, min_size=1, max_size=3))
        call, *answers = batch(label, *results)
        choices = [
            [call, *answers],
            [call, *answers],
            [call, assistant("One moment."), *answers],
            [call, user("Hurry."), *answers],
            batch(label, *results, name="load_skill"),
            batch(label, [IMAGE]),
            [assistant(results[0])],
            [user(results[0])],
            [injected(results[0])],
            [system("Be brief.")],
        ]
        messages += draw(st.sampled_from(choices))
    return messages
