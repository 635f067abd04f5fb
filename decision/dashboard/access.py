"""Who is looking: the holder of the token, or whoever the host's callback says."""

import inspect
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from decision.core.questions import storable
from decision.rollout.audit import operator

TOKEN_VARIABLE = "DECISION_DASHBOARD_TOKEN"

_UNNAMED = "dashboard"
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")


@dataclass(frozen=True, slots=True)
class Viewer:
    """A person who is let in. `name` goes into the audit trail and the history of labels.

    It may be a user's id. One that is `None` or blank is written as `dashboard`.

    With `workspaces`, they see and label only those, one at a time, and nothing that belongs to
    the whole fleet: no controls, workers or audit trail. Only with `sees_inputs` are they shown
    the inputs that a scenario captures.
    """

    name: str | int | None = _UNNAMED
    workspaces: Collection[str] | Collection[int] | None = None
    read_only: bool = False
    sees_inputs: bool = False

    @property
    def who(self) -> str:
        """The name as it is stored."""
        name = "" if self.name is None else str(self.name).strip()[:128]
        return name if name and storable(name) else _UNNAMED

    @property
    def allowed(self) -> list[str] | None:
        """The workspaces by their stored names, or `None` for all."""
        given = self.workspaces
        if given is None:
            return None
        # An empty name must not stand for all workspaces, as it does in an address.
        return sorted({str(name) for name in ([given] if isinstance(given, str) else given)} - {""})

    @property
    def sees_fleet(self) -> bool:
        return self.workspaces is None

    @property
    def controls(self) -> bool:
        return self.sees_fleet and not self.read_only


Answer = Viewer | Response | bool | None
Authorize = Callable[[Request], Answer | Awaitable[Answer]]


async def admit(authorize: Authorize, request: Request) -> Viewer | Response:
    """The viewer, or the response that the callback wants sent instead. Raises for a refusal."""
    answer = await run_in_threadpool(authorize, request)
    if inspect.isawaitable(answer):
        answer = await answer
    if answer is True:
        return Viewer()
    if answer is None or answer is False or (isinstance(answer, Viewer) and answer.allowed == []):
        raise HTTPException(403, "You are not allowed to see this dashboard.")
    if not isinstance(answer, Viewer | Response):
        # A user object or a list of workspaces is true, and must not be taken for "see it all".
        raise TypeError(
            f"authorize must return a Viewer, a bool or a Response, not {type(answer).__name__}"
        )
    return answer


def this_machine(request: Request) -> Viewer:
    """For a server on loopback with no token. A proxy in front would open it to the network."""
    if any(name in request.headers for name in _PROXY_HEADERS):
        raise HTTPException(403, f"Behind a proxy the dashboard needs {TOKEN_VARIABLE}.")
    return Viewer(operator(), sees_inputs=True)
