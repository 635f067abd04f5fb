"""What to do next with one version. Every page, file and command takes its advice from here."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from decision.core.settings import MAIN
from decision.core.vocabulary import Mode
from decision.evidence.model import Cause, Judgment, Verdict
from decision.evidence.trials import MAX_TRIAL_PERCENT, MORE_UNITS, TRIAL_PERCENT
from decision.evidence.verdict import FIRST_PERCENT
from decision.rollout.admission import NO_ROOM_FOR_TRIAL, Objection
from decision.rollout.state import Serving

_PERCENTS = (1, FIRST_PERCENT, 25, 50, 100)
_COMMAND = re.compile(r": (?:use the review queue, or )?(decision [a-z-]+(?: .*)?)$")
_TAKES_VERSION = tuple(
    f"decision {name} " for name in ("accept", "label", "rollout", "report", "trial", "weak-spots")
)


class Action(StrEnum):
    """A next step that a page has a button for."""

    ROLL_OUT = "rollout"
    OPEN_TO_ALL = "open-to-all"
    ROLL_BACK = "rollback"
    RESUME = "resume"
    RESUME_FLEET = "resume-fleet"
    REVIEW = "review"
    SEE_LOSSES = "losses"


class Audience(NamedTuple):
    """Who asks, and which workspace they look at. By default an operator, at all of them."""

    workspace: str | None = None
    sees_fleet: bool = True
    read_only: bool = False

    def may(self, action: Action | None) -> bool:
        if action is Action.REVIEW:
            return not self.read_only
        return action in (None, Action.SEE_LOSSES) or (self.sees_fleet and not self.read_only)


OPERATOR = Audience()


class Step(NamedTuple):
    """`percent` is that of the rollout that it suggests, if it suggests one."""

    sentence: str
    action: Action | None = None
    percent: float | None = None


@dataclass(frozen=True, slots=True)
class Situation:
    """All that advice depends on. `judgment` is over all workspaces that the audience may see."""

    judgment: Judgment
    candidate: str | None
    """Its name, where a command without one might act on another."""
    successor: str | None
    """The candidate that was rolled out over it."""
    others_served: bool
    objection: Objection | None
    """Why it may not take the units of a champion."""
    ramp: str | None
    """What its ramp waits for."""
    told: Serving
    fleet_killed: bool
    killed: bool
    off_in_configuration: bool
    kill_files: bool
    replaced: bool
    """Whether workers run, and none of them this version."""
    rolled_back: bool
    ambiguous: bool
    """Whether a command without `--version` would act on another version, or be refused."""
    captures: bool

    def step_for(self, audience: Audience) -> Step:
        step = self._obstacle() or (self._rollout() if audience.sees_fleet else self._own_part())
        words, command = split_command(step.sentence)
        if not audience.may(step.action):
            return Step(f"This is for someone with more rights: {words[0].lower()}{words[1:-1]}.")
        if command and not audience.sees_fleet:
            return step._replace(sentence=f"{words[:-1]}.")
        if not command or not command.startswith(_TAKES_VERSION) or " --candidate " in command:
            return step
        if self.ambiguous:
            return step._replace(sentence=f"{step.sentence} --version {self.judgment.version}")
        if self.candidate not in (None, MAIN):
            return step._replace(sentence=f"{step.sentence} --candidate {self.candidate}")
        return step

    @property
    def _name(self) -> str:
        return shlex.quote(self.judgment.scenario)

    def _obstacle(self) -> Step | None:
        if self.fleet_killed:
            return Step("When it is safe, end the kill: decision resume", Action.RESUME_FLEET)
        if self.killed:
            command = f"decision resume {self._name}"
            return Step(f"When it is safe, end the kill: {command}", Action.RESUME)
        if self.off_in_configuration:
            return Step("It takes SHADOW in the configuration to gather evidence.")
        return None

    def _rollout(self) -> Step:
        served, verdict = self.told.mode is Mode.ACTIVE, self.judgment.verdict
        back = f"decision rollback {self._name}"
        back += f" --candidate {self.candidate}" if self.candidate else ""
        if served and verdict is Verdict.FAIL:
            return Step(f"Roll it back, since it fails: {back}", Action.ROLL_BACK)
        if self.kill_files:
            first = " It is then served again, unless you roll it back first." if served else ""
            return Step(f"When it is safe, remove the kill file.{first}")
        if served and self.replaced:
            return Step("Deploy this version again, or go on with the one that runs.")
        if self.successor:
            return Step(f"Keep it until {self.successor} has held: a rollback returns to it.")
        if self.ramp and verdict is Verdict.PASS and not self.objection:
            return Step(f"Leave it to the ramp. {self.ramp}")
        mend = "Remove the cause of the rollback before another rollout."
        if verdict is Verdict.PASS:
            return Step(mend) if self.rolled_back else self._go_on()
        step = self._gather_evidence()
        if self.rolled_back and verdict is Verdict.INSUFFICIENT:
            return step._replace(sentence=f"{mend} {step.sentence}")
        return step

    def _go_on(self) -> Step:
        told, failing = self.told, self.judgment.failing_workspaces
        higher = next_percent(told)
        if failing and higher and told.workspaces and told.workspaces.isdisjoint(failing):
            return self._roll_out("Go further where it is served", higher, only=told.workspaces)
        if failing:
            return Step(self.judgment.next_step, Action.SEE_LOSSES)
        if objection := self.objection:
            action = Action.REVIEW if objection.wants_labels else None
            return Step(f"{objection.fact} {objection.next_step}", action)
        if told.mode is not Mode.ACTIVE:
            return self._roll_out("Roll it out step by step", FIRST_PERCENT)
        if told.workspaces is not None:
            # At the same percent, so that nobody who is served now stops being served.
            step = self._roll_out("Open it to all workspaces", told.percent)
            return step._replace(action=Action.OPEN_TO_ALL)
        if higher:
            return self._roll_out("Go further", higher)
        promote = "make it the main candidate and " * (self.candidate not in (None, MAIN))
        return Step(f"It is fully rolled out. Once it has held, {promote}delete the legacy code.")

    def _own_part(self) -> Step:
        """One workspace's verdict says nothing of what to serve, and the others' is not theirs."""
        if self.judgment.labels_needed:
            return self._gather_evidence()
        losing = self.judgment.verdict is Verdict.FAIL
        return Step(
            "What is served is decided over all workspaces, by those who see them all.",
            Action.SEE_LOSSES if losing else None,
        )

    def _gather_evidence(self) -> Step:
        judgment = self.judgment
        if judgment.cause is Cause.DIFFERENT:  # The paths are on the page already.
            tools = "Find where with decision weak-spots, and test a fix with decision backtest. "
            return Step(f"{tools * self.captures}{judgment.next_step}")
        if judgment.cause in (Cause.NO_TRIAL, Cause.TRIAL_OPEN):
            return Step(self._on_trial())
        if judgment.labels_needed:
            return Step(judgment.next_step, Action.REVIEW)
        losing = judgment.verdict is Verdict.FAIL or judgment.cause is Cause.FEW_LABELS
        lost = judgment.evidence.ordinary.losses + judgment.evidence.sampled.losses
        if not losing and not (self.captures and lost and judgment.cause is Cause.FEW_RECORDS):
            return Step(judgment.next_step)
        how = "To see where it loses, and to test a fix, set capture: true."
        if self.captures:
            how = "Test a fix with decision backtest. To find where it loses"
            how += f": decision weak-spots {self._name}"
        return Step(f"{judgment.next_step} {how}", Action.SEE_LOSSES)

    def _on_trial(self) -> str:
        step, told = self.judgment.next_step, self.told
        command = f"decision trial {self._name} --percent"
        if self.others_served and (self.judgment.cause is Cause.NO_TRIAL or step == MORE_UNITS):
            return " ".join(NO_ROOM_FOR_TRIAL)
        if told.trial and self.judgment.cause is Cause.NO_TRIAL:
            return "Wait for the trial's first calls. A KPI needs each to have a unit or a subject."
        if step != MORE_UNITS:
            return step
        if not told.trial:
            return f"Go on with the trial, which needs more units: {command} {TRIAL_PERCENT}"
        if told.percent < MAX_TRIAL_PERCENT:
            return f"{step[:-1]}, or widen it: {command} {next_percent(told):g}"
        return step

    def _roll_out(self, words: str, percent: float, only: Iterable[str] = ()) -> Step:
        limit = "".join(f" --only-workspace {shlex.quote(name)}" for name in sorted(only))
        command = f"decision rollout {self._name} --percent {percent:g}{limit}"
        return Step(f"{words}: {command}", Action.ROLL_OUT, percent)


def next_percent(told: Serving) -> float | None:
    """The step up that is advised, if there is any."""
    if told.mode is not Mode.ACTIVE:
        return FIRST_PERCENT
    return next((percent for percent in _PERCENTS if percent > told.percent), None)


def split_command(sentence: str) -> tuple[str, str | None]:
    """A step's words, up to their colon, and the command that ends it."""
    found = _COMMAND.search(sentence)
    return (sentence[: found.start() + 1], found[1]) if found else (sentence, None)
