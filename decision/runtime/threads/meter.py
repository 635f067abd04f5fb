"""Counts the CPU time of a runner's calls, with what they use on the event loop and its threads."""

import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from time import thread_time
from typing import Any

from decision.core.threads import is_one_thread, real_ident

current: ContextVar["Meter | None"] = ContextVar("meter", default=None)


class Meter:
    """Made on the runner's thread."""

    def __init__(self) -> None:
        self._clock, self._mark, self._lent = _own_clock(), thread_time(), 0.0
        self._helping: dict[int, tuple[int | None, float]] = {}
        self._waits_at = 0.0

    def hand_over(self) -> None:
        """The runner is about to wait. Until it goes on, a thread that helps it may end laps."""
        self._waits_at = thread_time()

    def lap(self) -> float:
        """The seconds used since the last lap."""
        before, self._mark = self._mark, thread_time() + self._lent
        if helping := self._helping.get(real_ident()):
            self._mark += self._waits_at - helping[1]
        return max(self._mark - before, 0)

    def skip(self, seconds: float) -> None:
        """Ends a lap that took at most so long. Asking the system costs more than a quick rule."""
        self._mark += seconds

    def peek(self) -> float:
        """The same so far, from any thread. It is 0 where one thread cannot tell of another."""
        running = [*self._helping.values(), (self._clock, self._mark - self._lent)]
        with suppress(OSError):  # The thread has ended.
            return sum(time.clock_gettime(c) - at for c, at in running if c is not None)
        return 0

    def run(self, work: Callable[..., object], *arguments: Any) -> None:
        """For another thread that works for the call."""
        ident, started = real_ident(), thread_time()
        self._helping[ident] = (_own_clock(), started)
        try:
            work(*arguments)
        finally:
            self._helping.pop(ident, None)
            self._lent += thread_time() - started


def _own_clock() -> int | None:
    find = getattr(time, "pthread_getcpuclockid", None)
    return None if find is None or is_one_thread() else int(find(real_ident()))
