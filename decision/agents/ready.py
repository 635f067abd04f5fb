"""What the ready scenarios share: how a host's objects become the inputs of one call.

Their checks read things that no provider may see, such as a goal's text, so they run before the
request is made. A check that holds sends only its name and its answer, and a guard of that name
passes the answer on.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict

from decision import Mode, Request
from decision.toolkit import versioned

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncSession
    from sqlalchemy.orm import Session

    from decision import Scenario

AnySession: TypeAlias = "Session | AsyncSession | None"
Inputs = dict[str, Any]
"""Keywords of `Scenario.decide`."""

GUARD_FACT = "guard"
UNVERSIONED = ""
"""For a later guard that only keeps the baseline, and so need not end a rollout."""
_UNREADABLE = "unreadable_input"


class UnreadableInputError(Exception):
    """The host passed something of the wrong type."""


class Ids(TypedDict, total=False):
    """What says whose decision it is, as in `Scenario.decide`."""

    subject: Any
    workspace: Any
    unit: Any
    refs: Mapping[str, Any]


def guarded(name: str, answer: object = None) -> Inputs:
    """The inputs of a call that the guard `name` answers, by default with the baseline."""
    return {"facts": {GUARD_FACT: name, "answer": answer}}


def guards(**versions: str) -> list[Callable[[Request], Any]]:
    """A guard for each name. Change its version with its check, which ends users' rollouts, unless
    the check only keeps the baseline in more cases.
    """
    named = (versioned(_guard(name), version) for name, version in versions.items())
    return [versioned(unreadable_input, "9897935f048a"), *named]


def inputs_for(scenario: "Scenario[Any]", build: Callable[..., Inputs], *arguments: Any) -> Inputs:
    """What `build` makes of the host's objects. OFF reads none of them, so no mode may raise."""
    if scenario.mode is not Mode.OFF:
        try:
            return build(*arguments)
        except Exception:
            pass
    # Also right for a call that meets the change from OFF to another mode.
    return guarded(_UNREADABLE)


def unreadable_input(request: Request) -> None:
    """Raises, so that the call keeps its baseline and is counted as a fault."""
    if request.facts.get(GUARD_FACT) == _UNREADABLE:
        raise UnreadableInputError


def _guard(name: str) -> Callable[[Request], Any]:
    def guard(request: Request) -> Any:
        if request.facts.get(GUARD_FACT) != name:
            return None
        answer = request.facts["answer"]
        return request.baseline if answer is None else answer

    guard.__name__ = guard.__qualname__ = name
    return guard
