"""Draws changed records at random, for labels that speak for the rest."""

from collections.abc import Iterator
from random import Random

from sqlalchemy import case, func, select

from decision.core.clock import HOUR_US
from decision.store.db.database import Database
from decision.store.read.counts import matching_cells
from decision.store.rows import LabelRow
from decision.store.tables import RETRIED_RECORD, count, record
from decision.store.tallies import CALLS, RETRIED, LabelTally, Result
from decision.store.write.labels import store_labels

_TAKEN = [RETRIED, *(LabelTally(result, sampled=True, retried=False).name for result in Result)]


def draw_changes(
    db: Database, scenario: str, version: str, *, who: str | None, now_us: int, random: Random
) -> Iterator[str]:
    """The ids of changed records that were not drawn before, each with the same chance.

    Each is marked as drawn as it is taken, and counts as skipped until it has a label. A record
    that has an ordinary label can be drawn too: leaving those out would bias the sample.
    """
    cells = matching_cells(scenario, version=version, changed=True)
    left = func.sum(case((count.c.tally == CALLS, count.c.n), else_=-count.c.n))
    found = db.rows(
        select(count.c.cell_id, count.c.hour, left)
        .where(count.c.cell_id.in_(cells), count.c.tally.in_([CALLS, *_TAKEN]))
        .group_by(count.c.cell_id, count.c.hour)
        .having(left > 0)
    )
    sizes = {(cell, hour): int(size) for cell, hour, size in found}
    while sizes:
        cell, hour = random.choices(list(sizes), list(sizes.values()))[0]
        undrawn = select(record.c.id, record.c.workspace).where(
            record.c.cell_id == cell,
            record.c.created_us.between(hour * HOUR_US, (hour + 1) * HOUR_US - 1),
            record.c.sampled.is_(None),
            ~RETRIED_RECORD,
        )
        position = random.randrange(sizes[cell, hour])
        if rows := db.rows(undrawn.order_by(record.c.created_us).offset(position).limit(1)):
            [row] = rows
            mark = LabelRow(scenario, row.workspace, None, row.id, None, True, who, now_us)
            sizes[cell, hour] -= 1
            if store_labels(db, [mark]).stored:
                yield str(row.id)
        else:
            # Retention removed records that the rollup still counts.
            sizes[cell, hour] = position
        if not sizes[cell, hour]:
            del sizes[cell, hour]
