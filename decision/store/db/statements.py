"""Statements that each database spells differently."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any, Protocol, TypeVar

from pydantic_core import to_json
from sqlalchemy import (
    ARRAY,
    BigInteger,
    Connection,
    Insert,
    String,
    Table,
    any_,
    bindparam,
    case,
    func,
    select,
)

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


def among(
    connection: Connection, statement: Any, column: Any, values: Sequence[Any], /, **more: object
) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Statements and their parameters that together add `column IN values` to this one.

    The values are one parameter where the database has a way: SQLAlchemy and the drivers need
    longer for each than the search does.
    """
    dialect = connection.dialect.name
    narrowed = _narrowed(statement, column, dialect)
    if dialect != "sqlite":  # For a longer list, a server would sooner read the whole table.
        yield from ((narrowed, {"among": some, **more}) for some in chunks(values))
    elif values:
        yield narrowed, {"among": to_json(values).decode(), **more}


@lru_cache(32)
def _narrowed(statement: Any, column: Any, dialect: str) -> Any:
    if dialect == "postgresql":
        kind = ARRAY(String() if isinstance(column.type, String) else BigInteger())
        return statement.where(column == any_(bindparam("among", type_=kind)))
    if dialect == "sqlite":
        each = func.json_each(bindparam("among")).table_valued("value")
        return statement.where(column.in_(select(each.c.value)))
    return statement.where(column.in_(bindparam("among", expanding=True)))


def chunks(items: Sequence[T], size: int = IN_LIMIT) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _insert(db: HasDialect, table: Table) -> Any:
    """The engine has imported its own dialect, and the others would slow every start."""
    name = getattr(db.dialect, "name", db.dialect)
    return import_module(f"sqlalchemy.dialects.{name}").insert(table)


def _is_mysql(insert: Insert) -> bool:
    return hasattr(insert, "on_duplicate_key_update")
