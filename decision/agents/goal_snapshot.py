"""The `goal-continuation-v2` snapshot: a goal and its evaluation as booleans and numbers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from decision.agents.criteria import MAX_CRITERIA, has_text, parse_criteria

SNAPSHOT_VERSION = "goal-continuation-v2"

Facts = dict[str, bool | int | float]


@dataclass(frozen=True, slots=True)
class Goal:
    """A long-running goal. `None` is unknown. `criteria` is text for `parse_criteria`."""

    status: str | None = None
    persistent: bool | None = None
    auto_followup: bool | None = None
    turns_used: int | None = None
    turn_budget: int | None = None
    agent_calls: int | None = None
    eval_calls: int | None = None
    call_budget: int | None = None
    criteria: str | None = None
    cooldown_seconds: float | None = None
    last_followup_at: datetime | None = None
    revision: int | str | None = None


@dataclass(frozen=True, slots=True)
class Evaluation:
    """An evaluator's last word on a goal: `"continue"`, `"completed"` or `"fallback"`."""

    decision: str | None = None
    completed: bool | None = None
    model: str | None = None
    calls: int | None = None
    score: float | None = None
    revision: int | str | None = None


_USAGE = ("turns_used", "agent_calls", "eval_calls")
_BUDGETS = ("turn_budget", "call_budget")
_DECISIONS = ("evaluation_continue", "evaluation_completed", "evaluation_fallback")
_KINDS = ("evaluation_actual", "evaluation_synthetic")

# Each flag, and the facts that are false or 0 unless it is true.
_DEPENDENTS = {
    "usage_known": _USAGE,
    "budgets_known": _BUDGETS,
    "criteria_present": ("criteria_valid",),
    "criteria_valid": ("criteria_count", "criteria_verified"),
    "cooldown_known": ("cooldown_remaining_seconds",),
    "evaluation_present": ("evaluation_valid", "evaluation_stale"),
    "evaluation_valid": (*_KINDS, *_DECISIONS, "evaluation_score"),
}

SCHEMA: Mapping[str, type] = {
    **dict.fromkeys(("goal_active", "persistent", "auto_followup", *_DEPENDENTS), bool),
    **dict.fromkeys(("evaluation_stale", *_KINDS, *_DECISIONS), bool),
    **dict.fromkeys((*_USAGE, *_BUDGETS, "criteria_count", "criteria_verified"), int),
    **dict.fromkeys(("cooldown_remaining_seconds", "evaluation_score"), float),
}
_NOTHING_KNOWN: Facts = {name: kind() for name, kind in SCHEMA.items()}


def goal_facts(
    goal: Goal, evaluation: Evaluation | None = None, now: datetime | None = None
) -> Facts:
    """Every fact of `SCHEMA`. What is unknown is 0, beside a flag that says so.

    It never reads the clock. A datetime with no time zone is taken as UTC.
    """
    facts = _NOTHING_KNOWN.copy()
    facts["goal_active"] = goal.status == "active"
    facts["persistent"] = goal.persistent is True
    facts["auto_followup"] = goal.auto_followup is True
    for flag in ("usage_known", "budgets_known"):
        counts: dict[str, Any] = {name: _whole(getattr(goal, name)) for name in _DEPENDENTS[flag]}
        if None not in counts.values():
            facts.update(counts)
            facts[flag] = True
    (
        facts["criteria_present"],
        facts["criteria_valid"],
        facts["criteria_count"],
        facts["criteria_verified"],
    ) = parse_criteria(goal.criteria)
    if (remaining := _cooldown_remaining(goal, now)) is not None:
        facts.update(cooldown_known=True, cooldown_remaining_seconds=remaining)
    if evaluation is not None:
        stale = bool(evaluation.revision != goal.revision)
        facts.update(_evaluation_facts(evaluation), evaluation_present=True, evaluation_stale=stale)
    return facts


def is_snapshot(facts: Mapping[str, Any]) -> bool:
    """Whether the facts are exactly the schema's, and could have come from `goal_facts`."""
    if facts.keys() != SCHEMA.keys() or not all(
        type(facts[name]) is kind or (kind is float and type(facts[name]) is int)
        for name, kind in SCHEMA.items()
    ):
        return False
    valid = facts["evaluation_valid"]
    return (
        not any(
            facts[name] for flag in _DEPENDENTS if not facts[flag] for name in _DEPENDENTS[flag]
        )
        and 0 <= facts["criteria_verified"] <= facts["criteria_count"] <= MAX_CRITERIA
        and 0 <= facts["cooldown_remaining_seconds"] < math.inf
        and 0 <= facts["evaluation_score"] <= 1
        and sum(facts[name] for name in _DECISIONS) == valid
        and sum(facts[name] for name in _KINDS) == valid
        and (facts["evaluation_continue"] or not facts["evaluation_synthetic"])
    )


def _evaluation_facts(evaluation: Evaluation) -> Facts:
    decision, score = evaluation.decision, _number(evaluation.score)
    calls = 0 if evaluation.calls is None else _whole(evaluation.calls)
    named = has_text(evaluation.model)
    actual = named and calls is not None and calls > 0
    synthetic = not named and calls == 0 and decision == "continue"
    if (
        not (actual or synthetic)
        or decision not in ("continue", "completed", "fallback")
        or (evaluation.completed or False) is not (decision == "completed")
        or score is None
        or not 0 <= score <= 1
    ):
        return {}
    return {
        "evaluation_valid": True,
        "evaluation_actual": actual,
        "evaluation_synthetic": synthetic,
        "evaluation_" + decision: True,
        "evaluation_score": score,
    }


def _cooldown_remaining(goal: Goal, now: datetime | None) -> float | None:
    seconds, last = _number(goal.cooldown_seconds), goal.last_followup_at
    if not isinstance(now, datetime) or seconds is None or seconds < 0:
        return None
    if not isinstance(last, datetime):
        return 0.0 if last is None else None
    try:
        return max(0.0, (_utc(last) + timedelta(seconds=seconds) - _utc(now)).total_seconds())
    except OverflowError:
        return None


def _utc(moment: datetime) -> datetime:
    # Within one time zone, Python subtracts wall-clock times, which a change to summer time skews.
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _whole(value: object) -> int | None:
    if type(value) is int:
        return value
    # SUM() comes back from a database as a Decimal.
    number = _number(value)
    return int(number) if number is not None and number.is_integer() else None


def _number(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return None
    try:
        return float(value) if math.isfinite(value) else None
    except (OverflowError, ValueError):
        return None
