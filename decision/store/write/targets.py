"""Finds the call that a label is about: by id, or a subject's latest when the label was given."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

from sqlalchemy import Connection, Table, bindparam, func, literal, select

from decision.core.call import call_id
from decision.store.catalog import with_challengers
from decision.store.db.bulk import fetch
from decision.store.db.statements import among, chunks, unindexed
from decision.store.read.calls import by_call
from decision.store.tables import record, unrecorded
from decision.store.write.counts import STANDING

NO_RECORD = "~"
"""The id of a call that left no record. It sorts last, so at one instant a label lands on none."""

TARGET = (
    *STANDING,
    *record.c["scenario", "workspace", "version", "baseline", "effective", "label"],
)

# A query may name a time for each as well, and old SQLite takes 999 parameters.
_SUBJECTS_AT_ONCE = 490
_SHORT_HISTORY = 8
_RECENT_RECORDS = 2000
_COLUMNS: dict[Table, Any] = {
    record: TARGET,
    unrecorded: (
        literal(NO_RECORD).label("id"),
        *unrecorded.c["subject", "workspace", "created_us"],
    ),
}
_TIME = attrgetter("created_us")


def _of(table: Table) -> list[Any]:
    scenario = unindexed(record.c.scenario) if table is record else table.c.scenario
    return [
        table.c.subject.in_(bindparam("subjects", expanding=True)),
        table.c.workspace == bindparam("in_workspace"),
        scenario == bindparam("in_scenario"),
    ]


_HISTORIES = [
    select(*columns).where(*_of(table)).limit(bindparam("most"))
    for table, columns in _COLUMNS.items()
]


def targets_of(connection: Connection, labels: Sequence[Any]) -> list[Any]:
    """For each label of one scenario: its record, a call with the id `NO_RECORD`, or `None`.

    A label that came before every call of its subject is about the first. Where a call has only
    challengers' records, one of them stands in, under the call's id.
    """
    scenario = labels[0].scenario
    by_id: dict[str, Any] = {}
    ids = [row.record_id for row in labels if row.subject is None]
    for some in among(connection, record.c.id, ids):
        rows = fetch(connection, select(*TARGET).where(some))
        by_id.update((row.id, row) for row in rows if row.scenario == scenario)
    if shared := with_challengers(connection, scenario):
        lacking = set(ids) - by_id.keys()
        own = select(*TARGET).where(unindexed(record.c.scenario) == scenario)
        for call, rows in by_call(connection, own, record.c.id, lacking).items():
            by_id[call] = _as_call(rows[0])
    asked: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row in labels:
        if row.subject is not None:
            asked[row.workspace][row.subject].append(row.created_us)
    calls: dict[str, dict[str, list[Any]]] = {}
    for workspace, subjects in asked.items():
        finder = _Calls(connection, scenario, workspace)
        calls[workspace] = by_subject = defaultdict(list)
        for part in chunks(list(subjects), _SUBJECTS_AT_ONCE):
            found = finder.around({name: subjects[name] for name in part})
            found.sort(key=attrgetter("created_us", "id"))
            for call in _one_for_each_call(found) if shared else found:
                by_subject[call.subject].append(call)

    def target(row: Any) -> Any:
        if row.subject is None:
            return by_id.get(row.record_id)
        its = calls[row.workspace].get(row.subject)
        return its and its[bisect_right(its, row.created_us, 1, key=_TIME) - 1]

    return list(map(target, labels))


def _as_call(row: Any) -> Any:
    if row.id == call_id(row.id):
        return row
    return SimpleNamespace(**row._asdict() | {"id": call_id(row.id)})


def _one_for_each_call(rows: Sequence[Any]) -> Iterator[Any]:
    """A candidate that left no record of a call takes no label from those that did."""
    recorded = {(row.subject, row.created_us) for row in rows if row.id != NO_RECORD}
    seen = set()
    for row in rows:
        if row.id == NO_RECORD:
            if (row.subject, row.created_us) not in recorded:
                yield row
        elif call_id(row.id) not in seen:
            seen.add(call_id(row.id))
            yield _as_call(row)


class _Calls:
    """The calls in one workspace, with or without a record."""

    def __init__(self, connection: Connection, scenario: str, workspace: str) -> None:
        self._connection, self._scenario, self._workspace = connection, scenario, workspace

    def around(self, times: Mapping[str, list[int]]) -> list[Any]:
        """Enough of each subject's calls to place labels that were given at these times."""
        most = _SHORT_HISTORY * (len(times) + 8)
        found = [call for query in _HISTORIES for call in self._fetch(query, [*times], most=most)]
        return found if len(found) < most else self._of_long_histories(times)

    def _of_long_histories(self, times: Mapping[str, list[int]]) -> list[Any]:
        """No index has a subject's records by time, so the scenario's latest are tried first."""
        first, last = min(map(min, times.values())), max(map(max, times.values()))
        time, in_scenario = record.c.created_us, record.c.scenario == self._scenario
        before = select(time).where(in_scenario, time <= first).order_by(time.desc())
        start = self._connection.scalar(before.offset(_RECENT_RECORDS).limit(1)) or 0
        found = fetch(
            self._connection,
            select(*TARGET).where(
                in_scenario,
                time.between(start, last),
                record.c.workspace == self._workspace,
                unindexed(record.c.subject).in_(times),
            ),
        )
        lately = [*_of(unrecorded), unrecorded.c.created_us.between(start, last)]
        found += self._fetch(select(*_COLUMNS[unrecorded]).where(*lately), [*times])
        for earlier in (True, False):
            placed = {one.subject for one in found if one.created_us <= min(times[one.subject])}
            if lacking := [name for name in times if name not in placed]:
                found += self._nearest(lacking, start if earlier else last, earlier)
        return found

    def _nearest(self, subjects: list[str], to_us: int, earlier: bool) -> Iterator[Any]:
        for table, columns in _COLUMNS.items():
            time, own = unindexed(table.c.created_us), _of(table)
            nearest = select((func.max if earlier else func.min)(time).label("us"))
            nearest = nearest.where(*own, time < to_us if earlier else time > to_us)
            if times := [
                row.us for row in self._fetch(nearest.group_by(table.c.subject), subjects)
            ]:
                yield from self._fetch(select(*columns).where(*own, time.in_(times)), subjects)

    def _fetch(self, query: Any, subjects: list[str], **more: int) -> list[Any]:
        place = {"in_scenario": self._scenario, "in_workspace": self._workspace}
        return fetch(self._connection, query, {"subjects": subjects, **place, **more})
