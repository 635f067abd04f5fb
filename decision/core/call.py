"""One call of a scenario. Each candidate that evaluates it leaves a record of its own."""

from contextvars import Context, ContextVar
from typing import Any, NamedTuple

from decision.core.questions import Question

TRACE: ContextVar[tuple[int, int]] = ContextVar("trace")
"""In a call's `context`: the ids of the trace and the span of the request that made it."""

CALL_ID_CHARS = 25


class Call(NamedTuple):
    """`at` is in seconds since 1970, and `baseline` is the legacy answer as the question takes it.

    `context` holds those of the host's variables that the layer was told to pass on. `unit` is the
    rollout key as the host gave it. `chance` is the probability that the call was kept, and
    `size` about how many bytes its input takes.
    """

    id: str
    at: float
    baseline: Any
    facts: dict[str, Any]
    evidence: str
    subject: str | None
    workspace: str
    refs: dict[str, str] | None
    question: Question[Any]
    context: Context | None
    unit: object
    chance: float = 1.0
    size: int = 0


class SentCall(Call):
    """In a worker. Only its sender has the secret that its `input_key` is made with."""

    input_key: int


def record_id(call_id: str, place: int) -> str:
    """The candidate that serves a call, or else the main one, has the call's own id instead."""
    return f"{call_id}.{place}"


def call_id(record_id: str) -> str:
    return record_id.partition(".")[0]
