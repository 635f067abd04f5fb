"""The closed sets of words that code, tables, metrics and the command line share."""

from enum import StrEnum
from typing import Self

DEFAULT_WORKSPACE = "default"


class Mode(StrEnum):
    """How much of the layer a call goes through. Read in any letter case."""

    OFF = "OFF"
    SHADOW = "SHADOW"
    ACTIVE = "ACTIVE"

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        return cls.__members__.get(str(value).strip().upper())


def stored_mode(word: str) -> Mode:
    """A mode that only a later release knows is SHADOW here, which serves nothing new."""
    return Mode.__members__.get(word, Mode.SHADOW)


class Reason(StrEnum):
    """Why a decision has its value, or why a call left no record."""

    GUARD = "GUARD"
    GUARD_ERROR = "GUARD_ERROR"
    UNAVAILABLE = "UNAVAILABLE"
    CIRCUIT_OPEN = "CIRCUIT_OPEN"
    SATURATED = "SATURATED"
    TIMEOUT = "TIMEOUT"
    PROVIDER_ERROR = "PROVIDER_ERROR"
    ABSTAIN = "ABSTAIN"
    BASELINE = "BASELINE"
    BUDGET_DENIED = "BUDGET_DENIED"
    INVALID_RESULT = "INVALID_RESULT"
    LOW_CONFIDENCE = "LOW_CONFIDENCE"
    PROPOSED = "PROPOSED"
    OVERRIDE_ERROR = "OVERRIDE_ERROR"

    SAMPLED_OUT = "SAMPLED_OUT"
    DROPPED = "DROPPED"
    INVALID_REQUEST = "INVALID_REQUEST"
    STORE_FAILED = "STORE_FAILED"
    LEGACY_RAISED = "LEGACY_RAISED"


class Outcome(StrEnum):
    """What the host committed. `PENDING` is the absence of an outcome."""

    PENDING = "PENDING"
    APPLIED = "APPLIED"
    NOT_APPLIED = "NOT_APPLIED"
    OBSERVED = "OBSERVED"


SKIPS = frozenset(
    {
        Reason.SAMPLED_OUT,
        Reason.DROPPED,
        Reason.INVALID_REQUEST,
        Reason.STORE_FAILED,
        Reason.LEGACY_RAISED,
    }
)
"""Calls that are counted but leave no record."""

DECLINES = frozenset({Reason.ABSTAIN, Reason.BASELINE, Reason.UNAVAILABLE, Reason.BUDGET_DENIED})
"""What a provider may answer instead of a proposal."""

FAULTS = frozenset(
    {
        Reason.GUARD_ERROR,
        Reason.UNAVAILABLE,
        Reason.CIRCUIT_OPEN,
        Reason.SATURATED,
        Reason.TIMEOUT,
        Reason.PROVIDER_ERROR,
        Reason.INVALID_RESULT,
        Reason.OVERRIDE_ERROR,
    }
)
"""Records where the new logic failed to give its answer."""
