"""Commits ACTIVE records while their callers wait.

All that arrive during one commit share the next. It is a thread of its own, since a caller
could not give up on a connection that hangs.
"""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from time import monotonic

from decision.core import threads
from decision.core.errors import StoreError
from decision.runtime.recording.batches import Batch, store_each
from decision.runtime.recording.crowd import Crowd
from decision.runtime.recording.writer import RECORDS, Writer
from decision.runtime.threads.waiting import Pending, Steps
from decision.store.db.database import Database
from decision.store.db.errors import ConnectionLostError, RowsRejectedError, UnreachableError
from decision.store.rows import Recorded
from decision.store.write.records import Inserter, stored_ids

_STUCK_S = 1
_MOST_GATHER_S = 0.005
# Without it, every call would be one more attempt to connect to a server that is in trouble.
_RECONNECT_S = 0.1
_NOT_STORED = (RowsRejectedError, UnreachableError)

_Waiting = Sequence[tuple[Pending, Recorded]]


class Committer:
    def __init__(
        self,
        db: Database,
        register: Callable[[], None],
        named: Callable[[Sequence[Recorded]], Sequence[Recorded]],
        writer: Writer,
    ) -> None:
        self._db, self._register, self._writer = db, register, writer
        self._inserter, self._named = Inserter(db), named
        self._lock = threads.Lock()
        self._waiting: dict[Pending, Recorded] = {}
        self._bell = threads.Lock()
        self._bell.acquire()
        self._wanted = 0
        """While the thread sleeps: with how many waiting callers its bell is rung."""
        self._stopped = False
        self._busy_since = inf
        self._reconnect_at = 0.0
        self.rounds = 0
        """Odd while a commit is under way."""

    def commit(self, recorded: Recorded, timeout_s: float) -> Steps[bool]:
        """Whether the record is durable in time. If it is not, it never stays in the store."""
        pending = Pending(monotonic() + timeout_s)
        try:
            self._submit(pending, recorded)
            yield pending
        except BaseException:
            if self._end_wait(pending):
                self._writer.retract(recorded.row)
            raise
        return self._end_wait(pending)

    def _end_wait(self, pending: Pending) -> bool:
        """Whether it was stored by now."""
        if not pending.abandon():
            return bool(pending.result)
        with self._lock:
            self._waiting.pop(pending, None)
        return False

    def _submit(self, pending: Pending, recorded: Recorded) -> None:
        with self._lock:
            if self._stopped or (not self._wanted and self._is_stuck(pending.deadline)):
                pending.deliver(False)
                return
            self._waiting[pending] = recorded
            if len(self._waiting) >= self._wanted:
                self._ring()

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            self._ring()

    def _ring(self) -> None:
        if self._wanted:
            self._wanted = 0
            self._bell.release()

    def run(self) -> None:
        crowd = Crowd()
        while not self._stopped or self._waiting:
            self._wait_for(1, -1)
            with self._lock:
                taken, self._waiting = self._waiting, {}
            if taken:
                self.rounds += 1
                self._busy_since = started = monotonic()
                self._commit(taken)
                self._busy_since = inf
                self.rounds += 1
                crowd.note(len(taken) + len(self._waiting))
                if crowd.size > 1:  # For no longer than a commit of their own would take.
                    self._wait_for(crowd.size, min(monotonic() - started, _MOST_GATHER_S))

    def _wait_for(self, callers: int, timeout_s: float) -> None:
        with self._lock:
            if len(self._waiting) >= callers or self._stopped:
                return
            self._wanted = callers
        if not self._bell.acquire(True, timeout_s):
            with self._lock:
                self._ring()  # Unless a caller has, just now.
            self._bell.acquire()

    def _is_stuck(self, deadline: float) -> bool:
        """Callers that all waited out their time would use up the host's threads."""
        now = monotonic()
        return now - self._busy_since > max(deadline - now, _STUCK_S)

    def _commit(self, taken: dict[Pending, Recorded]) -> None:
        failures: list[Exception] = []
        held = deque([Batch(RECORDS, [*taken.items()])])
        for refused, _ in store_each(held, partial(self._store, failures)):
            self._answer(refused.rows, False, failures)

    def _store(self, failures: list[Exception], batch: Batch) -> None:
        stored = monotonic() >= self._reconnect_at and self._insert(batch.rows, failures)
        self._answer(batch.rows, stored, failures)

    def _insert(self, waiting: _Waiting, failures: list[Exception]) -> bool:
        """Tries twice: the connection may only have broken, or the reply been lost."""
        records = [recorded for _, recorded in waiting]
        for is_retry in (False, True):
            try:
                self._register()
                if not (is_retry and stored_ids(self._db, [row.id for row, _ in records])):
                    self._send(self._named(records))
                return True
            except Exception as error:
                failures.append(error.with_traceback(None))
                if isinstance(error, RowsRejectedError):
                    raise
                if isinstance(error, UnreachableError):
                    self._reconnect_at = monotonic() + _RECONNECT_S
                    break
                if not isinstance(error, StoreError) or all(one.settled for one, _ in waiting):
                    break
        return False

    def _send(self, records: Sequence[Recorded]) -> None:
        tails = self._writer.tails
        try:
            self._inserter.commit(records, *tails.begin(records))
        except BaseException as error:
            tails.end(stored=False, in_doubt=isinstance(error, ConnectionLostError))
            raise
        tails.end(stored=True)

    def _answer(self, waiting: _Waiting, stored: bool, failures: list[Exception]) -> None:
        """Wakes the callers, and takes back what was sent for those who get the fallback."""
        if not stored and failures:
            self._writer.report_failure(failures[-1], ())
        if stored:
            self._writer.add_committed([recorded for one, recorded in waiting if not one.settled])
        sent = stored or not all(isinstance(failure, _NOT_STORED) for failure in failures)
        for pending, recorded in waiting:
            if not (pending.deliver(stored) and stored) and sent:
                in_doubt = any(isinstance(failure, ConnectionLostError) for failure in failures)
                self._writer.retract(recorded.row, in_doubt=in_doubt)
