"""A rollout that climbs by itself. Its plan is in the store, and any worker takes the next step."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Unpack

from decision.core.clock import SECOND_US, SYSTEM_CLOCK, Clock
from decision.core.errors import InputError
from decision.core.record import Declaration
from decision.core.vocabulary import Mode
from decision.evidence.model import Figures, Judgment
from decision.evidence.scope import meant_version
from decision.rollout.admission import Admission, Objection
from decision.rollout.audit import AuditEntry
from decision.rollout.guardrails import doubt
from decision.rollout.lineup import Lineup, share_of
from decision.rollout.state import revision_of
from decision.rollout.transitions import (
    Author,
    Change,
    Move,
    RolloutRefusedError,
    StateChangedError,
    transition,
)
from decision.store.control import Control, Ramp, Rollout
from decision.store.db.database import Database
from decision.store.read.progress import served_calls, store_time_us

AUTOPILOT = "autopilot"
"""The `who` of a ramp's steps."""
STARTED, ENDED = "ramp", "ramp-ended"

_NEW_VERSION = "A new version has been deployed."


class RampStatus(Figures):
    version: str
    candidate: str
    started_by: str
    steps: list[str]
    """Such as `10%`. The first `taken` are behind it."""
    taken: int
    next_percent: float
    hold_seconds: float
    min_calls: int
    plan: str
    """The same in words."""
    waits_for: list[str]
    """What the next step still needs. With none, a worker takes it within seconds."""
    waiting: str
    """The same in words."""


def start(
    db: Database,
    lineup: Lineup,
    declared: Declaration,
    wanted: Rollout,
    revision: int | None,
    **by: Unpack[Author],
) -> AuditEntry:
    """Stores the plan. What is served already counts as a step that begins now."""
    name, policy = declared.scenario, declared.policy.ramp
    since_us, calls = store_time_us(db), served_calls(db, name, wanted.version)

    def move(change: Change) -> Move:
        change.refuse_if_killed(declared)
        if wanted.version not in lineup.deployed:
            raise RolloutRefusedError(
                f"version {lineup.main.candidate} of {name} was deployed after {wanted.version}, "
                "and a new version ends a ramp; roll this one out by hand"
            )
        rollouts = lineup.rollouts(change.controls)
        state = replace(change.state_of(name), rollouts=rollouts)
        own = state.rollout_of(wanted.version)
        if own and own.workspaces != wanted.workspaces:
            raise InputError(
                f"it is served to {share_of(own.percent, own.workspaces)}, and a ramp goes on in "
                "the same workspaces; name those, or roll it back first"
            )
        now = own.percent if own else 0
        steps = sorted(p for p in {*policy.steps, wanted.percent} if now < p <= wanted.percent)
        # To stop comparing is a step of its own, once 100% has held.
        steps += [wanted.percent] * (wanted.skip_legacy > bool(own and own.skip_legacy))
        if not steps:
            raise InputError(f"it is served to {share_of(now)} already, and a ramp only goes up")
        ramp = Ramp(
            wanted.version,
            steps,
            policy.hold_seconds,
            policy.min_calls,
            change.who,
            wanted.workspaces,
            wanted.skip_legacy,
            since_us,
            calls,
            known=sorted({one.candidate for one in lineup.known}),
        )
        state = replace(state, mode=Mode.ACTIVE if rollouts else Mode.SHADOW, ramp=ramp)
        return Move(STARTED, state, _plan(ramp, lineup), wanted.version)

    return transition(db, name, revision, move, **by)


def end(db: Database, scenario: str, controls: Mapping[str, Control], reason: str) -> None:
    """Leaves what is served as it is. Nothing happens if the state has changed since."""
    state = controls[scenario]
    version = state.ramp.version if state.ramp else None
    move = Move(ENDED, replace(state, ramp=None), "What is served has not changed.", version)
    _as_autopilot(db, controls, scenario, lambda _: move, reason)


class Climb:
    """A look at a running ramp. `judgment` is that of its version, if the caller has it."""

    def __init__(
        self,
        db: Database,
        lineup: Lineup,
        ramp: Ramp,
        controls: Mapping[str, Control],
        clock: Clock = SYSTEM_CLOCK,
        judgment: Judgment | None = None,
    ) -> None:
        self._db, self._lineup, self._ramp, self._controls = db, lineup, ramp, controls
        self._clock, self._judgment, self._name = clock, judgment, lineup.main.scenario
        self._own = controls[self._name].rollout_of(ramp.version)
        skips = ramp.skip_legacy and ramp.taken == len(ramp.steps) - 1
        self._next = Rollout(
            ramp.version, ramp.steps[ramp.taken], ramp.workspaces, skip_legacy=skips
        )

    def advance(self) -> bool:
        """Takes the next step if it is due, or ends the ramp. Says whether it tried to."""
        if self._lineup.has_replaced(self._ramp):
            end(self._db, self._name, self._controls, _NEW_VERSION)
        # The evidence is slower to read than the time and the calls.
        elif self._time_and_calls() or self._evidence():
            return False
        else:
            self._step()
        return True

    def status(self) -> RampStatus:
        ramp, labels = self._ramp, _labels(self._ramp)
        if self._lineup.has_replaced(ramp):
            waits, waiting = [], f"{_NEW_VERSION} That ends the ramp."
        else:
            waits = self._time_and_calls() + self._evidence()
            state = f"waits for {' and '.join(waits)}" if waits else "is due: a worker will take it"
            waiting = f"The step to {labels[ramp.taken]} {state}."
        return RampStatus(
            version=ramp.version,
            candidate=self._lineup.deployed.get(ramp.version, self._lineup.main).candidate_name,
            started_by=ramp.who,
            steps=labels,
            taken=ramp.taken,
            next_percent=self._next.percent,
            hold_seconds=ramp.hold_seconds,
            min_calls=ramp.min_calls,
            plan=_plan(ramp, self._lineup),
            waits_for=waits,
            waiting=waiting,
        )

    @cached_property
    def objection(self) -> Objection | None:
        """To the next step."""
        return self._admission.objection(self._controls)

    def _time_and_calls(self) -> list[str]:
        if self._own is None:
            return []
        waits, ramp = [], self._ramp
        if (left := ramp.hold_seconds - self._held_s) > 0:
            waits.append(f"{_duration(math.ceil(left))} more")
        if (served := self._calls - ramp.calls) < ramp.min_calls:
            waits.append(f"{ramp.min_calls:,} served calls ({served:,} so far)")
        return waits

    def _evidence(self) -> list[str]:
        waits = []
        if objection := self.objection:
            waits.append(f"a PASS ({objection.fact.removesuffix('.')})")
        if self._own and (why := doubt(self._db, self._declared, self._own, self._clock)):
            waits.append(f"a guardrail that is in doubt ({why.removesuffix('.')})")
        return waits

    def _step(self) -> None:
        ramp, admission = self._ramp, self._admission
        # The guardrails look back over the whole ramp, so no step hides a slow turn from them.
        if self._own:
            new = replace(self._own, percent=self._next.percent, trial=False)
            new = replace(new, skip_legacy=self._next.skip_legacy)
        else:
            since_us = min(self._clock.micros(), self._now_us)
            new = replace(self._next, since_us=since_us, expectation=admission.expectation)
        taken, served = ramp.taken + 1, self._calls - ramp.calls
        held = f"{_duration(int(self._held_s))} and {served:,} served calls at the last step"
        reason = f"Step {taken} of {len(ramp.steps)}: PASS{f', after {held}' * bool(self._own)}."
        calls = served_calls(self._db, self._name, ramp.version)
        rest = replace(ramp, taken=taken, since_us=store_time_us(self._db), calls=calls)

        def move(change: Change) -> Move:
            made = admission.move(change, "rollout", new)
            return made._replace(
                state=replace(made.state, ramp=rest if ramp.steps[taken:] else None)
            )

        _as_autopilot(self._db, self._controls, self._name, move, reason)

    @cached_property
    def _declared(self) -> Declaration:
        return meant_version(self._db, self._name, self._ramp.version, self._clock)

    @cached_property
    def _admission(self) -> Admission:
        known = self._judgment
        judgment = known if known and known.version == self._declared.version else None
        parts = (self._lineup, self._declared, self._next, self._controls, self._clock)
        return Admission(self._db, *parts, judgment)

    @cached_property
    def _now_us(self) -> int:
        return store_time_us(self._db)

    @property
    def _held_s(self) -> float:
        return (self._now_us - self._ramp.since_us) / SECOND_US

    @cached_property
    def _calls(self) -> int:
        return served_calls(self._db, self._name, self._ramp.version)


def _as_autopilot(
    db: Database,
    seen: Mapping[str, Control],
    scenario: str,
    move: Callable[[Change], Move],
    reason: str,
) -> None:
    now_s = store_time_us(db) / SECOND_US
    by = Author(reason=reason, who=AUTOPILOT, clock=Clock(lambda: now_s))
    with suppress(StateChangedError):  # Another worker, a guardrail or a person was first.
        transition(db, scenario, revision_of(scenario, seen), move, **by)


def _labels(ramp: Ramp) -> list[str]:
    *first, last = (f"{percent:g}%" for percent in ramp.steps)
    return [*first, f"{last} without the legacy function" if ramp.skip_legacy else last]


def _plan(ramp: Ramp, lineup: Lineup) -> str:
    where = f", only in {', '.join(sorted(ramp.workspaces))}" if ramp.workspaces else ""
    calls = f"{ramp.min_calls:,} served call{'s' * (ramp.min_calls != 1)}"
    return (
        f"A ramp takes {lineup.name_of(ramp.version)} to {', then '.join(_labels(ramp))}{where}. "
        f"Each step needs a PASS, and lasts at least {_duration(ramp.hold_seconds)} and {calls}."
    )


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:g} s"
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    return " ".join(f"{n} {unit}" for n, unit in ((hours, "h"), (minutes, "min")) if n)
