"""Commits ACTIVE records while their callers wait.

All that arrive during one commit share the next. It is a thread of its own, since a caller
could not give up on a connection that hangs.
"""

import threading
from collections.abc import Callable, Sequence
from math import inf
from time import monotonic

from decision.core.errors import StoreError
from decision.runtime.recording.writer import Writer
from decision.runtime.threads.waiting import Pending
from decision.store.db.database import Database
from decision.store.db.errors import ConnectionLostError, RowsRejectedError, UnreachableError
from decision.store.rows import Entry
from decision.store.write.records import Inserter, stored_ids

_STUCK_S = 1
# Without it, every call would be one more attempt to connect to a server that is in trouble.
_RECONNECT_S = 0.1
_NOT_STORED = (RowsRejectedError, UnreachableError)


class Committer:
    def __init__(self, db: Database, register: Callable[[], None], writer: Writer) -> None:
        self._db, self._register, self._writer = db, register, writer
        self._inserter = Inserter(db)
        self._lock = threading.Lock()
        self._waiting: dict[Pending, Entry] = {}
        self._bell = threading.Lock()
        self._bell.acquire()
        self._state = "busy"
        self._busy_since = inf
        self._reconnect_at = 0.0
        self.rounds = 0
        """Odd while a commit is under way."""

    def submit(self, pending: Pending, entry: Entry) -> None:
        """Delivers `True` once the record is durable, and `False` if it cannot be."""
        with self._lock:
            if self._state == "idle":
                self._state = "busy"
                self._bell.release()
            elif self._state == "stopped" or self._is_stuck(pending.deadline):
                pending.deliver(False)
                return
            self._waiting[pending] = entry

    def withdraw(self, pending: Pending) -> None:
        with self._lock:
            self._waiting.pop(pending, None)

    def stop(self) -> None:
        with self._lock:
            if self._state == "idle":
                self._bell.release()
            self._state = "stopped"

    def run(self) -> None:
        while True:
            with self._lock:
                taken, self._waiting = self._waiting, {}
                if not taken:
                    if self._state == "stopped":
                        return
                    self._state = "idle"
            if taken:
                self.rounds += 1
                self._busy_since = monotonic()
                self._commit(taken)
                self._busy_since = inf
                self.rounds += 1
            else:
                self._bell.acquire()

    def _is_stuck(self, deadline: float) -> bool:
        """Callers that all waited out their time would use up the host's threads."""
        now = monotonic()
        return now - self._busy_since > max(deadline - now, _STUCK_S)

    def _commit(self, taken: dict[Pending, Entry], earlier: Sequence[Exception] = ()) -> None:
        failures = [*earlier]
        stored = monotonic() >= self._reconnect_at and self._insert(taken, failures)
        if not stored and failures:
            if isinstance(failures[-1], RowsRejectedError) and len(taken) > 1:
                for pending, entry in taken.items():
                    self._commit({pending: entry}, failures)
                return
            if isinstance(failures[-1], UnreachableError):
                self._reconnect_at = monotonic() + _RECONNECT_S
            self._writer.report_failure(failures[-1], ())
        if stored and (served := [entry for one, entry in taken.items() if not one.settled]):
            self._writer.note_stored(served)
        in_doubt = any(isinstance(failure, ConnectionLostError) for failure in failures)
        sent = stored or not all(isinstance(failure, _NOT_STORED) for failure in failures)
        for pending, (row, _) in taken.items():
            if not (pending.deliver(stored) and stored) and sent:
                self._writer.retract(row, in_doubt=in_doubt)

    def _insert(self, taken: dict[Pending, Entry], failures: list[Exception]) -> bool:
        """Tries twice: the connection may only have broken, or the reply been lost."""
        entries = [*taken.values()]
        for is_retry in (False, True):
            try:
                self._register()
                if not (is_retry and stored_ids(self._db, [row.id for row, _ in entries])):
                    self._inserter.insert(entries)
                return True
            except Exception as error:
                failures.append(error.with_traceback(None))
                may_pass = isinstance(error, StoreError) and not isinstance(error, _NOT_STORED)
                if not may_pass or all(pending.settled for pending in taken):
                    break
        return False
