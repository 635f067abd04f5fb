"""Finds all the records of a call: one for each candidate that saw it."""

from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from sqlalchemy import Connection, select

from decision.core.call import call_id, record_id
from decision.core.settings import MAX_CHALLENGERS
from decision.store.db.bulk import fetch
from decision.store.db.database import Database
from decision.store.db.statements import among, unindexed
from decision.store.tables import record


def ids_of_calls(ids: Iterable[str], places: int = MAX_CHALLENGERS + 1) -> list[str]:
    """Every id that a record of the same calls as these records may have."""
    endings = ["", *(record_id("", place) for place in range(places))]
    return [call + ending for call in dict.fromkeys(map(call_id, ids)) for ending in endings]


def id_range(first_id: str, last_id: str) -> tuple[str, str]:
    """Widened to whole calls."""
    return call_id(first_id), record_id(call_id(last_id), MAX_CHALLENGERS)


def by_call(
    connection: Connection, query: Any, column: Any, ids: Iterable[str], /, **values: object
) -> dict[str, list[Any]]:
    """The rows whose `column` names a record of one of these records' calls, in its order."""
    found, id_of = defaultdict(list), attrgetter(column.name)
    for part in among(connection, query, column, ids_of_calls(ids), **values):
        for row in sorted(fetch(connection, *part), key=id_of):
            found[call_id(id_of(row))].append(row)
    return found


def ids_of_version(db: Database, calls: Iterable[str], version: str) -> dict[str, str]:
    """That version's record of each call that it saw."""
    own = select(record.c.id).where(unindexed(record.c.version) == version)
    with db.read() as connection:
        found = by_call(connection, own, record.c.id, calls)
    return {call: rows[0].id for call, rows in found.items()}
