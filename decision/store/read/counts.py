"""Reads the hourly rollup."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from typing import Any, Literal, NamedTuple, TypedDict

from sqlalchemy import (
    BigInteger,
    Select,
    bindparam,
    case,
    exists,
    func,
    literal_column,
    select,
    true,
    union_all,
)

from decision.core.clock import DAY_US, HOUR_US
from decision.core.questions import NOT_RUN
from decision.core.vocabulary import DEFAULT_WORKSPACE, SKIPS
from decision.store import tables
from decision.store.db.database import Database
from decision.store.db.statements import unindexed
from decision.store.rows import POOLED
from decision.store.tables import RETRIED_RECORD, cell, count, outcome, record
from decision.store.tallies import CALLS, Result, standing_tallies

NOT_AN_OUTCOME = count.c.tally >= "a"
"""Only outcomes are written in capitals. As a range of the key, this reads none of their rows."""

HAS_BASELINE = cell.c.baseline.is_distinct_from(NOT_RUN)
"""Leaves out the calls whose legacy function was skipped."""

Wanted = Literal["all", "evidence", "setbacks"]
"""`evidence` leaves out outcomes and costs. `setbacks` needs no more than the labels by which the
new logic may have lost something."""

_KINDS: dict[bool, Any] = {
    False: cell.c.facet.is_(None),
    True: (cell.c.facet == true()) & cell.c.segments.is_not(None),
}
_TALLIES: dict[Wanted, list[Any]] = {
    "all": [],
    "evidence": [NOT_AN_OUTCOME],
    "setbacks": [count.c.tally.between(Result.LOSS.value, f"{Result.NEITHER}~")],
}
_ALL_COUNTED = (DEFAULT_WORKSPACE, POOLED)
# Written into the statement. Not knowing how many hours it will read, PostgreSQL settles on a plan
# for a few, which takes twice as long.
_START, _STOP = (
    bindparam(name, type_=BigInteger, literal_execute=True) for name in ("start", "stop")
)

_MANY_DIMENSIONS = 10
_ZERO: Any = literal_column("0")

_new = tuple.__new__

FOREVER_US = (2**31 - 1) * HOUR_US

HOURS_KEPT_US = 30 * DAY_US
"""No younger count is folded, however soon its records go."""

Hourly = dict[int, list[tuple[str, bool, int]]]
"""For each hour, in order: a tally, whether it is of changed records, and its count."""


@dataclass(frozen=True, slots=True)
class Scope:
    """A scenario in one workspace (`None` for all), from `since_us` up to `until_us`."""

    scenario: str
    workspace: str | None
    since_us: int
    until_us: int


class Count(NamedTuple):
    """The sum of one tally. A dimension that was not asked for is `None`.

    `baseline` and `effective` are bands (`Question.band`). `segments` is a JSON object.
    """

    n: int
    cost_micros: int
    ever: int
    """As `n`, over all time. It is 0 unless it was asked for."""
    tally: str
    version: str | None = None
    mode: str | None = None
    reason: str | None = None
    provider: str | None = None
    model: str | None = None
    baseline: str | None = None
    effective: str | None = None
    agreed: bool | None = None
    changed: bool | None = None
    segments: str | None = None
    chance: float | None = None
    detail: str | None = None
    staked: str | None = None
    stake_band: float | None = None
    trial: bool | None = None
    spread: int | None = None


_DIMENSIONS = Count._fields[4:]


class Totals:
    """Adds up counts, or rows that begin as they do, by all that follows their three figures."""

    def __init__(self) -> None:
        self.sums: dict[tuple[Any, ...], tuple[Any, ...]] = {}

    def add(self, rows: Iterable[Any]) -> None:
        sums = self.sums
        for row in rows:
            key = row[3:]
            n, cost, ever = sums.get(key, (0, 0, 0))
            sums[key] = n + int(row[0]), cost + int(row[1] or 0), ever + int(row[2])

    def counts(self, by: Sequence[str] = _DIMENSIONS) -> list[Count]:
        """`by` names what followed the tally in each row."""
        # By position, with the place after the last standing for what was not asked for.
        pick = itemgetter(0, 1, 2, 3, *(by.index(d) + 4 if d in by else -1 for d in _DIMENSIONS))
        return [
            _new(Count, pick((*figures, *key, None)))
            for key, figures in self.sums.items()
            if figures[0] or figures[2]
        ]


class Which(TypedDict, total=False):
    """The arguments of `read_counts` that narrow it."""

    since_us: int
    until_us: int
    version: str | Collection[str] | None
    tallies: Wanted
    ever: bool


def matching_cells(scenario: str, **dimensions: object) -> Select[int]:
    """The cells of the records with these values. `None` allows any; a list allows its members."""
    return _cells(scenario, dimensions).where(cell.c.workspace != POOLED, cell.c.facet.is_(None))


def counting_cells(scenario: str, facets: bool | None = False, **dimensions: object) -> Select[int]:
    """As few cells as hold the same counts as `matching_cells`; or their facets, or both."""
    cells = _cells(scenario, dimensions | {"workspace": _counted(dimensions.get("workspace"))})
    return cells if facets is None else cells.where(_KINDS[facets])


def folded_until_us(db: Database, scenario: str) -> int:
    """Before then, only whole days can be told apart."""
    own = tables.scenario.c
    return sum(filter(None, db.column(select(own.folded_day).where(own.name == scenario)))) * DAY_US


def with_stake(fact: str | None) -> list[Any]:
    """Leaves out the records that were made without the stake that is now in force."""
    return [(cell.c.staked == fact) | cell.c.reason.in_(SKIPS)] if fact else []


def _counted(workspace: Any) -> list[str]:
    if workspace is None:
        return list(_ALL_COUNTED)
    return [name for name in _listed(workspace) if name]


def _listed(names: str | Collection[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _cells(scenario: str, dimensions: Mapping[str, object]) -> Select[int]:
    query = select(cell.c.id).where(cell.c.scenario == scenario)
    for name, wanted in dimensions.items():
        if isinstance(wanted, list | tuple | set | frozenset):
            query = query.where(cell.c[name].in_(list(wanted)))
        elif wanted is not None:
            query = query.where(cell.c[name] == wanted)
    return query


def read_counts(
    db: Database,
    scenario: str,
    *,
    workspace: str | Collection[str] | None,
    by: Sequence[str],
    since_us: int = 0,
    until_us: int = FOREVER_US,
    version: str | Collection[str] | None = None,
    tallies: Wanted = "all",
    ever: bool = False,
    facets: bool = False,
) -> list[Count]:
    """Sums from `since_us` up to, but not including, `until_us`, cut by the dimensions in `by`.

    Bounds on the hour are fastest: part of an hour is counted from its records. Skipped calls
    have no records, so they count for any hour that the range touches. With `ever`, the same pass
    also sums over all time.
    """
    wanted = {
        "scenario": scenario,
        "workspaces": _counted(workspace),
        "versions": _listed(version or ()),
    }
    is_dated = ever or (since_us, until_us) != (0, FOREVER_US)
    narrowed = (workspace is not None, version is not None, is_dated)
    queries = _queries(_Shape(db.dialect, tuple(by), *narrowed, tallies, ever, facets))
    first, end = -(-since_us // HOUR_US), until_us // HOUR_US
    edges = {(since_us, min(until_us, first * HOUR_US)), (max(since_us, end * HOUR_US), until_us)}
    totals = Totals()
    with db.read() as connection:

        def read(query: Any, start: int, stop: int) -> Iterator[Any]:
            result = connection.execute(query, wanted | {"start": start, "stop": stop})
            return chain.from_iterable(result.partitions(5000))

        if first < end or ever:
            totals.add(read(queries.hours, first, end))
        for start, stop in edges:
            if start < stop:
                totals.add(read(queries.skips, start // HOUR_US, start // HOUR_US + 1))
                totals.add(_as_tallies(read(queries.records, start, stop), tallies == "all"))
    return totals.counts(by)


def versions_with_calls(db: Database, scope: Scope) -> set[str]:
    """In any hour that the scope touches."""
    known = tables.version.c
    hours = count.c.hour.between(scope.since_us // HOUR_US, (scope.until_us - 1) // HOUR_US)
    calls = exists().where(count.c.cell_id == cell.c.id, count.c.tally == CALLS, hours)
    cells = counting_cells(scope.scenario, workspace=scope.workspace, version=known.version)
    query = select(known.version).where(known.scenario == scope.scenario)
    return set(db.column(query.where(cells.where(calls).exists())))


def read_hourly(db: Database, scope: Scope, version: str) -> Hourly:
    """What the gain depends on, hour by hour over the version's whole history."""
    hourly: Hourly = defaultdict(list)
    for changed in (False, True):
        cells = counting_cells(
            scope.scenario, workspace=scope.workspace, version=version, changed=changed
        ).where(cell.c.reason.not_in(SKIPS))
        query = (
            select(count.c.hour, count.c.tally, func.sum(count.c.n))
            .where(count.c.cell_id.in_(cells), NOT_AN_OUTCOME)
            .group_by(count.c.hour, count.c.tally)
        )
        for hour, tally, n in db.rows(query):
            hourly[hour].append((tally, changed, int(n)))
    return dict(sorted(hourly.items()))


class _Queries(NamedTuple):
    """Each reads from `start` up to `stop`: hours for the first two, microseconds for the last."""

    hours: Any
    skips: Any
    records: Any


class _Shape(NamedTuple):
    """All that decides how the statements are spelled."""

    dialect: str
    by: tuple[str, ...]
    in_workspaces: bool
    of_version: bool
    is_dated: bool
    tallies: Wanted
    ever: bool
    facets: bool


@lru_cache(maxsize=256)
def _queries(shape: _Shape) -> _Queries:
    """Built once: that takes longer than running them on a small scenario."""
    cells = select(cell.c.id).where(cell.c.scenario == bindparam("scenario")).correlate(None)
    if shape.of_version:
        cells = cells.where(cell.c.version.in_(bindparam("versions", expanding=True)))
    counted = cells.where(cell.c.workspace.in_(bindparam("workspaces", expanding=True)))
    cells = (counted if shape.in_workspaces else cells).where(_KINDS[False])
    counted = counted.where(_KINDS[shape.facets])
    of_records = [cell.c[name] for name in shape.by]
    if shape.facets:
        cells = cells.where(cell.c.spread.is_not(None))
        of_records = [record.c.segments if one is cell.c.segments else one for one in of_records]
    hours = _sums(shape, counted)
    if shape.tallies == "all":
        # One statement, so that an outcome that is being counted is seen exactly once.
        hours = union_all(hours, _uncounted_outcomes(cells, of_records))
    standing = (outcome.c.outcome, record.c.result, record.c.sampled, RETRIED_RECORD)
    records = (
        select(func.count(), func.sum(record.c.cost_micros), *standing, *of_records)
        .join_from(record, cell, cell.c.id == record.c.cell_id)
        .outerjoin(outcome, outcome.c.record_id == record.c.id)
        .where(record.c.cell_id.in_(cells))
        .where(record.c.created_us >= bindparam("start"), record.c.created_us < bindparam("stop"))
        .group_by(*standing, *of_records)
    )
    skips = _sums(shape._replace(ever=False), counted.where(cell.c.reason.in_(SKIPS)))
    return _Queries(hours, skips, records)


def _sums(shape: _Shape, cells: Select[int]) -> Any:
    """Each row as the figures of a `Count`, its tally and its dimensions."""
    sums, dimensions = _sums_by_cell(shape, cells).subquery(), [cell.c[name] for name in shape.by]
    query = select().join_from(sums, cell, cell.c.id == sums.c.cell_id)
    query = query.where(cell.c.scenario == bindparam("scenario"))
    figures, keys = sums.c["n", "cost", "ever"], (sums.c.tally, *dimensions)
    # Cut so finely, few cells fall together, and SQLite would sort them all to find those.
    if shape.dialect == "sqlite" and len(shape.by) >= _MANY_DIMENSIONS:
        return query.add_columns(*figures, *keys)
    return query.add_columns(*map(func.sum, figures), *keys).group_by(*keys)


def _sums_by_cell(shape: _Shape, cells: Select[int]) -> Any:
    """Grouped in the order of the table's key, so that nothing has to be sorted."""
    during = (count.c.hour >= _START) & (count.c.hour < _STOP)

    def total(column: Any) -> Any:
        return func.sum(case((during, column), else_=_ZERO) if shape.ever else column)

    figures = {
        "n": total(count.c.n),
        "cost": total(count.c.cost_micros)
        if shape.tallies == "all" and not shape.facets
        else _ZERO,
        "ever": func.sum(count.c.n) if shape.ever else _ZERO,
    }
    wanted: Any = count.c.cell_id.in_(cells)
    if shape.dialect == "postgresql":
        # Given IN, it would sooner scan the counts of every scenario than look these up.
        wanted = count.c.cell_id == func.any(func.array(cells.scalar_subquery()))
    query = (
        select(count.c.cell_id, count.c.tally, *(one.label(name) for name, one in figures.items()))
        .where(wanted, *_TALLIES[shape.tallies])
        .group_by(count.c.cell_id, count.c.tally)
    )
    return query.where(during) if shape.is_dated and not shape.ever else query


def _uncounted_outcomes(cells: Select[int], dimensions: list[Any]) -> Any:
    # They are few. Arithmetic on the record's columns keeps planners from starting there.
    hour = record.c.created_us // HOUR_US
    return (
        select(literal_column("1"), _ZERO, _ZERO, outcome.c.outcome, *dimensions)
        .join_from(outcome, record, record.c.id == outcome.c.record_id)
        .join(cell, cell.c.id == unindexed(record.c.cell_id))
        .where(
            outcome.c.uncounted_in == bindparam("scenario"), unindexed(record.c.cell_id).in_(cells)
        )
        .where(hour >= _START, hour < _STOP)
    )


def _as_tallies(groups: Iterable[Any], outcomes: bool) -> Iterator[tuple[Any, ...]]:
    """Groups of records, as the rows that the rollup would hold for them."""
    for n, cost, kind, result, sampled, retried, *values in groups:
        yield n, cost, 0, CALLS, *values
        for tally in filter(None, [outcomes and kind, *standing_tallies(result, sampled, retried)]):
            yield n, 0, 0, tally, *values
