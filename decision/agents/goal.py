"""`GOAL_CONTINUATION`: should the agent go on with a long-running goal?"""

from collections.abc import Callable, Mapping
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Unpack

from decision import Choice, Proposal, Reason, Request
from decision.agents.criteria import Criteria, parse_criteria
from decision.agents.goal_snapshot import (
    SNAPSHOT_VERSION,
    Evaluation,
    Goal,
    goal_facts,
    is_snapshot,
)
from decision.agents.ready import AnySession, Ids, Inputs, guards, inputs_for
from decision.toolkit import versioned

if TYPE_CHECKING:
    from decision import Decision, DecisionLayer

__all__ = [
    "CONTINUE",
    "DEFER",
    "FOLLOWUP_SUBMITTED",
    "FOLLOWUP_SUPPRESSED",
    "QUESTION",
    "RETRY",
    "SCENARIO",
    "Criteria",
    "Evaluation",
    "Goal",
    "GoalContinuation",
    "goal_facts",
    "goal_rule",
    "parse_criteria",
    "record_followup",
]

SCENARIO = "GOAL_CONTINUATION"
CONTINUE, DEFER, RETRY = "CONTINUE", "DEFER", "RETRY"
FOLLOWUP_SUBMITTED, FOLLOWUP_SUPPRESSED = "FOLLOWUP_SUBMITTED", "FOLLOWUP_SUPPRESSED"

# With no option for it, no provider can complete a goal.
QUESTION = Choice(
    "Should the agent go on with this goal now?",
    {
        CONTINUE: "send the next follow-up now",
        DEFER: "send no follow-up for now; the goal stays open",
        RETRY: "the evaluation is out of date; evaluate again before going on",
    },
    version=SNAPSHOT_VERSION,
)


def goal_rule(request: Request) -> Proposal | Reason:
    """`CONTINUE` or `RETRY` where the snapshot leaves no doubt, else it declines."""
    question, facts = request.question, request.facts
    if not (
        isinstance(question, Choice)
        and question.version == SNAPSHOT_VERSION
        and request.baseline == CONTINUE
        and not request.evidence
        and is_snapshot(facts)
        and _may_go_on(facts)
    ):
        return Reason.BASELINE
    if not facts["evaluation_present"] or facts["evaluation_synthetic"]:
        answer = CONTINUE
    elif facts["evaluation_continue"]:
        answer = RETRY if facts["evaluation_stale"] else CONTINUE
    else:
        return Reason.BASELINE
    return Proposal(answer, 1.0) if answer in question.options else Reason.BASELINE


goal_rule.version = "rule-goal-v2"  # type: ignore[attr-defined]

_NEEDED = (
    "goal_active",
    "auto_followup",
    "usage_known",
    "budgets_known",
    "criteria_valid",
    "cooldown_known",
)


def _may_go_on(facts: Mapping[str, Any]) -> bool:
    turns, turn_budget = facts["turns_used"], facts["turn_budget"]
    calls, call_budget = facts["agent_calls"] + facts["eval_calls"], facts["call_budget"]
    if (
        not all(facts[flag] for flag in _NEEDED)
        or facts["cooldown_remaining_seconds"] > 0
        or min(turns, facts["agent_calls"], facts["eval_calls"], turn_budget, call_budget) < 0
    ):
        return False
    if facts["persistent"]:
        return (not turn_budget or turns < turn_budget) and (not call_budget or calls < call_budget)
    # A goal that ends with its budget keeps a turn and a tenth of its calls to wrap up.
    return bool(turns < turn_budget - 1 and calls < call_budget * 9 // 10)


def baseline_not_continue(request: Request) -> str | None:
    return None if request.baseline == CONTINUE else str(request.baseline)


class GoalContinuation:
    """Declares the scenario on a layer. `scenario` has its labels, rollout and the rest."""

    def __init__(self, layer: "DecisionLayer", *, rule: Callable[[Request], Any] = goal_rule):
        checks = [versioned(baseline_not_continue, "a163fc122df0"), *guards()]
        self.scenario = layer.scenario(SCENARIO, QUESTION, rule=rule, guard=checks)

    def decide(
        self,
        baseline: str,
        goal: Goal,
        evaluation: Evaluation | None = None,
        *,
        now: datetime | None,
        **ids: Unpack[Ids],
    ) -> "Decision[str]":
        """`baseline` is any word of the host's. Only `CONTINUE` can come back changed."""
        inputs = inputs_for(self.scenario, _inputs, baseline, goal, evaluation, now)
        return self.scenario.decide(baseline, **inputs, **ids)

    async def adecide(
        self,
        baseline: str,
        goal: Goal,
        evaluation: Evaluation | None = None,
        *,
        now: datetime | None,
        **ids: Unpack[Ids],
    ) -> "Decision[str]":
        inputs = inputs_for(self.scenario, _inputs, baseline, goal, evaluation, now)
        return await self.scenario.adecide(baseline, **inputs, **ids)


def record_followup(
    decision: "Decision[str]", session: AnySession = None, *, submitted: bool
) -> None:
    """Stores whether a follow-up was sent: as `NOT_APPLIED` if that goes against the decision."""
    against = decision.value == (DEFER if submitted else CONTINUE)
    record = decision.not_applied if against else decision.applied
    record(session, value=FOLLOWUP_SUBMITTED if submitted else FOLLOWUP_SUPPRESSED)


def _inputs(
    baseline: str, goal: Goal, evaluation: Evaluation | None, now: datetime | None
) -> Inputs:
    if baseline == CONTINUE:
        return {"facts": goal_facts(goal, evaluation, now)}
    return {"question": _question_with(baseline)}


@lru_cache(maxsize=64)
def _question_with(baseline: str) -> Choice[str]:
    return Choice(QUESTION.prompt, {baseline: "", **QUESTION.options}, version=SNAPSHOT_VERSION)
