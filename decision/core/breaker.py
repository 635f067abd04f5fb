"""Stops calling a remote provider that keeps failing."""

from decision.core import threads
from decision.core.clock import Clock
from decision.core.request import Usage
from decision.core.vocabulary import DECLINES, Reason

FAILURES_TO_OPEN = 5
OPEN_S = 30

_FAILURES = {Reason.TIMEOUT, Reason.PROVIDER_ERROR, Reason.INVALID_RESULT}
_SUCCESSES = {Reason.PROPOSED, Reason.LOW_CONFIDENCE}


def needs_breaker(provider: object) -> bool:
    """A cascade has one for each step: one for the whole would shut out its local steps too."""
    return bool(getattr(provider, "remote", False)) and not hasattr(provider, "step_breakers")


class Breaker:
    """Opens after failures in a row, then lets one probe through each time the wait is over."""

    def __init__(self, clock: Clock) -> None:
        self._now = clock.time
        self._lock = threads.Lock()
        self._failures = 0
        self._retry_at = 0.0
        self._probing = False

    def allows(self) -> bool:
        with self._lock:
            if self._failures < FAILURES_TO_OPEN:
                return True
            if self._now() < self._retry_at:
                return False
            self._retry_at, self._probing = self._now() + OPEN_S, True
            return True

    def note(self, reason: Reason, usage: Usage | None = None) -> None:
        # An answer from a cache says nothing of the server.
        unsent = usage is not None and usage.attempts == 0
        with self._lock:
            if reason in _SUCCESSES and not unsent:
                self._failures, self._probing = 0, False
            elif reason in _FAILURES:
                self._failures += 1
                if self._failures == FAILURES_TO_OPEN or self._probing:
                    self._retry_at, self._probing = self._now() + OPEN_S, False
            elif (unsent or reason in DECLINES) and self._probing:
                # The probe showed nothing either way, so the next call is one.
                self._retry_at, self._probing = 0.0, False
