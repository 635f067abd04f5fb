"""One way to wait for another thread, for callers that block and for callers that await."""

from collections.abc import Callable, Generator
from contextlib import suppress
from time import monotonic
from typing import Any, TypeVar

from decision.core import threads

T = TypeVar("T")

_ABANDONED = object()


class Pending:
    """A result that is either delivered or abandoned, whichever comes first."""

    __slots__ = ("_bell", "_fate", "_notify", "deadline")

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self._fate: dict[None, Any] = {}
        self._notify: Callable[[], object] | None = None
        self._bell = threads.Lock()
        self._bell.acquire()

    @property
    def settled(self) -> bool:
        return bool(self._fate)

    @property
    def result(self) -> Any:
        return self._fate[None]

    def deliver(self, result: object) -> bool:
        """False if the caller has given up. Called at most once."""
        if self._fate.setdefault(None, result) is _ABANDONED:
            return False
        self._bell.release()
        if self._notify is not None:
            with suppress(RuntimeError):  # The caller's loop has closed.
                self._notify()
        return True

    def abandon(self) -> bool:
        """False if the result is already there."""
        return self._fate.setdefault(None, _ABANDONED) is _ABANDONED

    def block(self) -> None:
        self._bell.acquire(True, max(self.deadline - monotonic(), 0))

    async def suspend(self) -> None:
        import asyncio  # Here, since a layer in OFF needs none of it.

        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:  # Trio's or Twisted's, say.
            self.block()
            return
        woken: asyncio.Future[None] = loop.create_future()

        def wake() -> None:
            if not woken.done():
                woken.set_result(None)

        self._notify = lambda: loop.call_soon_threadsafe(wake)
        if not self.settled:
            timer = loop.call_later(self.deadline - monotonic(), wake)
            try:
                await woken
            finally:
                timer.cancel()


Steps = Generator[Pending, None, T]
"""Logic that yields whatever it has to wait for. It is closed if the caller is interrupted."""


def run_blocking(steps: Steps[T]) -> T:
    try:
        while True:
            next(steps).block()
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    finally:
        steps.close()


async def run_awaiting(steps: Steps[T]) -> T:
    try:
        while True:
            await next(steps).suspend()
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    finally:
        steps.close()


def on_event_loop() -> bool:
    import asyncio

    with suppress(RuntimeError):
        return bool(asyncio.get_running_loop())
    return False
