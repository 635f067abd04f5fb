"""A report as people get it: the evidence, with the state and the next step that follows."""

from typing import Any, TypeVar

from decision.core.clock import SYSTEM_CLOCK, Clock
from decision.evidence.model import Judgment, Report
from decision.rollout.advice import Audience
from decision.rollout.status import Fleet, State
from decision.store.db.database import Database

J = TypeVar("J", bound=Judgment)


class StatedReport(Report):
    state: State


def stated(db: Database, report: Report, clock: Clock = SYSTEM_CLOCK) -> StatedReport:
    """The report as an operator reads it."""
    return with_state(report, state_of(db, report, report.workspace, clock))


def state_of(
    db: Database, judgment: Judgment, workspace: str | None = None, clock: Clock = SYSTEM_CLOCK
) -> State:
    fleet = Fleet(db, judgment.scenario, clock=clock)
    [declared] = [v for v in fleet.versions(judgment.scenario) if v.version == judgment.version]
    return fleet.status(declared, judgment, Audience(workspace))


def with_state(report: Report, state: State) -> StatedReport:
    own: dict[str, Any] = {name: getattr(state, name) for name in State.model_fields}
    return StatedReport(**dict(advised(report, state)), state=State(**own))


def advised(judgment: J, state: State) -> J:
    """A verdict alone cannot know what is served, so its next step gives way to the state's."""
    why = [*judgment.why[:-1], state.next_step]
    return judgment.model_copy(update={"next_step": state.next_step, "why": why})
