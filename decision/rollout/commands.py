"""What people tell the fleet to do. Each command is one transaction, with its audit entry."""

from collections.abc import Collection
from dataclasses import replace
from typing import Unpack

from decision.core.clock import SYSTEM_CLOCK
from decision.core.differences import MORE
from decision.core.errors import InputError
from decision.core.questions import finite_number, storable
from decision.core.record import candidate_of
from decision.core.rewrite import PROVIDER
from decision.core.settings import suggestion
from decision.core.value import Value
from decision.evidence.model import Verdict
from decision.evidence.scope import meant_version
from decision.evidence.trials import MAX_TRIAL_PERCENT
from decision.evidence.verdict import judgment_of
from decision.rollout import ramp
from decision.rollout.admission import Admission
from decision.rollout.audit import AuditEntry
from decision.rollout.lineup import Lineup
from decision.rollout.stopping import NotKilledError, kill, not_stored, resume, rollback, withdraw
from decision.rollout.transitions import (
    Author,
    Change,
    Move,
    RolloutRefusedError,
    StateChangedError,
    changing,
    transition,
)
from decision.store import catalog
from decision.store.control import Rollout, read_controls
from decision.store.db.database import Database
from decision.store.read.differences import ACCEPT, UNACCEPT, accepted_paths, read_differing

__all__ = [
    "NotKilledError",
    "RolloutRefusedError",
    "StateChangedError",
    "accept",
    "kill",
    "not_stored",
    "resume",
    "rollback",
    "rollout",
    "trial",
]


def rollout(
    db: Database,
    scenario: str,
    percent: float,
    *,
    auto: bool = False,
    force: bool = False,
    candidate: str | None = None,
    version: str | None = None,
    workspaces: Collection[str] | None = None,
    revision: int | None = None,
    skip_legacy: bool = False,
    on_trial: bool = False,
    **by: Unpack[Author],
) -> AuditEntry:
    """Serves a version to `percent` of the units, in the named workspaces or in all.

    The other units keep what they get. To reach anyone who is not served now takes a PASS over all
    workspaces, no FAIL in theirs and a PASS against each version that it displaces, or `force`.
    Nothing overrides a kill, nor a change since the `revision` that the author saw. With
    `skip_legacy`, the legacy function runs only as the fallback and in 1% of calls. With `auto`,
    a ramp goes there step by step. Raises `RolloutRefusedError`.
    """
    percent, only = _checked_percent(percent), _checked_workspaces(workspaces)
    if skip_legacy and percent < 100:
        raise InputError("--skip-legacy needs --percent 100")
    if auto and (force or not percent):
        raise InputError("a ramp never forces" if force else "a ramp needs a percent above 0")
    if not percent:
        return withdraw(db, scenario, candidate, version, **by)
    clock = by.get("clock", SYSTEM_CLOCK)
    declared = meant_version(db, scenario, version and candidate_of(version), clock, candidate)
    if skip_legacy and declared.policy.provider != PROVIDER:
        raise InputError(f"--skip-legacy needs a candidate=, and {scenario} has a provider")
    if only is not None and not force:
        _require_known(only, catalog.workspaces(db, scenario))
    lineup = Lineup(catalog.declarations(db, scenario))
    wanted = Rollout(declared.candidate, percent, only, skip_legacy=skip_legacy, trial=on_trial)
    if auto:
        return ramp.start(db, lineup, declared, wanted, revision, **by)
    admission = Admission(db, lineup, declared, wanted, read_controls(db), clock)
    seen = admission.expectation

    def move(change: Change) -> Move:
        change.refuse_if_killed(declared)
        change.refuse_if_changed(scenario, revision)
        if (objection := admission.objection(change.controls)) and not force:
            raise RolloutRefusedError(objection.refusal)
        before = change.state_of(scenario).rollout_of(wanted.version)
        # Going down needs no evidence, so it must not bless a drift or a new model either.
        is_down = before and before.workspaces == only and not admission.widens(change.controls)
        expectation = (before.expectation if before and is_down else None) or seen
        new = replace(wanted, since_us=change.now_us, expectation=expectation)
        if before and before.trial and is_down and admission.judgment.verdict is not Verdict.PASS:
            new = replace(new, trial=True)  # Else it would be served with no PASS, and unwatched.
        action = "trial" if new.trial else "rollout"
        return admission.move(change, f"forced-{action}" if objection else action, new)

    return transition(db, scenario, revision, move, **by)


def trial(
    db: Database,
    scenario: str,
    percent: float,
    *,
    candidate: str | None = None,
    version: str | None = None,
    **by: Unpack[Author],
) -> AuditEntry:
    """Serves a version to `percent` of the units, and keeps as many more as a control group.

    It needs no PASS. After a FAIL, or with too many lost calls, it raises `RolloutRefusedError`.
    """
    if not 0 < (finite_number(percent) or 0) <= MAX_TRIAL_PERCENT:
        raise InputError(
            f"a trial's percent must be above 0 and at most {MAX_TRIAL_PERCENT}, since its control "
            f"group is as large, not {percent!r}"
        )
    return rollout(db, scenario, percent, candidate=candidate, version=version, on_trial=True, **by)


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
