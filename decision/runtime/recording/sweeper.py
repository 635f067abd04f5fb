"""Applies erasures to what a writer stored after them, but was given before."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from decision.core import threads
from decision.store.db.database import Database
from decision.store.write.erasures import Trace, sweep

_time = attrgetter("created_us")


class Named(NamedTuple):
    """For rows that have these under other names."""

    subject: str | None
    workspace: str | None
    created_us: int


class Sweeper:
    def __init__(self, db: Database) -> None:
        self._db, self._lock = db, threads.Lock()
        self._stored: list[Sequence[Any]] = []

    def __bool__(self) -> bool:
        return bool(self._stored)

    def add(self, rows: Sequence[Any]) -> None:
        """Rows with a `subject`, a `workspace`, a `created_us`, and perhaps a `unit_key`."""
        with self._lock:
            self._stored.append(rows)

    def mark(self) -> int:
        return len(self._stored)

    def sweep(self, mark: int | None = None) -> None:
        """What was added before the mark. After an error it is still there, for the next time."""
        if stored := self._stored[:mark]:
            since_us = min(min(map(_time, rows)) for rows in stored)
            sweep(self._db, since_us, lambda: _traces(stored))
            with self._lock:
                del self._stored[: len(stored)]


def _traces(stored: list[Sequence[Any]]) -> Iterator[Trace]:
    for rows in stored:
        for row in rows:
            yield row.subject, getattr(row, "unit_key", None), row.workspace, row.created_us
