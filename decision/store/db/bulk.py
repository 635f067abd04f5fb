"""Writes and reads many rows with as few calls into the driver as can be.

Each call gives up the GIL, and a busy host keeps it for 5 ms before giving it back. So
`executemany`, or fetching from SQLite, which do that once per row, would move 200 rows a second.
"""

from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, lru_cache, partial
from itertools import chain, islice, repeat
from sqlite3 import SQLITE_LIMIT_VARIABLE_NUMBER
from types import SimpleNamespace
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import Connection, Insert, func, make_url, select

from decision.core import gil
from decision.store.db.database import Database
from decision.store.db.engines import BEGIN
from decision.store.db.statements import chunks

Rows = Sequence[tuple[Any, ...]]

Statement = tuple[str, tuple[Any, ...]]

_ROWS_PER_STATEMENT = 256
_FEW_ROWS = 32


class Bulk:
    """An insert that takes rows as tuples, in the order of the table's columns."""

    def __init__(self, statement: Callable[[Any], Insert], columns: Sequence[str] = ()) -> None:
        self._statement, self._columns = statement, columns
        self.sql, self._frame = lru_cache(256)(self._sql), lru_cache(64)(self._compile)

    def insert(self, connection: Connection, rows: Rows) -> int:
        """Inserts inside a transaction that is under way, and gives the driver's row count."""
        driver = connection.connection.dbapi_connection
        statements = self.statements(connection.dialect.name, rows, driver)
        return sum(connection.exec_driver_sql(*statement).rowcount for statement in statements)

    def statements(self, dialect: str, rows: Rows, driver: Any) -> Iterator[Statement]:
        if len(rows) == 1 and dialect == "postgresql":  # As for an ACTIVE call on its own.
            yield self.sql(dialect, 1), tuple(rows[0])
        elif len(rows) == 1:  # These drivers are slow to send a `None`.
            given = {place: value for place, value in enumerate(rows[0]) if value is not None}
            yield self.sql(dialect, 1, tuple(given)), tuple(given.values())
        elif rows and dialect == "postgresql":
            # Named tuples take twice as long to encode as to turn into lists and encode.
            parts = [to_json([*map(list, few)]).decode()[1:-1] for few in gil.slices(rows, 8)]
            yield self.sql(dialect, None), (f"[{','.join(parts)}]",)
        elif dialect == "sqlite":
            # Before 3.32, it takes 999 values in a statement.
            limit = driver.getlimit(SQLITE_LIMIT_VARIABLE_NUMBER)
            # It does not give way, since every other writer is waiting for this one.
            for part in chunks(rows, _ROWS_PER_STATEMENT):
                yield from self._for_sqlite(part, limit)
        elif rows:
            (head, tail, _), fill = self._frame(dialect, ()), driver.cursor().mogrify
            for part in chunks(rows, _ROWS_PER_STATEMENT):
                filled = [row for few in gil.slices(part, _FEW_ROWS) for row in _filled(few, fill)]
                yield f"{head} VALUES {','.join(filled).replace('%', '%%')}{tail}", ()

    def _for_sqlite(self, rows: Rows, limit: int) -> Iterator[Statement]:
        """Binding a value costs as much as storing it, so one that all rows share is bound once.

        A shared `None` is left out, since no column has a default.
        """
        shared, varying, left = _split(rows)
        given = {place: value for place, value in shared.items() if value is not None}
        most = (limit - len(given)) // len(varying)
        while left:
            # Powers of two keep the number of distinct statements small enough to cache.
            size = 1 << (min(len(left), most).bit_length() - 1)
            values = (*given.values(), *chain.from_iterable(left[:size]))
            yield self.sql("sqlite", size, varying, tuple(given)), values
            left = left[size:]

    def _sql(
        self,
        dialect: str,
        rows: int | None,
        varying: tuple[int, ...] = (),
        shared: tuple[int, ...] = (),
    ) -> str:
        """With no number, all rows are one JSON parameter: psycopg is slow with many."""
        places = sorted(varying + shared)
        head, tail, types = self._frame(dialect, tuple(places))
        if rows is None:
            casts = ",".join(f"(r->>{index})::{kind}" for index, kind in enumerate(types))
            return f"{head} SELECT {casts} FROM jsonb_array_elements(%s::jsonb) AS r{tail}"
        row = f"({','.join(['?' if dialect == 'sqlite' else '%s'] * len(varying or types))})"
        values = f"VALUES {','.join([row] * rows)}"
        if not shared:
            return f"{head} {values}{tail}"
        names = ",".join("?" if at in shared else f"column{varying.index(at) + 1}" for at in places)
        # With no WHERE, SQLite would take an upsert's ON for a join's.
        return f"{head} SELECT {names} FROM ({values}) WHERE true{tail}"

    def _compile(self, dialect: str, places: tuple[int, ...]) -> tuple[str, str, list[str]]:
        """The text before and after the values, and their types. No `places` means all."""
        statement = self._statement(SimpleNamespace(dialect=dialect))
        columns = statement.table.c
        names = list(self._columns or columns.keys())
        names = [names[place] for place in places] or names
        compiler = make_url(f"{dialect}://").get_dialect()(paramstyle="qmark")  # type: ignore[call-arg]
        sql = str(statement.inline().compile(dialect=compiler, column_keys=names))
        head, values = sql.split(" VALUES (", 1)
        # A cast to VARCHAR(n) would cut a long value, where the column itself refuses it.
        types = [columns[name].type.compile(compiler).split("(")[0] for name in names]
        # SQLAlchemy casts some of PostgreSQL's parameters, but never to a type with brackets.
        return head, values.split(")", 1)[1], types


def insert_together(db: Database, parts: Sequence[tuple[Bulk, Rows]]) -> None:
    """Stores all the parts or none, in one round trip where the server has a way.

    The last is run last, so its locks are held least long.
    """
    dialect = db.dialect
    with db.driver() as connection:
        statements: Iterator[Statement] = (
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


def _split(rows: Rows) -> tuple[dict[int, Any], tuple[int, ...], Rows]:
    """The values that all rows share, by place; the other places; and the rows with only those."""
    if len(rows) < _FEW_ROWS:
        return {}, tuple(range(len(rows[0]))), rows
    shared, varying = {}, {}
    for place, column in enumerate(zip(*rows, strict=True)):
        # The first always varies, so that no row is left empty.
        if place and column[0] == column[-1] and column.count(column[0]) == len(rows):
            shared[place] = column[0]
        else:
            varying[place] = column
    return shared, tuple(varying), [*zip(*varying.values(), strict=True)]


def _filled(rows: Rows, fill: Callable[[str, Any], str]) -> Iterator[str]:
    """As MySQL's text. The driver escapes in Python, so a shared value is escaped only once."""
    shared, _, left = _split(rows)
    blanks = ",".join(["%s" if place in shared else "%%s" for place in range(len(rows[0]))])
    given = [one.replace("%", "%%") if isinstance(one, str) else one for one in shared.values()]
    form = fill(f"({blanks})", given)
    for few in gil.slices(left, 2):
        yield from map(fill, repeat(form), few)


@cache
def _one_statement(texts: tuple[str, ...]) -> str:
    """PostgreSQL runs the main insert, then the others from last to first."""
    named = ", ".join(f"part{index} AS ({sql})" for index, sql in enumerate(texts[:-1]))
    return f"WITH {named} {texts[-1]}" if named else texts[-1]


@cache
def _row_type(names: tuple[str, ...]) -> Any:
    return namedtuple("Row", names)
