"""Finds the call that a label is about: by id, or a subject's latest when the label was given."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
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

_scenario: Any = bindparam("in_scenario")
_workspace: Any = bindparam("in_workspace")

TARGET = (*STANDING, *record.c["workspace", "version", "baseline", "effective", "label"])
OF_SCENARIO = select(*TARGET).where(unindexed(record.c.scenario) == _scenario)

_SUBJECTS_AT_ONCE = 1024
_SHORT_HISTORY = 8
_RECENT_RECORDS = 2000
_UNRECORDED = select(
    literal(NO_RECORD).label("id"), *unrecorded.c["subject", "workspace", "created_us"]
)
# A workspace's calls, for a search by subject and for one by time.
_BY_SUBJECT: dict[Table, Any] = {
    record: OF_SCENARIO.where(record.c.workspace == _workspace),
    unrecorded: _UNRECORDED.where(
        unrecorded.c.scenario == _scenario, unrecorded.c.workspace == _workspace
    ),
}
_BY_TIME = select(*TARGET).where(record.c.scenario == _scenario, record.c.workspace == _workspace)
_HISTORIES = {table: calls.limit(bindparam("most")) for table, calls in _BY_SUBJECT.items()}
_ID, _SUBJECT, _TIME = map(attrgetter, ("id", "subject", "created_us"))


def records_among(connection: Connection, scenario: str, ids: Sequence[str]) -> dict[str, Any]:
    parts = among(connection, OF_SCENARIO, record.c.id, ids, in_scenario=scenario)
    return {row.id: row for part in parts for row in fetch(connection, *part)}


def targets_of(connection: Connection, labels: Sequence[Any]) -> list[Any]:
    """For each label of one scenario: its record, a call with the id `NO_RECORD`, or `None`.

    A label that came before every call of its subject is about the first. Where a call has only
    challengers' records, one of them stands in, under the call's id.
    """
    scenario = labels[0].scenario
    ids = [row.record_id for row in labels if row.subject is None]
    by_id = records_among(connection, scenario, ids)
    if shared := with_challengers(connection, scenario):
        lacking = set(ids) - by_id.keys()
        others = by_call(connection, OF_SCENARIO, record.c.id, lacking, in_scenario=scenario)
        by_id.update((call, _as_call(rows[0])) for call, rows in others.items())
    asked: dict[str, list[Any]] = defaultdict(list)
    for row in labels:
        if row.subject is not None:
            asked[row.workspace].append(row)
    # Each workspace's targets, in the order of its labels.
    by_subject = {
        workspace: _Calls(connection, scenario, workspace, bool(shared)).latest_at(own)
        for workspace, own in asked.items()
    }
    return [
        by_id.get(row.record_id) if row.subject is None else next(by_subject[row.workspace])
        for row in labels
    ]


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


@dataclass(slots=True)
class _Calls:
    """The calls in one workspace, with or without a record."""

    connection: Connection
    scenario: str
    workspace: str
    shared: bool
    has_long_histories: bool = False

    def latest_at(self, labels: Sequence[Any]) -> Iterator[Any]:
        """For each label, its subject's latest call when it was given, or else the first."""
        return chain.from_iterable(map(self._latest_at, chunks(labels, _SUBJECTS_AT_ONCE)))

    def _latest_at(self, labels: Sequence[Any]) -> list[Any]:
        times = [*map(_TIME, labels)]
        order = sorted(range(len(labels)), key=times.__getitem__)
        earliest = {labels[place].subject: times[place] for place in reversed(order)}
        calls = sorted(self._around(earliest, max(times)), key=_ID)
        calls.sort(key=_TIME)
        if self.shared:
            calls = [*_one_for_each_call(calls)]
        # Through time, with each subject's call as it stands.
        latest, passed = {call.subject: call for call in reversed(calls)}, 0
        found: list[Any] = [None] * len(labels)
        for at_us, places in groupby(order, times.__getitem__):
            made = calls[passed : (passed := bisect_right(calls, at_us, passed, key=_TIME))]
            latest.update(zip(map(_SUBJECT, made), made, strict=True))
            for place in places:
                found[place] = latest.get(labels[place].subject)
        return found

    def _around(self, earliest: Mapping[str, int], last_us: int) -> list[Any]:
        """Enough of each subject's calls to place labels from its `earliest` to `last_us`."""
        if not self.has_long_histories:
            most, found = _SHORT_HISTORY * (len(earliest) + 8), list[Any]()
            for table, calls in _HISTORIES.items():
                for query, values in self._among(calls, table.c.subject, [*earliest]):
                    found += fetch(self.connection, query, values | {"most": most - len(found)})
            if len(found) < most:
                return found
            self.has_long_histories = True
        return self._of_long_histories(earliest, last_us)

    def _of_long_histories(self, earliest: Mapping[str, int], last_us: int) -> list[Any]:
        """No index has a subject's records by time, so the scenario's latest are tried first."""
        time, subjects = record.c.created_us, [*earliest]
        before = select(time).where(
            record.c.scenario == self.scenario, time <= min(earliest.values())
        )
        before = before.order_by(time.desc()).offset(_RECENT_RECORDS).limit(1)
        start_us = self.connection.scalar(before) or 0
        lately = _BY_TIME.where(time.between(start_us, last_us))
        found = self._fetch(lately, unindexed(record.c.subject), subjects)
        lately = _BY_SUBJECT[unrecorded].where(unrecorded.c.created_us.between(start_us, last_us))
        found += self._fetch(lately, unrecorded.c.subject, subjects)
        for earlier in (True, False):
            placed = {one.subject for one in found if one.created_us <= earliest[one.subject]}
            if lacking := [name for name in earliest if name not in placed]:
                found += self._nearest(lacking, start_us if earlier else last_us, earlier)
        return found

    def _nearest(self, subjects: list[str], to_us: int, earlier: bool) -> Iterator[Any]:
        """Each history is read once, for its times alone."""
        for table, calls in _BY_SUBJECT.items():
            subject, time = table.c.subject, unindexed(table.c.created_us)
            nearest = (func.max if earlier else func.min)(time).label("us")
            query = calls.with_only_columns(subject, nearest).group_by(subject)
            query = query.where(time < to_us if earlier else time > to_us)
            times = dict(self._fetch(query, subject, subjects))
            at_those = self._fetch(
                _BY_TIME if table is record else calls, table.c.created_us, [*times.values()]
            )
            yield from (call for call in at_those if times.get(call.subject) == call.created_us)

    def _fetch(self, query: Any, column: Any, values: list[Any]) -> list[Any]:
        parts = self._among(query, column, values)
        return [row for part in parts for row in fetch(self.connection, *part)]

    def _among(self, query: Any, column: Any, values: list[Any]) -> Iterator[tuple[Any, Any]]:
        place = {"in_scenario": self.scenario, "in_workspace": self.workspace}
        return among(self.connection, query, column, values, **place)
