"""`evaluate-in: process`: a candidate's own few children, whose records the host stores."""

import sys
from contextlib import suppress
from math import inf
from time import monotonic
from typing import Any

from decision.core import threads
from decision.core.call import Call
from decision.core.notes import NoteKind
from decision.core.pipeline import Evaluation
from decision.core.results import Result
from decision.core.typed_json import loads
from decision.core.vocabulary import Reason
from decision.runtime.evaluation.evaluator import TIMED_OUT
from decision.runtime.recording.errors import tell_error
from decision.runtime.serving.pacing import CpuBudget, Pacer
from decision.runtime.setup.origins import script
from decision.runtime.workers.batches import code_of
from decision.runtime.workers.channel import Hello
from decision.runtime.workers.children import Child, ChildLostError
from decision.runtime.workers.lane import Leaving, SendingLane
from decision.runtime.workers.worker import GRACE_S, failed
from decision.store.rows import Recorded

_BATCH_S = 0.5
_FIRST_BATCH = 16
_BACKLOG_S = 2
_IDLE_S = 60
_LOOK_S = 1
_LONGEST_S = 60
_USABLE = 0.9
"""The share of its children's time that a lane plans to use."""


class _CalledOffError(Exception):
    pass


class _Seat:
    """A place in the pool, and the child that has it now."""

    child: Child | None = None

    def vacate(self) -> None:
        if (child := self.child) is not None:
            self.child = None
            child.close()


class ChildLane(SendingLane):
    """A second child starts only while the first cannot keep up. After that, calls are sampled."""

    behind = (NoteKind.CHILDREN_BEHIND, "processes")

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self._own_budget = CpuBudget(_USABLE)
        self.pacer = Pacer(self._own_budget, self._evaluator.timeout_s)
        self._seats: set[_Seat] = set()
        self._first_grace_s = GRACE_S
        self._refusal, self._refused_until, self._pause_s = "", 0.0, 1.0

    def stop(self) -> None:
        super().stop()
        for seat in self._seats.copy():
            if (child := seat.child) is not None:
                child.kill()

    def _is_busy(self, now: float) -> bool:
        self._own_budget.ends_at = self._budget.ends_at
        with self._lock:
            self._review(now)
        return bool(len(self))

    def _feed(self, seat: _Seat | None = None) -> None:
        is_extra, seat, worked_at = seat is not None, seat or _Seat(), monotonic()
        self._seats.add(seat)
        try:
            while not (self._stopped or (is_extra and monotonic() - worked_at > _IDLE_S)):
                self._bell.wait(_LOOK_S)
                self._bell.clear()
                while self.queue and not (self._may_be_killed() or self._writer.is_behind()):
                    if self.off or self._stopped:
                        break
                    self._work_off(seat)
                    worked_at = monotonic()
                if self.off:
                    seat.vacate()
        finally:
            seat.vacate()
            self._seats.discard(seat)

    def _work_off(self, seat: _Seat) -> None:
        cost_s = self.pacer.cost_s * self._policy.processes
        is_known = cost_s < inf
        batch = self._take(max(int(_BATCH_S / cost_s), 1) if is_known else _FIRST_BATCH)
        try:
            if is_known and cost_s * len(self.queue) > _BACKLOG_S * len(self._seats):
                self._add_seat()
            started, left = None, batch
            while left and (child := self._child_in(seat, len(left))):
                started = started or monotonic()  # A replacement is part of what calls cost.
                left = self._send(seat, child, left)
            if started is not None:
                self._charge((monotonic() - started) / len(batch) / self._policy.processes)
        except _CalledOffError:
            seat.vacate()
        except Exception as error:
            seat.vacate()
            self._survive(batch, error)
        self._drop(one.number for one in batch)

    def _add_seat(self) -> None:
        with self._lock:
            if len(self._seats) >= self._policy.processes:
                return
            self._seats.add(seat := _Seat())
        with suppress(RuntimeError):  # No thread can be started at exit.
            threads.Thread("sender", lambda: self._feed(seat))

    def _charge(self, cost_s: float) -> None:
        mean = self.pacer.cost_s
        self.pacer.cost_s = cost_s if mean == inf else (mean + cost_s) / 2

    def _child_in(self, seat: _Seat, calls: int) -> Child | None:
        """`None` while none can start. The pause between tries grows."""
        if seat.child is None and monotonic() >= self._refused_until:
            definition, code = self._plan.definition, code_of(self._plan, self._candidate)
            main = script(vars(sys.modules["__main__"]))
            hello = Hello(definition.name, code, definition.origins.copy(), main, sys.argv)
            try:
                seat.child = Child(self._policy.process_megabytes, self._look_up)
                seat.child.greet(hello)
                self._pause_s = 1
            except (ChildLostError, OSError) as error:
                seat.vacate()
                self._look_up()
                self._refusal = getattr(error, "strerror", None) or str(error)
                self._refused_until = monotonic() + self._pause_s
                self._pause_s = min(2 * self._pause_s, _LONGEST_S)
        if seat.child is None:
            self.notices.lost(NoteKind.CHILD_FAILED, self._refusal, calls)
        return seat.child

    def _send(self, seat: _Seat, child: Child, batch: list[Leaving]) -> list[Leaving]:
        """Gives the calls that are left for the next child."""
        left, timeout_s = dict(enumerate(batch)), self._evaluator.timeout_s
        results: dict[str, str] = {}
        grace_s = GRACE_S if child.has_answered else self._first_grace_s
        try:
            for progress in child.work([one.line for one in batch], timeout_s, grace_s):
                for note in progress.notes:
                    tell_error(self._recorder, self._candidate.declaration, *note)
                results |= progress.results
                for place, recorded in progress.finished:
                    leaving = left.pop(place)
                    if recorded is not None:
                        self._offer(leaving.call, recorded, results.get(leaving.call.id))
                        self._keep(leaving, recorded)
        except ChildLostError as lost:
            child.kill()
            self._look_up()
            self.notices.lost(NoteKind.CHILD_REPLACED, str(lost))
            for place in child.under_way():
                if lost.failure is not None and (one := left.pop(place, None)):
                    seconds = timeout_s if lost.failure is TIMED_OUT else 0
                    self._keep(one, failed(self._maker, one.call, lost.failure, seconds))
            seat.vacate()
            if not child.has_answered:
                if lost.failure in (None, TIMED_OUT):  # Its first call may be loading a model.
                    self._first_grace_s = min(2 * self._first_grace_s, _LONGEST_S)
                if len(left) == len(batch):
                    return []
        return list(left.values())

    def _offer(self, call: Call, recorded: Recorded, result: str | None) -> None:
        """For its case, which is made here, where the input still is."""
        if (offer := self._maker.offer) is not None:
            value = call.baseline
            if result is not None:
                value = Result()
                value.answer, value.error, value.differences = loads(result)
            offer(call, recorded, Evaluation(value, Reason(recorded.row.reason)))

    def _keep(self, one: Leaving, recorded: Recorded) -> None:
        with self._lock:  # So that a flush finds the call either here or with the writer.
            if self._in_hand.pop(one.number, None):
                self._writer.add(recorded)

    def _look_up(self) -> None:
        if self.off or self._stopped:
            raise _CalledOffError
