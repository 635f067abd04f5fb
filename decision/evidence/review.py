"""The review queue: changed decisions in random order, blind to which side said what."""

import json
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from random import Random, SystemRandom
from typing import Any

from decision.core.clock import SYSTEM_CLOCK, Clock, from_micros
from decision.core.record import Declaration
from decision.evidence.model import Figures
from decision.evidence.rollup import read_history
from decision.evidence.sums import trial_of
from decision.store.db.database import Database
from decision.store.read import changes
from decision.store.write.draws import draw_changes

# With fewer changes unlabelled than this, a draw would mostly find labelled ones.
_WORTH_DRAWING = 0.1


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
    if workspace is not None and not in_order:
        in_order = changes.has_changes_outside(db, declared, workspace)
    undrawn = 0 if in_order else _worth_drawing(db, declared)
    if not undrawn:
        # Here a cursor is a negative count of the changes skipped, so it is no draw's number.
        skipped = max(0, -after)
        rows = changes.unlabelled_changes(db, declared, workspace, skipped)
        yield from (_review(row, -place) for place, row in enumerate(rows, skipped + 1))
        return
    yield from (
        _review(r, r.draw) for r in changes.unanswered_draws(db, declared) if r.draw > after
    )
    if draw:
        yield from islice(_draws(db, declared, who, clock, random or SystemRandom()), undrawn)


def _worth_drawing(db: Database, declared: Declaration) -> int:
    """How many changes have no label and were never drawn; 0 if they are too few."""
    trial = trial_of(read_history(db, declared).whole)
    undrawn = int(trial.unlabelled - trial.unanswered)
    return undrawn if undrawn >= _WORTH_DRAWING * trial.changes else 0


def _draws(
    db: Database, declared: Declaration, who: str | None, clock: Clock, random: Random
) -> Iterator[Review]:
    scenario, version = declared.scenario, declared.version
    for drawn in draw_changes(db, scenario, version, who=who, now_us=clock.micros(), random=random):
        # One that had an ordinary label has joined the sample, and needs no reviewer.
        if row := changes.unanswered_draw(db, drawn):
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
