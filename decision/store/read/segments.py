"""Reads the counts of records that hold their own segments: see `store.facets`.

A worker of release 0.1.0 that labels such a record, or counts its outcome or its retry, changes
its cell and not its facets. The cell and its offset then fail to cancel, and the records say what
is missing.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, Unpack

from sqlalchemy import Connection, Select, case, func, or_, select

from decision.core.clock import HOUR_US
from decision.store.db.bulk import fetch
from decision.store.db.database import Database
from decision.store.db.statements import chunks
from decision.store.facets import facets_of
from decision.store.read.counts import (
    FOREVER_US,
    Count,
    Which,
    counting_cells,
    read_counts,
)
from decision.store.tables import RETRIED_RECORD, cell, count, outcome, record
from decision.store.tallies import CALLS, SHORTFALLS, standing_tallies

_WEIGHT = case((cell.c.facet.is_(None), cell.c.spread), else_=1)
_MAY_LAG = count.c.tally.not_in([CALLS, *SHORTFALLS])


def read_facets(
    db: Database,
    scenario: str,
    *,
    workspace: str | Collection[str] | None,
    by: Sequence[str],
    **which: Unpack[Which],
) -> list[Count]:
    """As `read_counts`, but for costs. Each is for its `segments` alone, and not for the whole."""
    by = (*by, "segments")
    counts = read_counts(db, scenario, workspace=workspace, by=by, facets=True, **which)
    first = -(-which.get("since_us", 0) // HOUR_US)
    whole_hours = range(first, which.get("until_us", FOREVER_US) // HOUR_US)
    missing: Counter[tuple[int, str, bool]] = Counter()
    ever = which.get("ever", False)
    with db.read() as connection:
        cells = counting_cells(
            scenario, facets=None, workspace=workspace, version=which.get("version")
        )
        for hour in hours_behind(connection, cells):
            if ever or hour in whole_hours:
                for id_, tally, n in corrections(connection, scenario, cells, hour):
                    missing[id_, tally, hour in whole_hours] += n
        facets = select(cell.c.id, *cell.c[by]).where(cell.c.segments.is_not(None))
        found = {
            id_: dict(zip(by, values, strict=True))
            for ids in chunks(list({id_ for id_, _, _ in missing}))
            for id_, *values in connection.execute(facets.where(cell.c.id.in_(ids)))
        }
    return counts + [
        Count(n * is_within, 0, n * ever, tally, **found[id_])
        for (id_, tally, is_within), n in missing.items()
        if id_ in found
    ]


def hours_behind(connection: Connection, cells: Select[int]) -> list[int]:
    """The hours in which some facets lack what a worker of 0.1.0 has counted."""
    # By the order of the table's key, which is quick. The second sum tells hours apart.
    totals = (func.sum(count.c.n).label("n"), func.sum(count.c.n * count.c.hour).label("dated"))
    sums = (
        select(count.c.cell_id, count.c.tally, *totals)
        .where(count.c.cell_id.in_(_cancelling(cells)), _MAY_LAG)
        .group_by(count.c.cell_id, count.c.tally)
        .subquery()
    )
    uneven = (
        select(sums.c.tally)
        .join_from(sums, cell, cell.c.id == sums.c.cell_id)
        .group_by(cell.c.offset_id, sums.c.tally)
        .having(or_(*(func.sum(total * _WEIGHT) != 0 for total in sums.c["n", "dated"])))
    )
    if not connection.execute(uneven.limit(1)).first():
        return []
    return sorted({row.hour for row in connection.execute(_gaps(cells))})


def corrections(
    connection: Connection, scenario: str, cells: Select[int], hour: int
) -> list[tuple[int, str, int]]:
    """What to add to facets and offsets in that hour. Only for tallies whose records are left."""
    gaps = connection.execute(_gaps(cells).where(count.c.hour == hour)).all()
    wanted: Counter[tuple[int, int, str]] = Counter()
    for *offsets, segments, kind, result, sampled, retried in _records(connection, scenario, hour):
        for tally in filter(None, (kind, *standing_tallies(result, sampled, retried))):
            for offset in filter(None, offsets):
                for id_, n, _ in facets_of(offset, segments):
                    wanted[offset, id_, tally] += n
    counted = (
        select(cell.c.offset_id, cell.c.id, count.c.tally, count.c.n)
        .join_from(cell, count, cell.c.id == count.c.cell_id)
        .where(cells.whereclause, cell.c.facet, count.c.hour == hour)  # type: ignore[arg-type]
        .where(count.c.tally.in_(sorted({gap.tally for gap in gaps})))
    )
    for offset, id_, tally, n in fetch(connection, counted):
        wanted[offset, id_, tally] -= n
    closed = {(one, tally) for one, tally, _, gap in gaps if wanted[one, one, tally] == -gap}
    return [(id_, tally, n) for (one, id_, tally), n in wanted.items() if (one, tally) in closed]


def _cancelling(cells: Select[int]) -> Select[int]:
    """The records' own cells, and the offsets."""
    own = cells.where(cell.c.spread.is_not(None), cell.c.segments.is_(None))
    return own.correlate(None)


def _gaps(cells: Select[int]) -> Any:
    keys, gap = (cell.c.offset_id, count.c.tally, count.c.hour), func.sum(count.c.n * _WEIGHT)
    return (
        select(*keys, gap)
        .join_from(count, cell, cell.c.id == count.c.cell_id)
        .where(count.c.cell_id.in_(_cancelling(cells)), _MAY_LAG)
        .group_by(*keys)
        .having(gap != 0)
    )


def _records(connection: Connection, scenario: str, hour: int) -> list[Any]:
    twin = cell.alias()
    standing = (outcome.c.outcome, *record.c["result", "sampled"], RETRIED_RECORD.label("retried"))
    query = (
        select(cell.c.offset_id, twin.c.offset_id.label("pooled"), record.c.segments, *standing)
        .join_from(record, cell, cell.c.id == record.c.cell_id)
        .outerjoin(twin, twin.c.id == cell.c.pooled_id)
        .outerjoin(outcome, (outcome.c.record_id == record.c.id) & outcome.c.uncounted_in.is_(None))
        .where(record.c.scenario == scenario, record.c.segments.is_not(None))
        .where(record.c.created_us.between(hour * HOUR_US, (hour + 1) * HOUR_US - 1))
    )
    return fetch(connection, query)
