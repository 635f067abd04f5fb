"""The few things that are read from a model's response."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from decision import InputError, Usage
from decision.agents.messages import text_of
from decision.toolkit import InvalidUsageError, chat_tokens

Model = Callable[[list[Any]], Any]
"""A `def` or `async def` that sends messages to a model.

It returns a chat completion (an SDK's object, or a dict), or a `Reply`.
"""

# By the output limit or the window, or broken off by the server, which still answers 200.
_CUT_SHORT = ("length", "model_length", "error", "abort", "insufficient_system_resource")


@dataclass(frozen=True, slots=True)
class Reply:
    """A response's text and how it ended. A host that streams builds one itself."""

    text: str
    finish_reason: str | None = "stop"
    usage: Usage | None = None

    @property
    def cut_short(self) -> bool:
        return self.finish_reason in _CUT_SHORT

    @property
    def finished(self) -> bool:
        """Whether the model ended the text itself: not cut, filtered or calling a tool."""
        return not self.cut_short and self.finish_reason not in ("content_filter", "tool_calls")


def read_reply(response: object) -> Reply:
    """Raises `InputError` for anything but a chat completion or a `Reply`."""
    if isinstance(response, Reply):
        return response
    choices = _field(response, "choices")
    if not choices:
        raise InputError(
            f"expected a chat completion with a choice, or a Reply, not {type(response).__name__}"
        )
    message = _field(choices[0], "message")
    # Some servers end a reply that calls tools with "stop".
    ending = "tool_calls" if _field(message, "tool_calls") else _field(choices[0], "finish_reason")
    return Reply(text_of({"content": _field(message, "content")}), ending, usage_of(response))


def usage_of(response: object) -> Usage | None:
    usage = _field(response, "usage")
    if usage is None or isinstance(usage, Usage):
        return usage
    output_tokens = _field(usage, "completion_tokens")
    with suppress(InvalidUsageError):
        if counted := chat_tokens(usage):
            output_tokens = counted.output  # With reasoning that the server counts apart.
    return Usage(
        input_tokens=_field(usage, "prompt_tokens"),
        cached_input_tokens=_field(_field(usage, "prompt_tokens_details"), "cached_tokens"),
        output_tokens=output_tokens,
    )


def _field(holder: object, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
