"""Who is looking: the holder of the token, or whoever the host's callback says."""

import hmac
import inspect
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from urllib.parse import quote, unquote

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from decision.core.clock import Clock
from decision.core.errors import ConfigError
from decision.rollout.audit import operator

TOKEN_VARIABLE = "DECISION_DASHBOARD_TOKEN"
COOKIE = "decision_session"
SESSION_S = 12 * 3600

_MIN_TOKEN_CHARS = 16
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")


@dataclass(frozen=True, slots=True)
class Viewer:
    """A person who is let in. `name` goes into the audit trail and the history of labels.

    With `workspaces`, they see and label only those, one at a time, and nothing that belongs to
    the whole fleet: no controls, workers or audit trail.
    """

    name: str = "dashboard"
    workspaces: Collection[str] | Collection[int] | None = None
    read_only: bool = False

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
    return Viewer(operator())


class Token:
    """Admits a bearer of the token, and a browser whose cookie was signed with it."""

    def __init__(self, secret: str, clock: Clock) -> None:
        self._secret, self._clock = secret.strip().encode(), clock
        if len(self._secret) < _MIN_TOKEN_CHARS:
            raise ConfigError(
                f"the dashboard's token must have at least {_MIN_TOKEN_CHARS} characters; "
                "make one with: openssl rand -hex 24"
            )

    def __call__(self, request: Request) -> Viewer:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and self.matches(given):
            return Viewer("token")
        session, _, signature = request.cookies.get(COOKIE, "").rpartition(".")
        if hmac.compare_digest(signature.encode(), self._sign(session).encode()):
            expiry, _, name = session.partition(".")
            if int(expiry) > self._clock.time():
                # The name is the person's own word, so the trail says how they came in.
                return Viewer(f"{unquote(name)} (token)")
        message = "Sign in, or send the token in the header Authorization: Bearer."
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    def matches(self, given: str) -> bool:
        return hmac.compare_digest(given.strip().encode(), self._secret)

    def cookie_for(self, name: str) -> str:
        session = f"{int(self._clock.time()) + SESSION_S}.{quote(name, safe='')}"
        return f"{session}.{self._sign(session)}"

    def _sign(self, session: str) -> str:
        return hmac.new(self._secret, session.encode(), "sha256").hexdigest()
