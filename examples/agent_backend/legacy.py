"""The judgments that the backend made before it had the layer. They still run, unchanged."""

from collections.abc import Iterable

from decision.agents.goal import Evaluation
from decision.agents.routing import Agent
from examples.agent_backend.tables import GoalRow

MODEL = "large"


def continue_goal(goal: GoalRow, evaluation: Evaluation | None) -> str:
    """It never notices that an evaluation was made for an older revision of the goal."""
    if evaluation and evaluation.completed:
        return "COMPLETE"
    if goal.status != "active" or goal.turns_used >= goal.turn_budget:
        return "STOP"
    return "CONTINUE"


def accept_result(reply: str) -> bool:
    return bool(reply.strip()) and not reply.rstrip().endswith("?")


def pick_agent(step: str, agents: Iterable[Agent]) -> int | None:
    words = set(step.lower().split())
    return next((int(a.id) for a in agents if a.enabled and words.intersection(a.tags)), None)
