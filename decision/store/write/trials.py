"""Stores a trial's units and the events of KPIs, and keeps the hourly sums in step with both.

Whatever changes for a unit, its part of the sums is worked out before and after. So it does not
matter whether an event comes before or after the decision that it follows.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import ceil
from typing import Any

from sqlalchemy import Connection, delete, exists, select, update

from decision.core.clock import DAY_US
from decision.core.record import Declaration, candidate_of
from decision.store import tables
from decision.store.db.bulk import Bulk
from decision.store.db.database import Database
from decision.store.db.statements import chunks, lock_scenarios, upsert
from decision.store.read.trials import (
    ALL_UNITS,
    Key,
    Sum,
    kpi_sums,
    measures_of,
    same_terms,
    sums_of,
    touched_after,
    units_among,
)
from decision.store.rows import EventRow, Tracked, TrialCall, UnitRow, wide_unit_key
from decision.store.tables import event, event_source, trial_kpi, trial_sum, trial_unit
from decision.store.write.imports import write_in_turns
from decision.store.write.records import Receipt

_UNITS = Bulk(lambda db: upsert(db, trial_unit, replace=UnitRow._fields[-3:]))
_TRACKED = Bulk(lambda db: upsert(db, event, add=["value"]))
_EXPORTED = Bulk(lambda db: upsert(db, event, replace=EventRow._fields[-3:]))
_SOURCES = Bulk(lambda db: upsert(db, event_source, greatest=["exported_us", "tracked_us"]))
_SUMS = Bulk(lambda db: upsert(db, trial_sum, add=Sum._fields[:3], greatest=["latest_us"]))


def store_calls(db: Database, calls: Sequence[TrialCall], receipt: Receipt) -> None:
    """Stores all or none. A receipt that is already stored is a `RowsRejectedError`."""
    with _once(db, calls, receipt) as (connection, by_scenario):
        for scenario, own in by_scenario.items():
            _store_calls(connection, scenario, own)


def _store_calls(connection: Connection, scenario: str, calls: Sequence[TrialCall]) -> None:
    keys = [wide_unit_key(call.unit) for call in calls]
    stored = {(row.unit, row.version): row for row in units_among(connection, scenario, keys)}
    touched_by = defaultdict(set)
    for row in stored.values():
        if row.touched_us:
            touched_by[row.unit].add(candidate_of(row.version))
    rows: dict[tuple[int, str], UnitRow] = {}
    for unit, call in zip(keys, calls, strict=True):
        key = (unit, call.version)
        is_used = call.changed and bool(touched_by[unit] - {candidate_of(call.version)})
        rows[key] = _after(rows.get(key) or stored.get(key), unit, call, is_used)
    new = {key: row for key, row in sorted(rows.items()) if row != stored.get(key)}
    _UNITS.insert(connection, [*new.values()])
    measures = measures_of(connection, scenario)
    before = sums_of(connection, scenario, [stored[key] for key in new if key in stored], measures)
    _move(connection, scenario, before, sums_of(connection, scenario, [*new.values()], measures))


def _after(row: UnitRow | None, unit: int, call: TrialCall, is_used: bool) -> UnitRow:
    """A unit keeps its group, so one that another trial has touched waits a window.

    Else what followed from that trial would be put down to this one.
    """
    scenario, version, _, workspace, served, at_us, opened, changed, window_us = call
    if row is None:
        row = UnitRow(scenario, unit, version, workspace, served, at_us, None, 0)
    seen_us, touched_us = min(at_us, row.seen_us), row.touched_us
    if changed and at_us >= seen_us + window_us * is_used:
        touched_us = min(at_us, touched_us or at_us)
    return UnitRow(*row[:5], seen_us, touched_us, row.open_calls + opened)


def store_tracked(db: Database, events: Sequence[Tracked], receipt: Receipt) -> None:
    """As `store_calls`."""
    with _once(db, events, receipt) as (connection, by_scenario):
        for scenario, own in by_scenario.items():
            values: defaultdict[tuple[int, str, int], float] = defaultdict(float)
            latest: dict[str, int] = {}
            for _, unit, kpi, at_us, value in own:
                values[wide_unit_key(unit), kpi, at_us] += value
                latest[kpi] = max(at_us, latest.get(kpi, 0))
            rows = [
                EventRow(scenario, *key, False, 0, value, key[2])
                for key, value in sorted(values.items())
            ]
            with _recounting(connection, scenario, [row.unit for row in rows]):
                _TRACKED.insert(connection, rows)
            _SOURCES.insert(connection, [(scenario, kpi, 0, us) for kpi, us in latest.items()])


def store_exported(db: Database, rows: Sequence[EventRow]) -> int:
    """Each replaces what an earlier file said of that unit and time. Gives those in a trial."""
    scenario, in_a_trial = rows[0].scenario, []

    def store(connection: Connection, some: Sequence[EventRow]) -> None:
        with _recounting(connection, scenario, [row.unit for row in some]) as touched:
            _EXPORTED.insert(connection, some)
        in_a_trial.append(sum(row.unit in touched for row in some))

    write_in_turns(db, scenario, rows, store)
    return sum(in_a_trial)


def note_export(db: Database, scenario: str, kpis: Iterable[str], until_us: int) -> None:
    with db.write() as connection:
        _SOURCES.insert(connection, [(scenario, kpi, until_us, 0) for kpi in sorted(kpis)])


def rename_units(connection: Connection, scenario: str, names: Mapping[int, int]) -> int:
    """For an erasure: each unit still counts, under a key that stands for nobody.

    In a transaction that holds the scenario's lock. Gives the number of rows that were renamed.
    """
    rows = units_among(connection, scenario, [*names, *names.values()])
    own = select(event).where(event.c.scenario == scenario, event.c.unit.in_(names))
    events = [EventRow(*row)._replace(unit=names[row.unit]) for row in connection.execute(own)]
    if not (moved := len(events) + sum(row.unit in names for row in rows)):
        return 0
    measures = measures_of(connection, scenario)
    before = sums_of(connection, scenario, rows, measures)
    merged: dict[tuple[int, str], UnitRow] = {}
    for row in rows:  # What was still queued joins what was renamed before.
        row = row._replace(unit=names.get(row.unit, row.unit), served=bool(row.served))
        if twin := merged.get(row[1:3]):
            touches = [us for us in (row.touched_us, twin.touched_us) if us]
            times = min(row.seen_us, twin.seen_us), min(touches, default=None)
            row = UnitRow(*row[:5], *times, row.open_calls + twin.open_calls)
        merged[row[1:3]] = row
    for table in (trial_unit, event):
        connection.execute(
            delete(table).where(table.c.scenario == scenario, table.c.unit.in_(names))
        )
    _UNITS.insert(connection, [*merged.values()])
    _TRACKED.insert(connection, events)
    _move(connection, scenario, before, sums_of(connection, scenario, [*merged.values()], measures))
    return moved


def count_kpis(db: Database, declared: Declaration) -> Iterator[None]:
    """Starts the sums of KPIs that are new or have new terms, a page of units for each step."""
    scenario, version = declared.scenario, declared.version
    for name, kpi in declared.policy.kpis.items():
        with db.read() as connection:
            terms, last = measures_of(connection, scenario).get(version, {}).get(name, (kpi, -1))
        if not same_terms(terms, kpi):
            last = -1
        while last < ALL_UNITS:
            with db.write() as connection:
                lock_scenarios(connection, [scenario])
                last = _count_further(connection, declared, name)
            yield


def _count_further(connection: Connection, declared: Declaration, name: str) -> int:
    scenario, version, kpi = declared.scenario, declared.version, declared.policy.kpis[name]
    own = {"scenario": scenario, "version": version}
    terms, last = measures_of(connection, scenario).get(version, {}).get(name, (None, -1))
    if terms is None or not same_terms(terms, kpi):
        connection.execute(delete(trial_sum).filter_by(**own, measure=name))
        connection.execute(delete(trial_kpi).filter_by(**own, kpi=name))
        row = {**own, "kpi": name, "terms": kpi.model_dump_json(), "counted_to": (last := -1)}
        connection.execute(trial_kpi.insert(), row)
    units = next(touched_after(connection, scenario, version, last), [])
    sums = kpi_sums(connection, scenario, units, {version: {name: (kpi, ALL_UNITS)}})
    _move(connection, scenario, {}, sums)
    last = max((row.unit for row in units), default=ALL_UNITS)
    connection.execute(update(trial_kpi).filter_by(**own, kpi=name).values(counted_to=last))
    return last


def purge_trials(
    db: Database, scenario: str, running: Collection[str], before_us: int, most: int
) -> Iterator[int]:
    """Yields 0 after each batch. The sums stay, and so does all that a running version's need.

    That is not what a unit did after its longest window had closed.
    """
    unit, versions = trial_unit.c, tables.version.c
    for version in db.column(select(versions.version).where(versions.scenario == scenario)):
        if version not in running:
            old = (unit.scenario == scenario) & (unit.version == version)
            yield from _remove(db, trial_unit, old, unit.seen_us, before_us, most)
    needed = exists().where(unit.scenario == scenario, unit.unit == event.c.unit)
    with db.read() as connection:
        measures = measures_of(connection, scenario).values()
    days = [kpi.within_days for own in measures for kpi, _ in own.values()]
    if days and all(days):
        needed = needed.where(event.c.at_us - ceil(max(days) * DAY_US) <= unit.touched_us)
    old = (event.c.scenario == scenario) & ~needed.where(unit.touched_us.is_not(None))
    yield from _remove(db, event, old, event.c.stored_us, before_us, most)


def _remove(
    db: Database, table: Any, which: Any, time: Any, before_us: int, most: int
) -> Iterator[int]:
    """By unit, since all rows of a file have the same time."""
    oldest = select(table.c.unit, time).where(which, time < before_us).order_by(time).limit(most)
    start_us = 0
    while rows := db.rows(oldest.where(time >= start_us)):
        with db.write() as connection:
            for units in chunks([row[0] for row in rows]):
                old = table.c.unit.in_(units) & (time + 0 < before_us)
                connection.execute(delete(table).where(which, old))
        start_us = rows[-1][1]
        yield 0


@contextmanager
def _once(
    db: Database, rows: Sequence[Any], receipt: Receipt
) -> Iterator[tuple[Connection, dict[str, list[Any]]]]:
    by_scenario = defaultdict(list)
    for row in rows:
        by_scenario[row[0]].append(row)
    with db.write() as connection:
        lock_scenarios(connection, by_scenario)
        connection.execute(tables.batch.insert(), receipt._asdict())
        yield connection, by_scenario


@contextmanager
def _recounting(connection: Connection, scenario: str, units: Iterable[int]) -> Iterator[set[int]]:
    """Around a change to the events of these units. Gives those that a trial has touched."""
    rows = [row for row in units_among(connection, scenario, units) if row.touched_us]
    measures = measures_of(connection, scenario) if rows else {}
    before = kpi_sums(connection, scenario, rows, measures)
    yield {row.unit for row in rows}
    _move(connection, scenario, before, kpi_sums(connection, scenario, rows, measures))


def _move(
    connection: Connection, scenario: str, before: dict[Key, Sum], after: dict[Key, Sum]
) -> None:
    rows = []
    for key in sorted(before.keys() | after.keys()):
        old, new = before.get(key, Sum()), after.get(key, Sum())
        if old != new:
            steps = (now - then for now, then in zip(new[:3], old[:3], strict=True))
            rows.append((scenario, *key, *steps, new.latest_us))
    _SUMS.insert(connection, rows)
