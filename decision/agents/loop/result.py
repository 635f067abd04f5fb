"""How a run of the loop ends: in codes, references and counts, with no evidence."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from decision import Usage


class Status(StrEnum):
    DONE = "done"
    BLOCKED = "blocked"
    NEEDS_CONTEXT = "needs_context"
    NEEDS_REVIEW = "needs_review"
    NEEDS_CONFIRMATION = "needs_confirmation"
    STALE = "stale"
    MAX_STEPS = "max_steps"
    BUDGET_EXCEEDED = "budget_exceeded"
    EXECUTION_UNCERTAIN = "execution_uncertain"
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class Action:
    """A tool, and for each parameter the `ref` of its candidate. Steps count from 1."""

    step: int
    tool: str
    arguments: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Executed(Action):
    """An action that ran, and what its tool returned. Only the host's own functions see it."""

    result: Any = field(repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Call:
    """One pick's telemetry. `None` is unknown, which is not zero.

    `characters` and `utf8_bytes` measure the question and context as JSON. `requests` counts
    the decisions asked of the layer, and `dispatched` says whether a provider worked on it.
    """

    step: int
    stage: str
    characters: int
    utf8_bytes: int
    requests: int = 0
    dispatched: bool | None = False
    transport_attempts: int | None = 0
    usage: Usage | None = None
    decision_id: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """`actions` ran to their end. `pending` was picked, and either did not run or, if the status
    is `execution_uncertain`, may have.
    """

    run_id: str
    status: Status
    reason: str
    details: Mapping[str, str | int]
    actions: tuple[Action, ...]
    pending: Action | None
    calls: tuple[Call, ...]


class Stop(Exception):  # noqa: N818 (every run ends this way)
    """Ends the run, from any depth."""

    def __init__(self, status: Status, reason: str, **details: str | int) -> None:
        self.status, self.reason, self.details = status, reason, details
