"""Reads the hourly rollup."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, func, literal_column, select, union_all

from decision.core.clock import HOUR_US
from decision.core.vocabulary import SKIPS
from decision.store.adjustments import RETRIED_RECORD, standing_tallies
from decision.store.database import Database
from decision.store.outcomes import uncounted
from decision.store.rows import Cell
from decision.store.tables import cell, count, outcome, record
from decision.store.tallies import CALLS

DIMENSIONS = Cell._fields[2:]
"""All that counts can be cut by, but for `workspace`."""

_FOREVER_US = (2**31 - 1) * HOUR_US


class Count(NamedTuple):
    """The sum of one tally. A dimension that was not asked for is `None`.

    `baseline` and `effective` are bands (`Question.band`). `segments` is a JSON object.
    `period_us` is the start of the period.
    """

    tally: str
    n: int
    cost_micros: int
    period_us: int | None = None
    workspace: str | None = None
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


def matching_cells(scenario: str, **dimensions: object) -> Select[int]:
    """The ids of the cells with these values. `None` allows any; a list allows its members."""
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
    since_us: int | None = None,
    until_us: int | None = None,
    version: str | None = None,
    by: Sequence[str] = DIMENSIONS,
    period_hours: int | None = None,
) -> list[Count]:
    """Sums from `since_us` up to, but not including, `until_us`, cut by the dimensions in `by`.

    Bounds on the hour are fastest: part of an hour is counted from its records. Skipped calls
    have no records, so they count for any hour that the range touches.
    """
    since, until = since_us or 0, _FOREVER_US if until_us is None else until_us
    if since >= until:
        return []
    first_hour, end_hour = -(-since // HOUR_US), until // HOUR_US
    reading = _Reading(
        scenario, matching_cells(scenario, workspace=workspace, version=version), by, period_hours
    )
    parts = {
        (since, min(until, first_hour * HOUR_US)),
        (max(since, end_hour * HOUR_US), until),
    }
    sums: dict[tuple[Any, ...], list[int]] = defaultdict(lambda: [0, 0])
    with db.read() as connection:
        rows = list(reading.whole_hours(connection, first_hour, end_hour))
        for start, end in parts:
            if start < end:
                rows += reading.part_of_an_hour(connection, start, end)
    for tally, n, cost, *key in rows:
        total = sums[tally, *key]
        total[0] += int(n)
        total[1] += int(cost or 0)
    step_us = (period_hours or 0) * HOUR_US
    return [
        Count(
            tally,
            n,
            cost,
            int(period) * step_us if step_us else None,
            **dict(zip(by, values, strict=True)),
        )
        for (tally, period, *values), (n, cost) in sums.items()
        if n
    ]


class _Reading:
    """The queries behind `read_counts`. Rows are tally, n, cost, period and the dimensions."""

    def __init__(
        self, scenario: str, cells: Select[int], by: Sequence[str], period_hours: int | None
    ) -> None:
        self._scenario = scenario
        self._cells = cells
        self._dimensions = [cell.c[name] for name in by]
        self._period_hours = period_hours

    def whole_hours(self, connection: Connection, first: int, end: int) -> Iterator[Any]:
        if first >= end:
            return iter(())
        # One statement, so that an outcome that is being counted is seen exactly once.
        late = uncounted([self._scenario]).where(
            (record.c.cell_id + 0).in_(self._cells),
            (record.c.created_us + 0).between(first * HOUR_US, end * HOUR_US - 1),
        )
        late = late.with_only_columns(
            record.c.cell_id,
            outcome.c.outcome,
            _number(1),
            _number(0),
            self._period(record.c.created_us // _number(HOUR_US)),
        )
        return self._cut(connection, union_all(self._sums(self._cells, first, end), late))

    def part_of_an_hour(self, connection: Connection, start: int, end: int) -> Iterator[Any]:
        hour = start // HOUR_US
        skipped = self._cells.where(cell.c.reason.in_(SKIPS))
        yield from self._cut(connection, self._sums(skipped, hour, hour + 1))
        standing = (outcome.c.outcome, record.c.result, record.c.sampled, RETRIED_RECORD)
        query = (
            select(func.count(), func.sum(record.c.cost_micros), *standing, *self._dimensions)
            .join_from(record, cell, cell.c.id == record.c.cell_id)
            .outerjoin(outcome, outcome.c.record_id == record.c.id)
            .where(record.c.cell_id.in_(self._cells.correlate(None)))
            .where(record.c.created_us.between(start, end - 1))
            .group_by(*standing, *self._dimensions)
        )
        period = hour // self._period_hours if self._period_hours else 0
        for n, cost, kind, result, sampled, retried, *values in connection.execute(query):
            yield CALLS, n, cost, period, *values
            for tally in filter(None, [kind, *standing_tallies(result, sampled, retried)]):
                yield tally, n, 0, period, *values

    def _sums(self, cells: Select[int], first: int, end: int) -> Any:
        """Grouped in the order of the table's key, so that nothing has to be sorted."""
        period = self._period(count.c.hour)
        return (
            select(
                count.c.cell_id,
                count.c.tally,
                func.sum(count.c.n).label("n"),
                func.sum(count.c.cost_micros).label("cost"),
                period.label("period"),
            )
            .where(count.c.cell_id.in_(cells), count.c.hour >= first, count.c.hour < end)
            .group_by(count.c.cell_id, count.c.tally, *([period] if self._period_hours else []))
        )

    def _cut(self, connection: Connection, query: Any) -> Iterator[Any]:
        sums = query.subquery()
        totals = (func.sum(sums.c.n), func.sum(sums.c.cost))
        return iter(
            connection.execute(
                select(sums.c.tally, *totals, sums.c.period, *self._dimensions)
                .join_from(sums, cell, cell.c.id == sums.c.cell_id)
                .group_by(sums.c.tally, sums.c.period, *self._dimensions)
            )
        )

    def _period(self, hour: Any) -> Any:
        return hour // _number(self._period_hours) if self._period_hours else _number(0)


def _number(value: int) -> Any:
    """Written into the statement: PostgreSQL cannot tell that two parameters are equal."""
    return literal_column(str(int(value)), count.c.n.type)
