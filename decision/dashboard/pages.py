"""The overview, a scenario's evidence, and the audit trail."""

from collections import Counter
from typing import NamedTuple

from starlette.responses import Response

from decision.core.record import Declaration
from decision.dashboard.inputs import OverviewQuery, Range, ScenarioQuery
from decision.dashboard.request import PageRequest
from decision.dashboard.responses import page_for
from decision.evidence.model import Summary, Verdict
from decision.rollout.audit import trail
from decision.rollout.report import advised
from decision.rollout.status import ScenarioStatus

_ORDER = [Verdict.FAIL, Verdict.PASS, Verdict.INSUFFICIENT]


class Line(NamedTuple):
    """One scenario of the overview."""

    declared: Declaration
    summary: Summary
    status: ScenarioStatus

    def matches(self, query: OverviewQuery) -> bool:
        verdict, mode = self.summary.verdict, self.status.mode
        return query.verdict in (None, verdict) and query.mode in (None, mode)


def overview_lines(request: PageRequest[OverviewQuery]) -> list[Line]:
    """The scenarios whose names match. Those that need a person most come first."""
    wanted, lines = (request.query.name or "").casefold(), []
    for name in request.scenarios:
        if wanted in name.casefold():
            declared = request.fleet.declared(name)
            summary = request.summary(declared)
            status = request.status(declared, summary)
            lines.append(Line(declared, advised(summary, status), status))
    return sorted(
        lines, key=lambda line: (not line.status.alarming, _ORDER.index(line.summary.verdict))
    )


def overview(request: PageRequest[OverviewQuery]) -> Response:
    request = request.on_whole_hours()
    lines = overview_lines(request)
    return page_for(
        request,
        "overview.html",
        lines=[line for line in lines if line.matches(request.query)],
        total=len(lines),
        verdicts=Counter(line.summary.verdict for line in lines),
        modes=Counter(line.status.mode for line in lines),
    )


def scenario(request: PageRequest[ScenarioQuery]) -> Response:
    request = request.on_whole_hours()
    report, status = request.report()
    return page_for(
        request,
        "scenario.html",
        report=report,
        status=status,
        own_links=request.links_to(request.declared),
        entries=trail(request.db, request.scenario, limit=10) if request.viewer.sees_fleet else [],
    )


def matrix(request: PageRequest[ScenarioQuery]) -> Response:
    request = request.on_whole_hours()
    own_links = request.links_to(request.declared)
    return page_for(request, "matrix.html", report=request.report()[0], own_links=own_links)


def audit(request: PageRequest[Range]) -> Response:
    request.require_fleet()
    return page_for(request, "audit.html", entries=trail(request.db, limit=500))
