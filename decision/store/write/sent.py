"""Batches that are with a broker. Whoever empties one's row counts its calls, in that commit."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, case, delete, func, select, update

from decision.core.clock import HOUR_US
from decision.core.notes import MAX_KEY, NoteKind, Topic
from decision.core.vocabulary import Mode, Reason
from decision.store import tables
from decision.store.db.database import Database
from decision.store.db.statements import insert_ignoring
from decision.store.rows import Cell, Recorded, UnrecordedRow, alias, compact
from decision.store.write.labels import store_unrecorded
from decision.store.write.notes import NOTES, Seen
from decision.store.write.records import insert_records

_sent = tables.sent.c
_is_own = _sent.id.like(bindparam("own"))
_WAITING = select(
    func.sum(_sent.size),
    func.min(_sent.due_us),
    func.min(case((_is_own, _sent.id))),
    func.sum(case((_is_own & (_sent.tries == 0), _sent.size), (_is_own, _sent.size // 2))),
    func.min(case((_is_own & (_sent.tries == 0), _sent.due_us))),
).where(_sent.scenario == bindparam("scenario"), _sent.version == bindparam("version"))


class Sent(NamedTuple):
    """`id` is its first record's.

    `calls` has each call's workspace, subject and time, and whether this is a further candidate.
    """

    id: str
    scenario: str
    version: str
    provider: str
    due_us: int
    size: int
    tries: int
    calls: Sequence[tuple[str, str | None, int, bool]]


class Done(NamedTuple):
    row: Sent
    records: list[Recorded]
    skipped: Counter[tuple[Cell, bool]]
    """By cell, and by whether this is a further candidate."""
    unrecorded: list[UnrecordedRow]


class Waiting(NamedTuple):
    size: int
    due_us: int | None
    oldest_own: str | None
    own_size: int
    """A batch that a worker has begun counts as half done."""
    own_untaken_due_us: int | None


def add(db: Database, row: Sent) -> None:
    """It may be tried again."""
    with db.write() as connection:
        values = row._asdict() | {"calls": compact(row.calls)}
        connection.execute(insert_ignoring(connection, tables.sent), values)


def remove(db: Database, id_: str) -> None:
    """Once its calls are counted, and all that follows from that is done."""
    with db.write() as connection:
        connection.execute(delete(tables.sent).where(_sent.id == id_))


def hold(db: Database, id_: str, until_us: int, *, tries: int) -> Sent | None:
    """Keeps it from being overdue while a worker is at it."""
    due_us = case((_sent.due_us > until_us, _sent.due_us), else_=until_us)
    with db.write() as connection:
        held = update(tables.sent).values(due_us=due_us, tries=_sent.tries + tries)
        connection.execute(held.where(_sent.id == id_))
        return _locked(connection, id_)


def finish(
    db: Database,
    id_: str,
    records: Mapping[int, Recorded],
    reason: Reason,
    why: tuple[NoteKind, str] | None = None,
    now_us: int = 0,
) -> Done | None:
    """Calls with no record count as skipped for `reason`, and `why` is the note on them.

    `None` if it is accounted for.
    """
    with db.write() as connection:
        if (row := _locked(connection, id_)) is None or not row.calls:
            return None
        connection.execute(update(tables.sent).where(_sent.id == id_).values(calls="[]", size=0))
        kept, unrecorded = [], []
        skips: Counter[tuple[Cell, int]] = Counter()
        skipped: Counter[tuple[Cell, bool]] = Counter()
        for place, (workspace, subject, at_us, is_further) in enumerate(row.calls):
            # One that was erased on the way has no subject here, or an alias in its record.
            one = records.get(place)
            if one and (subject is None or one.row.subject in (subject, alias(subject))):
                kept.append(one)
                continue
            about = (row.version, Mode.SHADOW.value, reason.value, row.provider)
            cell = Cell(row.scenario, workspace, *about)
            skips[cell, at_us // HOUR_US] += 1
            skipped[cell, is_further] += 1
            if subject is not None:
                unrecorded.append((subject, workspace, row.scenario, at_us))
        insert_records(connection, kept, skips)
        if why is not None:
            topic = Topic(row.scenario, row.version, why[0].value, why[1][:MAX_KEY], "")
            NOTES.insert(connection, [(*topic, *Seen(skips.total(), now_us, now_us))])
    if unrecorded:
        store_unrecorded(db, unrecorded)
    return Done(row, kept, skipped, unrecorded)


def forget_subjects(db: Database, is_erased: Callable[[str, str, int], bool]) -> Counter[str]:
    """`is_erased` is given a call's workspace, subject and time. Counts the calls by scenario."""
    found = Counter[str]()
    for id_ in db.column(select(_sent.id)):
        with db.write() as connection:
            if (row := _locked(connection, id_)) is None:
                continue
            calls = [*row.calls]
            for place, (workspace, subject, at_us, is_further) in enumerate(calls):
                if subject is not None and is_erased(workspace, subject, at_us):
                    calls[place] = (workspace, None, at_us, is_further)
                    found[row.scenario] += 1
            if calls != row.calls:
                this = update(tables.sent).where(_sent.id == id_)
                connection.execute(this.values(calls=compact(calls)))
    return found


def waiting(db: Database, scenario: str, version: str, prefix: str) -> Waiting:
    """What the fleet has sent of a version. `prefix` begins the ids of this process."""
    with db.read() as connection:
        given = {"scenario": scenario, "version": version, "own": f"{prefix}%"}
        size, due_us, oldest, own_size, untaken_us = connection.execute(_WAITING, given).one()
    return Waiting(int(size or 0), due_us, oldest, int(own_size or 0), untaken_us)


def overdue(db: Database, now_us: int) -> list[str]:
    return db.column(select(_sent.id).where(_sent.due_us <= now_us))


def _locked(connection: Connection, id_: str) -> Sent | None:
    query = select(*_sent[Sent._fields]).where(_sent.id == id_).with_for_update()
    found: Any = connection.execute(query).first()
    return found and Sent._make((*found[:-1], json.loads(found.calls)))
