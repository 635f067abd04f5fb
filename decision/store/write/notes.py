"""Adds to the counted notes."""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import select

from decision.core.notes import MOST_KEYS, OTHER, Topic
from decision.store import tables
from decision.store.db.bulk import Bulk, insert_together
from decision.store.db.database import Database
from decision.store.db.statements import upsert
from decision.store.write.records import Receipt

_note = tables.note.c
_RECEIPTS = Bulk(lambda _: tables.batch.insert())
NOTES = Bulk(lambda db: upsert(db, tables.note, add=["n"], greatest=["last_us"]))


class Seen(NamedTuple):
    n: int
    first_us: int
    last_us: int


def add_seen(notes: dict[Topic, Seen], topic: Topic, seen: Seen) -> None:
    if old := notes.get(topic):
        seen = Seen(old.n + seen.n, min(old[1], seen[1]), max(old[2], seen[2]))
    notes[topic] = seen


class NoteInserter:
    """For use by one thread."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._keys: dict[tuple[str, str, str], set[str]] = {}

    def insert(self, notes: Iterable[tuple[Topic, Seen]], receipt: Receipt) -> None:
        """Stores all or none. A receipt that is already stored is a `RowsRejectedError`."""
        merged: dict[Topic, Seen] = {}
        for topic, seen in notes:
            add_seen(merged, topic if self._has_room(topic) else topic._replace(key=OTHER), seen)
        # In the one order that all writers lock them in.
        rows = [(*topic, *seen) for topic, seen in sorted(merged.items())]
        insert_together(self._db, [(_RECEIPTS, [receipt]), (NOTES, rows)])

    def _has_room(self, topic: Topic) -> bool:
        """The store is asked, so that the limit holds across restarts."""
        keys = self._keys.setdefault(topic[:3], set())
        if topic.key not in keys and len(keys) < MOST_KEYS:
            query = select(_note.what).distinct().where(_note.scenario == topic.scenario)
            query = query.where(_note.version == topic.version, _note.kind == topic.kind)
            keys.update(self._db.column(query))
            if len(keys) < MOST_KEYS:
                keys.add(topic.key)
        return topic.key in keys
