"""Finds the call that a label is about: by id, or a subject's latest when the label was given."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, groupby
from operator import attrgetter, itemgetter
from types import SimpleNamespace
from typing import Any, NamedTuple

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

TARGET = (*STANDING, *record.c["workspace", "version", "baseline", "effective", "label"])
OF_SCENARIO = select(*TARGET).where(unindexed(record.c.scenario) == bindparam("in_scenario"))

_SUBJECTS_AT_ONCE = 2000
# A query may name a time for each as well, and old SQLite takes 999 parameters.
_LONG_HISTORIES_AT_ONCE = 490
_SHORT_HISTORY = 8
_RECENT_RECORDS = 2000
_CALLS: dict[Table, Any] = {
    record: OF_SCENARIO.where(record.c.workspace == bindparam("in_workspace")),
    unrecorded: select(
        literal(NO_RECORD).label("id"), *unrecorded.c["subject", "workspace", "created_us"]
    ).filter_by(scenario=bindparam("in_scenario"), workspace=bindparam("in_workspace")),
}
_HISTORIES = {table: query.limit(bindparam("most")) for table, query in _CALLS.items()}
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


class _Calls(NamedTuple):
    """The calls in one workspace, with or without a record."""

    connection: Connection
    scenario: str
    workspace: str
    shared: bool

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
        subjects, most, found = [*earliest], _SHORT_HISTORY * (len(earliest) + 8), []
        for table, query in _HISTORIES.items():
            found += self._fetch(table, query, subjects, most=most)
        if len(found) < most:
            return found
        parts = chunks(sorted(earliest.items(), key=itemgetter(1)), _LONG_HISTORIES_AT_ONCE)
        return [call for some in parts for call in self._of_long_histories(dict(some), last_us)]

    def _of_long_histories(self, earliest: Mapping[str, int], last_us: int) -> list[Any]:
        """No index has a subject's records by time, so the scenario's latest are tried first."""
        time, in_scenario = record.c.created_us, record.c.scenario == self.scenario
        before = select(time).where(in_scenario, time <= min(earliest.values()))
        before = before.order_by(time.desc()).offset(_RECENT_RECORDS).limit(1)
        start_us = self.connection.scalar(before) or 0
        found = fetch(
            self.connection,
            select(*TARGET).where(
                in_scenario,
                time.between(start_us, last_us),
                record.c.workspace == self.workspace,
                unindexed(record.c.subject).in_(earliest),
            ),
        )
        lately = _CALLS[unrecorded].where(unrecorded.c.created_us.between(start_us, last_us))
        found += self._fetch(unrecorded, lately, [*earliest])
        for earlier in (True, False):
            placed = {one.subject for one in found if one.created_us <= earliest[one.subject]}
            if lacking := [name for name in earliest if name not in placed]:
                found += self._nearest(lacking, start_us if earlier else last_us, earlier)
        return found

    def _nearest(self, subjects: list[str], to_us: int, earlier: bool) -> Iterator[Any]:
        for table, calls in _CALLS.items():
            time = unindexed(table.c.created_us)
            nearest = calls.with_only_columns((func.max if earlier else func.min)(time).label("us"))
            nearest = nearest.where(time < to_us if earlier else time > to_us)
            if rows := self._fetch(table, nearest.group_by(table.c.subject), subjects):
                at_those = calls.where(time.in_([row.us for row in rows]))
                yield from self._fetch(table, at_those, subjects)

    def _fetch(self, table: Table, query: Any, subjects: list[str], **more: int) -> list[Any]:
        values = {"in_scenario": self.scenario, "in_workspace": self.workspace, **more}
        parts = among(self.connection, query, table.c.subject, subjects, **values)
        return [*chain.from_iterable(fetch(self.connection, *part) for part in parts)]
