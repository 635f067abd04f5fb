"""One scenario's call slots in ACTIVE. A call that was given up keeps its slot until it ends."""

from collections.abc import Callable
from functools import partial

from decision.core import threads
from decision.runtime.threads.pool import Pool
from decision.runtime.threads.waiting import Pending


class Slots:
    def __init__(self, count: int, pool: Pool) -> None:
        self._free = count
        self._pool = pool
        self._lock = threads.Lock()
        self._waiting: dict[Pending, Callable[[], object]] = {}

    def submit(self, pending: Pending, ask: Callable[[], object]) -> None:
        with self._lock:
            if not self._free:
                self._waiting[pending] = ask
                return
            self._free -= 1
        self._pool.submit(partial(self._run, pending, ask), urgent=True)

    def withdraw(self, pending: Pending) -> bool:
        """True if the call never got a slot."""
        with self._lock:
            return self._waiting.pop(pending, None) is not None

    def _run(self, pending: Pending, ask: Callable[[], object]) -> None:
        while True:
            answer = None if pending.settled else ask()
            with self._lock:
                following = next(iter(self._waiting), None)
                if following is None:
                    self._free += 1
                else:
                    ask = self._waiting.pop(following)
            pending.deliver(answer)
            if following is None:
                return
            pending = following
