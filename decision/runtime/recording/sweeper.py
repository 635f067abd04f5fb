"""Applies erasures to what a writer stores after them, but was given before."""

from collections.abc import Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

from decision.core import gil, threads
from decision.store.db.database import Database
from decision.store.rows import Recorded, alias
from decision.store.write.erasures import Trace, erased_among, sweep

_time = attrgetter("created_us")


class Named(NamedTuple):
    """For rows that have these under other names."""

    subject: str | None
    workspace: str | None
    created_us: int


class Sweeper:
    """Rows have a `subject`, a `workspace`, a `created_us`, and perhaps a `unit_key`."""

    def __init__(self, db: Database) -> None:
        self._db, self._lock = db, threads.Lock()
        self._stored: list[Sequence[Any]] = []

    def __bool__(self) -> bool:
        return bool(self._stored)

    def erased(self, rows: Sequence[Any]) -> set[int]:
        """The places of those that must not be stored as they are."""
        found = rows and erased_among(
            self._db, min(map(_time, gil.each(rows))), lambda: map(_trace, rows)
        )
        return {at for at, row in enumerate(rows) if _trace(row) in found} if found else set()

    def masked(self, rows: Sequence[Any]) -> list[Any]:
        """Under an alias, an erased subject's labels and retries still find their records."""
        masked = [*rows]
        for at in self.erased(rows):
            masked[at] = _under_alias(rows[at])
        return masked

    def masked_records(self, records: Sequence[Recorded]) -> list[Recorded]:
        masked = [*gil.each(records)]
        for at in self.erased([one.row for one in gil.each(masked)]):
            row = _under_alias(records[at].row)._replace(refs=None, trace_id=None)
            masked[at] = records[at]._replace(row=row)
        return masked

    def add(self, rows: Sequence[Any]) -> None:
        """Once they are stored, and as they were before any mask."""
        if rows:
            with self._lock:
                self._stored.append(rows)

    def mark(self) -> int:
        return len(self._stored)

    def sweep(self, mark: int | None = None) -> None:
        """What was added before the mark. After an error it is still there, for the next time."""
        if stored := self._stored[:mark]:
            since_us = min(min(map(_time, gil.each(rows))) for rows in stored)
            sweep(self._db, since_us, lambda: map(_trace, chain(*stored)))
            with self._lock:
                del self._stored[: len(stored)]


def _trace(row: Any) -> Trace:
    return row.subject, getattr(row, "unit_key", None), row.workspace, row.created_us


def _under_alias(row: Any) -> Any:
    return row._replace(subject=row.subject and alias(row.subject))
