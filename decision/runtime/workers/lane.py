"""A SHADOW queue whose calls leave the process in batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from decision.core import gil, threads
from decision.core.call import Call
from decision.core.notes import NoteKind
from decision.core.typed_json import TypedJsonError
from decision.core.vocabulary import Reason
from decision.runtime.evaluation.evaluator import Evaluator
from decision.runtime.evaluation.records import RecordMaker
from decision.runtime.logs import cause, log
from decision.runtime.recording.recorder import Recorder
from decision.runtime.serving.jobs import CALL_BYTES, Job
from decision.runtime.serving.pacing import CpuBudget
from decision.runtime.serving.shadow import Lane
from decision.runtime.setup.plan import Candidate, Plan
from decision.runtime.threads.pool import Pool
from decision.runtime.workers.batches import MOST_BYTES, MOST_CALLS, write_call

_REST_S = 0.25
_REST_IN_A_FLUSH_S = 0.02


class Leaving(NamedTuple):
    number: int
    call: Call
    line: str


class SendingLane(Lane, ABC):
    """Its own threads take the calls. The dispatcher wakes them, at most every `linger_s`."""

    linger_s = 0.0
    behind: tuple[NoteKind, str]
    """What it notes of the calls that it samples out."""

    def __init__(
        self,
        plan: Plan,
        candidate: Candidate,
        evaluator: Evaluator,
        records: RecordMaker,
        recorder: Recorder,
        pool: Pool,
        watch: Callable[[Lane], None],
        budget: CpuBudget,
        *more: Any,
    ) -> None:
        super().__init__(evaluator, records, recorder, pool, watch, budget, *more)
        self._maker = records
        self._plan, self._candidate, self._recorder = plan, candidate, recorder
        self._policy, self._budget = candidate.declaration.policy, budget
        self._bell, self._due, self._stopped = threads.Event(), 0.0, False

    def start(self) -> None:
        """Before there is work, since Python 3.12 starts no thread for the flush at exit."""
        threads.Thread("sender", self._feed)

    def stop(self) -> None:
        self._stopped = True
        self._bell.set()

    def tick(self, now: float) -> bool:
        if self._may_be_killed():
            return True
        if self.off:
            self.abandon(begun=False)
        if calls := self.thinned - self._told:
            self._told += calls
            self.notices.lost(*self.behind, calls)
        is_busy = self._is_busy(now) or self.pacer.kept < 1
        if is_busy and (now >= self._due or self._budget.is_flushing or self.is_half_full()):
            self._due = now + self.linger_s
            self._bell.set()
        return is_busy or now < self._due or self._unwatch()

    def rest(self, now: float) -> float:
        return _REST_IN_A_FLUSH_S if self._budget.is_flushing else _REST_S

    @abstractmethod
    def _is_busy(self, now: float) -> bool:
        """At each of the dispatcher's visits."""

    @abstractmethod
    def _feed(self) -> None:
        """Until it is stopped."""

    def _take(self, most: int) -> list[Leaving]:
        """The next batch, which stays in hand until it is recorded, sent or dropped."""
        jobs: list[Job] = []
        with self._lock:
            size, most = 0, min(most, MOST_CALLS)
            while self.queue and len(jobs) < most and size < MOST_BYTES and not self.off:
                jobs.append(job := self.queue.popleft())
                self._in_hand[job[0]] = job
                size += job[3][9] + CALL_BYTES
            self.room += size
            self._taken += len(jobs)
        batch = []
        gil.be_patient(len(self.queue) < MOST_CALLS)
        for job in jobs:
            try:
                batch.append(self._leaving(job))
            except Exception as error:
                why = str(error) if isinstance(error, TypedJsonError) else cause(error)
                self.notices.lost(NoteKind.NOT_READ, why)
                self._drop([job[0]], Reason.INVALID_REQUEST)
            gil.give_way()
        return batch

    def _leaving(self, job: Job) -> Leaving:
        call = self._call_of(job)
        old = call.subject and call.question.encode(call.baseline)
        input_key = None if old is None else self._maker.input_key(call, old)
        return Leaving(job[0], call, write_call(self._plan, call, input_key))

    def _drop(self, numbers: Iterable[int], reason: Reason = Reason.DROPPED) -> None:
        """Counts those that are still in hand."""
        with self._lock:
            for number in numbers:
                if (job := self._in_hand.pop(number, None)) is not None:
                    self.skip_job(job, reason)

    def _survive(self, batch: Iterable[Leaving], error: Exception) -> None:
        log.error("%s: a batch was dropped: %s", self._candidate.declaration.title, cause(error))
        self._drop(one.number for one in batch)
