"""What people are told of."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum


class EventKind(StrEnum):
    VERDICT = "verdict"
    ROLLOUT = "rollout"
    ROLLBACK = "rollback"
    KILL = "kill"
    RESUME = "resume"
    ROLLOUT_ENDED = "rollout-ended"
    BUDGET_SPENT = "budget-spent"
    CALLS_LOST = "calls-lost"


@dataclass(frozen=True, slots=True)
class Event:
    """`text` says what happened, why, and the next command. It holds no facts.

    `kind` is an `EventKind`'s value. `scenario` is `None` for the whole fleet, and for a budget.
    """

    kind: str
    scenario: str | None
    text: str
    at: datetime
