"""Reads the counted notes."""

from typing import NamedTuple

from sqlalchemy import func, select

from decision.store.db.database import Database
from decision.store.tables import note


class StoredNote(NamedTuple):
    kind: str
    key: str
    n: int
    first_us: int
    last_us: int


def read_notes(
    db: Database, scenario: str, version: str, workspace: str | None = None
) -> list[StoredNote]:
    """The version's whole history in a workspace (`None` for all), most frequent first."""
    c = note.c
    query = select(c.kind, c.what, func.sum(c.n), func.min(c.first_us), func.max(c.last_us))
    query = query.where(c.scenario == scenario, c.version == version).group_by(c.kind, c.what)
    if workspace is not None:
        query = query.where(c.workspace.in_([workspace, ""]))
    found = [StoredNote(kind, key, int(n), *seen) for kind, key, n, *seen in db.rows(query)]
    return sorted(found, key=lambda one: (-one.n, one.kind, one.key))
