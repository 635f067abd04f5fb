"""Makes retries one observation: the last record of a workspace, subject, refs and version.

A process looks for them after its own commit. Of two that race, the later one sees both records.
"""

from itertools import groupby
from typing import Any

from sqlalchemy import and_, bindparam, select, update

from decision.store.db.bulk import fetch
from decision.store.db.database import Database
from decision.store.db.statements import chunks, lock_scenarios
from decision.store.tables import record
from decision.store.write.counts import STANDING, Adjustments

# Without the scenario, so that only the index by subject fits.
_KEY = ("subject", "workspace", "retry_key")


def _same(one: Any, other: Any) -> Any:
    return and_(*(one.c[name] == other.c[name] for name in _KEY))


_new, _twin = record.alias("new_record"), record.alias("twin")
# A scalar subquery is an index probe per new record, however stale the planner's statistics.
_has_twin = select(_twin.c.id).where(_same(_twin, _new), _twin.c.id != _new.c.id).limit(1)
_REPEATED = (
    select(_new.c.scenario)
    .where(
        _new.c.id.between(bindparam("first"), bindparam("last")),
        _has_twin.scalar_subquery().is_not(None),
    )
    .distinct()
)
_keys = _REPEATED.with_only_columns(*_new.c[_KEY]).subquery()
_RETRIES = select(record.c.scenario, *record.c[_KEY], *STANDING).join_from(
    _keys, record, _same(record, _keys)
)


def settle_retries(db: Database, first_id: str, last_id: str) -> None:
    """Marks what the records with ids in this range replace, or are replaced by."""
    ids = {"first": first_id, "last": last_id}
    scenarios = set(db.column(_REPEATED, ids))
    if not scenarios:
        return
    with db.write() as connection:
        lock_scenarios(connection, scenarios)
        rows = fetch(connection, _RETRIES, ids)
        ordered = sorted(rows, key=lambda row: (row[:4], row.created_us, row.id))
        replaced = [
            row
            for key, group in groupby(ordered, key=lambda row: row[:4])
            if key[0] in scenarios
            for row in list(group)[:-1]
        ]
        adjustments = Adjustments()
        for part in chunks(replaced):
            chosen = record.c.id.in_([row.id for row in part])
            connection.execute(update(record).where(chosen).values(retry_key=None))
            for row in part:
                adjustments.move(row, row.result, row.sampled, retried=True)
        adjustments.write(connection)
