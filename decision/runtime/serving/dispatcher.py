"""The thread that keeps time. It runs no user code and never touches the database."""

from collections import deque
from collections.abc import Callable
from time import monotonic

from decision.core import threads
from decision.runtime.serving.fanout import Fanout
from decision.runtime.serving.shadow import LINGER_S, Lane
from decision.runtime.threads.pool import Pool

# Waking a thread for each call would cost the caller more than all else together.
_TICK_S = 0.005
_TICKS_BEFORE_REST = 10
_REST_S = 0.25


class Dispatcher:
    def __init__(self, pool: Pool, now_and_then: Callable[[], None]) -> None:
        self._pool = pool
        self._now_and_then = now_and_then
        self._arrived: deque[Lane | Fanout] = deque()
        self._bell = threads.Event()
        self._resting = True
        self._stopped = False

    def start(self) -> None:
        threads.Thread("dispatcher", self._run)

    def watch(self, lane: Lane | Fanout) -> None:
        self._arrived.append(lane)
        if self._resting:
            self.hurry()

    def hurry(self) -> None:
        self._bell.set()

    def stop(self) -> None:
        self._stopped = True
        self.hurry()

    def _run(self) -> None:
        lanes: list[Lane | Fanout] = []
        quiet_ticks, due = _TICKS_BEFORE_REST, 0.0
        taken, taken_at = 0, monotonic()
        while not self._stopped:
            self._bell.clear()
            now = monotonic()
            lanes += [self._arrived.popleft() for _ in range(len(self._arrived))]
            lanes = [lane for lane in dict.fromkeys(lanes) if lane.tick(now)]
            if self._pool.taken != taken or not self._pool.waiting:
                taken, taken_at = self._pool.taken, now
            elif now - taken_at > 4 * _TICK_S:
                # Every runner is stuck in some other scenario's code.
                self._pool.add_runner()
                taken_at = now
            if now >= due:
                self._now_and_then()
                due = now + _REST_S * 0.9
            quiet_ticks = 0 if lanes else quiet_ticks + 1
            idle_s = _REST_S if quiet_ticks > _TICKS_BEFORE_REST else 0
            rest_s = min(min((lane.rest(now) for lane in lanes), default=idle_s), _REST_S)
            self._resting = rest_s > LINGER_S
            self._bell.wait(_TICK_S if self._arrived else max(rest_s, _TICK_S))
