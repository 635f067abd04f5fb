"""The one queue of a scenario with challengers. The dispatcher spreads it over their lanes.

So the caller's thread does as much for nine candidates as for one.
"""

from collections import deque
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

from decision.core import threads
from decision.core.notes import NoteKind
from decision.core.vocabulary import Reason
from decision.runtime.serving.jobs import CALL_BYTES, Job, with_chance
from decision.runtime.serving.pacing import Pacer
from decision.runtime.serving.shadow import Lane

_Skipped = tuple[str, Reason, str | None, float, int | None]
"""A call's workspace, reason, subject and time, and the place of the candidate that served it."""


class Fanout:
    """To `Intake` and the dispatcher it is a `Lane`. `rates` are the candidates' sample rates.

    `pacer` is never charged: each lane has one of its own.
    """

    def __init__(
        self,
        lanes: Sequence[Lane],
        rates: Sequence[float],
        pacer: Pacer,
        watch: Callable[[Any], None],
        now: Callable[[], float],
        may_be_killed: Callable[[], bool],
    ) -> None:
        self.lanes, self.pacer = lanes, pacer
        self.queue: deque[Job] = deque()
        self.capacity = max(lane.capacity for lane in lanes)
        self.room = self._bytes = max(lane.room for lane in lanes)
        self.never_on, self.thinned = True, 0
        self.off = self.watched = False
        self._rates, self._watch, self._now = rates, watch, now
        self._may_be_killed = may_be_killed
        self._skipped: deque[_Skipped] = deque()
        self._busy: list[Lane] = []
        self._random = Random().random
        self._lock = threads.Lock()

    def __len__(self) -> int:
        return len(self.queue) + max(map(len, self.lanes))

    def alert(self) -> None:
        self.watched = True
        self._watch(self)

    def is_half_full(self) -> bool:
        return any(lane.is_half_full(len(self.queue)) for lane in self.lanes)

    def holds_before(self, number: int) -> bool:
        with self._lock:
            self._spread_skipped()
            if self.queue and self.queue[0][0] < number:
                return True
        return any(lane.holds_before(number) for lane in self.lanes)

    def tick(self, now: float) -> bool:
        if self._may_be_killed():
            return True
        self._spread()
        self._busy = [lane for lane in self.lanes if lane.tick(now)]
        self.watched = bool(self._busy)
        if self.queue or self._skipped:  # It may have seen `watched` still set.
            self.watched = True
        return self.watched

    def rest(self, now: float) -> float:
        return min((lane.rest(now) for lane in self._busy), default=0)

    def start_over(self) -> None:
        for lane in self.lanes:
            lane.start_over()

    def abandon(self, *, begun: bool = True) -> int:
        if self.never_on and not begun:
            with self._lock:
                self.queue.clear()
        self._spread()
        return sum(lane.abandon(begun=begun) for lane in self.lanes)

    def skip(
        self, workspace: str, reason: Reason, subject: str | None, server: int | None = None
    ) -> None:
        """For all candidates but the one that served the call."""
        self._skipped.append((workspace, reason, subject, self._now(), server))
        if not self.watched:
            self.alert()
        elif len(self._skipped) > self.capacity:  # The control state is yet to be read.
            with self._lock:
                self._spread_skipped()

    def note(self, workspace: str, kind: NoteKind, key: str) -> None:
        for lane in self.lanes:
            lane.note(workspace, kind, key)

    def tell_of_drop(self, workspace: str) -> None:
        for lane in self.lanes:
            lane.notices.full(workspace, self.room > 0)

    def _spread(self) -> None:
        with self._lock:
            self._spread_skipped()
            self.room = self._bytes
            jobs = [self.queue.popleft() for _ in range(len(self.queue))]
            size = sum([job[3][9] for job in jobs]) + CALL_BYTES * len(jobs)
            coins: list[float] = []
            for place, (lane, rate) in enumerate(zip(self.lanes, self._rates, strict=True)):
                lane.off, lane.never_on = self.off, self.never_on
                own = [job for job in jobs if job[4] != place]
                fits = size <= lane.room and len(lane.queue) + len(own) <= lane.capacity
                if rate * lane.pacer.kept == 1 and fits and len(own) == len(jobs):
                    lane.room -= size
                    lane.queue.extend(own)
                elif own:
                    # One coin for all, so that their samples have the most calls in common.
                    coins = coins or [self._random() * job[3][8] for job in jobs]
                    for job, coin in zip(jobs, coins, strict=True):
                        if job[4] != place:
                            _offer(lane, rate, job, coin)

    def _spread_skipped(self) -> None:
        for _ in range(len(self._skipped)):
            workspace, reason, subject, at, server = self._skipped.popleft()
            for place, lane in enumerate(self.lanes):
                if place != server:
                    lane.skip(workspace, reason, subject, at, server)


def _offer(lane: Lane, rate: float, job: Job, coin: float) -> None:
    """`coin` is below the chance that the call had of coming this far."""
    chance = rate * lane.pacer.kept
    if coin >= chance:
        lane.thinned += coin < rate
        lane.skip_job(job, Reason.SAMPLED_OUT)
    else:
        lane.put(job if job[3][8] <= chance else with_chance(job, chance))
