"""Rollout, rollback, kill and resume: a form that asks for a reason, and the change itself."""

from collections.abc import Mapping
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from decision.core.errors import ConfigError, InputError
from decision.core.record import candidate_of
from decision.core.rewrite import PROVIDER
from decision.dashboard.inputs import Acceptance, Change, ControlQuery, Rollback, Rollout, read
from decision.dashboard.request import PageRequest
from decision.dashboard.responses import page_for, status_of
from decision.rollout import commands
from decision.rollout.audit import AuditEntry, trail
from decision.rollout.lineup import Lineup
from decision.rollout.state import is_killed, revision_of, serving
from decision.rollout.stopping import undoable
from decision.store.control import FLEET, Control

_OF_THE_FLEET = ("kill", "resume")
_OF_A_SCENARIO = ("rollout", "rollback", "accept", "unaccept", *_OF_THE_FLEET)


def apply(request: PageRequest[Any]) -> AuditEntry:
    action = _action(request)
    by: dict[str, Any] = {"who": request.viewer.who, "clock": request.clock}
    if action == "rollout":
        form = read(Rollout, request.body)
        return commands.rollout(request.db, request.scenario, **dict(form), **by)
    if action in ("accept", "unaccept"):
        asked = read(Acceptance, request.body).model_dump(exclude={"revision"})
        return commands.accept(
            request.db, request.scenario, undo=action == "unaccept", **asked, **by
        )
    if action == "rollback":
        asked = read(Rollback, request.body).model_dump(exclude={"revision"})
        return commands.rollback(request.db, request.scenario, **asked, **by)
    change = read(Change, request.body)
    by["reason"] = change.reason
    if action == "kill":
        return commands.kill(request.db, request.scenario_if_any, **by)
    return commands.resume(request.db, request.scenario_if_any, revision=change.revision, **by)


def confirm(request: PageRequest[ControlQuery], error: Exception | None = None) -> Response:
    """Going down reads no evidence, so that it never waits for a report."""
    action, name = _action(request), request.scenario_if_any
    context: dict[str, Any] = {"action": action, "form": request.body, "error": error}
    if action in ("rollout", "resume"):
        context["revision"] = revision_of(name or FLEET, request.fleet.controls)
    if action in ("accept", "unaccept"):
        context["version"] = request.declared.version
    if action == "resume":
        context["kill"] = _kill_in_force(request)
    if action == "rollback":
        lineup = Lineup(request.fleet.versions(request.scenario))
        context["choices"] = _ways_back(lineup, request.fleet.controls)
        context["chosen"] = request.version and candidate_of(request.version)
    if action == "rollout":
        gate = request.judgment(of_the_gate=True)
        status = request.status(request.declared, gate, of_the_gate=True)
        declared = request.declared
        told = serving(declared.scenario, declared.mode, declared.version, request.fleet.controls)
        context |= {"gate": gate, "status": status, "told": told}
        context["may_skip"] = declared.policy.provider == PROVIDER
        context["candidates"] = Lineup(request.fleet.versions(request.scenario)).deployed
    return page_for(request, "confirm.html", status_of(error) if error else 200, **context)


def _ways_back(lineup: Lineup, controls: Mapping[str, Control]) -> dict[str, tuple[str, str]]:
    """For each version that can be rolled back, the latest first: its name, and what is left."""
    own = controls.get(lineup.main.scenario)
    served = [one for one in lineup.rollouts(controls) if one.version in lineup.deployed]
    return {
        version: (
            lineup.name_of(version),
            lineup.describe([one for one in served if one.version != version]),
        )
        for version in undoable(own, served)
    }


def _kill_in_force(request: PageRequest[Any]) -> AuditEntry | None:
    name = request.scenario_if_any
    if not is_killed(name or FLEET, request.fleet.controls):
        return None
    entries = trail(request.db, name or FLEET)
    return next((one for one in entries if (one.action, one.scenario) == ("kill", name)), None)


def submit(request: PageRequest[ControlQuery]) -> Response:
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
