"""The blind review. A draw changes the evidence, so only a POST makes one, and one at a time."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from decision.core.errors import InputError
from decision.core.record import Record
from decision.dashboard.inputs import ReviewQuery, ReviewStep, read
from decision.dashboard.request import PageRequest
from decision.dashboard.responses import page_for
from decision.evidence.model import Verdict
from decision.evidence.review import Review, next_review
from decision.store import catalog
from decision.store.read.records import RecordFilter, iter_records
from decision.store.rows import LabelRow
from decision.store.write.labels import store_labels


def next_change(request: PageRequest[ReviewQuery], after: int, *, draw: bool) -> Review | None:
    return next_review(
        request.db,
        request.declared,
        workspace=request.workspace,
        after=after,
        draw=draw,
        # Whether a draw is possible would tell a limited viewer of the other workspaces.
        in_order=not request.viewer.sees_fleet,
        who=request.viewer.who,
        clock=request.clock,
    )


def give_label(request: PageRequest[Any], id_: str, text: str) -> str:
    """Stores the label, and returns its code. The store remembers whether the record was drawn."""
    record = _record(request, id_)
    question = catalog.current(request.db, request.scenario, record.version).question
    code = text
    # A call may have brought options of its own, which the declared question does not know.
    if text not in map(question.encode, (record.baseline, record.effective)):
        try:
            code = question.encode(question.parse(text))
        except InputError as error:
            raise InputError(f"label: {error}") from None
    who, now_us = request.viewer.who, request.clock.micros()
    row = LabelRow(request.scenario, record.workspace, None, record.id, code, False, who, now_us)
    store_labels(request.db, [row])
    return code


def page(request: PageRequest[ReviewQuery], error: str | None = None) -> Response:
    query, change = request.query, None
    if query.correct:
        change = _again(request, _record(request, query.correct))
    elif not request.viewer.read_only:
        change = next_change(request, query.after, draw=False)
    last = _record(request, query.last) if query.last else None
    return page_for(
        request,
        "review.html",
        400 if error else 200,
        change=change,
        judged=request.judgment(),
        last=last if last and last.label is not None else None,
        error=error,
    )


def step(request: PageRequest[ReviewQuery]) -> Response:
    """Takes a label or a skip, and draws the next change unless one is waiting."""
    form, query = read(ReviewStep, request.body), request.query
    after = query.after if form.skip is None else form.skip
    last, draw = None, not (form.stop or query.correct)
    if form.id and form.skip is None:
        try:
            give_label(request, form.id, form.label or form.other or "")
        except InputError as error:
            return page(request, str(error))
        last, verdict = form.id, request.judgment().verdict
        # One more draw, left unanswered, could undo the verdict that was just reached.
        draw &= verdict in (form.verdict, Verdict.INSUFFICIENT)
    empty = draw and next_change(request, after, draw=True) is None
    place = {"after": after or None, "last": last, "empty": empty or None}
    return RedirectResponse(request.links.scenario(request.scenario, "review", **place), 303)


def _record(request: PageRequest[Any], id_: str) -> Record:
    which = RecordFilter(scenario=request.scenario, workspace=request.viewer.allowed, id=id_)
    for record in iter_records(request.db, which):
        return record
    raise HTTPException(404, f"There is no record {id_!r}.")


def _again(request: PageRequest[ReviewQuery], record: Record) -> Review:
    question = catalog.current(request.db, request.scenario, record.version).question
    return Review(
        id=record.id,
        workspace=record.workspace,
        subject=record.subject,
        refs=dict(record.refs),
        created_at=record.created_at,
        answers=sorted({question.encode(record.baseline), question.encode(record.effective)}),
        sampled=False,
        cursor=request.query.after,
    )
