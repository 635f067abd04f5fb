"""Gives a call's outcome to the record of each candidate that saw it.

An outcome is stored under the call's id, which not every call has a record for.
"""

from collections.abc import Collection, Iterable
from typing import Any

from sqlalchemy import Connection, func, select, update

from decision.core.call import call_id
from decision.core.vocabulary import Outcome
from decision.store.db.bulk import Bulk, fetch
from decision.store.db.database import Database
from decision.store.db.statements import chunks, insert_ignoring, lock_scenarios, unindexed
from decision.store.read.calls import by_call
from decision.store.rows import OutcomeRow
from decision.store.tables import outcome, record

OUTCOMES = Bulk(lambda db: insert_ignoring(db, outcome))

SET_ASIDE = ""
"""`uncounted_in` of one that has no record of its own, so that it is not looked at each time."""


def share_new_outcomes(connection: Connection, scenario: str) -> None:
    """Of those that are not counted yet. The transaction holds the scenario's lock."""
    query = select(outcome).where(outcome.c.uncounted_in == scenario)
    new = [row for row in fetch(connection, query) if call_id(row.record_id) == row.record_id]
    records = by_call(connection, select(record.c.id), record.c.id, [row.record_id for row in new])
    pairs = [(one.id, row) for row in new for one in records.get(row.record_id, ())]
    _copy(connection, scenario, pairs)
    _mark(connection, {row.record_id for row in new} - {id_ for id_, _ in pairs}, SET_ASIDE)


def share_with_new_records(
    db: Database, scenarios: Collection[str], first_id: str, last_id: str
) -> set[str]:
    """Of the records with ids in this range. Gives the scenarios that have outcomes to count."""
    own = outcome.alias("own")
    of_call = outcome.c.record_id == func.substr(record.c.id, 1, len(call_id(first_id)))
    query = (
        select(record.c.id, record.c.scenario, outcome)
        .join_from(record, outcome, of_call)
        .outerjoin(own, own.c.record_id == record.c.id)
        .where(record.c.id.between(first_id, last_id), unindexed(record.c.scenario).in_(scenarios))
        .where(own.c.record_id.is_(None) | own.c.uncounted_in.is_not(None))
    )
    rows = db.rows(query)
    for scenario in (found := {row.scenario for row in rows}):
        pairs = [(row.id, row) for row in rows if row.scenario == scenario]
        with db.write() as connection:
            lock_scenarios(connection, [scenario])
            _copy(connection, scenario, pairs)
            _mark(connection, [id_ for id_, _ in pairs], scenario)
    return found


def _copy(connection: Connection, scenario: str, pairs: Iterable[tuple[str, Any]]) -> None:
    """Only the candidate that served a call had its answer applied."""
    for_others = {Outcome.APPLIED.value: Outcome.OBSERVED.value}
    rows = [
        OutcomeRow(
            id_, for_others.get(row.outcome, row.outcome), row.value, row.created_us, scenario
        )
        for id_, row in pairs
        if id_ != row.record_id
    ]
    OUTCOMES.insert(connection, sorted(rows))


def _mark(connection: Connection, ids: Iterable[str], uncounted_in: str) -> None:
    uncounted = update(outcome).where(unindexed(outcome.c.uncounted_in).is_not(None))
    for some in chunks(sorted(ids)):
        connection.execute(
            uncounted.where(outcome.c.record_id.in_(some)).values(uncounted_in=uncounted_in)
        )
