"""The dashboard's token, and signing in and out with it."""

import hmac
import secrets
from collections.abc import Callable
from functools import partial
from typing import NamedTuple
from urllib.parse import quote, unquote

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from decision.core.clock import SECOND_US, Clock
from decision.core.errors import ConfigError
from decision.dashboard import inputs
from decision.dashboard.access import Viewer
from decision.dashboard.errors import links_of, sign_in_page
from decision.dashboard.outage import be_impatient
from decision.dashboard.responses import set_cookie
from decision.store.db.database import Database
from decision.store.write.sessions import end_session, has_ended

_COOKIE = "decision_session"
_SESSION_S = 12 * 3600
_MIN_TOKEN_CHARS = 16


class _Session(NamedTuple):
    until_s: int
    id: str
    name: str


class Token:
    """Admits a bearer of the token, and a browser whose cookie was signed with it."""

    def __init__(
        self, secret: str, store: Callable[[], Database], clock: Clock, sees_inputs: bool = False
    ) -> None:
        self._viewer = partial(Viewer, sees_inputs=sees_inputs)
        self._secret, self._store, self._clock = secret.strip().encode(), store, clock
        if len(self._secret) < _MIN_TOKEN_CHARS:
            raise ConfigError(
                f"the dashboard's token must have at least {_MIN_TOKEN_CHARS} characters; "
                "make one with: openssl rand -hex 24"
            )

    def __call__(self, request: Request) -> Viewer:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and self._matches(given):
            return self._viewer("token")
        be_impatient()
        if (session := self._session(request)) and not has_ended(self._store(), session.id):
            # The name is the person's own word, so the trail says how they came in.
            return self._viewer(f"{session.name} (token)")
        message = "Sign in, or send the token in the header Authorization: Bearer."
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    async def sign_in(self, request: Request) -> Response:
        links = links_of(request)
        home = links.plain("")
        if request.method != "POST":
            return sign_in_page(links, 200, home)
        fields = await inputs.body_fields(request)
        try:
            form = inputs.read(inputs.SignIn, fields)
        except ConfigError as error:
            return sign_in_page(links, 400, str(fields.get("next", home)), error=str(error))
        if not self._matches(form.token):
            return sign_in_page(links, 401, form.next, form.name, "That is not the token.")
        # Only ever a path under the dashboard's own, so that no link can send a person elsewhere.
        wanted = form.next.removeprefix(home).lstrip("/\\") if form.next.startswith(home) else ""
        response = RedirectResponse(home + wanted, 303)
        until_s = int(self._clock.time()) + _SESSION_S
        text = f"{until_s}.{secrets.token_hex(16)}.{quote(form.name, safe='')}"
        set_cookie(response, request, home, _COOKIE, f"{text}.{self._sign(text)}", _SESSION_S)
        return response

    async def sign_out(self, request: Request) -> Response:
        if session := self._session(request):
            until_us, now_us = session.until_s * SECOND_US, self._clock.micros()
            await run_in_threadpool(end_session, self._store(), session.id, until_us, now_us)
        home = links_of(request).plain("")
        response = RedirectResponse(home, 303)
        response.delete_cookie(_COOKIE, path=home)
        return response

    def _session(self, request: Request) -> _Session | None:
        text, _, signature = request.cookies.get(_COOKIE, "").rpartition(".")
        if not hmac.compare_digest(signature.encode(), self._sign(text).encode()):
            return None
        until_s, id_, name = text.split(".", 2)
        return (
            _Session(int(until_s), id_, unquote(name))
            if int(until_s) > self._clock.time()
            else None
        )

    def _matches(self, given: str) -> bool:
        return hmac.compare_digest(given.strip().encode(), self._secret)

    def _sign(self, text: str) -> str:
        return hmac.new(self._secret, f"session {text}".encode(), "sha256").hexdigest()
