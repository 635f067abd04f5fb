"""Draws changed records at random, for labels that speak for the rest."""

from collections.abc import Iterator
from random import Random
from typing import Any

from sqlalchemy import case, func, select

from decision.core.clock import HOUR_US
from decision.core.record import Declaration
from decision.store import tables
from decision.store.db.database import Database
from decision.store.db.statements import lock_scenarios
from decision.store.read.counts import matching_cells
from decision.store.rows import LabelRow
from decision.store.tables import RETRIED_RECORD, count, record
from decision.store.tallies import CALLS, RETRIED, LabelTally, Result
from decision.store.write.counts import DRAWS
from decision.store.write.labels import put_labels

_TAKEN = [RETRIED, *(LabelTally(result, sampled=True, retried=False).name for result in Result)]


def draw_changes(
    db: Database,
    declared: Declaration,
    *,
    workspace: str | None,
    since_us: int,
    who: str | None,
    now_us: int,
    random: Random,
) -> Iterator[str]:
    """The ids of changes from `since_us` on that were not drawn before, with equal chances.

    A record that was kept from a sample counts for each call that it stands for. Each is marked as
    drawn as it is taken, and counts as skipped until it has a label. A record that has an ordinary
    label can be drawn too: leaving those out would bias the sample.
    """
    scenario, version = declared.scenario, declared.version
    cells = matching_cells(scenario, workspace=workspace, version=version, changed=True)
    sizes = _undrawn_by_hour(db, cells, since_us)
    kept = cells.add_columns(tables.cell.c.chance).where(tables.cell.c.chance > 0)
    chances = {row.id: row.chance for row in db.rows(kept)}
    while sizes:
        calls = [n / chances.get(cell, 1) for (cell, _), n in sizes.items()] if chances else None
        cell, hour = random.choices(list(sizes), calls or list(sizes.values()))[0]
        undrawn = select(record.c.id, record.c.workspace).where(
            record.c.cell_id == cell, *_undrawn(max(since_us, hour * HOUR_US))
        )
        position = random.randrange(sizes[cell, hour])
        if rows := db.rows(undrawn.order_by(record.c.created_us).offset(position).limit(1)):
            [row] = rows
            mark = LabelRow(scenario, row.workspace, None, row.id, None, True, who, now_us)
            sizes[cell, hour] -= 1
            with db.write() as connection:
                lock_scenarios(connection, [scenario])
                taken = put_labels(connection, [mark]).stored
                if taken and workspace is not None:
                    DRAWS.insert(connection, [(scenario, version, workspace, 0, 1)])
            if taken:
                yield str(row.id)
        else:
            # Retention removed records that the rollup still counts.
            sizes[cell, hour] = position
        if not sizes[cell, hour]:
            del sizes[cell, hour]


def _undrawn(since_us: int) -> list[Any]:
    """From then to the end of that hour."""
    during = record.c.created_us.between(since_us, (since_us // HOUR_US + 1) * HOUR_US - 1)
    return [during, record.c.sampled.is_(None), ~RETRIED_RECORD]


def _undrawn_by_hour(db: Database, cells: Any, since_us: int) -> dict[tuple[int, int], int]:
    left = func.sum(case((count.c.tally == CALLS, count.c.n), else_=-count.c.n))
    found = db.rows(
        select(count.c.cell_id, count.c.hour, left)
        .where(count.c.cell_id.in_(cells), count.c.tally.in_([CALLS, *_TAKEN]))
        .where(count.c.hour >= -(-since_us // HOUR_US))
        .group_by(count.c.cell_id, count.c.hour)
        .having(left > 0)
    )
    sizes = {(cell, hour): int(size) for cell, hour, size in found}
    if since_us % HOUR_US:
        part = select(record.c.cell_id, func.count()).group_by(record.c.cell_id)
        part = part.where(record.c.cell_id.in_(cells), *_undrawn(since_us))
        sizes |= {(cell, since_us // HOUR_US): size for cell, size in db.rows(part)}
    return sizes
