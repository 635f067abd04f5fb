"""What the router remembers of a task, and when the task escalates. No I/O."""

from enum import StrEnum
from typing import Annotated, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from decision.agents.router.errors import Code, RouterError
from decision.agents.router.settings import RouterSettings, Tier
from decision.toolkit import Budget, to_micro_usd

RECENT_VERIFICATIONS = 5

Fact = bool | int | float | str | None
Id = Annotated[str, Field(min_length=1, max_length=128)]


class Failure(StrEnum):
    """Why a verification failed. Only `RESULT` is the model's doing."""

    RESULT = "result"
    NETWORK = "network"
    AUTH = "auth"
    PERMISSION = "permission"
    ENVIRONMENT = "environment"


class Verification(NamedTuple):
    """One check of a model's work. `attempt_id` names the repair attempt that was checked.

    Give `goal_revision` where the result can arrive after the task has a new goal.
    """

    event_id: str
    attempt_id: str
    passed: bool
    failure: Failure = Failure.RESULT
    goal_revision: int | None = None


class Task(BaseModel):
    """A task's routing state. The host stores it, as `model_dump_json()`; money is in the ledger.

    `goal`, `language`, `phase` and `facts` are what a provider may see.
    """

    model_config = ConfigDict(
        extra="forbid", coerce_numbers_to_str=True, hide_input_in_errors=True, defer_build=True
    )

    id: Id
    workspace: Id = "default"
    kind: str | None = None
    goal: str = Field(repr=False)
    language: str
    phase: str | None = None
    facts: dict[str, Fact] = Field(default_factory=dict, repr=False)
    config_sha256: str

    goal_revision: int = 0
    cancelled: bool = False
    route: str | None = None
    # Whether the next call may ask the provider.
    undecided: bool = True
    # Of the last model whose reply held reasoning: only that family can replay it.
    reasoning_family: str | None = None
    attempts: dict[str, int] = Field(default_factory=dict)
    escalations: int = 0
    failed_attempts: set[str] = Field(default_factory=set)
    seen_events: set[str] = Field(default_factory=set)
    recent_verifications: list[str] = Field(default_factory=list)

    @property
    def version(self) -> tuple[int, int]:
        """It changes when a route chosen earlier may no longer be right."""
        return self.goal_revision, self.escalations

    def reevaluate(self) -> None:
        """Lets the next call ask the provider again. The route can only stay or go up."""
        self.undecided = True

    def new_goal(self, goal: str, facts: dict[str, Fact] | None = None) -> None:
        """Forgets the old goal's facts and failures. Spend, steps and escalations stay."""
        self.goal, self.facts = goal, dict(facts or {})
        self.goal_revision += 1
        self.failed_attempts, self.recent_verifications = set(), []
        self.reevaluate()


def budget_of(task: Task, settings: RouterSettings) -> Budget:
    name = f"task:{task.workspace}:{task.id}"
    if ":" in task.workspace:  # Keeps ("a:b", "c") apart from ("a", "b:c").
        name = f"task{len(task.workspace)}{name.removeprefix('task')}"
    return Budget(name, to_micro_usd(settings.limits_of(task.kind).usd))


def check_may_call(task: Task, step: str, settings: RouterSettings) -> None:
    """Raises `RouterError` unless the task may make one more call for this step."""
    if task.cancelled:
        raise RouterError(Code.CANCELLED)
    if task.config_sha256 != settings.sha256:
        raise RouterError(Code.TASK_CONFIG_CHANGED)
    limits = settings.limits_of(task.kind)
    if step not in task.attempts and len(task.attempts) >= limits.steps:
        raise RouterError(Code.STEP_LIMIT)
    if task.attempts.get(step, 0) >= limits.attempts_per_step:
        raise RouterError(Code.ATTEMPT_LIMIT)


def take_verification(task: Task, event: Verification, settings: RouterSettings) -> bool:
    """Counts a verification, and says whether the task escalated."""
    event_id, failure = str(event.event_id), Failure(event.failure)
    if event_id in task.seen_events or event.goal_revision not in (None, task.goal_revision):
        return False
    task.seen_events.add(event_id)
    task.recent_verifications.append("passed" if event.passed else f"failed: {failure}")
    del task.recent_verifications[:-RECENT_VERIFICATIONS]
    if event.passed:
        task.failed_attempts.clear()
    elif failure is Failure.RESULT:
        task.failed_attempts.add(str(event.attempt_id))
    limits = settings.limits_of(task.kind)
    if len(task.failed_attempts) < limits.failures_to_escalate:
        return False
    better = _next_route_up(task, settings)
    if better is None or task.escalations >= limits.escalations:
        return False
    task.route = better
    task.escalations += 1
    task.failed_attempts.clear()
    return True


def _next_route_up(task: Task, settings: RouterSettings) -> str | None:
    routes = settings.routes
    if task.route not in routes:
        return None
    rank = routes[task.route].rank
    above = [name for name, r in routes.items() if r.tier is Tier.STRONG and r.rank > rank]
    return min(above, key=lambda name: routes[name].rank, default=None)
