"""The review queue: changed decisions in random order, blind to which side said what."""

import json
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import islice
from random import Random, SystemRandom
from typing import Any

from decision.core.call import call_id
from decision.core.clock import SYSTEM_CLOCK, Clock, from_micros
from decision.core.record import Declaration
from decision.core.value import Value
from decision.core.vocabulary import Mode
from decision.evidence.gain import gain_of, verdict_of
from decision.evidence.model import Figures, Verdict
from decision.evidence.rollup import History, read_history
from decision.evidence.sums import trial_of
from decision.store import catalog
from decision.store.control import read_controls
from decision.store.db.database import Database
from decision.store.read import changes
from decision.store.read.reviews import Queue, other_answers
from decision.store.write.draws import Pile, draw_changes

_RANDOM = SystemRandom()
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
    """The codes of the baseline and each candidate's value, sorted, so the order says nothing."""
    sampled: bool
    """Whether it was drawn at random, so that it speaks for the rest."""


def reviewed_with(db: Database, declared: Declaration) -> list[Declaration]:
    """The candidates that its labels judge too. A `Value`'s only say whose result was right."""
    return [declared] if isinstance(declared.question, Value) else catalog.beside(db, declared)


def queue_of(versions: Sequence[Declaration], workspace: str | None) -> Queue:
    first = versions[0]
    return Queue(first.scenario, [one.version for one in versions], workspace, first.labelled_code)


def review_queue(
    db: Database,
    declared: Declaration,
    *,
    workspace: str | None = None,
    alone: bool = False,
    who: str | None = None,
    clock: Clock = SYSTEM_CLOCK,
    random: Random | None = None,
) -> Iterator[Review]:
    """Changes that were drawn and never answered, then new draws. Taking one draws it.

    Where nearly all have a label, the unlabelled ones come in order and get ordinary labels.
    It serves all the candidates that run together, and offers a call once. With `alone` it serves
    this one, and those that it would have to displace.
    """
    together = reviewed_with(db, declared)
    needed = [declared.version, *(_served(db, together) if together[1:] else ())]
    versions = [one for one in together if one.version in needed or not alone]
    queue, seen = queue_of(versions, workspace), set()

    def rows() -> Iterator[Any]:
        yield from changes.unanswered_draws(db, queue)
        histories = [read_history(db, one, workspace) for one in versions]
        # One that is known to be worse would only use up the reviewers' time.
        histories = [h for h in histories if h.reader.declared.version in needed or not _fails(h)]
        draw = partial(draw_changes, db, who=who, now_us=clock.micros(), random=random or _RANDOM)
        if declared.can_draw:
            yield from _new_draws(db, histories, workspace, draw)
        left = queue_of([one.reader.declared for one in histories], workspace)
        yield from changes.unlabelled_changes(db, left)

    for row in rows():
        if call_id(row.id) not in seen:
            seen.add(call_id(row.id))
            yield _review(row, other_answers(db, row.id) if together[1:] else [])


def _new_draws(
    db: Database,
    histories: Sequence[History],
    workspace: str | None,
    draw: Callable[[Sequence[Pile]], Iterator[str]],
) -> Iterator[Any]:
    """New periods come first. It ends once nearly all have a label."""
    wanting = [history for history in histories if _worth_drawing(history)]

    def ids() -> Iterator[str]:
        late = [(h.reader.declared, h.course.behind()) for h in wanting if trial_of(h.whole).drawn]
        yield from draw([Pile(db, one, workspace, *behind) for one, behind in late if behind[1]])
        yield from draw([Pile(db, one.reader.declared, workspace) for one in wanting])

    # One that had an ordinary label has joined the sample, and needs no reviewer.
    rows = (changes.unanswered_draw(db, id_) for id_ in ids())
    return islice(filter(None, rows), sum(map(_worth_drawing, wanting)))


def _served(db: Database, versions: Sequence[Declaration]) -> list[str]:
    control = read_controls(db).get(versions[0].scenario)
    return [
        one.version
        for one in versions
        if (control.rollout_of(one.version) if control else one.mode is Mode.ACTIVE)
    ]


def _fails(history: History) -> bool:
    margin = history.reader.declared.policy.margin
    return verdict_of(gain_of(history.course.study()), margin) is Verdict.FAIL


def _worth_drawing(history: History) -> int:
    """How many changes have no label and were never drawn; 0 if they are too few."""
    trial = trial_of(history.whole)
    undrawn = int(trial.unlabelled - trial.unanswered)
    return undrawn if undrawn >= _WORTH_DRAWING * trial.changes else 0


def _review(row: Any, others: Sequence[str]) -> Review:
    own = [row.baseline, row.effective]
    return Review(
        id=row.id,
        workspace=row.workspace,
        subject=row.subject,
        refs=json.loads(row.refs or "{}"),
        created_at=from_micros(row.created_us),
        answers=sorted([*own, *set(others).difference(own)]),
        sampled=bool(row.sampled),
    )
