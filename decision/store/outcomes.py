"""Stores outcomes, and adds them to the rollup once their records are there.

The two steps are apart because an outcome may be written in the host's own transaction, which
must lock no row that others need, and because it may arrive before its record.
"""

from collections.abc import Collection, Sequence

from sqlalchemy import Select, select, update

from decision.store.adjustments import Adjustments
from decision.store.bulk import Bulk, fetch
from decision.store.database import Database
from decision.store.rows import OutcomeRow
from decision.store.statements import chunks, insert_ignoring, lock_scenarios
from decision.store.tables import outcome, record

_COUNTED_AT_ONCE = 2000
_OUTCOMES = Bulk(lambda db: insert_ignoring(db, outcome))


def store_outcomes(db: Database, rows: Sequence[OutcomeRow]) -> list[OutcomeRow]:
    """Stores each record's first outcome, and returns those that contradict an earlier one."""
    stored: dict[str, tuple[str, str]] = {}
    query = select(outcome.c.record_id, outcome.c.outcome, outcome.c.value)
    with db.write() as connection:
        if _OUTCOMES.insert(connection, rows) == len(rows):
            return []
        for ids in chunks([row.record_id for row in rows]):
            found = fetch(connection, query.where(outcome.c.record_id.in_(ids)))
            stored.update((id_, (kind, value)) for id_, kind, value in found)
    return [row for row in rows if stored.get(row.record_id) != (row.outcome, row.value)]


def uncounted(scenarios: Collection[str]) -> Select[str, int, int, str]:
    """Outcomes that have a record and are not in the rollup yet."""
    return (
        select(record.c.id, record.c.cell_id, record.c.created_us, outcome.c.outcome)
        .join_from(outcome, record, record.c.id == outcome.c.record_id)
        .where(outcome.c.uncounted_in.in_(scenarios))
    )


def count_outcomes(db: Database, scenarios: Collection[str]) -> None:
    """Adds these scenarios' uncounted outcomes to the rollup."""
    waiting = uncounted(scenarios).with_only_columns(outcome.c.uncounted_in).distinct()
    with db.read() as connection:
        names = list(connection.scalars(waiting))
    while names:
        with db.write() as connection:
            lock_scenarios(connection, names)
            rows = fetch(connection, uncounted(names).limit(_COUNTED_AT_ONCE))
            adjustments = Adjustments()
            for part in chunks(rows):
                counted = outcome.c.record_id.in_([row.id for row in part])
                connection.execute(update(outcome).where(counted).values(uncounted_in=None))
                for row in part:
                    adjustments.add(row, row.outcome)
            adjustments.write(connection)
        if len(rows) < _COUNTED_AT_ONCE:
            return
