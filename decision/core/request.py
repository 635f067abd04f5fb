"""What a provider is given, and what it may answer."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

from decision.core.questions import Question
from decision.core.vocabulary import DEFAULT_WORKSPACE, Reason

NO_FACTS: Mapping[str, Any] = MappingProxyType({})


class Request(NamedTuple):
    """One call, as guards, providers and overrides see it. Read-only.

    `deadline` is the `time.monotonic()` value after which an answer is ignored, and `threshold` the
    confidence below which one is not served.
    """

    scenario: str
    question: Question[Any]
    baseline: Any
    facts: Mapping[str, Any] = NO_FACTS
    evidence: str = ""
    workspace: str = DEFAULT_WORKSPACE
    subject: str | None = None
    deadline: float = float("inf")
    threshold: float = 0.8

    def __repr__(self) -> str:
        # Error trackers log the locals of a failing frame.
        return f"Request(scenario={self.scenario!r}, subject={self.subject!r})"


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    """What one provider call used. `None` is unknown, which is not zero.

    `cost_micros` is in millionths of a US dollar; `model` is the name in the vendor's response;
    `attempts` is how many HTTP requests were sent. A cascade sets `step` to the last step that it
    asked, and `failed_steps` to those that failed before it, each with its cause.
    """

    input_tokens: int | None = None
    cached_input_tokens: int | None = None
    output_tokens: int | None = None
    cost_micros: int | None = None
    model: str | None = None
    attempts: int | None = None
    step: str | None = None
    failed_steps: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Proposal:
    """A provider's answer, and the probability that it is right.

    `why` is stored and counted, so it must be a fixed short code such as `large_refund`.
    """

    value: Any
    confidence: float
    probabilities: Mapping[Any, float] | None = field(default=None, kw_only=True)
    usage: Usage | None = field(default=None, kw_only=True)
    why: str | None = field(default=None, kw_only=True, compare=False)


@dataclass(frozen=True, slots=True)
class Decline:
    """A provider's refusal to answer, where a bare `Reason` says too little.

    `detail` is stored, so it must be a fixed short code such as `TOO_LARGE`.
    """

    reason: Reason
    detail: str | None = None
    usage: Usage | None = field(default=None, kw_only=True)


Provider = Callable[[Request], Any]
"""A `def` or `async def` that returns a `Proposal`, a value, `None`, a `Reason` or a `Decline`.

It may have these attributes:

- `version`: a string that changes whenever its answers may.
- `remote = True`: it calls another machine, so it gets a breaker and needs a written `timeout-ms`.
- `inline = True`: it computes for microseconds and cannot block, so it needs no thread of its own.
- `required_facts`: the names of facts that it cannot do without, so that a misspelt one is told.
- `for_scenario(question, rule)`: returns the provider to use for one scenario, and may raise
  `ConfigError`.
- `default_threshold`: the confidence threshold, where the configuration writes none.
- `with_costs(costs)`: returns the provider to use where the policy has `costs`.
- `close()`, `def` or `async def`: called when the layer closes, if the layer built the provider.
"""


def is_async(provider: object) -> bool:
    """A `def` that may return an awaitable says so with `may_await`."""
    return getattr(provider, "may_await", False) or is_async_def(provider)


def is_async_def(provider: object) -> bool:
    return any(map(inspect.iscoroutinefunction, (provider, type(provider).__call__)))


Guard = Callable[[Request], Any]
Override = Callable[..., Any]
"""`override(request, value)`. A third parameter named `proposal` is given the accepted
`Proposal`, or `None` when `value` is a fallback."""
