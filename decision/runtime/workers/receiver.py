"""`evaluate-in: celery`, the receiving side. See `broker_lane.py` for how calls count once."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from time import monotonic

from decision.core import threads
from decision.core.errors import StoreError
from decision.core.notes import NoteKind
from decision.core.vocabulary import Mode, Reason
from decision.runtime.evaluation.evaluator import Evaluator
from decision.runtime.evaluation.records import RecordMaker
from decision.runtime.logs import cause
from decision.runtime.recording.errors import tell_error
from decision.runtime.recording.recorder import Recorder
from decision.runtime.recording.sent import finish_sent
from decision.runtime.serving.control import ControlPoller
from decision.runtime.setup.plan import Candidate, Plan
from decision.runtime.setup.resolved import Parcel
from decision.runtime.workers.batches import find, read_call
from decision.runtime.workers.worker import CRASHED, Finished, Worker
from decision.store.db.errors import RowsRejectedError
from decision.store.write import sent

PATIENCE_S = 10
"""How long a call may run on after its timeout. It may be loading a model."""

_MOST_TRIES = 3
_LEASE_S = 60
_PASSED_ON_US = 10_000_000
"""For so long, a batch is left to other workers: during a deploy, some may have its code."""

_STORE_PATIENCE_S = 30


class Receiver:
    def __init__(
        self,
        recorder: Recorder,
        control: ControlPoller,
        parts_of: Callable[[Plan, Candidate], tuple[Evaluator, RecordMaker]],
        sync: Callable[[float], object],
    ) -> None:
        """`sync` waits for the notes and the cases that are on their way to the store."""
        self._recorder, self._setup, self._control = recorder, recorder.setup, control
        self._parts_of, self._sync = parts_of, sync
        self._workers: dict[tuple[str, str, str], Worker] = {}

    def receive(self, parcel: Parcel) -> bool:
        """False if the batch should go back to the broker, as it should after a `StoreError`."""
        setup = self._setup
        found = self._find(parcel)
        if (
            row := sent.hold(setup.db, parcel.id, self._lease_us(), tries=1 if found else 0)
        ) is None:
            return True
        if row.calls and found:
            self._store(parcel, self._evaluate(parcel, row, *found))
        elif row.calls and setup.clock.micros() - row.calls[-1][2] < _PASSED_ON_US:
            return False
        else:
            ids = (parcel.first_id, parcel.last_id)
            finish_sent(self._recorder, row.id, ids=ids, why=(NoteKind.OTHER_CODE, ""))
        return True

    def stop(self) -> None:
        for worker in self._workers.values():
            worker.close()

    def _find(self, parcel: Parcel) -> tuple[Plan, Candidate] | None:
        """A model that cannot be loaded is not the sender's code."""
        try:
            if found := find(self._setup, parcel.scenario, parcel.code):
                self._setup.warm_up(found[1])
        except Exception as error:
            self._recorder.warnings.warn("load", "%s: %s", parcel.scenario, cause(error))
            return None
        return found

    def _evaluate(
        self, parcel: Parcel, row: sent.Sent, plan: Plan, candidate: Candidate
    ) -> Finished:
        lines, worker = parcel.lines.split("\n"), self._worker(plan, candidate, row.version)
        if row.tries > _MOST_TRIES:  # It takes its workers down with it.
            return worker.fail(lines, CRASHED)
        self._control.first_read(monotonic() + _STORE_PATIENCE_S).block()
        finished: Finished = []
        renew_at = monotonic() + _LEASE_S / 3
        with closing(worker.work(lines, bytearray(len(lines)), PATIENCE_S)) as work:
            while self._control.servings(plan)[0].mode is not Mode.OFF:
                if (some := next(work, None)) is None:
                    break
                finished += some
                if monotonic() > renew_at:
                    renew_at = monotonic() + _LEASE_S / 3
                    sent.hold(self._setup.db, row.id, self._lease_us(), tries=0)
        return finished

    def _worker(self, plan: Plan, candidate: Candidate, version: str) -> Worker:
        """`version` is the sender's, which also stands for the legacy code that ran there."""
        key = (plan.main.scenario, candidate.declaration.version, version)
        if key not in self._workers:
            declared = replace(candidate.declaration, version=version)
            parts = self._parts_of(plan, replace(candidate, declaration=declared))
            read = partial(read_call, plan, self._setup.context)
            self._workers[key] = Worker(*parts, read, partial(tell_error, self._recorder, declared))
        return self._workers[key]

    def _store(self, parcel: Parcel, finished: Finished) -> None:
        """It holds on for a while, since evaluating again may cost money."""
        give_up = monotonic() + _STORE_PATIENCE_S
        records = {place: one for place, one in finished if one is not None}
        ids = (parcel.first_id, parcel.last_id)
        self._sync(give_up)  # First, so that a sender's flush finds them too.
        while True:
            try:
                return finish_sent(self._recorder, parcel.id, records, ids)
            except RowsRejectedError:
                return finish_sent(self._recorder, parcel.id, reason=Reason.STORE_FAILED)
            except StoreError:
                if monotonic() > give_up:
                    raise
                threads.sleep(0.25)

    def _lease_us(self) -> int:
        return self._setup.clock.micros() + _LEASE_S * 1_000_000
