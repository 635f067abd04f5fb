"""Counts the CPU time of a runner's calls, with what they use on the event loop and its threads."""

import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from time import thread_time
from typing import Any

from decision.core.threads import real_ident

current: ContextVar["Meter | None"] = ContextVar("meter", default=None)


class Meter:
    """Made on the runner's thread."""

    def __init__(self) -> None:
        self._clock, self._mark, self._lent = _own_clock(), thread_time(), 0.0
        self._helping: dict[int | None, float] = {}

    def lap(self) -> float:
        """The seconds used since the last lap."""
        before, self._mark = self._mark, thread_time() + self._lent
        return max(self._mark - before, 0)

    def skip(self, seconds: float) -> None:
        """Ends a lap that took at most so long. Asking the system costs more than a quick rule."""
        self._mark += seconds

    def peek(self) -> float:
        """The same so far, from any thread. It is 0 where one thread cannot tell of another."""
        running = {**self._helping, self._clock: self._mark - self._lent}
        with suppress(OSError):  # The thread has ended.
            return sum(time.clock_gettime(c) - at for c, at in running.items() if c is not None)
        return 0

    def run(self, work: Callable[..., object], *arguments: Any) -> None:
        """For another thread that works for the call."""
        clock = _own_clock()
        self._helping[clock] = started = thread_time()
        try:
            work(*arguments)
        finally:
            self._helping.pop(clock, None)
            self._lent += thread_time() - started


def _own_clock() -> int | None:
    find = getattr(time, "pthread_getcpuclockid", None)
    return None if find is None else int(find(real_ident()))
