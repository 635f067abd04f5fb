"""What the host gives the loop. Each function may be `async def` if the host awaits `arun`.

`observe`, `verify` and `candidates` may require a parameter named `results`. It is given the run's
`Executed` actions so far, oldest first.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from decision import Choice, ConfigError
from decision.agents.loop.result import Action
from decision.agents.messages import Message

MAX_CANDIDATES = 250

DONE, BLOCKED, NEEDS_CONTEXT, NEEDS_REVIEW = "DONE", "BLOCKED", "NEEDS_CONTEXT", "NEEDS_REVIEW"
RESERVED = frozenset({DONE, BLOCKED, NEEDS_CONTEXT, NEEDS_REVIEW})


class NotExecutedError(Exception):
    """Raised by a tool that failed and changed nothing. Any other error leaves that in doubt."""


@dataclass(frozen=True, slots=True)
class Candidate:
    """A value for a parameter. Only the tool gets `value`.

    Providers read `ref` and `description`. `ref` is stored as the decision's answer, so it is
    a code of at most 80 characters, not user text.
    """

    ref: str
    description: str
    value: Any = field(repr=False)


@dataclass(frozen=True, slots=True)
class Parameter:
    """`candidates(arguments)` lists what is on offer, given the values that are already bound."""

    prompt: str
    candidates: Callable[..., Any]


@dataclass(frozen=True, slots=True)
class Tool:
    """`execute(**arguments)` does the work. Of its result, providers see `result_context(result)`
    and nothing else. A journal holds all of it, unless `journal_result` is false.
    """

    name: str
    description: str
    execute: Callable[..., Any]
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    _: KW_ONLY
    result_context: Callable[[Any], Any] = lambda result: None
    irreversible: bool = False
    journal_result: bool = True


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Task:
    """`observe()` gives the state as JSON data. `verify()` alone can say that the goal is met,
    and `confirm(action)` alone can allow an irreversible tool; both by returning `True`.

    `messages` are the only conversation that providers see.
    """

    goal: str
    tools: Sequence[Tool]
    observe: Callable[..., Any]
    verify: Callable[..., Any]
    confirm: Callable[[Action], Any] = lambda action: False
    constraints: Sequence[str] = ()
    facts: Mapping[str, Any] = field(default_factory=dict)
    messages: Sequence[Message] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.goal, str) or not self.goal.strip():
            raise ConfigError("a task's goal must be a string that is not blank")
        if isinstance(self.constraints, str):
            raise ConfigError("a task's constraints must be a list of strings, not one string")
        names = Choice("Which tool?", [tool.name for tool in self.tools]).options
        if len(names) > MAX_CANDIDATES or RESERVED & names.keys():
            raise ConfigError(
                f"a task has at most {MAX_CANDIDATES} tools, "
                f"none named {', '.join(sorted(RESERVED))}"
            )
        for position, message in enumerate(self.messages):
            is_text = isinstance(message.get("content"), str) and not message.get("tool_calls")
            if message.get("role") not in ("user", "assistant") or not is_text:
                raise ConfigError(
                    f"message {position} is not a user's or an assistant's text: leave it out"
                )


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """`lead` is how far a pick's probability must be above the next option's."""

    steps: int = 20
    seconds: float = 120
    candidates: int = MAX_CANDIDATES
    probability: float = 0.55
    lead: float = 0.10

    def __post_init__(self) -> None:
        for allowed, rule in (
            (self.steps >= 1, "steps must be at least 1"),
            (0 < self.seconds < float("inf"), "seconds must be finite and above 0"),
            (1 <= self.candidates <= MAX_CANDIDATES, f"candidates must be 1 to {MAX_CANDIDATES}"),
            (0 <= self.probability <= 1, "probability must be from 0 to 1"),
            (0 <= self.lead <= 1, "lead must be from 0 to 1"),
        ):
            if not allowed:
                raise ConfigError(f"the loop's {rule}")
