"""Reading OpenAI-style messages. Nothing here changes one."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from decision import InputError

Message = Mapping[str, Any]
Turn = list[Message]

SYSTEM_ROLES = frozenset({"system", "developer"})
SKILL_TOOLS = ("load_skill",)
INJECTED_MARK = "[Context from the application, not a request from the user]\n"

_REASONING_PARTS = ("reasoning", "thinking", "redacted_thinking")
_TEXT_PARTS = ("text", "refusal")


def injected(text: str) -> dict[str, Any]:
    """A message for memory, progress or a summary, which is never taken for the user's goal.

    It has the user's role, because such text must not gain a system message's authority.
    """
    return {"role": "user", "content": INJECTED_MARK + text}


def is_injected(message: Message) -> bool:
    return message["role"] == "user" and text_of(message).startswith(INJECTED_MARK)


def text_of(message: Message) -> str:
    """The message's text, whether its content is a string, a list of parts or absent."""
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part[part["type"]] for part in content if part["type"] in _TEXT_PARTS)


def media_count(message: Message) -> int:
    """How many images, sounds and files the message holds."""
    return sum(part["type"] not in (*_TEXT_PARTS, *_REASONING_PARTS) for part in _parts(message))


def reasoning_parts(message: Message) -> list[Any]:
    return [part for part in _parts(message) if part["type"] in _REASONING_PARTS]


def called_tools(message: Message) -> list[str]:
    calls = message.get("tool_calls") or ()
    return [call[call.get("type") or "function"]["name"] for call in calls]


def calls_any(message: Message, tools: Collection[str]) -> bool:
    return any(name in tools for name in called_tools(message))


def goal_messages(messages: Iterable[Message]) -> list[Message]:
    """The user's first request and newest one. Either alone can miss the goal ("go on")."""
    asked = [m for m in messages if m["role"] == "user" and not is_injected(m)]
    return asked[:1] + asked[1:][-1:]


def split_turns(messages: Iterable[Message]) -> list[Turn]:
    """The messages, in order, as the units that may be left out of a request.

    A message that calls tools is one unit with all of its results and whatever lies between.
    """
    turns: list[Turn] = []
    turn_of_call: dict[str, int] = {}
    for position, message in enumerate(messages):
        try:
            role = message["role"]
        except (KeyError, TypeError):
            raise InputError(
                f"message {position} is not a dict with a role: store an SDK's message "
                "as message.model_dump(exclude_none=True)"
            ) from None
        if role == "tool" and turns:
            owner = turn_of_call.get(message.get("tool_call_id", ""), len(turns))
            if owner < len(turns) - 1:
                _merge_from(turns, owner, turn_of_call)
            turns[-1].append(message)
            continue
        for call in message.get("tool_calls") or ():
            turn_of_call[call["id"]] = len(turns)
        turns.append([message])
    return turns


def newest_turn(turns: Sequence[Turn]) -> int:
    """Where the turn that the model must answer starts. Only injected messages come after it."""
    return next((i for i in reversed(range(len(turns))) if not is_injected(turns[i][0])), 0)


def newest_that_fit(turns: list[int], size: Callable[[int], int], room: float) -> list[int]:
    """The longest end of `turns` whose sizes add up to at most `room`."""
    for position in reversed(range(len(turns))):
        room -= size(turns[position])
        if room < 0:
            return turns[position + 1 :]
    return turns


def _merge_from(turns: list[Turn], owner: int, turn_of_call: dict[str, int]) -> None:
    between = [message for turn in turns[owner + 1 :] for message in turn]
    del turns[owner + 1 :]
    turns[owner] += between
    turn_of_call.update((c["id"], owner) for m in between for c in m.get("tool_calls") or ())


def _parts(message: Message) -> Sequence[Any]:
    content = message.get("content") or ()
    return () if isinstance(content, str) else content
