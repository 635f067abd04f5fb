"""Changes to the fleet's control state. Each is one transaction, with its audit entry."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Unpack

from decision.core.clock import SYSTEM_CLOCK, Clock
from decision.core.differences import MORE
from decision.core.errors import DecisionError, InputError, StoreError
from decision.core.questions import finite_number, storable
from decision.core.record import Declaration, candidate_of
from decision.core.rewrite import PROVIDER
from decision.core.settings import suggestion
from decision.core.value import Value
from decision.core.vocabulary import Mode
from decision.evidence.model import Judgment, Verdict
from decision.evidence.rollup import read_history
from decision.evidence.scope import meant_version
from decision.evidence.verdict import judgment_of
from decision.evidence.workspaces import WAY_ROUND, failure, suspects
from decision.rollout.audit import AuditEntry
from decision.rollout.expectation import expectation_from
from decision.rollout.state import Serving, serving
from decision.rollout.transitions import (
    MAX_REASON_CHARS,
    Author,
    Change,
    Move,
    RolloutRefusedError,
    StateChangedError,
    changing,
    share_of,
    transition,
)
from decision.rollout.usual import usual_of
from decision.store import catalog, control
from decision.store.control import FLEET, Control, Rollout
from decision.store.db.database import Database
from decision.store.read.differences import ACCEPT, UNACCEPT, accepted_paths, read_differing

__all__ = ["RolloutRefusedError", "StateChangedError"]

GUARDRAIL = "guardrail"
"""The `who` of an automatic rollback."""


class NotKilledError(StateChangedError):
    """There is no kill to end."""


def rollout(
    db: Database,
    scenario: str,
    percent: float,
    *,
    force: bool = False,
    version: str | None = None,
    workspaces: Collection[str] | None = None,
    revision: int | None = None,
    skip_legacy: bool = False,
    **by: Unpack[Author],
) -> AuditEntry:
    """Serves a version to `percent` of the units, in the named workspaces or in all.

    To reach anyone who is not served now takes a PASS over all workspaces and no FAIL in theirs,
    or `force`. Nothing overrides a kill, nor a change since the `revision` that the author saw.
    With `skip_legacy`, the legacy function runs only as the fallback and in 1% of calls. Raises
    `RolloutRefusedError`.
    """
    wanted = Serving(Mode.ACTIVE, _checked_percent(percent), _checked_workspaces(workspaces))
    if skip_legacy and wanted.percent < 100:
        raise InputError("--skip-legacy needs --percent 100")
    if not wanted.percent:
        return _hold_back(db, scenario, "rollout", by)
    clock = by.get("clock", SYSTEM_CLOCK)
    declared = meant_version(db, scenario, version and candidate_of(version), clock)
    if skip_legacy and declared.policy.provider != PROVIDER:
        raise InputError(f"--skip-legacy needs a candidate=, and {scenario} has a provider")
    history = read_history(db, declared)
    judgment = judgment_of(db, declared, history=history)
    failing = {} if judgment.verdict is not Verdict.PASS else _failing(db, declared, wanted)
    if wanted.workspaces is not None:
        history = read_history(db, declared, wanted.workspaces)
        if not force:
            _require_known(wanted.workspaces, catalog.workspaces(db, scenario))
    usual = usual_of(db, declared, wanted.workspaces, now_us=clock.micros())

    def move(change: Change) -> Move:
        change.refuse_if_killed(declared)
        now = serving(scenario, declared.mode, declared.version, change.controls)
        widens = _reaches_more(wanted, now) or skip_legacy > now.skip_legacy
        forced = widens and judgment.verdict is not Verdict.PASS
        if forced and not force:
            raise RolloutRefusedError(
                f"{scenario} is {judgment.verdict}, and going up needs a PASS or --force. "
                f"{judgment.why[0]} {judgment.next_step}"
            )
        for name, own in failing.items():
            if _reaches_more(replace(wanted, workspaces=frozenset([name])), now):
                forced = True
                if not force:
                    raise RolloutRefusedError(
                        f"{failure(name, own)} Serving it needs --force. {WAY_ROUND}"
                    )
        state = change.state_of(scenario)
        # Going down needs no evidence, so it must not bless a drift or a new model either.
        before = state.rollout_of(declared.version)
        kept = before and not widens and before.workspaces == wanted.workspaces
        new = Rollout(
            declared.candidate,
            wanted.percent,
            wanted.workspaces,
            change.now_us,
            (before.expectation if before and kept else None)
            or expectation_from(history.whole, declared.version, usual).model_dump(),
            skip_legacy,
        )
        state = replace(state, mode=Mode.ACTIVE, version=new.version, rollouts=(new,), ramp=None)
        evidence = judgment.model_dump(mode="json") | ({"skip_legacy": True} if skip_legacy else {})
        summary = f"Version {new.version} is served to {share_of(new)}."
        return Move("forced-rollout" if forced else "rollout", state, summary, None, evidence)

    return transition(db, scenario, revision, move, **by)


def accept(
    db: Database,
    scenario: str,
    path: str,
    *,
    version: str | None = None,
    undo: bool = False,
    **by: Unpack[Author],
) -> AuditEntry:
    """Says that a version's differences at a path, past and future, are meant. Or `undo`es that."""
    declared = meant_version(db, scenario, version, by.get("clock", SYSTEM_CLOCK))
    if not isinstance(declared.question, Value):
        raise InputError(f"only a Value has paths to accept; label the changes of {scenario}")
    differing = read_differing(db, scenario, declared.version, None)
    seen = {name for one in differing for name in one.paths} - {MORE}
    if path not in seen | accepted_paths(db, scenario, declared.version):
        advice = suggestion(path, list(seen))
        raise InputError(f"{scenario} has no difference at {path!r} to accept; {advice}")
    evidence = judgment_of(db, declared).model_dump(mode="json") | {"path": path}
    with changing(db, **by) as change:
        summary = f"Its differences at {path} {'count again' if undo else 'are meant'}."
        state = change.state_of(scenario)
        return change.note(
            Move(UNACCEPT if undo else ACCEPT, state, summary, declared.version, evidence)
        )


def rollback(db: Database, scenario: str, **by: Unpack[Author]) -> AuditEntry:
    """Back to SHADOW, whatever the configuration says. A scenario that is killed stays OFF."""
    return _hold_back(db, scenario, "rollback", by)


def kill(db: Database, scenario: str | None = None, **by: Unpack[Author]) -> AuditEntry:
    """Turns a scenario OFF, or every one, until `resume`."""
    declared = None if scenario is None else catalog.current(db, scenario)
    name = scenario or FLEET
    entry = transition(
        db, name, None, lambda now: _stop("kill", now.state_of(name), Mode.OFF), **by
    )
    return _with_evidence(db, entry, declared)


def resume(
    db: Database, scenario: str | None = None, *, revision: int | None = None, **by: Unpack[Author]
) -> AuditEntry:
    """Ends a kill in SHADOW. A scenario's own kill and the fleet's are ended separately.

    Raises `NotKilledError`, or `StateChangedError` after a change since `revision`.
    """
    declared = None if scenario is None else catalog.current(db, scenario)
    with changing(db, **by) as change:
        state = change.state_of(scenario or FLEET)
        if state.mode is not Mode.OFF:
            if change.state_of(FLEET).mode is Mode.OFF:
                raise InputError("the whole fleet is killed; end that with: decision resume")
            raise NotKilledError(
                f"{scenario or 'The fleet'} is not killed, so nothing was changed."
            )
        change.refuse_if_changed(scenario or FLEET, revision)
        if scenario is None:
            for name in change.active_scenarios():
                change.write(_stop("resume", change.state_of(name), Mode.SHADOW))
        entry = change.write(_stop("resume", state, Mode.SHADOW))
    return _with_evidence(db, entry, declared)


def not_stored(action: str, error: StoreError) -> str:
    """What to tell someone whose change the store did not take."""
    other_way = " To stop without the store, create the kill-file or set DECISION_MODE=OFF."
    return (
        f"The {action} could not be stored, so take it that nothing has changed: {error}."
        f"{other_way if action in ('kill', 'rollback') else ''}"
    )


def trip(
    db: Database, declared: Declaration, seen: Control | None, reason: str, clock: Clock
) -> bool:
    """An automatic rollback, unless the version's rollout has changed since it was `seen`.

    So of all the workers that notice one fault, one acts; and none undoes what a person did since.
    """
    name, version = declared.scenario, declared.version

    def move(change: Change) -> Move:
        own = change.controls.get(name)
        if (own and [own.rollout_of(version)]) != (seen and [seen.rollout_of(version)]):
            raise StateChangedError
        return _stop("rollback", change.state_of(name), Mode.SHADOW)

    try:
        why = reason[:MAX_REASON_CHARS]
        entry = transition(db, name, None, move, reason=why, who=GUARDRAIL, clock=clock)
    except StateChangedError:
        return False
    _with_evidence(db, entry, declared)
    return True


def _hold_back(db: Database, scenario: str, action: str, by: Author) -> AuditEntry:
    declared = catalog.current(db, scenario)

    def move(change: Change) -> Move:
        state = change.state_of(scenario)
        return _stop(action, state, Mode.OFF if state.mode is Mode.OFF else Mode.SHADOW)

    return _with_evidence(db, transition(db, scenario, None, move, **by), declared)


def _stop(action: str, state: Control, mode: Mode) -> Move:
    beside = "nothing is recorded" if mode is Mode.OFF else "the new logic runs beside it"
    stopped = replace(state, mode=mode, rollouts=(), ramp=None)
    return Move(action, stopped, f"Callers get the baseline, and {beside}.")


def _with_evidence(db: Database, entry: AuditEntry, declared: Declaration | None) -> AuditEntry:
    """Runs after the commit: going down never waits for a report, or fails with one."""
    if declared is not None:
        with suppress(DecisionError):
            if entry.version not in (None, declared.candidate):
                declared = meant_version(db, declared.scenario, entry.version)
            evidence = judgment_of(db, declared).model_dump(mode="json")
            control.attach_evidence(db, entry.id, evidence)
            return entry.model_copy(update={"evidence": evidence})
    return entry


def _failing(db: Database, declared: Declaration, wanted: Serving) -> dict[str, Judgment]:
    names = suspects(db, declared) if wanted.workspaces is None else sorted(wanted.workspaces)
    judged = {name: judgment_of(db, declared, name) for name in names}
    return {name: one for name, one in judged.items() if one.verdict is Verdict.FAIL}


def _reaches_more(wanted: Serving, now: Serving) -> bool:
    if wanted.percent > now.percent:
        return True
    if now.workspaces is None:
        return False
    return wanted.workspaces is None or not wanted.workspaces <= now.workspaces


def _checked_percent(percent: float) -> float:
    number = finite_number(percent)
    if number is None or not 0 <= number <= 100 or abs(number - round(number, 2)) > 1e-9:
        raise InputError(f"the percent must be from 0 to 100 in steps of 0.01, not {percent!r}")
    return round(float(number), 2)


def _checked_workspaces(workspaces: Collection[str] | None) -> frozenset[str] | None:
    if workspaces is None:
        return None
    names = frozenset([workspaces] if isinstance(workspaces, str) else map(str, workspaces))
    if not names or not all(name and storable(name) for name in names):
        raise InputError("name at least one workspace, or none at all for every workspace")
    return names


def _require_known(workspaces: Collection[str], known: list[str]) -> None:
    for name in sorted(set(workspaces).difference(known)):
        raise RolloutRefusedError(
            f"workspace {name!r} has had no call, so it needs --force; {suggestion(name, known)}"
        )
