"""Brings together a file's labels for each record, or its events, in flat memory."""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple


class Spooled(NamedTuple):
    """A row of the file. Rows about one record have the same `id`, or else the same `subject`."""

    id: str
    workspace: str
    subject: str
    line: int
    value: str | None


class Spool:
    """It lives in a temporary file, which SQLite removes."""

    def __init__(self) -> None:
        self._connection = sqlite3.connect("")
        self._connection.execute("CREATE TABLE label (id, workspace, subject, line, value)")

    def add(self, rows: Iterable[Spooled]) -> None:
        self._connection.executemany("INSERT INTO label VALUES (?, ?, ?, ?, ?)", rows)

    def by_record(self) -> Iterator[list[Spooled]]:
        rows = self._connection.execute("SELECT * FROM label ORDER BY 1, 2, 3, 4")
        for _, same in groupby(rows, key=lambda row: row[:3]):
            yield list(map(Spooled._make, same))

    def close(self) -> None:
        self._connection.close()


class EventSpool:
    """Adds up a file's values for each unit, KPI and time, in a temporary file as `Spool` does."""

    def __init__(self) -> None:
        self._connection, self._rows = sqlite3.connect(""), 0
        self._connection.execute("CREATE TABLE event (unit, kpi, at, leeway, value)")

    def __len__(self) -> int:
        return self._rows

    def add(self, rows: Iterable[tuple[int, str, int, int, float]]) -> None:
        insert = "INSERT INTO event VALUES (?, ?, ?, ?, ?)"
        self._rows += self._connection.executemany(insert, rows).rowcount

    def sums(self) -> Iterator[tuple[int, str, int, int, float]]:
        """In the order of the units, in which the store keeps them too."""
        sums = "SELECT unit, kpi, at, max(leeway), total(value) FROM event"
        return self._connection.execute(f"{sums} GROUP BY 1, 2, 3 ORDER BY 1, 2, 3")

    def close(self) -> None:
        self._connection.close()
