"""Stores outcomes, and adds them to the rollup once their records are there.

The two steps are apart because an outcome may be written in the host's own transaction, which
must lock no row that others need, and because it may arrive before its record.
"""

from collections.abc import Collection, Sequence
from functools import cache
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from sqlalchemy import URL, Select, select, update

from decision.store.catalog import with_challengers
from decision.store.db.bulk import fetch
from decision.store.db.database import Database
from decision.store.db.errors import TransactionLostError
from decision.store.db.statements import chunks, insert_ignoring, lock_scenarios
from decision.store.rows import OutcomeRow
from decision.store.tables import outcome, record
from decision.store.write.counts import Adjustments
from decision.store.write.shared_outcomes import OUTCOMES, share_new_outcomes

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

_COUNTED_AT_ONCE = 2000


def store_outcomes(db: Database, rows: Sequence[OutcomeRow]) -> list[OutcomeRow]:
    """Stores each record's first outcome, and returns those that contradict an earlier one."""
    stored: dict[str, tuple[str, str]] = {}
    query = select(outcome.c.record_id, outcome.c.outcome, outcome.c.value)
    with db.write() as connection:
        if OUTCOMES.insert(connection, rows) == len(rows):
            return []
        for ids in chunks([row.record_id for row in rows]):
            found = fetch(connection, query.where(outcome.c.record_id.in_(ids)))
            stored.update((id_, (kind, value)) for id_, kind, value in found)
    return [row for row in rows if stored.get(row.record_id) != (row.outcome, row.value)]


def insert_in_savepoint(session: "Session", row: OutcomeRow) -> int:
    """Adds an outcome to a transaction of the host's, and gives the number of rows added."""
    connection = session.connection()
    statement = insert_ignoring(connection, outcome).execution_options(preserve_rowcount=True)
    savepoint = connection.begin_nested()
    try:
        added = connection.execute(statement, row._asdict()).rowcount
    except Exception as error:
        try:
            savepoint.rollback()
        except Exception:
            raise TransactionLostError(error) from None
        raise
    savepoint.commit()
    return added


@cache
def outcome_sql(vendor: str) -> str:
    """The same insert as text, for a host that has only its driver's cursor."""
    kind: Any = URL.create(vendor).get_dialect()
    dialect = kind(paramstyle="pyformat")
    return str(insert_ignoring(SimpleNamespace(dialect=dialect), outcome).compile(dialect=dialect))


def uncounted(scenarios: Collection[str]) -> Select[Any]:
    """Outcomes that have a record and are not in the rollup yet."""
    return (
        select(*record.c["id", "cell_id", "created_us", "segments"], outcome.c.outcome)
        .join_from(outcome, record, record.c.id == outcome.c.record_id)
        .where(outcome.c.uncounted_in.in_(scenarios))
    )


def count_outcomes(db: Database, scenarios: Collection[str]) -> None:
    """Adds these scenarios' uncounted outcomes to the rollup."""
    waiting = uncounted(scenarios).with_only_columns(outcome.c.uncounted_in).distinct()
    with db.read() as connection:
        names = set(connection.scalars(waiting))
        if shared := with_challengers(connection).intersection(scenarios):
            name = outcome.c.uncounted_in
            names.update(connection.scalars(select(name).where(name.in_(shared)).distinct()))
    for scenario in sorted(names):
        _count(db, scenario, scenario in shared)


def _count(db: Database, scenario: str, shared: bool) -> None:
    while True:
        with db.write() as connection:
            lock_scenarios(connection, [scenario])
            waiting = uncounted([scenario]).limit(_COUNTED_AT_ONCE)
            rows = fetch(connection, waiting)
            if shared:  # After that read, so that none is counted that was not shared.
                share_new_outcomes(connection, scenario)
            adjustments = Adjustments()
            for part in chunks(rows):
                counted = outcome.c.record_id.in_([row.id for row in part])
                connection.execute(update(outcome).where(counted).values(uncounted_in=None))
                for row in part:
                    adjustments.add(row, row.outcome)
            adjustments.write(connection)
            if len(rows) < _COUNTED_AT_ONCE and not (shared and connection.scalar(waiting)):
                return
