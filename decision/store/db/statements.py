"""Statements that each database spells differently."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any, Protocol, TypeVar

from sqlalchemy import Connection, Insert, String, Table, bindparam, case, func, select

from decision.store import tables

T = TypeVar("T")

IN_LIMIT = 500
"""How many values go into one `IN (...)`."""


class HasDialect(Protocol):
    @property
    def dialect(self) -> Any: ...


def insert_ignoring(db: HasDialect, table: Table) -> Insert:
    """An insert that leaves a row with the same key alone. `db` is a `Database` or connection."""
    statement = _insert(db, table)
    ignoring: Insert = (
        statement.prefix_with("IGNORE")
        if _is_mysql(statement)
        else statement.on_conflict_do_nothing()
    )
    return ignoring


def upsert(
    db: HasDialect,
    table: Table,
    *,
    replace: Iterable[str] = (),
    add: Iterable[str] = (),
    greatest: Iterable[str] = (),
) -> Insert:
    """An insert that, on a row with the same key, replaces, adds to or raises the named columns."""
    statement = _insert(db, table)
    new = statement.inserted if _is_mysql(statement) else statement.excluded
    changes: dict[str, Any] = {name: new[name] for name in replace}
    changes |= {name: table.c[name] + new[name] for name in add}
    changes |= {
        name: case((new[name] > table.c[name], new[name]), else_=table.c[name]) for name in greatest
    }
    updating: Insert = (
        statement.on_duplicate_key_update(changes)
        if _is_mysql(statement)
        else statement.on_conflict_do_update(index_elements=table.primary_key, set_=changes)
    )
    return updating


def lock_scenarios(connection: Connection, names: Iterable[str]) -> None:
    """Takes turns, until the transaction ends, with all who change these scenarios' records.

    Labels, retries, outcomes and retention read a record and then adjust the rollup, which is
    only right one at a time. New records never wait for this lock.
    """
    for name in sorted(set(names)):
        connection.execute(_locking(connection.dialect.name), {"name": name})


@cache
def _locking(dialect: str) -> Insert:
    return upsert(SimpleNamespace(dialect=dialect), tables.scenario, replace=["name"])


def unindexed(column: Any) -> Any:
    """The same value, in a form for which no database will use the column's index.

    A table that has just grown has stale statistics, and a planner then walks through a whole
    scenario where one subject was asked for.
    """
    return column.concat("") if isinstance(column.type, String) else column + 0


def among(connection: Connection, column: Any, values: Sequence[str]) -> Iterator[Any]:
    """Conditions that together say `column IN values`, each small enough for one statement.

    SQLite takes them all as one parameter: SQLAlchemy needs longer for each than the search does.
    """
    if connection.dialect.name != "sqlite":
        yield from (column.in_(bindparam(None, some, expanding=True)) for some in chunks(values))
    elif values:
        each = func.json_each(json.dumps(values, ensure_ascii=False)).table_valued("value")
        yield column.in_(select(each.c.value))


def chunks(items: Sequence[T], size: int = IN_LIMIT) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _insert(db: HasDialect, table: Table) -> Any:
    """The engine has imported its own dialect, and the others would slow every start."""
    name = getattr(db.dialect, "name", db.dialect)
    return import_module(f"sqlalchemy.dialects.{name}").insert(table)


def _is_mysql(insert: Insert) -> bool:
    return hasattr(insert, "on_duplicate_key_update")
