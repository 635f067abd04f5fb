"""The review queue: changed decisions in random order, blind to which side said what."""

import json
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from itertools import chain, islice
from random import Random, SystemRandom
from typing import Any

from decision.core.clock import SYSTEM_CLOCK, Clock, from_micros
from decision.core.record import Declaration
from decision.evidence.model import Figures
from decision.evidence.rollup import Tallies, read_history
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
    """Whether it was drawn at random, so that it speaks for the rest."""
    cursor: int
    """Pass it as `after`, from now on, to skip this change."""


def review_queue(
    db: Database,
    declared: Declaration,
    *,
    workspace: str | None = None,
    after: int = 0,
    draw: bool = True,
    who: str | None = None,
    clock: Clock = SYSTEM_CLOCK,
    random: Random | None = None,
) -> Iterator[Review]:
    """Changes that were drawn and never answered, then new draws. Taking one draws it.

    Where nearly all have a label, the unlabelled ones come in order and get ordinary labels.
    Without `draw`, nothing is written.
    """
    if not _worth_drawing(read_history(db, declared, workspace)):
        yield from unlabelled(db, declared, workspace, max(0, -after))
        return
    yield from (one for one in open_draws(db, declared, workspace) if one.cursor > after)
    if draw:
        yield from new_draws(db, declared, workspace, who=who, clock=clock, random=random)


def open_draws(db: Database, declared: Declaration, workspace: str | None = None) -> list[Review]:
    """The changes that were drawn and have no label, oldest draw first."""
    return [_review(row, row.draw) for row in changes.unanswered_draws(db, declared, workspace)]


def new_draws(
    db: Database,
    declared: Declaration,
    workspace: str | None = None,
    *,
    who: str | None = None,
    clock: Clock = SYSTEM_CLOCK,
    random: Random | None = None,
) -> Iterator[Review]:
    """Taking one draws it. New periods come first. It ends once nearly all have a label."""
    history = read_history(db, declared, workspace)
    draws = partial(
        draw_changes,
        db,
        declared,
        workspace=workspace,
        who=who,
        now_us=clock.micros(),
        random=random or SystemRandom(),
    )
    since_us, short = history.course.behind() if trial_of(history.whole).drawn else (0, 0)
    ids = chain(islice(draws(since_us=since_us), short), draws(since_us=0))
    # One that had an ordinary label has joined the sample, and needs no reviewer.
    rows = (changes.unanswered_draw(db, id_) for id_ in ids)
    for row in islice(filter(None, rows), _worth_drawing(history)):
        yield _review(row, row.draw)


def unlabelled(
    db: Database, declared: Declaration, workspace: str | None = None, skipped: int = 0
) -> Iterator[Review]:
    """In order. A cursor is the negative count of those skipped, so it is no draw's number."""
    rows = changes.unlabelled_changes(db, declared, workspace, skipped)
    return (_review(row, -place) for place, row in enumerate(rows, skipped + 1))


def _worth_drawing(history: Tallies) -> int:
    """How many changes have no label and were never drawn; 0 if they are too few."""
    trial = trial_of(history.whole)
    undrawn = int(trial.unlabelled - trial.unanswered)
    return undrawn if undrawn >= _WORTH_DRAWING * trial.changes else 0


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
