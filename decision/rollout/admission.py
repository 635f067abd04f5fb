"""Whether the evidence allows a rollout, and the state that it leads to. For people and ramps."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from decision.core.clock import Clock
from decision.core.record import Declaration
from decision.core.vocabulary import Mode
from decision.evidence.duel import judge_against
from decision.evidence.model import Judgment, Verdict
from decision.evidence.rollup import read_history
from decision.evidence.trials import rules_out_trial
from decision.evidence.verdict import judgment_of
from decision.evidence.workspaces import WAY_ROUND, failure, suspects
from decision.rollout.expectation import expectation_from
from decision.rollout.lineup import Lineup, displaced
from decision.rollout.transitions import CHANGED, Change, Move, StateChangedError
from decision.rollout.usual import usual_of
from decision.store import catalog
from decision.store.control import Control, Rollout
from decision.store.db.database import Database

NO_ROOM_FOR_TRIAL = (
    "Another candidate is served, and a trial compares with the legacy code.",
    "Roll that one back first, or make it the legacy code.",
)


class Objection(NamedTuple):
    """What stands in the way, and what would remove it."""

    fact: str
    refusal: str
    next_step: str
    wants_labels: bool = False


class Admission:
    """The evidence for serving `wanted`. It is read here, so that no change waits for a report."""

    def __init__(
        self,
        db: Database,
        lineup: Lineup,
        declared: Declaration,
        wanted: Rollout,
        controls: Mapping[str, Control],
        clock: Clock,
        judgment: Judgment | None = None,
    ) -> None:
        self._db, self._lineup, self._declared = db, lineup, declared
        self._wanted, self._clock = wanted, clock
        workers = catalog.workers(db, declared.scenario, now_us=clock.micros())
        self._beside = lineup.beside(db, declared, workers)
        self.judgment = judgment or judgment_of(db, declared)
        self._failing: dict[str, Judgment] = {}
        self._against: dict[str, Judgment] = {}
        if self.judgment.verdict is Verdict.PASS or wanted.trial:
            names = sorted(wanted.workspaces) if wanted.workspaces else suspects(db, declared)
            judged = {name: judgment_of(db, declared, name) for name in names}
            self._failing = {k: one for k, one in judged.items() if one.verdict is Verdict.FAIL}
            self._against = {
                version: judge_against(db, declared, self._beside[version], clock=clock)
                for version in (() if wanted.trial else self._champions(controls))
            }

    @cached_property
    def expectation(self) -> dict[str, Any]:
        db, declared, workspaces = self._db, self._declared, self._wanted.workspaces
        usual = usual_of(db, declared, workspaces, now_us=self._clock.micros())
        sums = read_history(db, declared, workspaces).whole
        worse = [name for name, one in self.judgment.kpis.items() if one.verdict is Verdict.FAIL]
        return expectation_from(sums, declared.version, usual).model_dump() | {"worse_kpis": worse}

    def objection(self, controls: Mapping[str, Control]) -> Objection | None:
        """Going down needs no evidence."""
        if not self.widens(controls):
            return None
        if self._wanted.trial:
            return self._against_a_trial(controls)
        title, own = self._declared.title, self.judgment
        if own.verdict is not Verdict.PASS:
            return _no_pass(f"{title} is {own.verdict}", own)
        for name, there in self._failing.items():
            here = replace(self._wanted, workspaces=frozenset([name]))
            if displaced(here, self._served(controls)):
                fact = failure(name, there)
                return Objection(fact, f"{fact} Serving it needs --force. {WAY_ROUND}", WAY_ROUND)
        for version in self._champions(controls):
            if (duel := self._against.get(version)) is None:
                raise StateChangedError(CHANGED)
            if duel.verdict is not Verdict.PASS:
                champion = self._beside[version].candidate_name
                fact = f"{title} is {duel.verdict} against {champion}, whose units it would take"
                return _no_pass(fact, duel)
        return None

    def _against_a_trial(self, controls: Mapping[str, Control]) -> Objection | None:
        """It needs no PASS."""
        why = step = None
        if rules_out_trial(self.judgment):
            why, step = self.judgment.why[0], self.judgment.next_step
        elif self._failing:
            why, step = failure(*next(iter(self._failing.items()))), "Fix it for that workspace."
        elif any(one.version != self._wanted.version for one in self._served(controls)):
            why, step = NO_ROOM_FOR_TRIAL
        fact = f"{self._declared.title} cannot have a trial."
        return Objection(fact, f"{fact} {why} {step}", step) if step else None

    def widens(self, controls: Mapping[str, Control]) -> bool:
        """Whether it reaches units that get something else now, or stops the legacy function."""
        wanted, served = self._wanted, self._served(controls)
        own = [one for one in served if one.version == wanted.version]
        if not own or wanted.skip_legacy > own[0].skip_legacy or displaced(wanted, own):
            return True
        # Asked for as it stands, it takes back the units that later rollouts have taken.
        return _extent(wanted) == _extent(own[0]) and bool(displaced(wanted, served))

    def move(self, change: Change, action: str, new: Rollout) -> Move:
        """`new` is `wanted`, with what its guardrails go by."""
        served = self._served(change.controls)
        if self.widens(change.controls):
            # What is only on trial is no champion to return to.
            rollouts = (new, *(o for o in served if o.version != new.version and not o.trial))
        else:
            rollouts = tuple(new if one.version == new.version else one for one in served)
        state = change.state_of(self._declared.scenario)
        state = replace(state, mode=Mode.ACTIVE, version=rollouts[0].version, rollouts=rollouts)
        evidence = self.judgment.model_dump(mode="json")
        summary = self._lineup.describe(rollouts)
        if new.trial:
            summary += f" This is a trial, with {new.percent:g}% more as its control group."
        if new.skip_legacy:
            evidence["skip_legacy"] = True
            summary += " The legacy function runs only as the fallback, and in 1% of calls."
        if self._against:
            evidence["against"] = {k: v.model_dump(mode="json") for k, v in self._against.items()}
        return Move(action, replace(state, ramp=None), summary, new.version, evidence)

    def _served(self, controls: Mapping[str, Control]) -> list[Rollout]:
        """A version that is not in the same code serves nobody where this one runs."""
        return [one for one in self._lineup.rollouts(controls) if one.version in self._beside]

    def _champions(self, controls: Mapping[str, Control]) -> list[str]:
        taken_from = displaced(self._wanted, self._served(controls))
        return sorted(filter(None, taken_from)) if self.widens(controls) else []


def _no_pass(fact: str, judgment: Judgment) -> Objection:
    why, step = judgment.why[0], judgment.next_step
    refusal = f"{fact}, and going up needs a PASS or --force. {why} {step}"
    return Objection(f"{fact}.", refusal, step, bool(judgment.labels_needed))


def _extent(rollout: Rollout) -> object:
    return rollout.percent, rollout.workspaces, rollout.skip_legacy
