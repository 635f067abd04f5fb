"""Stores cases on a thread of their own, so that neither a caller nor a record waits for one.

When it falls behind, calls are kept by a smaller chance, which their weights allow for.
"""

from collections import deque
from collections.abc import Callable
from time import monotonic, thread_time
from typing import NamedTuple

from decision.core import gil, threads
from decision.core.call import Call
from decision.core.notes import NoteKind, sentence
from decision.core.pipeline import Evaluation
from decision.core.record import Declaration
from decision.core.snapshot import InvalidRequestError
from decision.core.typed_json import TypedJsonError
from decision.runtime.evaluation.cases import CaseMaker
from decision.runtime.evaluation.records import Offer
from decision.runtime.logs import cause
from decision.runtime.recording.case_writer import CaseWriter
from decision.runtime.recording.recorder import Recorder
from decision.runtime.serving.pacing import FREE_S, CpuBudget
from decision.runtime.setup.plan import Plan
from decision.store.rows import Recorded, RecordRow

_QUEUE_BYTES = 32_000_000
_WAITING_BYTES = 1000
"""What a call takes in the queue, beside its input."""
_LINGER_S = 0.5


class _Job(NamedTuple):
    declared: Declaration
    maker: CaseMaker
    call: Call
    row: RecordRow
    made: Evaluation
    chance: float


class Capturer:
    """One for a process. Its thread starts with the first scenario that captures."""

    def __init__(self, recorder: Recorder, budget: CpuBudget) -> None:
        self._recorder, self._budget = recorder, budget
        self._writer = CaseWriter(recorder.setup, recorder.warnings)
        self._queue: deque[_Job] = deque()
        self._lock = threads.Lock()
        self._bytes = self._taken = self._offered = self._done = 0
        self._work, self._haste = threads.Event(), threads.Event()
        self.thread: threads.Thread | None = None
        self._stopped, self._resume_at = False, 0.0

    def offer_for(self, plan: Plan) -> Offer | None:
        """What is to be shown each of the scenario's records. `None` if it does not capture."""
        if (capture := plan.main.policy.capture) is None:
            return None
        maker = CaseMaker(capture, plan)
        self.thread = self.thread or threads.Thread("cases", self._run)
        declared = plan.main

        def offer(call: Call, recorded: Recorded, made: Evaluation) -> None:
            if (room := 2 - 2 * self._bytes / _QUEUE_BYTES) < 1:
                self._tell(declared, call, "calls came faster than cases could be stored")
            if chance := maker.chance(call, recorded, room):
                self._add(_Job(declared, maker, call, recorded.row, made, chance))

        return offer

    def flushing(self) -> Callable[[], bool]:
        """What tells whether all cases so far are stored. Asking it hurries them."""
        offered = self._offered

        def is_done() -> bool:
            self._haste.set()
            return self._done >= offered

        return is_done

    def stop(self) -> int:
        """How many cases are left unstored."""
        self._stopped = True
        self._work.set()
        self._haste.set()
        return self._offered - self._done

    def _add(self, job: _Job) -> None:
        with self._lock:
            self._queue.append(job)
            self._bytes += job.call.size + _WAITING_BYTES
            self._offered += 1
            is_first = len(self._queue) == 1
        if is_first:
            self._work.set()
        elif self._bytes > _QUEUE_BYTES / 8:
            self._haste.set()

    def _run(self) -> None:
        while not self._stopped:
            if self._done == self._offered:
                self._work.wait(None)
            self._work.clear()
            self._haste.wait(_LINGER_S)
            self._haste.clear()
            gil.be_patient(self._bytes < _QUEUE_BYTES / 64)
            try:
                self._store(self._offered)
            except Exception as error:
                self._recorder.warnings.warn("cases", "cannot store cases: %s", cause(error))
                threads.sleep(_LINGER_S / 2)

    def _store(self, offered: int) -> None:
        while self._done < offered and not self._stopped:
            while self._taken < offered and not self._writer.is_full() and not self._is_paused():
                self._make(self._take())
                gil.give_way()
            self._writer.store()
            self._done = self._taken
            if self._is_paused():
                return

    def _is_paused(self) -> bool:
        """A costly case is paid for with a pause, as a costly evaluation is."""
        return self._stopped or (monotonic() < self._resume_at and not self._budget.is_lifted)

    def _take(self) -> _Job:
        with self._lock:
            job = self._queue.popleft()
            self._taken += 1
            self._bytes -= job.call.size + _WAITING_BYTES
        return job

    def _make(self, job: _Job) -> None:
        started = thread_time()
        try:
            rows = job.maker.make(job.call, job.row, job.made, job.chance)
            self._writer.add(rows, job.maker.capture)
        except (InvalidRequestError, TypedJsonError) as error:  # Ours, which name no value.
            self._tell(job.declared, job.call, str(error))
        except BaseException as error:
            self._tell(job.declared, job.call, f"redact raised {type(error).__name__}")
        if (seconds := thread_time() - started - FREE_S) > 0 and not self._budget.is_lifted:
            self._resume_at = self._budget.charge(self, seconds, monotonic())

    def _tell(self, declared: Declaration, call: Call, why: str) -> None:
        self._recorder.note(declared, call.workspace, NoteKind.CASE_LOST, why)
        topic, said = ("case", declared.scenario, why), sentence(NoteKind.CASE_LOST, why)
        self._recorder.warnings.warn(topic, "%s: %s", declared.scenario, said)
