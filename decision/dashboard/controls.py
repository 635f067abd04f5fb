"""Rollout, rollback, kill and resume: a form that asks for a reason, and the change itself."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from decision.core.errors import ConfigError, InputError
from decision.dashboard.inputs import Change, Rollout, ScenarioQuery, read
from decision.dashboard.request import PageRequest
from decision.dashboard.responses import page_for, status_of
from decision.rollout import commands
from decision.rollout.audit import AuditEntry

_OF_THE_FLEET = ("kill", "resume")
_OF_A_SCENARIO = ("rollout", "rollback", *_OF_THE_FLEET)


def apply(request: PageRequest[Any]) -> AuditEntry:
    action = _action(request)
    by: dict[str, Any] = {"who": request.viewer.name, "clock": request.clock}
    if action == "rollout":
        form = read(Rollout, request.body)
        return commands.rollout(request.db, request.scenario, **dict(form), **by)
    reason = read(Change, request.body).reason
    if action == "rollback":
        return commands.rollback(request.db, request.scenario, reason=reason, **by)
    command = commands.kill if action == "kill" else commands.resume
    return command(request.db, request.scenario_if_any, reason=reason, **by)


def confirm(request: PageRequest[ScenarioQuery], error: Exception | None = None) -> Response:
    """Going down reads no evidence, so that it never waits for a report."""
    context: dict[str, Any] = {"action": _action(request), "form": request.body, "error": error}
    if context["action"] == "rollout":
        gate = request.judgment(of_the_gate=True)
        context |= {"gate": gate, "status": request.status(request.declared, gate)}
    return page_for(request, "confirm.html", status_of(error) if error else 200, **context)


def submit(request: PageRequest[ScenarioQuery]) -> Response:
    try:
        apply(request)
    except (ConfigError, InputError, commands.RolloutRefusedError) as error:
        return confirm(request, error)
    name = request.scenario_if_any
    return RedirectResponse(request.links.scenario(name) if name else request.links.to(), 303)


def _action(request: PageRequest[Any]) -> str:
    action = request.path["action"]
    if action not in (_OF_A_SCENARIO if request.scenario_if_any else _OF_THE_FLEET):
        raise HTTPException(404)
    request.require_writing()
    request.require_fleet()
    return action
