"""Recovery from HTTP 413: a limit on a request's bytes, which no token count foresees."""

from collections.abc import Collection, Sequence
from math import inf
from typing import Any

from decision.agents.hosts import Host, awaiting, blocking, finish
from decision.agents.json_text import compact, utf8_size
from decision.agents.messages import (
    SKILL_TOOLS,
    SYSTEM_ROLES,
    Message,
    Turn,
    calls_any,
    injected,
    media_count,
    newest_that_fit,
    newest_turn,
    split_turns,
)
from decision.agents.replies import Model
from decision.agents.run import Run

_NOTE = injected("Earlier steps are left out to fit a limit on the request's size.")


class BodyLimit:
    """Sends messages to a model, and after a 413 once more, smaller.

    The limit is unknown and there is one more try, so the resend is no larger than a request
    that has got through; if none has, it holds only what must stay. A 413 never reaches the
    caller, whose failover or breaker would hold it against the provider.
    """

    def __init__(
        self, model: Model, *, run: Run | None = None, skill_tools: Collection[str] = SKILL_TOOLS
    ) -> None:
        self._model = model
        self._run = run or Run()
        self._skill_tools = skill_tools
        self._accepted_bytes = 0
        self._refused_bytes = inf

    def send(self, messages: Sequence[Message]) -> Any:
        """The model's response. Raises `Incomplete` if nothing can go or it is refused again."""
        return finish(self._send(blocking, messages))

    async def asend(self, messages: Sequence[Message]) -> Any:
        return await self._send(awaiting, messages)

    async def _send(self, host: Host, messages: Sequence[Message]) -> Any:
        split_turns(messages)  # Refuses what is no message, and says why.
        size = body_size(messages)
        if size < self._refused_bytes:  # A larger one is known to be refused, and is not sent.
            try:
                return await self._try(host, messages, size)
            except _RefusedError:
                pass
        smaller = reduce_body(messages, self._accepted_bytes, skill_tools=self._skill_tools)
        if (smaller_size := body_size(smaller)) >= self._refused_bytes:
            self._run.end(
                "REQUEST_TOO_LARGE",
                f"{self._refused_bytes} bytes of messages were refused with HTTP 413, "
                "and what must stay is no smaller",
            )
        try:
            return await self._try(host, smaller, smaller_size)
        except _RefusedError:
            self._run.end(
                "REQUEST_TOO_LARGE",
                f"HTTP 413 again, after reducing the messages from {size} to {smaller_size} bytes",
            )

    async def _try(self, host: Host, messages: Sequence[Message], size: int) -> Any:
        try:
            response = await self._run.call_through(host, self._model, messages)
        except Exception as error:
            if not is_too_large(error):
                raise
            self._refused_bytes = size
            if self._accepted_bytes >= size:  # The limit has been lowered.
                self._accepted_bytes = 0
            raise _RefusedError from None
        self._accepted_bytes = max(self._accepted_bytes, size)
        return response


class _RefusedError(Exception):
    pass


def is_too_large(error: BaseException) -> bool:
    """Whether an error of the `openai` SDK, httpx, requests, aiohttp or urllib is a 413."""
    holders = (error, getattr(error, "response", None))
    return any(getattr(h, name, None) == 413 for h in holders for name in ("status_code", "status"))


def body_size(messages: Sequence[Message]) -> int:
    """The bytes of the messages as compact UTF-8 JSON."""
    return utf8_size(compact(messages))


def reduce_body(
    messages: Sequence[Message], max_bytes: int, *, skill_tools: Collection[str] = SKILL_TOOLS
) -> list[Message]:
    """The messages without their oldest steps: at most `max_bytes`, if what must stay allows.

    System and user messages, media, skill results with their whole tool batch, and the newest
    turn always stay.
    """
    size = body_size(messages)
    if size <= max_bytes:
        return list(messages)
    turns = split_turns(messages)
    steps = [
        i for i in range(newest_turn(turns)) if not any(_stays(m, skill_tools) for m in turns[i])
    ]

    def without(old: list[int], note: Turn) -> list[Message]:
        replaced = {i: note if i == old[0] else [] for i in old}
        return [message for i, turn in enumerate(turns) for message in replaced.get(i, turn)]

    room = max_bytes - body_size(without(steps, [_NOTE]))
    # In a list, a turn's two brackets become one comma.
    kept = newest_that_fit(steps, lambda i: body_size(turns[i]) - 1, room)
    old = steps[: len(steps) - len(kept)]
    noted = without(old, [_NOTE])
    return noted if body_size(noted) < size else without(old, [])


def _stays(message: Message, skill_tools: Collection[str]) -> bool:
    return (
        message["role"] in (*SYSTEM_ROLES, "user")
        or media_count(message) > 0
        or calls_any(message, skill_tools)
    )
