"""`evaluate-in: celery`, the sending side.

A batch is written down in the store before it is sent. Whoever empties that row accounts for
its calls: a worker with their records, or anyone once it is overdue. So each counts once, whatever
the broker loses or repeats.
"""

from contextlib import suppress
from math import inf
from time import monotonic
from typing import Any

from decision.core import threads
from decision.core.errors import StoreError
from decision.core.notes import NoteKind
from decision.runtime.logs import cause
from decision.runtime.recording.sent import drop_overdue, finish_sent
from decision.runtime.recording.sweeper import Named, Sweeper
from decision.runtime.setup.resolved import Broker, Parcel
from decision.runtime.workers.backlog import Backlog
from decision.runtime.workers.batches import code_of
from decision.runtime.workers.lane import Leaving, SendingLane
from decision.runtime.workers.receiver import PATIENCE_S
from decision.store.db.database import read_limit_s
from decision.store.db.engines import WAIT_S
from decision.store.write import sent

_BATCH_S = 300
"""What a batch takes if every call times out. RabbitMQ takes back what is held for 30 minutes."""

_RETRY_S = 1
_LOOK_S = 1


class BrokerLane(SendingLane):
    linger_s, behind = 2.0, (NoteKind.WORKERS_BEHIND, "")

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self._setup = setup = self._recorder.setup
        assert setup.hooks.broker is not None
        self._broker: Broker = setup.hooks.broker(self._policy.celery_queue)
        self._oldest: str | None = None
        """The id of the first call that was sent, and is not yet known to be accounted for."""
        self._sending = inf
        """The number of the first call in the batch that is on its way to the broker."""
        self._waiting_bytes, self._looked_at = 0, 0.0
        self._failure, self._failed_until = "", 0.0
        self._backlog = Backlog(setup.settings.celery_expiry_ms / 1000, self._bytes)

    def holds_before(self, number: int) -> bool:
        """A flush waits for the workers. An exit need not, since they go on without it."""
        if super().holds_before(number) or self._sending < number:
            return True
        oldest, is_closing = self._oldest, self._budget.ends_at < inf
        return oldest is not None and oldest < self._recorder.ids.of(number) and not is_closing

    def _is_busy(self, now: float) -> bool:
        return bool(len(self) or self._oldest)

    def _feed(self) -> None:
        read_limit_s.set(WAIT_S)
        most = max(int(_BATCH_S / self._evaluator.timeout_s), 1)
        while self._bell.wait() and not self._stopped:
            self._bell.clear()
            for _ in range(0, len(self.queue), most):  # Later ones wait, and share a batch.
                self._send_next(most)
            while len(self.queue) >= most and not (self.off or self._stopped):
                self._send_next(most)
            if self._oldest or self.pacer.kept < 1:
                self._look(0 if self._budget.is_flushing else _LOOK_S)
        self._broker.close()

    def _send_next(self, most: int) -> None:
        if batch := self._take(most):
            self._sending = batch[0].number
            try:
                self._send(batch)
            except Exception as error:
                self._survive(batch, error)
            self._sending = inf

    def _send(self, batch: list[Leaving]) -> None:
        if refusal := self._refusal():
            self.notices.lost(*refusal, len(batch))
            self._drop(one.number for one in batch)
            return
        lines = "\n".join([one.line for one in batch])
        if (row := self._write_down(batch, len(lines))) is None:
            return
        code, ids = code_of(self._plan, self._candidate), [one.call.id for one in batch]
        parcel = Parcel(row.id, row.scenario, code, min(ids), max(ids), lines)
        expiry_s = self._setup.settings.celery_expiry_ms / 1000
        longest_s = len(batch) * (self._evaluator.timeout_s + PATIENCE_S)
        try:
            self._broker.send(parcel, expiry_s, longest_s)
        except Exception as error:
            self._note_failure(error)
            with suppress(StoreError):  # Then it is counted once it is overdue.
                finish_sent(self._recorder, row.id, why=(NoteKind.BROKER_FAILED, self._failure))

    def _refusal(self) -> tuple[NoteKind, str] | None:
        if monotonic() >= self._failed_until:
            try:
                self._broker.connect()
            except Exception as error:
                self._note_failure(error)
        if monotonic() < self._failed_until:
            return NoteKind.BROKER_FAILED, self._failure
        self._look(_LOOK_S)
        is_full = self._waiting_bytes > self._bytes
        return (NoteKind.BROKER_FULL, "queue-megabytes") if is_full else None

    def _note_failure(self, error: Exception) -> None:
        self._failure, self._failed_until = cause(error), monotonic() + _RETRY_S

    def _write_down(self, batch: list[Leaving], size: int) -> sent.Sent | None:
        """While the store is away, later calls wait in the queue."""
        setup, declared = self._setup, self._candidate.declaration
        calls = [(c.workspace, c.subject, round(c.at * 1e6), "." in c.id) for _, c, _ in batch]
        sweeper = Sweeper(setup.db)
        sweeper.add([Named(subject, tenant, at_us) for tenant, subject, at_us, _ in calls])
        while not self._stopped:
            try:
                self._recorder.register()
                version = setup.versions.stored(declared).version
                due_us = setup.clock.micros() + setup.settings.celery_expiry_ms * 1000
                about = (declared.scenario, version, self._policy.provider)
                row = sent.Sent(batch[0].call.id, *about, due_us, size, 0, calls)
                sent.add(setup.db, row)
                sweeper.sweep()
            except StoreError as error:
                self._writer.report_failure(error, [declared.scenario])
                threads.sleep(_RETRY_S / 4)
                continue
            with self._lock:
                self._oldest = self._oldest or row.id
                self._waiting_bytes += size
                self._backlog.add(len(batch), size)
                if all([self._in_hand.pop(one.number, None) for one in batch]):  # noqa: C419
                    return row
            sent.remove(setup.db, row.id)  # The exit has counted them meanwhile.
            break
        return None

    def _look(self, every_s: float) -> None:
        if monotonic() - self._looked_at < every_s:
            return
        setup, declared = self._setup, self._candidate.declaration
        self._looked_at, version = monotonic(), setup.versions.stored(declared).version
        with suppress(StoreError):
            waiting = sent.waiting(setup.db, declared.scenario, version, self._recorder.ids.prefix)
            self._waiting_bytes, self._oldest = waiting.size, waiting.oldest_own
            offered = self._taken + len(self.queue) + self.thinned
            self.pacer.kept = self._backlog.kept(waiting, offered, setup.clock.time())
            if waiting.due_us is not None and waiting.due_us <= setup.clock.micros():
                for _ in drop_overdue(self._recorder):
                    pass
