"""Inserts into several tables in one transaction, with as few calls into the driver as can be.

Each call gives up the GIL, and a busy host keeps it for 5 ms before giving it back. So
`executemany`, which does that once per row, would store only 200 rows a second.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from pydantic_core import to_json
from sqlalchemy import Insert

from decision.store.database import Database
from decision.store.engines import BEGIN

Rows = Sequence[tuple[Any, ...]]

_ROWS_PER_STATEMENT = 256


class Bulk:
    """An insert that takes rows as tuples, in the order of the table's columns."""

    def __init__(self, db: Database, statement: Insert, columns: Sequence[str] = ()) -> None:
        names = list(columns or statement.table.c.keys())
        dialect = db.engine.dialect
        sql = str(statement.compile(dialect=type(dialect)(paramstyle="qmark"), column_keys=names))  # type: ignore[call-arg]
        self._head, values = sql.split(" VALUES (", 1)
        # SQLAlchemy casts some of PostgreSQL's parameters, but never to a type with brackets.
        self._tail = values.split(")", 1)[1]
        self._row = f"({','.join(['?' if db.dialect == 'sqlite' else '%s'] * len(names))})"
        self._types = [statement.table.c[name].type.compile(dialect) for name in names]
        self._statements: dict[int, str] = {}

    def with_values(self, rows: int) -> str:
        if rows not in self._statements:
            values = ",".join([self._row] * rows)
            self._statements[rows] = f"{self._head} VALUES {values}{self._tail}"
        return self._statements[rows]

    def from_json(self) -> str:
        """For PostgreSQL, whose driver is slow with many parameters: all rows are one parameter."""
        # A cast to VARCHAR(n) would cut a long value, where the column itself refuses it.
        casts = (f"(r->>{i})::{kind.split('(')[0]}" for i, kind in enumerate(self._types))
        source = f"SELECT {','.join(casts)} FROM jsonb_array_elements(%s::jsonb) AS r"
        return f"{self._head} {source}{self._tail}"


class BulkWriter:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._joined: dict[tuple[Bulk, ...], str] = {}

    def write(self, parts: Sequence[tuple[Bulk, Rows]]) -> None:
        """Stores all the parts or none. The last is run last, so its locks are held least long."""
        parts = [part for part in parts if part[1]]
        with self._db.driver() as connection:
            if self._db.dialect == "postgresql":
                self._in_one_statement(connection, parts)
            else:
                self._in_turn(connection, parts)

    def _in_turn(self, connection: Any, parts: Sequence[tuple[Bulk, Rows]]) -> None:
        execute = connection.cursor().execute
        execute(BEGIN[self._db.dialect])
        for bulk, rows in parts:
            start = 0
            while left := len(rows) - start:
                # Powers of two keep the number of distinct statements small enough to cache.
                size = min(1 << (left.bit_length() - 1), _ROWS_PER_STATEMENT)
                execute(bulk.with_values(size), [*chain.from_iterable(rows[start : start + size])])
                start += size
        connection.commit()

    def _in_one_statement(self, connection: Any, parts: Sequence[tuple[Bulk, Rows]]) -> None:
        """One round trip. PostgreSQL runs the main insert, then the others from last to first."""
        parts = parts[::-1]
        key = tuple(bulk for bulk, _ in parts)
        if key not in self._joined:
            *others, main = (bulk.from_json() for bulk in key)
            named = ", ".join(f"part{i} AS ({sql})" for i, sql in enumerate(others))
            self._joined[key] = f"WITH {named} {main}" if others else main
        connection.execute(self._joined[key], [to_json(rows).decode() for _, rows in parts])
