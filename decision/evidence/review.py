"""The review queue: changed decisions in random order, blind to which side said what."""

import json
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from random import Random, SystemRandom
from typing import Any

from sqlalchemy import BigInteger, cast, func, select

from decision.core.clock import HOUR_US, SYSTEM_CLOCK, Clock, from_micros
from decision.core.record import Declaration
from decision.evidence.model import Figures
from decision.evidence.rollup import read_history
from decision.evidence.sums import trial_of
from decision.store.adjustments import RETRIED_RECORD
from decision.store.counts import matching_cells
from decision.store.database import Database
from decision.store.draws import draw_changes
from decision.store.tables import cell, count, label, record
from decision.store.tallies import LabelTally, Result

# With fewer changes unlabelled than this, a draw would mostly find labelled ones.
_WORTH_DRAWING = 0.1
_PAGE = 500

_UNANSWERED = LabelTally(Result.SKIPPED, sampled=True, retried=False).name
_SHOWN = record.c["id", "workspace", "subject", "refs", "created_us", "baseline", "effective"]


class Review(Figures):
    """A change that awaits its label. Label it by `id`: a draw is remembered, not passed on."""

    id: str
    workspace: str
    subject: str | None
    refs: dict[str, str]
    created_at: datetime
    answers: list[str]
    """The codes of the baseline and the effective value, sorted, so the order tells nothing."""
    sampled: bool
    """Whether it was drawn at random from all changes, so that it speaks for the rest."""
    cursor: int
    """Pass it as `after`, from now on, to skip this change."""


def next_review(db: Database, declared: Declaration, **options: Any) -> Review | None:
    """The first of `review_queue`. It stays the same until it is labelled or skipped."""
    return next(review_queue(db, declared, **options), None)


def review_queue(
    db: Database,
    declared: Declaration,
    *,
    workspace: str | None = None,
    after: int = 0,
    draw: bool = True,
    in_order: bool = False,
    who: str | None = None,
    clock: Clock = SYSTEM_CLOCK,
    random: Random | None = None,
) -> Iterator[Review]:
    """Changes that were drawn and never answered, then new draws. Taking one draws it.

    One workspace cannot speak for the others. So where `workspace` leaves some changes out, and
    where nearly all have a label, the unlabelled ones come in order and get ordinary labels.
    `in_order` asks for that at once. Without `draw`, nothing is written.
    """
    in_order = in_order or _leaves_changes_out(db, declared, workspace)
    undrawn = 0 if in_order else _worth_drawing(db, declared)
    if not undrawn:
        yield from _in_order(db, declared, workspace, after)
        return
    yield from _unanswered(db, declared, after)
    if draw:
        yield from islice(_draws(db, declared, who, clock, random or SystemRandom()), undrawn)


def _worth_drawing(db: Database, declared: Declaration) -> int:
    """How many changes have no label and were never drawn; 0 if they are too few."""
    trial = trial_of(read_history(db, declared).whole)
    undrawn = int(trial.unlabelled - trial.unanswered)
    return undrawn if undrawn >= _WORTH_DRAWING * trial.changes else 0


def _leaves_changes_out(db: Database, declared: Declaration, workspace: str | None) -> bool:
    if workspace is None:
        return False
    changes = matching_cells(declared.scenario, version=declared.version, changed=True)
    with db.read() as connection:
        return connection.scalar(changes.where(cell.c.workspace != workspace).limit(1)) is not None


def _in_order(
    db: Database, declared: Declaration, workspace: str | None, after: int
) -> Iterator[Review]:
    """Here a cursor is a negative count of the changes skipped, so it is no draw's number."""
    cells = matching_cells(
        declared.scenario, workspace=workspace, version=declared.version, changed=True
    )
    query = select(*_SHOWN, record.c.sampled).where(
        record.c.cell_id.in_(cells), record.c.label.is_(None), ~RETRIED_RECORD
    )
    # The order of an index, so that nothing is sorted.
    query = query.order_by(record.c.cell_id, record.c.created_us, record.c.id)
    skipped = max(0, -after)
    while True:
        with db.read() as connection:
            rows = connection.execute(query.offset(skipped).limit(_PAGE)).all()
        if not rows:
            return
        for row in rows:
            skipped += 1
            yield _review(row, -skipped)


def _drawn() -> Any:
    """Records with no label, each with the number of its draw."""
    draws = select(func.min(label.c.id)).where(label.c.record_id == record.c.id)
    return select(*_SHOWN, record.c.sampled, draws.scalar_subquery().label("draw")).where(
        record.c.label.is_(None), record.c.sampled.is_not(None), ~RETRIED_RECORD
    )


def _unanswered(db: Database, declared: Declaration, after: int) -> Iterator[Review]:
    cells = matching_cells(declared.scenario, version=declared.version, changed=True)
    start_us = cast(count.c.hour, BigInteger) * HOUR_US
    query = _drawn().where(
        count.c.cell_id.in_(cells),
        count.c.tally == _UNANSWERED,
        count.c.n > 0,
        record.c.cell_id == count.c.cell_id,
        record.c.created_us >= start_us,
        record.c.created_us < start_us + HOUR_US,
    )
    with db.read() as connection:
        rows = connection.execute(query).all()
    for row in sorted(rows, key=lambda row: row.draw):
        if row.draw > after:
            yield _review(row, row.draw)


def _draws(
    db: Database, declared: Declaration, who: str | None, clock: Clock, random: Random
) -> Iterator[Review]:
    scenario, version = declared.scenario, declared.version
    for drawn in draw_changes(db, scenario, version, who=who, now_us=clock.micros(), random=random):
        with db.read() as connection:
            row = connection.execute(_drawn().where(record.c.id == drawn)).first()
        # One that had an ordinary label has joined the sample, and needs no reviewer.
        if row is not None:
            yield _review(row, row.draw)


def _review(row: Any, cursor: int) -> Review:
    return Review(
        id=row.id,
        workspace=row.workspace,
        subject=row.subject,
        refs=json.loads(row.refs or "{}"),
        created_at=from_micros(row.created_us),
        answers=sorted([row.baseline, row.effective]),
        sampled=bool(row.sampled),
        cursor=cursor,
    )
