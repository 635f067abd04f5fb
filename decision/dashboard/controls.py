"""Rollout, rollback, kill and resume: a form that asks for a reason, and the change itself."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from decision.core.errors import ConfigError, InputError
from decision.dashboard.inputs import Change, Rollout, ScenarioQuery, read
from decision.dashboard.responses import page_for, status_of
from decision.dashboard.visit import Visit
from decision.rollout import commands
from decision.rollout.audit import AuditEntry

_OF_THE_FLEET = ("kill", "resume")
_OF_A_SCENARIO = ("rollout", "rollback", *_OF_THE_FLEET)


def apply(visit: Visit[Any]) -> AuditEntry:
    action = _action(visit)
    by: dict[str, Any] = {"who": visit.viewer.name, "clock": visit.clock}
    if action == "rollout":
        form = read(Rollout, visit.body)
        return commands.rollout(visit.db, visit.scenario, **dict(form), **by)
    reason = read(Change, visit.body).reason
    if action == "rollback":
        return commands.rollback(visit.db, visit.scenario, reason=reason, **by)
    command = commands.kill if action == "kill" else commands.resume
    return command(visit.db, visit.scenario_if_any, reason=reason, **by)


def confirm(visit: Visit[ScenarioQuery], error: Exception | None = None) -> Response:
    """Going down reads no evidence, so that it never waits for a report."""
    context: dict[str, Any] = {"action": _action(visit), "form": visit.body, "error": error}
    if context["action"] == "rollout":
        gate = visit.judgment(of_the_gate=True)
        context |= {"gate": gate, "status": visit.status(visit.declared, gate)}
    return page_for(visit, "confirm.html", status_of(error) if error else 200, **context)


def submit(visit: Visit[ScenarioQuery]) -> Response:
    try:
        apply(visit)
    except (ConfigError, InputError, commands.RolloutRefusedError) as error:
        return confirm(visit, error)
    name = visit.scenario_if_any
    return RedirectResponse(visit.links.scenario(name) if name else visit.links.to(), 303)


def _action(visit: Visit[Any]) -> str:
    action = visit.path["action"]
    if action not in (_OF_A_SCENARIO if visit.scenario_if_any else _OF_THE_FLEET):
        raise HTTPException(404)
    visit.require_writing()
    visit.require_fleet()
    return action
