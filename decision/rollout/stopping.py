"""Rollbacks, kills and resumes. They need no evidence, and never wait for a report."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Unpack

from decision.core.clock import SYSTEM_CLOCK, Clock
from decision.core.errors import DecisionError, InputError, StoreError
from decision.core.record import Declaration, candidate_of
from decision.core.vocabulary import Mode
from decision.evidence.scope import meant_version
from decision.evidence.verdict import judgment_of
from decision.rollout.audit import AuditEntry
from decision.rollout.lineup import Lineup
from decision.rollout.transitions import (
    MAX_REASON_CHARS,
    Author,
    Change,
    Move,
    StateChangedError,
    changing,
    transition,
)
from decision.store import catalog, control
from decision.store.control import FLEET, Control, Rollout
from decision.store.db.database import Database

GUARDRAIL = "guardrail"
"""The `who` of an automatic rollback."""

_Choice = Callable[[Change, Sequence[Rollout]], str | None]
"""From the rollouts that are served to the version to take back. `None` is all of them."""


class NotKilledError(StateChangedError):
    """There is no kill to end."""


def rollback(
    db: Database,
    scenario: str,
    *,
    all: bool = False,
    candidate: str | None = None,
    version: str | None = None,
    **by: Unpack[Author],
) -> AuditEntry:
    """Undoes the latest rollout, the named candidate's, or `all`, whatever the configuration says.

    Its units get what they got before: the champion, or the legacy code. A ramp ends, and a
    scenario that is killed stays OFF.
    """
    named = None if all else _named(db, scenario, candidate, version)

    def choose(change: Change, served: Sequence[Rollout]) -> str | None:
        if all or named:
            return named
        return next(iter(undoable(change.state_of(scenario), served)), None)

    return _take_back(db, scenario, "rollback", choose, by)


def undoable(state: Control | None, served: Sequence[Rollout]) -> list[str]:
    """The latest first. That is a ramp even before its first step, so that the champion stays."""
    versions = [one.version for one in served]
    if state and state.ramp and state.ramp.version not in versions:
        return [state.ramp.version, *versions]
    return versions


def withdraw(
    db: Database, scenario: str, candidate: str | None, version: str | None, **by: Unpack[Author]
) -> AuditEntry:
    """A rollout to 0%."""
    known = catalog.declarations(db, scenario)
    # With no challengers, whichever version is served is the one that is meant.
    main = known[0].candidate if known[0].challengers else None
    named = (candidate or main) and (_named(db, scenario, candidate, version) or main)
    return _take_back(db, scenario, "rollout", lambda *_: named, by)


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
    """An automatic rollback of one version, unless its rollout has changed since it was `seen`.

    So of all the workers that notice one fault, one acts; and none undoes what a person did since.
    """
    name, version = declared.scenario, declared.candidate

    def choose(change: Change, _: object) -> str:
        own = change.controls.get(name)
        if (own and [own.rollout_of(version)]) != (seen and [seen.rollout_of(version)]):
            raise StateChangedError
        return version

    by = Author(reason=reason[:MAX_REASON_CHARS], who=GUARDRAIL, clock=clock)
    try:
        _take_back(db, name, "rollback", choose, by)
    except StateChangedError:
        return False
    return True


def _named(db: Database, scenario: str, candidate: str | None, version: str | None) -> str | None:
    if version:
        return catalog.current(db, scenario, candidate_of(version)).candidate
    return catalog.named(db, scenario, candidate).candidate if candidate else None


def _take_back(db: Database, scenario: str, action: str, choose: _Choice, by: Author) -> AuditEntry:
    lineup = Lineup(catalog.declarations(db, scenario))
    workers = catalog.workers(db, scenario, now_us=by.get("clock", SYSTEM_CLOCK).micros())
    live = lineup.live(workers)

    def move(change: Change) -> Move:
        state = change.state_of(scenario)
        # To undo a rollout that a deploy has ended already would help nobody.
        served = [one for one in lineup.rollouts(change.controls) if one.version in live]
        undone = choose(change, served)
        left = tuple(one for one in served if undone not in (None, one.version))
        if not left:
            mode = Mode.OFF if state.mode is Mode.OFF else Mode.SHADOW
            return _stop(action, state, mode)._replace(version=undone)
        state = replace(state, mode=Mode.ACTIVE, version=left[0].version, rollouts=left, ramp=None)
        return Move(action, state, lineup.describe(left), undone)

    return _with_evidence(db, transition(db, scenario, None, move, **by), lineup.main)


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
