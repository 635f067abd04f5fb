"""The blind review. A draw changes the evidence, so only a POST makes one, and one at a time."""

from hashlib import blake2b
from typing import Any, NamedTuple

from starlette.responses import RedirectResponse, Response

from decision.core.errors import InputError
from decision.dashboard.answers import Answers
from decision.dashboard.inputs import ReviewQuery, ReviewStep, read
from decision.dashboard.records import case_of, one_record
from decision.dashboard.request import PageRequest
from decision.dashboard.responses import page_for, status_of
from decision.evidence.agreement import reviewers_of
from decision.evidence.case_views import blind_sides
from decision.evidence.model import Judgment, Verdict
from decision.evidence.review import Review, reviewed_with
from decision.evidence.reviewers import Lease, ReviewQueue, give_answer
from decision.evidence.verdict import judgment_of
from decision.store import catalog
from decision.store.read import reviews
from decision.store.write.reviews import LabelChangedError, Reviewer, correct

_CONFLICTS_SHOWN = 10


class Leased(Review):
    cursor: int
    """Pass it as `after`, from now on, to skip this change."""


class Opinions(NamedTuple):
    """What the reviewers of one record answered: each one's name, and the code."""

    answers: Answers
    given: list[tuple[str, str]]


def next_change(request: PageRequest[ReviewQuery], *, draw: bool) -> Leased | None:
    """The change that this reviewer holds."""
    after = request.query.after
    lease = _take(request, after) if draw else _queue(request).held(after)
    if lease is None:
        return None
    answers = _answers(request, lease.id)
    record = answers.record
    return Leased(
        id=record.id,
        workspace=record.workspace,
        subject=record.subject,
        refs=dict(record.refs),
        created_at=record.created_at,
        answers=answers.sides,
        sampled=reviews.was_drawn(request.db, record.id),
        cursor=lease.cursor,
    )


def give_label(
    request: PageRequest[Any], id_: str, text: str, replaces: str | None
) -> tuple[str, bool]:
    """The label's code, and whether it is in conflict with another person's.

    `replaces` makes it a correction: it is the label that its author saw, or `""` for none.
    """
    answers, by = _answers(request, id_), _reviewer(request)
    code, record = answers.code_of(text), answers.record
    if replaces is None:
        return code, not give_answer(request.db, record, answers.question, by, code, request.clock)
    standing = None if record.label is None else answers.question.encode(record.label)
    seen = replaces if replaces == standing else answers.code_of(replaces) if replaces else None
    correct(request.db, record.scenario, id_, by, code, seen=seen, now_us=request.clock.micros())
    return code, False


def page(request: PageRequest[ReviewQuery], error: Exception | None = None) -> Response:
    query, queue = request.query, _queue(request)
    lease = None if query.correct or query.again or query.done else queue.held(query.after)
    shown = query.correct or query.again or (lease and lease.id)
    conflicts = reviews.conflicts(request.db, queue.scope)[:_CONFLICTS_SHOWN]
    evidence = [one.evidence for one in _judgments(request)]
    last = _opinions(request, query.last, own=True) if query.last else None
    return page_for(
        request,
        "review.html",
        status_of(error) if error else 200,
        change=_answers(request, shown) if shown else None,
        lease=lease,
        opinions=_opinions(request, query.correct).given if query.correct else [],
        author=query.correct
        and reviews.label_authors(request.db, request.scenario, [query.correct]).get(query.correct),
        # The counts alone: a verdict, a gain or a forecast would move with each label's side.
        evidence=max(evidence, key=lambda one: (one.unlabelled, one.changes)),
        reviewers=reviewers_of(request.db, request.declared, request.workspace),
        second_reviews=reviews.awaiting_second(request.db, queue.scope, queue.reviewer.who),
        conflicts=[_opinions(request, id_) for id_ in conflicts],
        last=last if last and last.given else None,
        error=error,
    )


def step(request: PageRequest[ReviewQuery]) -> Response:
    """Takes a label or a skip, and draws the next change unless one is waiting."""
    form, query = read(ReviewStep, request.body), request.query
    after = query.after if form.skip is None else form.skip
    last, done = None, "stopped" if form.stop else None
    if form.id and form.skip is None:
        before = _undecided(request)
        try:
            replaces = (form.replaces or "") if query.correct else None
            give_label(request, form.id, _chosen(request, form.id, form), replaces)
        except (InputError, LabelChangedError) as error:
            return page(request, error)
        if query.correct:
            return _after_a_correction(request, form.id)
        last = form.id
        if before and not query.again:
            left = _undecided(request)
            if len(left) < len(before) and not any(one.evidence.unlabelled for one in left):
                done = "enough"
    if done or query.again:
        _queue(request).skip(after)
    elif _take(request, after) is None:
        done = "empty"
    place = {"after": after or None, "last": last, "done": done}
    return RedirectResponse(request.links.scenario(request.scenario, "review", **place), 303)


def _after_a_correction(request: PageRequest[ReviewQuery], id_: str) -> Response:
    links, name = request.links, request.scenario
    if request.query.settling:
        return RedirectResponse(links.scenario(name, "review"), 303)
    record = {"id": id_, "since": "1970-01-01", "until": None}
    return RedirectResponse(links.scenario(name, "records", **record), 303)


def _chosen(request: PageRequest[Any], id_: str, form: ReviewStep) -> str:
    if form.side is None:
        return form.label or form.other or ""
    answers = _answers(request, id_)
    # The results may have expired since they were shown, and the sides must not swap then.
    sides = blind_sides(id_) if answers.question.kind == "value" else answers.sides
    return sides[min(form.side, len(sides)) - 1]


def _judgments(request: PageRequest[Any]) -> list[Judgment]:
    """Of the candidates that the queue serves."""
    db, declared = request.db, request.declared
    versions = [declared] if request.query.candidate else reviewed_with(db, declared)
    return [judgment_of(db, one, request.workspace) for one in versions]


def _undecided(request: PageRequest[Any]) -> list[Judgment]:
    return [one for one in _judgments(request) if one.verdict is Verdict.INSUFFICIENT]


def _take(request: PageRequest[Any], after: int) -> Lease | None:
    queue = _queue(request)
    queue.skip(after)
    return queue.take(after)


def _queue(request: PageRequest[Any]) -> ReviewQueue:
    by, alone = _reviewer(request), request.query.candidate is not None
    return ReviewQueue(request.db, request.declared, request.workspace, by, request.clock, alone)


def _reviewer(request: PageRequest[Any]) -> Reviewer:
    who = request.viewer.who
    return Reviewer(who, blake2b(f"{request.browser}\0{who}".encode(), digest_size=16).hexdigest())


def _answers(request: PageRequest[Any], id_: str) -> Answers:
    record = one_record(request, id_)
    question = catalog.current(request.db, request.scenario, record.version).question
    own, rivals = reviews.own_options(request.db, id_), reviews.other_answers(request.db, id_)
    return Answers(record, question, own, case_of(request, record), rivals)


def _opinions(request: PageRequest[Any], id_: str, *, own: bool = False) -> Opinions:
    answers, seat = _answers(request, id_), _reviewer(request).seat
    turns = [one for one in reviews.answers(request.db, id_) if not own or one.seat == seat]
    return Opinions(answers, [(one.who, one.value) for one in turns])
