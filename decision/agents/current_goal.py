"""Which of a conversation's requests the agent is working on now."""

from collections.abc import Sequence
from typing import Any

from decision.agents.messages import Message, goal_messages, is_injected, text_of
from decision.agents.receipts import excerpt
from decision.agents.tokens import estimate_tokens

_GO_ON_TOKENS = 6  # "Please continue."


def current_goal(conversation: Sequence[Message]) -> dict[str, Any]:
    """`goal` is what the user has asked since the agent last answered.

    One that cannot stand alone also has `follows`: the request that it carries on, and the reply.
    """
    (reply, requests), *earlier = reversed(_tasks(conversation))
    found: dict[str, Any] = {"goal": [text_of(message) for message in goal_messages(requests)]}
    if earlier and _carries_on(reply, requests):
        _, origin = next((task for task in earlier if not _carries_on(*task)), earlier[-1])
        found["follows"] = {"request": excerpt(text_of(origin[0])), "reply": excerpt(reply)}
    return found


def _tasks(conversation: Sequence[Message]) -> list[tuple[str, list[Message]]]:
    """Each run of requests, with the answer that came before it."""
    tasks: list[tuple[str, list[Message]]] = [("", [])]
    answer = None
    for message in conversation:
        if message["role"] == "assistant":
            answer = None if message.get("tool_calls") else text_of(message)
        elif message["role"] == "tool":
            answer = None
        elif message["role"] == "user" and not is_injected(message):
            if answer is not None and tasks[-1][1]:
                tasks.append((answer, []))
            tasks[-1][1].append(message)
            answer = None
    return tasks


def _carries_on(reply: str, requests: list[Message]) -> bool:
    asked_back = reply.rstrip().endswith(("?", "？", "؟"))
    return asked_back or estimate_tokens(text_of(requests[0])) <= _GO_ON_TOKENS
