"""Writes and reads many rows with as few calls into the driver as can be.

Each call gives up the GIL, and a busy host keeps it for 5 ms before giving it back. So
`executemany`, or fetching from SQLite, which do that once per row, would move 200 rows a second.
"""

from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, lru_cache, partial
from itertools import chain, compress, islice, repeat
from operator import countOf, itemgetter
from sqlite3 import SQLITE_LIMIT_VARIABLE_NUMBER
from types import SimpleNamespace
from typing import Any, TypeVar

from pydantic_core import from_json, to_json
from sqlalchemy import Connection, Insert, func, make_url, select

from decision.core import threads
from decision.store.db.database import Database
from decision.store.db.engines import BEGIN

T = TypeVar("T")
Rows = Sequence[tuple[Any, ...]]

_ROWS_PER_STATEMENT = 256
_FEW_ROWS = 32
ROWS_PER_YIELD = 8
_SQLITE_ROWS_PER_YIELD = 64  # It binds in C, and inserts without the GIL.
# A batch this large means a backlog, and a busy host keeps the GIL for 5 ms each time.
_BACKLOG = 512


class Bulk:
    """An insert that takes rows as tuples, in the order of the table's columns."""

    def __init__(self, statement: Callable[[Any], Insert], columns: Sequence[str] = ()) -> None:
        self._statement, self._columns = statement, columns
        self.sql = lru_cache(maxsize=256)(self._sql)

    def insert(self, connection: Connection, rows: Rows) -> int:
        """Inserts inside a transaction that is under way, and gives the driver's row count."""
        driver = connection.connection.dbapi_connection
        statements = self.statements(connection.dialect.name, rows, driver)
        return sum(connection.exec_driver_sql(*statement).rowcount for statement in statements)

    def statements(
        self, dialect: str, rows: Rows, driver: Any
    ) -> Iterator[tuple[str, tuple[Any, ...]]]:
        if dialect == "postgresql" and len(rows) > 1:
            yield self.sql(dialect, None), (to_json(rows).decode(),)
            return
        if len(rows) == 1:  # As for an ACTIVE call on its own.
            yield self.sql(dialect, 1), tuple(rows[0])
            return
        most, (rows, used) = _ROWS_PER_STATEMENT, _without_nulls(rows)
        if dialect == "sqlite" and rows:  # Before 3.32, it takes 999 values in a statement.
            most = min(most, driver.getlimit(SQLITE_LIMIT_VARIABLE_NUMBER) // len(rows[0]))
        for left in yielding(
            rows, _SQLITE_ROWS_PER_YIELD if dialect == "sqlite" else ROWS_PER_YIELD
        ):
            while left:
                # Powers of two keep the number of distinct statements small enough to cache.
                size = 1 << (min(len(left), most).bit_length() - 1)
                yield self.sql(dialect, size, used), (*chain.from_iterable(left[:size]),)
                left = left[size:]

    def _sql(self, dialect: str, rows: int | None, used: tuple[bool, ...] = ()) -> str:
        """With no number, all rows are one JSON parameter: psycopg is slow with many."""
        statement = self._statement(SimpleNamespace(dialect=dialect))
        columns = statement.table.c
        names = list(compress(self._columns or columns.keys(), used or repeat(True)))
        compiler = make_url(f"{dialect}://").get_dialect()(paramstyle="qmark")  # type: ignore[call-arg]
        sql = str(statement.inline().compile(dialect=compiler, column_keys=names))
        head, values = sql.split(" VALUES (", 1)
        # SQLAlchemy casts some of PostgreSQL's parameters, but never to a type with brackets.
        tail = values.split(")", 1)[1]
        if rows is not None:
            row = f"({','.join(['?' if dialect == 'sqlite' else '%s'] * len(names))})"
            return f"{head} VALUES {','.join([row] * rows)}{tail}"
        # A cast to VARCHAR(n) would cut a long value, where the column itself refuses it.
        types = (columns[name].type.compile(compiler).split("(")[0] for name in names)
        casts = ",".join(f"(r->>{index})::{kind}" for index, kind in enumerate(types))
        return f"{head} SELECT {casts} FROM jsonb_array_elements(%s::jsonb) AS r{tail}"


def insert_together(db: Database, parts: Sequence[tuple[Bulk, Rows]]) -> None:
    """Stores all the parts or none, in one round trip where the server has a way.

    The last is run last, so its locks are held least long.
    """
    dialect = db.dialect
    with db.driver() as connection:
        statements: Iterator[tuple[str, tuple[Any, ...]]] = (
            one
            for bulk, rows in parts
            if rows
            for one in bulk.statements(dialect, rows, connection)
        )
        first = [*islice(statements, 2)]
        statements = chain(first, statements)
        cursor = connection.kept_cursor if dialect == "postgresql" else connection.cursor()
        if len(first) == 1:  # It is a transaction by itself.
            cursor.execute(*first[0])
        elif dialect == "postgresql":
            texts, values = zip(*reversed([*statements]), strict=True)
            cursor.execute(_one_statement(texts), [*chain.from_iterable(values)])
        elif getattr(db.engine.dialect, "is_mariadb", False):
            filled = "; ".join(cursor.mogrify(*statement) for statement in statements)
            cursor.execute(f"BEGIN NOT ATOMIC START TRANSACTION; {filled}; COMMIT; END")
        else:
            cursor.execute(BEGIN[dialect])
            for statement in statements:
                cursor.execute(*statement)
            connection.commit()


def fetch(connection: Connection, query: Any, values: Mapping[str, Any] | None = None) -> list[Any]:
    """All rows, in no order. From SQLite they come as one value, and booleans as 0 and 1."""
    if connection.dialect.name != "sqlite":
        return list(connection.execute(query, values).all())
    # A query that is given its values is one that is used again.
    as_json, row = (_as_json if values is None else _as_json_again)(query)
    return list(map(row, from_json(connection.scalar(as_json, values) or "[]")))


def _as_json(query: Any) -> tuple[Any, Callable[[list[Any]], Any]]:
    columns = query.subquery().c
    row = partial(tuple.__new__, _row_type(tuple(columns.keys())))
    return select(func.json_group_array(func.json_array(*columns))), row


_as_json_again = lru_cache(32)(_as_json)


def yielding(rows: Sequence[T], step: int) -> Iterator[Sequence[T]]:
    """A few rows at a time. The host's threads get the GIL in between, which keeps their p99."""
    if len(rows) <= step or len(rows) >= _BACKLOG:
        yield rows
        return
    for start in range(0, len(rows), step):
        yield rows[start : start + step]
        threads.sleep(0)


def _without_nulls(rows: Rows) -> tuple[Rows, tuple[bool, ...]]:
    """Leaves out the columns that no row sets, none of which has a default, and says which stay.

    `sqlite3` takes several times as long to bind a `None` as a value.
    """
    if len(rows) < _FEW_ROWS or None not in rows[0]:
        return rows, ()
    used = tuple(
        first is not None or countOf(map(itemgetter(index), rows), None) < len(rows)
        for index, first in enumerate(rows[0])
    )
    if sum(used) < 2:  # For one, `itemgetter` would give no tuple.
        return rows, ()
    return list(map(itemgetter(*compress(range(len(used)), used)), rows)), used


@cache
def _one_statement(texts: tuple[str, ...]) -> str:
    """PostgreSQL runs the main insert, then the others from last to first."""
    named = ", ".join(f"part{index} AS ({sql})" for index, sql in enumerate(texts[:-1]))
    return f"WITH {named} {texts[-1]}" if named else texts[-1]


@cache
def _row_type(names: tuple[str, ...]) -> Any:
    return namedtuple("Row", names)
