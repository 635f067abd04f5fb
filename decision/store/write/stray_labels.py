"""Removes the labels whose call never came, or left no record.

No index finds them, so each label is looked at once, when it has waited for as long as it may.
"""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from sqlalchemy import Connection, bindparam, delete, select, update

from decision.core.call import call_id
from decision.core.clock import DAY_US
from decision.store import tables
from decision.store.db.bulk import fetch
from decision.store.db.database import Database
from decision.store.db.statements import among, lock_scenarios
from decision.store.read.calls import by_call
from decision.store.tables import label, record

_RECORDS = select(record.c.id)
_AIMS = select(label.c.id, label.c.record_id)
_DELETE = delete(label)
_its_record = _RECORDS.where(record.c.id == label.c.record_id).scalar_subquery()
_NEXT = (
    select(label.c.id, label.c.created_us, _its_record.label("record"))
    .where(label.c.scenario == bindparam("name"), label.c.id > bindparam("after"))
    .order_by(label.c.id)
    .limit(bindparam("most"))
)


def purge_labels(
    db: Database, scenario: str, *, now_us: int, before_us: int, most: int
) -> Iterator[int]:
    """Yields 0 after each batch, since they are no records."""
    own = tables.scenario.c.name == scenario
    after = next(iter(db.column(select(tables.scenario.c.checked_label).where(own))), None) or 0
    while True:
        with db.read() as connection:
            rows = sorted(
                fetch(connection, _NEXT, {"name": scenario, "after": after, "most": most})
            )
        # One from a clock that is far ahead must not hold up the rest.
        due = [*takewhile(lambda row: not before_us <= row.created_us < now_us + DAY_US, rows)]
        if not due:
            return
        doubtful = [row.id for row in due if row.record is None and row.created_us < before_us]
        with db.write() as connection:
            lock_scenarios(connection, [scenario])
            # Only up to one that stays, since SQLite gives out the highest ids again.
            if kept := {row.id for row in due} - _remove_strays(connection, doubtful):
                connection.execute(update(tables.scenario).where(own), {"checked_label": max(kept)})
        after = due[-1].id
        yield 0


def _remove_strays(connection: Connection, ids: Sequence[int]) -> set[int]:
    """A record may have come meanwhile, and any candidate's record of a call holds its labels."""
    parts = among(connection, _AIMS, label.c.id, ids)
    aims = {id_: aim or "" for part in parts for id_, aim in fetch(connection, *part)}
    calls = by_call(connection, _RECORDS, record.c.id, filter(None, aims.values()))
    strays = [id_ for id_, aim in aims.items() if call_id(aim) not in calls]
    for part in among(connection, _DELETE, label.c.id, strays):
        connection.execute(*part)
    return set(strays)
