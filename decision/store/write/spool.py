"""Brings together a file's labels for each record, in flat memory however long the file is."""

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
