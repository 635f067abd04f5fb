"""Reads a trial: hourly sums over its units, and how far the events of each KPI reach."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, func, select

from decision.core.clock import DAY_US, HOUR_US
from decision.core.record import Declaration
from decision.core.settings import Kpi
from decision.core.vocabulary import DEFAULT_WORKSPACE, Mode
from decision.store.db.bulk import fetch
from decision.store.db.database import Database
from decision.store.db.statements import among
from decision.store.rows import POOLED, UNDATED, UnitRow
from decision.store.tables import audit, event, event_source, trial_kpi, trial_sum, trial_unit

SEEN, TOUCHED, LOST = "(seen)", "(touched)", "(lost)"
"""What is counted beside the KPIs. A unit is lost while it is untouched and has an open call."""

STEPS = 1_000_000
"""A KPI's range is cut into so many steps, since whole numbers add up exactly and in any order."""

ALL_UNITS = 2**63 - 1
_PAGE = 2000
_sum = trial_sum.c
_UNITS = select(trial_unit).filter_by(scenario=bindparam("scenario"))
_EVENTS = select(*event.c["unit", "kpi", "at_us", "leeway_us", "value", "stored_us"]).filter_by(
    scenario=bindparam("scenario")
)

Key = tuple[str, str, str, int, bool]
"""A version, a workspace, a measure, an hour, and whether it is the served group."""

Measures = Mapping[str, Mapping[str, tuple[Kpi, int]]]
"""For each version and KPI: its terms, and the last unit to count."""


class Sum(NamedTuple):
    """`n` units. `total` and `squares` are of their steps away from the value of no event."""

    n: int = 0
    total: int = 0
    squares: int = 0
    latest_us: int = 0

    def plus(self, other: "Sum") -> "Sum":
        n, total, squares, latest_us = other
        return Sum(self[0] + n, self[1] + total, self[2] + squares, max(self[3], latest_us))


Hours = dict[int, list[Sum]]
"""For each hour, the control group's sum and then the served group's."""


def no_sums() -> dict[str, Hours]:
    return defaultdict(lambda: defaultdict(lambda: [Sum(), Sum()]))


def read_sums(db: Database, declared: Declaration, workspace: str | None) -> dict[str, Hours]:
    """By measure. A KPI whose terms have changed is counted here, until a worker has done it."""
    scenario, version, kpis = declared.scenario, declared.version, declared.policy.kpis
    names = [DEFAULT_WORKSPACE, POOLED] if workspace is None else [workspace]
    own = [_sum.scenario == scenario, _sum.version == version, _sum.workspace.in_(names)]
    query = select(*_sum["measure", "hour", "served", "n", "total", "squares", "latest_us"])
    found = no_sums()

    def add(measure: str, hour: int, served: bool, *figures: int) -> None:
        found[measure][hour][served] = found[measure][hour][served].plus(Sum(*figures))

    with db.read() as connection:
        while True:  # Until no worker has counted further in between.
            done = _counted_to(connection, declared)
            rows = fetch(connection, query.where(*own))
            if done == _counted_to(connection, declared):
                break
        for row in rows:
            if row.measure in (SEEN, TOUCHED, LOST) or done.get(row.measure, -1) >= 0:
                add(*row)
        for name, last in done.items() if found else ():
            measures = {version: {name: (kpis[name], ALL_UNITS)}}
            for units in touched_after(connection, scenario, version, last):
                sums = kpi_sums(connection, scenario, units, measures)
                for (_, place, measure, hour, served), figures in sums.items():
                    if place in names:
                        add(measure, hour, served, *figures)
    return found


def is_being_counted(db: Database, declared: Declaration) -> bool:
    """Whether `read_sums` would have to read many units, as after a change of terms."""
    with db.read() as connection:
        last = min(_counted_to(connection, declared).values(), default=ALL_UNITS)
        pages = touched_after(connection, declared.scenario, declared.version, last)
        return len(next(pages, ())) == _PAGE


def _counted_to(connection: Connection, declared: Declaration) -> dict[str, int]:
    stored = measures_of(connection, declared.scenario).get(declared.version, {})
    return {
        name: stored[name][1] if name in stored and same_terms(stored[name][0], kpi) else -1
        for name, kpi in declared.policy.kpis.items()
    }


def same_terms(one: Kpi, other: Kpi) -> bool:
    return (one.low, one.high, one.within_days) == (other.low, other.high, other.within_days)


def measures_of(connection: Connection, scenario: str) -> Measures:
    """What the sums are kept for."""
    found: defaultdict[str, dict[str, tuple[Kpi, int]]] = defaultdict(dict)
    for row in connection.execute(select(trial_kpi).where(trial_kpi.c.scenario == scenario)):
        found[row.version][row.kpi] = (Kpi.model_validate_json(row.terms), row.counted_to)
    return found


def touched_after(
    connection: Connection, scenario: str, version: str, last: int
) -> Iterator[list[UnitRow]]:
    """A page at a time, in the order of the units."""
    unit = trial_unit.c
    query = select(trial_unit).where(unit.scenario == scenario, unit.version.concat("") == version)
    query = query.where(unit.touched_us.is_not(None)).order_by(unit.unit).limit(_PAGE)
    while last < ALL_UNITS and (page := _unit_rows(connection, query.where(unit.unit > last))):
        yield page
        last = max(row.unit for row in page)


def units_among(connection: Connection, scenario: str, units: Iterable[int]) -> list[UnitRow]:
    """Their rows in the trials of every version."""
    parts = among(connection, _UNITS, trial_unit.c.unit, sorted(set(units)), scenario=scenario)
    return [row for part in parts for row in _unit_rows(connection, *part)]


def _unit_rows(connection: Connection, *query: Any) -> list[UnitRow]:
    return list(map(UnitRow._make, fetch(connection, *query)))


def sums_of(
    connection: Connection, scenario: str, units: Sequence[UnitRow], measures: Measures
) -> dict[Key, Sum]:
    """All that these units add to the sums."""
    counted = [(row, SEEN, row.seen_us, 0) for row in units]
    for row in units:
        if row.touched_us is not None:
            counted.append((row, TOUCHED, row.touched_us, 0))
        elif row.open_calls > 0:
            counted.append((row, LOST, row.seen_us, 0))
    return _summed(counted) | kpi_sums(connection, scenario, units, measures)


def kpi_sums(
    connection: Connection, scenario: str, units: Sequence[UnitRow], measures: Measures
) -> dict[Key, Sum]:
    """The part of that which comes from their events."""
    events = _events(connection, scenario, {row.unit for row in units if row.touched_us})
    return _summed(
        (row, name, row.touched_us, steps_of(kpi, math.fsum(values)) - steps_of(kpi, 0))
        for row in units
        if row.touched_us
        for name, (kpi, last) in measures.get(row.version, {}).items()
        if row.unit <= last
        and (own := events.get((row.unit, name)))
        and (values := _within(kpi, row.touched_us, own))
    )


def _summed(counted: Iterable[tuple[UnitRow, str, int, int]]) -> dict[Key, Sum]:
    """From each unit with a measure, a time and its steps."""
    sums: defaultdict[Key, list[int]] = defaultdict(lambda: [0, 0, 0, 0])
    for row, measure, at_us, steps in counted:
        own = row.workspace
        for place in (own,) if own == DEFAULT_WORKSPACE else (own, POOLED):
            one = sums[row.version, place, measure, at_us // HOUR_US, bool(row.served)]
            one[:] = one[0] + 1, one[1] + steps, one[2] + steps * steps, max(one[3], at_us)
    return {key: Sum(*one) for key, one in sums.items()}


def steps_of(kpi: Kpi, value: float) -> int:
    return round((min(max(value, kpi.low), kpi.high) - kpi.low) / (kpi.high - kpi.low) * STEPS)


def _within(kpi: Kpi, touched_us: int, events: Iterable[Any]) -> list[float]:
    """A total with no date is about a trial that had touched the unit when it was stored."""
    end_us = touched_us + kpi.within_days * DAY_US if kpi.within_days else math.inf
    return [
        one.value
        for one in events
        if (
            one.stored_us >= touched_us
            if one.at_us == UNDATED
            else touched_us <= one.at_us + one.leeway_us and one.at_us <= end_us
        )
    ]


def _events(connection: Connection, scenario: str, units: set[int]) -> dict[Any, list[Any]]:
    found = defaultdict(list)
    for part in among(connection, _EVENTS, event.c.unit, sorted(units), scenario=scenario):
        for row in fetch(connection, *part):
            found[row.unit, row.kpi].append(row)
    return found


def exported_until(db: Database, scenario: str) -> dict[str, int]:
    """For each KPI whose latest events came in a file, the time up to which they are all there."""
    source = event_source.c
    query = select(source.kpi, source.exported_us).where(source.scenario == scenario)
    return dict(map(tuple, db.rows(query.where(source.exported_us > source.tracked_us))))


def last_touch_us(db: Database, scenario: str) -> int:
    query = select(func.max(_sum.latest_us)).where(_sum.scenario == scenario)
    return db.column(query.where(_sum.measure == TOUCHED))[0] or 0


def control_served_at(db: Database, declared: Declaration) -> list[int]:
    """When a rollout began to serve units of the control group."""
    query = select(*audit.c["action", "percent", "created_us"]).order_by(audit.c.id)
    query = query.where(audit.c.scenario == declared.scenario, audit.c.mode == Mode.ACTIVE.value)
    times, control = [], 0.0
    for action, percent, at_us in db.rows(query.where(audit.c.version == declared.candidate)):
        if action == "trial":
            control = max(control, percent)
        elif percent > 100 - control:
            times.append(at_us)
    return times
