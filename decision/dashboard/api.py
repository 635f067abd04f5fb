"""What the pages show and do, as JSON."""

from starlette.responses import Response

from decision.core.settings import Section
from decision.dashboard import controls, records, review
from decision.dashboard.inputs import (
    AuditQuery,
    Label,
    OverviewQuery,
    RecordsQuery,
    ReviewQuery,
    ScenarioQuery,
    read,
)
from decision.dashboard.pages import overview_lines
from decision.dashboard.request import PageRequest
from decision.dashboard.responses import json
from decision.rollout.audit import trail


def health(request: PageRequest[Section]) -> Response:
    """Every open page asks this. Like any request, it gets here only if the store answers."""
    return json({"store": "up"})


def workspaces(request: PageRequest[Section]) -> Response:
    return json(request.workspaces())


def overview(request: PageRequest[OverviewQuery]) -> Response:
    lines = [line for line in overview_lines(request) if line.matches(request.query)]
    return json([{**dict(line.summary), "status": line.status} for line in lines])


def report(request: PageRequest[ScenarioQuery]) -> Response:
    return json(request.report()[0])


def status(request: PageRequest[ScenarioQuery]) -> Response:
    return json(request.status(request.declared, of_the_gate=not request.query.workspace))


def audit(request: PageRequest[AuditQuery]) -> Response:
    request.require_fleet()
    return json(trail(request.db, request.scenario_if_any, limit=request.query.limit))


def list_records(request: PageRequest[RecordsQuery]) -> Response:
    return json(records.read_page(request)._asdict())


def waiting_change(request: PageRequest[ReviewQuery]) -> Response:
    return json(review.next_change(request, draw=False))


def drawn_change(request: PageRequest[ReviewQuery]) -> Response:
    return json(review.next_change(request, draw=True))


def label(request: PageRequest[Section]) -> Response:
    given = read(Label, request.body)
    replaces = None
    if "replaces" in given.model_fields_set:
        replaces = "" if given.replaces is None else str(given.replaces)
    code, conflict = review.give_label(request, given.id, str(given.label), replaces)
    return json({"id": given.id, "label": code, "conflict": conflict})


def change(request: PageRequest[Section]) -> Response:
    return json(controls.apply(request))
