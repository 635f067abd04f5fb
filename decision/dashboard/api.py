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
from decision.dashboard.responses import json
from decision.dashboard.visit import Visit
from decision.rollout.audit import trail


def workspaces(visit: Visit[Section]) -> Response:
    return json(visit.workspaces())


def overview(visit: Visit[OverviewQuery]) -> Response:
    lines = [line for line in overview_lines(visit) if line.matches(visit.query)]
    return json([{**dict(line.summary), "status": line.status} for line in lines])


def report(visit: Visit[ScenarioQuery]) -> Response:
    return json(visit.report())


def status(visit: Visit[ScenarioQuery]) -> Response:
    return json(visit.status(visit.declared, visit.judgment(of_the_gate=True)))


def audit(visit: Visit[AuditQuery]) -> Response:
    visit.require_fleet()
    return json(trail(visit.db, visit.scenario_if_any, limit=visit.query.limit))


def list_records(visit: Visit[RecordsQuery]) -> Response:
    return json(records.read_page(visit)._asdict())


def waiting_change(visit: Visit[ReviewQuery]) -> Response:
    return json(review.next_change(visit, visit.query.after, draw=False))


def drawn_change(visit: Visit[ReviewQuery]) -> Response:
    return json(review.next_change(visit, visit.query.after, draw=True))


def label(visit: Visit[Section]) -> Response:
    given = read(Label, visit.body)
    return json({"id": given.id, "label": review.give_label(visit, given.id, str(given.label))})


def change(visit: Visit[Section]) -> Response:
    return json(controls.apply(visit))
