"""What the labels of one call say of each of its records, where several candidates saw it."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from sqlalchemy import Connection, bindparam, select

from decision.core.value import Value
from decision.store.catalog import questions
from decision.store.db.statements import unindexed
from decision.store.read.calls import by_call
from decision.store.tables import cell, label, record
from decision.store.write.targets import OF_SCENARIO

GIVEN = select(*label.c["id", "record_id", "value", "sampled"]).where(
    unindexed(label.c.scenario) == bindparam("in_scenario")
)


def standings_of_calls(
    connection: Connection, scenario: str, ids: Iterable[str]
) -> Iterator[tuple[Any, str | None, bool]]:
    """Each record of these records' calls, with its label and whether it was drawn."""
    asked = questions(connection, scenario)
    records = by_call(connection, OF_SCENARIO, record.c.id, ids, in_scenario=scenario)
    histories = by_call(connection, GIVEN, label.c.record_id, records, in_scenario=scenario)
    samples_all_calls = cache(lambda: _samples_all_calls(connection, scenario))
    for call, rows in records.items():
        history = sorted(histories.get(call, ()), key=lambda one: one.id)
        drawn = {one.record_id for one in history if one.sampled}
        # A draw of the queue names each record that it speaks for. The host's word names the call.
        by_host = call in drawn and all(one.value is not None for one in history if one.sampled)
        for row in rows:
            value = _value(history, row.id, isinstance(asked[row.version], Value))
            yield row, value, row.id in drawn or (by_host and samples_all_calls())


def _value(history: Sequence[Any], id_: str, names_a_side: bool) -> str | None:
    """A label that names a side says nothing of a third result, unless the legacy one was right."""
    value, source = None, None
    for one in history:
        if one.value is None and one.sampled:
            continue
        if one.record_id == id_ or not names_a_side or one.value == "baseline":
            value, source = one.value, one.record_id
        elif one.record_id == source:
            value = None
    return value


def _samples_all_calls(connection: Connection, scenario: str) -> bool:
    """A sample that holds only one candidate's changes was drawn from those, and fits no other."""
    query = (
        select(label.c.id)
        .join_from(label, record, record.c.id == label.c.record_id)
        .join(cell, cell.c.id == record.c.cell_id)
        .where(label.c.scenario == scenario, label.c.sampled, label.c.value.is_not(None))
        .where(~cell.c.changed)
    )
    return connection.scalar(query.limit(1)) is not None
