"""A cascade's steps, and what it remembers of how they have fared."""

import os
from time import monotonic
from typing import NamedTuple

from decision.core.breaker import Breaker, needs_breaker
from decision.core.clock import Clock
from decision.core.pipeline import Failure
from decision.core.request import Provider, Usage
from decision.core.vocabulary import Reason
from decision.providers.cascade.settings import StepSettings

_MAX_HUNG_CALLS = 64


class Step(NamedTuple):
    settings: StepSettings
    provider: Provider

    @property
    def name(self) -> str:
        return self.settings.provider

    @property
    def is_cut_short(self) -> bool:
        """At a limit of its own. Only the event loop can stop waiting for it."""
        return self.settings.timeout_ms is not None and not self.has("inline")

    def has(self, attribute: str) -> bool:
        return bool(getattr(self.provider, attribute, False))


class StepBreaker:
    """A step's breaker in one process. A call that hangs counts as soon as its time is up."""

    def __init__(self, breaker: Breaker | None) -> None:
        self._breaker = breaker
        self._deadlines: dict[object, float] = {}
        self.hung: set[object] = set()
        """The calls that were given up, and still hold a thread."""

    def refusal(self) -> Failure | None:
        now = monotonic()
        for call, deadline in self._deadlines.copy().items():
            if deadline <= now:
                self.end(call, Reason.TIMEOUT)
        if len(self.hung) >= _MAX_HUNG_CALLS:
            return Failure(Reason.SATURATED)
        return (
            Failure(Reason.CIRCUIT_OPEN) if self._breaker and not self._breaker.allows() else None
        )

    def begin(self, call: object, deadline: float) -> None:
        if self._breaker:
            self._deadlines[call] = deadline

    def end(self, call: object, reason: Reason, usage: Usage | None = None) -> None:
        if self._breaker and self._deadlines.pop(call, None) is not None:
            self._breaker.note(reason, usage)


class Breakers:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._all: dict[tuple[int, str], StepBreaker] = {}

    def of(self, step: Step) -> StepBreaker:
        key = (os.getpid(), step.name)
        if key not in self._all:
            breaker = Breaker(self._clock) if needs_breaker(step.provider) else None
            self._all.setdefault(key, StepBreaker(breaker))
        return self._all[key]
