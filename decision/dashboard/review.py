"""The blind review. A draw changes the evidence, so only a POST makes one, and one at a time."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from decision.core.errors import InputError
from decision.core.record import Record
from decision.dashboard.inputs import ReviewQuery, ReviewStep, read
from decision.dashboard.responses import page_for
from decision.dashboard.visit import Visit
from decision.evidence.model import Verdict
from decision.evidence.review import Review, next_review
from decision.store import catalog
from decision.store.labels import store_labels
from decision.store.records import RecordFilter, iter_records
from decision.store.rows import LabelRow


def next_change(visit: Visit[ReviewQuery], after: int, *, draw: bool) -> Review | None:
    return next_review(
        visit.db,
        visit.declared,
        workspace=visit.workspace,
        after=after,
        draw=draw,
        # Whether a draw is possible would tell a limited viewer of the other workspaces.
        in_order=not visit.viewer.sees_fleet,
        who=visit.viewer.name[:128],
        clock=visit.clock,
    )


def give_label(visit: Visit[Any], id_: str, text: str) -> str:
    """Stores the label, and returns its code. The store remembers whether the record was drawn."""
    record = _record(visit, id_)
    question = catalog.current(visit.db, visit.scenario, record.version).question
    code = text
    # A call may have brought options of its own, which the declared question does not know.
    if text not in map(question.encode, (record.baseline, record.effective)):
        try:
            code = question.encode(question.parse(text))
        except InputError as error:
            raise InputError(f"label: {error}") from None
    who, now_us = visit.viewer.name[:128], visit.clock.micros()
    row = LabelRow(visit.scenario, record.workspace, None, record.id, code, False, who, now_us)
    store_labels(visit.db, [row])
    return code


def page(visit: Visit[ReviewQuery], error: str | None = None) -> Response:
    query, change = visit.query, None
    if query.correct:
        change = _again(visit, _record(visit, query.correct))
    elif not visit.viewer.read_only:
        change = next_change(visit, query.after, draw=False)
    last = _record(visit, query.last) if query.last else None
    return page_for(
        visit,
        "review.html",
        400 if error else 200,
        change=change,
        judged=visit.judgment(),
        last=last if last and last.label is not None else None,
        error=error,
    )


def step(visit: Visit[ReviewQuery]) -> Response:
    """Takes a label or a skip, and draws the next change unless one is waiting."""
    form, query = read(ReviewStep, visit.body), visit.query
    after = query.after if form.skip is None else form.skip
    last, draw = None, not (form.stop or query.correct)
    if form.id and form.skip is None:
        try:
            give_label(visit, form.id, form.label or form.other or "")
        except InputError as error:
            return page(visit, str(error))
        last, verdict = form.id, visit.judgment().verdict
        # One more draw, left unanswered, could undo the verdict that was just reached.
        draw &= verdict in (form.verdict, Verdict.INSUFFICIENT)
    empty = draw and next_change(visit, after, draw=True) is None
    place = {"after": after or None, "last": last, "empty": empty or None}
    return RedirectResponse(visit.links.scenario(visit.scenario, "review", **place), 303)


def _record(visit: Visit[Any], id_: str) -> Record:
    which = RecordFilter(scenario=visit.scenario, workspace=visit.viewer.allowed, id=id_)
    for record in iter_records(visit.db, which):
        return record
    raise HTTPException(404, f"There is no record {id_!r}.")


def _again(visit: Visit[ReviewQuery], record: Record) -> Review:
    question = catalog.current(visit.db, visit.scenario, record.version).question
    return Review(
        id=record.id,
        workspace=record.workspace,
        subject=record.subject,
        refs=dict(record.refs),
        created_at=record.created_at,
        answers=sorted({question.encode(record.baseline), question.encode(record.effective)}),
        sampled=False,
        cursor=visit.query.after,
    )
