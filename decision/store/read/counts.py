"""Reads the hourly rollup."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple, TypedDict

from sqlalchemy import (
    BigInteger,
    Select,
    bindparam,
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
from decision.store.tallies import CALLS, standing_tallies

NOT_AN_OUTCOME = count.c.tally >= "a"
"""Only outcomes are written in capitals. As a range of the key, this reads none of their rows."""

HAS_BASELINE = cell.c.baseline.is_distinct_from(NOT_RUN)
"""Leaves out the calls whose legacy function was skipped."""

_KINDS: dict[bool, Any] = {
    False: cell.c.facet.is_(None),
    True: (cell.c.facet == true()) & cell.c.segments.is_not(None),
}
_ALL_COUNTED = (DEFAULT_WORKSPACE, POOLED)
# Written into the statement. Not knowing how many hours it will read, PostgreSQL settles on a plan
# for a few, which takes twice as long.
_START, _STOP = (
    bindparam(name, type_=BigInteger, literal_execute=True) for name in ("start", "stop")
)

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

    tally: str
    n: int
    cost_micros: int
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


class Which(TypedDict, total=False):
    """The arguments of `read_counts` that narrow it."""

    since_us: int
    until_us: int
    version: str | Collection[str] | None
    outcomes: bool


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
    outcomes: bool = True,
    facets: bool = False,
) -> list[Count]:
    """Sums from `since_us` up to, but not including, `until_us`, cut by the dimensions in `by`.

    Bounds on the hour are fastest: part of an hour is counted from its records. Skipped calls
    have no records, so they count for any hour that the range touches.
    """
    wanted = {
        "scenario": scenario,
        "workspaces": _counted(workspace),
        "versions": _listed(version or ()),
    }
    narrowed = (workspace is not None, version is not None)
    queries = _queries(db.dialect, tuple(by), *narrowed, outcomes, facets)
    first, end = -(-since_us // HOUR_US), until_us // HOUR_US
    edges = {(since_us, min(until_us, first * HOUR_US)), (max(since_us, end * HOUR_US), until_us)}
    rows: list[Any] = []
    with db.read() as connection:

        def read(query: Any, start: int, stop: int) -> Sequence[Any]:
            return connection.execute(query, wanted | {"start": start, "stop": stop}).all()

        if first < end:
            rows += read(queries.hours, first, end)
        for start, stop in edges:
            if start < stop:
                rows += read(queries.skips, start // HOUR_US, start // HOUR_US + 1)
                rows += _as_tallies(read(queries.records, start, stop), outcomes)
    sums: dict[tuple[Any, ...], list[int]] = defaultdict(lambda: [0, 0])
    for row in rows:
        total = sums[row[2:]]
        total[0] += int(row[0])
        total[1] += int(row[1] or 0)
    # By position, with the place after the last standing for what was not asked for.
    pick = itemgetter(*(by.index(name) + 1 if name in by else -1 for name in Count._fields[3:]))
    return [
        _new(Count, (key[0], n, cost, *pick((*key, None)))) for key, (n, cost) in sums.items() if n
    ]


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


@lru_cache(maxsize=256)
def _queries(
    dialect: str,
    by: tuple[str, ...],
    in_workspaces: bool,
    of_version: bool,
    outcomes: bool,
    facets: bool,
) -> _Queries:
    """Built once: that takes longer than running them on a small scenario."""
    cells = select(cell.c.id).where(cell.c.scenario == bindparam("scenario")).correlate(None)
    if of_version:
        cells = cells.where(cell.c.version.in_(bindparam("versions", expanding=True)))
    counted = cells.where(cell.c.workspace.in_(bindparam("workspaces", expanding=True)))
    cells = (counted if in_workspaces else cells).where(_KINDS[False])
    counted = counted.where(_KINDS[facets])
    dimensions = [cell.c[name] for name in by]
    of_records = dimensions
    if facets:
        cells = cells.where(cell.c.spread.is_not(None))
        of_records = [record.c.segments if name == "segments" else cell.c[name] for name in by]
    sums = _sums(dialect, counted)
    hours = _cut(sums if outcomes else sums.where(NOT_AN_OUTCOME), dimensions)
    if outcomes:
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
    skips = _sums(dialect, counted.where(cell.c.reason.in_(SKIPS)))
    return _Queries(hours, _cut(skips, dimensions), records)


def _sums(dialect: str, cells: Select[int]) -> Any:
    """Grouped in the order of the table's key, so that nothing has to be sorted."""
    totals = (func.sum(count.c.n).label("n"), func.sum(count.c.cost_micros).label("cost"))
    wanted: Any = count.c.cell_id.in_(cells)
    if dialect == "postgresql":
        # Given IN, it would sooner scan the counts of every scenario than look these up.
        wanted = count.c.cell_id == func.any(func.array(cells.scalar_subquery()))
    return (
        select(count.c.cell_id, count.c.tally, *totals)
        .where(wanted)
        .where(count.c.hour >= _START, count.c.hour < _STOP)
        .group_by(count.c.cell_id, count.c.tally)
    )


def _uncounted_outcomes(cells: Select[int], dimensions: list[Any]) -> Any:
    # They are few. Arithmetic on the record's columns keeps planners from starting there.
    hour = record.c.created_us // HOUR_US
    return (
        select(literal_column("1"), literal_column("0"), outcome.c.outcome, *dimensions)
        .join_from(outcome, record, record.c.id == outcome.c.record_id)
        .join(cell, cell.c.id == unindexed(record.c.cell_id))
        .where(
            outcome.c.uncounted_in == bindparam("scenario"), unindexed(record.c.cell_id).in_(cells)
        )
        .where(hour >= _START, hour < _STOP)
    )


def _cut(query: Any, dimensions: list[Any]) -> Any:
    sums = query.subquery()
    return (
        select(func.sum(sums.c.n), func.sum(sums.c.cost), sums.c.tally, *dimensions)
        .join_from(sums, cell, cell.c.id == sums.c.cell_id)
        .where(cell.c.scenario == bindparam("scenario"))
        .group_by(sums.c.tally, *dimensions)
    )


def _as_tallies(groups: Sequence[Any], outcomes: bool) -> Iterator[tuple[Any, ...]]:
    """Groups of records, as the rows that the rollup would hold for them."""
    for n, cost, kind, result, sampled, retried, *values in groups:
        yield n, cost, CALLS, *values
        for tally in filter(None, [outcomes and kind, *standing_tallies(result, sampled, retried)]):
            yield n, 0, tally, *values
