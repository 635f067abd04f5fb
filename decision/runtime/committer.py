"""Commits ACTIVE records while their callers wait.

All that arrive during one commit share the next. It is a thread of its own, since a caller
could not give up on a connection that hangs.
"""

import threading
from collections.abc import Callable

from decision.core.errors import StoreError
from decision.runtime.pool import start_thread
from decision.runtime.waiting import Pending
from decision.runtime.writer import Writer
from decision.store.database import Database
from decision.store.failures import RowsRejectedError
from decision.store.inserts import Inserter
from decision.store.retractions import stored_ids
from decision.store.rows import Entry


class Committer:
    def __init__(self, db: Database, register: Callable[[], None], writer: Writer) -> None:
        self._db, self._register, self._writer = db, register, writer
        self._inserter = Inserter(db)
        self._lock = threading.Lock()
        self._waiting: dict[Pending, Entry] = {}
        self._bell = threading.Lock()
        self._state = "new"
        self.rounds = 0
        """Odd while a commit is under way."""

    def submit(self, pending: Pending, entry: Entry) -> None:
        """Delivers `True` once the record is durable, and `False` if it cannot be."""
        with self._lock:
            if self._state == "new":
                self._bell.acquire()
                start_thread("committer", self._run)
                self._state = "busy"
            self._waiting[pending] = entry
            if self._state == "idle":
                self._state = "busy"
                self._bell.release()
            elif self._state == "stopped":
                del self._waiting[pending]
                pending.deliver(False)

    def withdraw(self, pending: Pending) -> None:
        with self._lock:
            self._waiting.pop(pending, None)

    def stop(self) -> None:
        with self._lock:
            if self._state == "idle":
                self._bell.release()
            self._state = "stopped"

    def _run(self) -> None:
        while True:
            with self._lock:
                taken, self._waiting = self._waiting, {}
                if not taken:
                    if self._state == "stopped":
                        return
                    self._state = "idle"
            if taken:
                self.rounds += 1
                self._commit(taken)
                self.rounds += 1
            else:
                self._bell.acquire()

    def _commit(self, taken: dict[Pending, Entry]) -> None:
        entries = [*taken.values()]
        try:
            self._insert(entries)
            stored = True
        except Exception as error:
            if isinstance(error, RowsRejectedError) and len(taken) > 1:
                for pending, entry in taken.items():
                    self._commit({pending: entry})
                return
            self._writer.report_failure(error, ())
            stored = False
        if stored:
            self._writer.note_stored(entries)
        for pending, (row, _) in taken.items():
            if not (pending.deliver(stored) and stored):
                self._writer.retract(row)

    def _insert(self, entries: list[Entry]) -> None:
        self._register()
        try:
            self._inserter.insert(entries)
        except RowsRejectedError:
            raise
        except StoreError:
            # The pooled connection may only have gone stale, or the reply been lost.
            self._db.close()
            if not stored_ids(self._db, [row for row, _ in entries]):
                self._inserter.insert(entries)
