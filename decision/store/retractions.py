"""Takes back ACTIVE records whose callers had already been given the fallback."""

from collections.abc import Sequence

from sqlalchemy import delete, select

from decision.store.adjustments import STANDING, Adjustments
from decision.store.bulk import fetch
from decision.store.database import Database
from decision.store.rows import RecordRow
from decision.store.statements import chunks, lock_scenarios
from decision.store.tables import record
from decision.store.tallies import CALLS


def stored_ids(db: Database, rows: Sequence[RecordRow]) -> set[str]:
    """Which of the rows are stored, after a write whose reply was lost."""
    with db.read() as connection:
        return {
            id_
            for ids in chunks([row.id for row in rows])
            for id_ in connection.scalars(select(record.c.id).where(record.c.id.in_(ids)))
        }


def retract(db: Database, rows: Sequence[RecordRow]) -> None:
    """Removes those of the rows that were stored, from the records and from the rollup."""
    with db.write() as connection:
        lock_scenarios(connection, (row.scenario for row in rows))
        adjustments = Adjustments()
        for ids in chunks([row.id for row in rows]):
            found = fetch(
                connection, select(*STANDING, record.c.cost_micros).where(record.c.id.in_(ids))
            )
            for row in found:
                adjustments.add(row, CALLS, -1, -(row.cost_micros or 0))
                adjustments.move(row, None, None, retried=False)
            # Not by `ids`: one that lands just now would lose its record and keep its count.
            connection.execute(delete(record).where(record.c.id.in_([row.id for row in found])))
        adjustments.write(connection)
