"""Makes retries one observation: the last record of a workspace, subject, refs and version.

A process looks for them after its own commit. Of two that race, the later one sees both records.
"""

from itertools import groupby
from typing import Any

from sqlalchemy import and_, select, update

from decision.store.adjustments import STANDING, Adjustments
from decision.store.bulk import fetch
from decision.store.database import Database
from decision.store.statements import chunks, lock_scenarios
from decision.store.tables import record

# Without the scenario, so that only the index by subject fits.
_KEY = ("subject", "workspace", "retry_key")


def settle_retries(db: Database, first_id: str, last_id: str) -> None:
    """Marks what the records with ids in this range replace, or are replaced by."""
    new, twin = record.alias("new_record"), record.alias("twin")
    # A scalar subquery is an index probe per new record, however stale the planner's statistics.
    has_twin = select(twin.c.id).where(_same(twin, new), twin.c.id != new.c.id).limit(1)
    repeated = (new.c.id.between(first_id, last_id), has_twin.scalar_subquery().is_not(None))
    with db.read() as connection:
        scenarios = set(connection.scalars(select(new.c.scenario).where(*repeated).distinct()))
    if not scenarios:
        return
    keys = select(*new.c[_KEY]).where(*repeated).distinct().subquery()
    retries = select(record.c.scenario, *record.c[_KEY], *STANDING).join_from(
        keys, record, _same(record, keys)
    )
    with db.write() as connection:
        lock_scenarios(connection, scenarios)
        rows = fetch(connection, retries)
        ordered = sorted(rows, key=lambda row: (row[:4], row.created_us, row.id))
        replaced = [
            row
            for key, group in groupby(ordered, key=lambda row: row[:4])
            if key[0] in scenarios
            for row in list(group)[:-1]
        ]
        adjustments = Adjustments()
        for part in chunks(replaced):
            ids = [row.id for row in part]
            connection.execute(update(record).where(record.c.id.in_(ids)).values(retry_key=None))
            for row in part:
                adjustments.move(row, row.result, row.sampled, retried=True)
        adjustments.write(connection)


def _same(one: Any, other: Any) -> Any:
    return and_(*(one.c[name] == other.c[name] for name in _KEY))
