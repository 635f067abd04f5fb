"""Reads the changed records that await a label."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import BigInteger, case, cast, func, select

from decision.core.clock import HOUR_US
from decision.core.vocabulary import Mode
from decision.store.db.database import Database
from decision.store.read.counts import matching_cells
from decision.store.read.reviews import Queue
from decision.store.tables import RETRIED_RECORD, cell, count, label, record
from decision.store.tallies import LabelTally, Result

_PAGE = 500
_UNANSWERED = LabelTally(Result.SKIPPED, sampled=True, retried=False).name
_UNLABELLED = select(
    *record.c["id", "workspace", "subject", "refs", "created_us", "baseline", "effective"],
    record.c.sampled,
).where(record.c.label.is_(None), ~RETRIED_RECORD)
_draw = select(func.min(label.c.id)).where(label.c.record_id == record.c.id).scalar_subquery()
_DRAWN = _UNLABELLED.add_columns(_draw.label("draw")).where(record.c.sampled.is_not(None))


def unlabelled_changes(db: Database, queue: Queue) -> Iterator[Any]:
    query = _UNLABELLED.where(record.c.cell_id.in_(_cells(queue)))
    # The order of an index, so that nothing is sorted.
    query = query.order_by(record.c.cell_id, record.c.created_us, record.c.id)
    skipped = 0
    while rows := db.rows(query.offset(skipped).limit(_PAGE)):
        skipped += len(rows)
        yield from rows


def unanswered_draws(db: Database, queue: Queue) -> list[Any]:
    """In the order of `draw`, the number of each one's draw."""
    start_us = cast(count.c.hour, BigInteger) * HOUR_US
    query = _DRAWN.where(
        count.c.cell_id.in_(_cells(queue)),
        count.c.tally == _UNANSWERED,
        count.c.n > 0,
        record.c.cell_id == count.c.cell_id,
        record.c.created_us >= start_us,
        record.c.created_us < start_us + HOUR_US,
    )
    return sorted(db.rows(query), key=lambda row: row.draw)


def unanswered_draw(db: Database, record_id: str) -> Any:
    """`None` if the record has a label."""
    return next(iter(db.rows(_DRAWN.where(record.c.id == record_id))), None)


def _cells(queue: Queue) -> Any:
    scenario, versions, workspace, labelled = queue
    cells = matching_cells(scenario, workspace=workspace, version=list(versions), changed=True)
    got = case((cell.c.mode == Mode.ACTIVE.value, cell.c.effective), else_=cell.c.baseline)
    return cells if labelled is None else cells.where(got == labelled)
