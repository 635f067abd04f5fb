"""Brings together a file's labels for each record, or its events, in flat memory."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

Spooled = tuple[str, str, str, int, str | None]
"""A row's id, workspace, subject, line and label. It has an id, or else the next two."""


class About(NamedTuple):
    """The rows about one record. `given` of them have a label, from `lowest` to `highest`."""

    id: str
    workspace: str
    subject: str
    given: int
    lowest: str | None
    highest: str | None
    rows: str

    def labels(self) -> list[tuple[int, str]]:
        """Each with its line."""
        return sorted((line, value) for line, value in json.loads(self.rows) if value is not None)


class Spool:
    """It lives in a temporary file, which SQLite removes."""

    def __init__(self) -> None:
        self._connection = sqlite3.connect("")
        self._connection.execute("CREATE TABLE label (id, workspace, subject, line, value)")

    def add(self, rows: Iterable[Spooled]) -> None:
        self._connection.executemany("INSERT INTO label VALUES (?, ?, ?, ?, ?)", rows)

    def by_record(self) -> Iterator[About]:
        values = "count(value), min(value), max(value), json_group_array(json_array(line, value))"
        query = f"SELECT id, workspace, subject, {values} FROM label GROUP BY 1, 2, 3"
        return map(partial(tuple.__new__, About), self._connection.execute(query))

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
