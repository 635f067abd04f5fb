"""One record's page: its input, what was decided, and why."""

from typing import Any

from starlette.responses import Response

from decision.core.record import Declaration, Record
from decision.core.vocabulary import Reason
from decision.dashboard.formats import MEANINGS
from decision.dashboard.records import case_of, one_record, shown
from decision.dashboard.request import PageRequest
from decision.dashboard.responses import page_for
from decision.store import catalog

_STOOD = "so the legacy answer stood"


def page(request: PageRequest[Any]) -> Response:
    record = one_record(request, request.path["id"])
    declared = catalog.current(request.db, request.scenario, record.version)
    [row] = shown(request, [record])
    return page_for(
        request,
        "record.html",
        row=row,
        declared=declared,
        case=case_of(request, record),
        steps=explanation(record, declared, row.proposed),
    )


def explanation(record: Record, declared: Declaration, proposed: str | None) -> list[str]:
    """Who answered and why, a sentence for each step."""
    reason, detail = record.reason, record.detail
    if reason is Reason.GUARD:
        steps = [f"The guard {detail} answered, so the provider was not asked."]
    elif reason in (Reason.GUARD_ERROR, Reason.OVERRIDE_ERROR):
        hook = "guard" if reason is Reason.GUARD_ERROR else "override"
        steps = [f"The {hook} {detail} raised or gave an illegal answer, {_STOOD}."]
    elif proposed is not None and reason in (Reason.PROPOSED, Reason.LOW_CONFIDENCE):
        steps = _proposal(record, declared, proposed)
    elif reason is Reason.BASELINE:
        steps = [f"{_provider(record)} had nothing that applies to this call, {_STOOD}."]
    else:
        cause = f"{MEANINGS.get(reason, reason)}{f' ({detail})' if detail else ''}"
        steps = [f"{_provider(record)} gave no answer to use: {cause}, {_STOOD}."]
    if record.overridden:
        steps.append(f"Then the override {record.override_reason} changed the answer.")
    if record.changed:
        got = "got" if record.mode == "ACTIVE" else "did not get"
        steps.append(f"The caller {got} this answer.")
    return steps


def _proposal(record: Record, declared: Declaration, proposed: str) -> list[str]:
    detail = record.detail
    if declared.question.kind == "value":
        paths = ", ".join(record.differences)
        return [f"The candidate's result {f'differed at {paths}' if paths else 'was the same'}."]
    said = f"{_provider(record)} answered {proposed}"
    if detail:  # A table names a row by its number, unless the row has a name.
        said += f", by its row {detail}" if detail.isdecimal() else f", for the reason {detail}"
    side = f"is under the threshold of {declared.policy.confidence_threshold:g}, {_STOOD}"
    if record.reason is Reason.PROPOSED:
        side = f"meets the threshold of {declared.policy.confidence_threshold:g}"
    return [f"{said}.", f"Its confidence, {record.confidence:.3g}, {side}."]


def _provider(record: Record) -> str:
    if record.provider in ("rule", "candidate"):
        return f"The {record.provider}"
    return f"The provider {record.provider}{f', with {record.model},' if record.model else ''}"
