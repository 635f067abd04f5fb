"""One run of an agent: its limits, what it has used, and how it ended."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NoReturn

from decision import ConfigError, DecisionError
from decision.agents.hosts import Host, awaiting, blocking, finish
from decision.agents.messages import Message
from decision.agents.replies import Model, usage_of

CONTEXT_OVERFLOW = "CONTEXT_OVERFLOW"


class Incomplete(DecisionError):  # noqa: N818 (a way for a run to end, not a fault)
    """The run cannot give a complete answer. `code` says why. No conversation text is in it."""

    def __init__(self, code: str, cause: str) -> None:
        super().__init__(code, cause)
        self.code = code

    def __str__(self) -> str:
        return "{}: {}".format(*self.args)


@dataclass(slots=True)
class Run:
    """Counts every model call of a run: the agent's, summaries, resends and checks.

    A limit of `None` is no limit. Once the run is incomplete, it makes no further call.
    The token totals leave out the `calls_without_usage`, whose use is unknown.
    """

    _: KW_ONLY
    max_iterations: int | None = None
    max_model_calls: int | None = None
    cancelled: Callable[[], bool] = lambda: False

    iterations: int = field(default=0, init=False)
    model_calls: int = field(default=0, init=False)
    calls_without_usage: int = field(default=0, init=False)
    input_tokens: int = field(default=0, init=False)
    cached_input_tokens: int = field(default=0, init=False)
    output_tokens: int = field(default=0, init=False)
    corrections: int = field(default=0, init=False)
    incomplete: Incomplete | None = field(default=None, init=False)
    # The agent's own, and one more once a `FinalCheck` has the run.
    calls_to_finish: int = field(default=1, init=False)

    def __post_init__(self) -> None:
        for name in ("max_iterations", "max_model_calls"):
            if (limit := getattr(self, name)) is not None and limit < 1:
                raise ConfigError(f"{name} must be at least 1, or None for no limit, not {limit}")

    def next_iteration(self) -> None:
        """Call at the top of the agent's loop. Raises `Incomplete` if there may be no other."""
        self.ensure_another_iteration()
        self.iterations += 1

    def call(self, model: Model, messages: Sequence[Message]) -> Any:
        """`model(messages)`, counted. Raises `Incomplete` past a limit or when cancelled."""
        return finish(self.call_through(blocking, model, messages))

    async def acall(self, model: Model, messages: Sequence[Message]) -> Any:
        return await self.call_through(awaiting, model, messages)

    async def call_through(self, host: Host, model: Model, messages: Sequence[Message]) -> Any:
        self._ensure_another_call()
        # Counted first: a call that fails or is cancelled in flight may still be billed.
        self.model_calls += 1
        self.calls_without_usage += 1
        response = await host(model, list(messages))
        if usage := usage_of(response):
            self.input_tokens += usage.input_tokens or 0
            self.cached_input_tokens += usage.cached_input_tokens or 0
            self.output_tokens += usage.output_tokens or 0
            if usage.input_tokens is not None and usage.output_tokens is not None:
                self.calls_without_usage -= 1
        self.ensure_live()
        return response

    @property
    def has_a_spare_call(self) -> bool:
        """Whether a call that the run can do without would leave enough to finish."""
        limit = self.max_model_calls
        return limit is None or self.model_calls + self.calls_to_finish < limit

    def ensure_live(self) -> None:
        if self.incomplete:
            raise self.incomplete
        if self.cancelled():
            self.end("CANCELLED", "the run was cancelled")

    def ensure_another_iteration(self) -> None:
        self._ensure_another_call()
        if self.iterations == self.max_iterations:
            self.end("ITERATION_LIMIT", f"all {self.max_iterations} iterations are used")

    def _ensure_another_call(self) -> None:
        self.ensure_live()
        if self.model_calls == self.max_model_calls:
            self.end("MODEL_CALL_LIMIT", f"all {self.max_model_calls} model calls are used")

    def end(self, code: str, cause: str) -> NoReturn:
        """Ends the run as incomplete. The first cause stands."""
        self.incomplete = self.incomplete or Incomplete(code, cause)
        raise self.incomplete from None

    def facts(self) -> dict[str, Any]:
        """The run's true state, for a model to read."""
        return {
            "state": self.incomplete.code if self.incomplete else "running",
            "iterations": _allowance(self.iterations, self.max_iterations),
            "model_calls": _allowance(self.model_calls, self.max_model_calls),
        }


def _allowance(used: int, limit: int | None) -> dict[str, Any]:
    # In words: a model reads a limit of 0 or null as spent.
    return {"used": used, "remaining": "unlimited" if limit is None else limit - used}
