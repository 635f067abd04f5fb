"""Smaller views of a task's history. The host's own messages are never changed."""

import hashlib
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any

from decision.agents.json_text import compact, parse_strict
from decision.agents.messages import (
    SYSTEM_ROLES,
    Message,
    called_tools,
    injected,
    media_count,
    newest_turn,
    split_turns,
    text_of,
)
from decision.agents.router.task import Task

READ_TOOL = "read_tool_output"
_PREVIEW_CHARS = 200


class ToolOutputs:
    """Replaces long tool output by a reference, and gives the model a tool to read it back.

    The originals go into `store`: a dict, a `shelve`, or any mapping of the host's. The tool
    reads all that is in it, so give each task a store of its own.
    """

    def __init__(self, store: MutableMapping[str, str], *, max_chars: int = 4000) -> None:
        self._store, self._max_chars = store, max_chars

    @property
    def tool(self) -> dict[str, Any]:
        """The schema to list among a call's tools."""
        fields = {"reference": {"type": "string"}, "offset": {"type": "integer", "minimum": 0}}
        return {
            "type": "function",
            "function": {
                "name": READ_TOOL,
                "description": "Reads a tool's output that was replaced by a reference.",
                "parameters": {"type": "object", "properties": fields, "required": ["reference"]},
            },
        }

    def view(self, messages: Iterable[Message], *, keep_newest: bool = True) -> list[Message]:
        """The messages to send. The newest turn, which the model has yet to read, stays whole."""
        turns = split_turns(messages)
        newest = newest_turn(turns)
        view: list[Message] = []
        for index, turn in enumerate(turns):
            # Shortening a page that was just asked for would send the model round in circles.
            whole = index >= newest and (keep_newest or set(called_tools(turn[0])) == {READ_TOOL})
            view += turn if whole else map(self._shortened, turn)
        return view

    def read(self, arguments: str) -> str:
        """The tool's result, for the JSON arguments that the model sent. Never raises."""
        try:
            asked = parse_strict(arguments)
            text, offset = self._store[str(asked["reference"])], asked.get("offset") or 0
        except (ValueError, TypeError, KeyError):
            return compact({"error": "give a reference from this conversation, as JSON"})
        if type(offset) is not int or not 0 <= offset < len(text):
            return compact({"error": f"offset must be from 0 to {len(text) - 1}"})
        end = offset + self._max_chars
        return compact({"text": text[offset:end], "next_offset": end if end < len(text) else None})

    def _shortened(self, message: Message) -> Message:
        if message["role"] != "tool" or media_count(message):
            return message
        text = text_of(message)
        if len(text) <= self._max_chars:
            return message
        reference = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:24]
        if reference not in self._store:
            self._store[reference] = text
        note = {"reference": reference, "chars": len(text), "read_with": READ_TOOL}
        return {**message, "content": compact(note | {"start": text[:_PREVIEW_CHARS]})}


def checkpoint(
    task: Task,
    messages: Iterable[Message],
    *,
    facts: Mapping[str, Any] | None = None,
    evidence: Sequence[str] = (),
) -> list[Message]:
    """A new history that any model can take: the system messages, what is known, and the goal.

    Nothing that a model wrote is carried over, so no reasoning is.
    """
    known = {
        "facts": {**task.facts, **(facts or {})},
        "evidence": evidence,
        "verifications": task.recent_verifications,
    }
    return [
        *(message for message in messages if message["role"] in SYSTEM_ROLES),
        injected("Checkpoint of the work so far: " + compact(known)),
        {"role": "user", "content": task.goal},
    ]
