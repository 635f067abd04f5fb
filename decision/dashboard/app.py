"""The ASGI application: its routes, and the way from a request to a handler and back."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from decision.core.clock import Clock
from decision.core.errors import ConfigError, DecisionError, StoreError
from decision.core.settings import Section
from decision.dashboard import api, controls, inputs, pages, records, review
from decision.dashboard.access import (
    COOKIE,
    SESSION_S,
    TOKEN_VARIABLE,
    Authorize,
    Token,
    Viewer,
    admit,
    this_machine,
)
from decision.dashboard.links import Links
from decision.dashboard.render import assets
from decision.dashboard.request import PageRequest
from decision.dashboard.responses import html, status_of
from decision.dashboard.security import SecurityMiddleware
from decision.store.db.database import Database

if TYPE_CHECKING:
    from decision.runtime.api.layer import DecisionLayer

Handler = Callable[[PageRequest[Any]], Response]

_ONE = "/scenarios/{scenario}"
_ROUTES: list[tuple[str, str, type[Section], Handler]] = [
    ("GET", "/", inputs.OverviewQuery, pages.overview),
    ("GET", "/audit", inputs.Range, pages.audit),
    ("GET", _ONE, inputs.ScenarioQuery, pages.scenario),
    ("GET", f"{_ONE}/matrix", inputs.ScenarioQuery, pages.matrix),
    ("GET", f"{_ONE}/records", inputs.RecordsQuery, records.page),
    ("GET", f"{_ONE}/export", inputs.ExportQuery, records.export),
    ("GET", f"{_ONE}/review", inputs.ReviewQuery, review.page),
    ("POST", f"{_ONE}/review", inputs.ReviewQuery, review.step),
    ("GET", "/api/workspaces", Section, api.workspaces),
    ("GET", "/api/audit", inputs.AuditQuery, api.audit),
    ("GET", "/api/scenarios", inputs.OverviewQuery, api.overview),
    ("GET", f"/api{_ONE}", inputs.ScenarioQuery, api.report),
    ("GET", f"/api{_ONE}/status", inputs.ScenarioQuery, api.status),
    ("GET", f"/api{_ONE}/audit", inputs.AuditQuery, api.audit),
    ("GET", f"/api{_ONE}/records", inputs.RecordsQuery, api.list_records),
    ("GET", f"/api{_ONE}/export", inputs.ExportQuery, records.export),
    ("GET", f"/api{_ONE}/review", inputs.ReviewQuery, api.waiting_change),
    ("POST", f"/api{_ONE}/review", inputs.ReviewQuery, api.drawn_change),
    ("POST", f"/api{_ONE}/labels", Section, api.label),
    *(
        route
        for path in (f"{_ONE}/{{action}}", "/fleet/{action}")
        for route in (
            ("GET", path, inputs.ControlQuery, controls.confirm),
            ("POST", path, inputs.ControlQuery, controls.submit),
            ("POST", f"/api{path}", Section, api.change),
        )
    ),
]


def create_app(
    layer: "DecisionLayer",
    *,
    token: str | None = None,
    authorize: Authorize | None = None,
    allowed_hosts: Iterable[str] = (),
) -> Starlette:
    """The dashboard on a layer's store, to be mounted under any prefix. Raises `ConfigError`.

    It needs a `token` (by default `DECISION_DASHBOARD_TOKEN`), or else `authorize(request)`, which
    returns a `Viewer`, `True`, `False`, or a response such as a redirect to the host's login page.
    It answers under loopback names, IP addresses and `allowed_hosts`, such as `*.example.com`.
    """
    if authorize is not None and token is not None:
        raise ConfigError("give the dashboard a token or an authorize callback, not both")
    clock = layer.services.clock
    if authorize is None:
        if not (secret := token or os.environ.get(TOKEN_VARIABLE)):
            raise ConfigError(
                f"a mounted dashboard needs a token ({TOKEN_VARIABLE}) or an authorize callback"
            )
        authorize = Token(secret, clock)
    return build_app(lambda: layer.database, clock, authorize, allowed_hosts)


def build_app(
    store: Callable[[], Database], clock: Clock, authorize: Authorize, allowed_hosts: Iterable[str]
) -> Starlette:
    site = _Site(store, clock, authorize)
    routes = [Route("/static/{name}", _static)]
    if isinstance(authorize, Token):
        routes += [
            Route("/sign-in", _signing_in(authorize), methods=["POST"]),
            Route("/sign-out", _sign_out, methods=["POST"]),
        ]
    routes += [
        Route(path, site.endpoint(query, handler), methods=[method])
        for method, path, query, handler in _ROUTES
    ]
    hosts = [allowed_hosts] if isinstance(allowed_hosts, str) else list(allowed_hosts)
    return Starlette(
        routes=routes,
        middleware=[Middleware(SecurityMiddleware, hosts, authorize is not this_machine)],
        exception_handlers={HTTPException: _error_response, DecisionError: _error_response},
    )


@dataclass(frozen=True, slots=True)
class _Site:
    store: Callable[[], Database]
    clock: Clock
    authorize: Authorize

    def endpoint(self, query: type[Section], handler: Handler) -> Callable[[Request], Any]:
        async def respond(request: Request) -> Response:
            viewer = await admit(self.authorize, request)
            if not isinstance(viewer, Viewer):
                return viewer
            links = _links(request)
            asked = PageRequest(
                db=self.store(),
                clock=self.clock,
                viewer=viewer,
                links=links,
                path=request.path_params,
                query=inputs.read(query, inputs.query_fields(request)),
                body=await inputs.body_fields(request),
                is_api=links.path.startswith("/api/"),
                signed_in=isinstance(self.authorize, Token),
            )
            if request.method == "POST":
                asked.require_writing()
            try:
                return await run_in_threadpool(handler, asked)
            except StoreError:
                if viewer.sees_fleet:
                    raise
                raise StoreError("the store cannot be read just now") from None

        return respond


def _links(request: Request) -> Links:
    root = request.scope.get("root_path", "").rstrip("/")
    return Links(root, request.scope["path"].removeprefix(root), dict(request.query_params))


def _static(request: Request) -> Response:
    if (asset := assets().get(request.path_params["name"])) is None:
        raise HTTPException(404)
    forever = {"Cache-Control": "public, max-age=31536000, immutable"}
    return Response(asset.text, media_type=asset.media_type, headers=forever)


def _signing_in(token: Token) -> Callable[[Request], Any]:
    async def sign_in(request: Request) -> Response:
        form, links = inputs.read(inputs.SignIn, await inputs.body_fields(request)), _links(request)
        if not token.matches(form.token):
            context = {"next": form.next, "name": form.name, "error": "That is not the token."}
            return html("sign_in.html", 401, links=links, **context)
        # Only ever a path under the dashboard's own, so that no link can send a person elsewhere.
        home = links.plain("")
        wanted = form.next.removeprefix(home).lstrip("/\\") if form.next.startswith(home) else ""
        response = RedirectResponse(home + wanted, 303)
        response.set_cookie(
            COOKIE,
            token.cookie_for(form.name),
            max_age=SESSION_S,
            path=home,
            secure=request.url.scheme == "https",
            httponly=True,
        )
        return response

    return sign_in


def _sign_out(request: Request) -> Response:
    home = _links(request).plain("")
    response = RedirectResponse(home, 303)
    response.delete_cookie(COOKIE, path=home)
    return response


def _error_response(request: Request, error: Exception) -> Response:
    status, links = status_of(error), _links(request)
    message = error.detail if isinstance(error, HTTPException) else str(error)
    headers = getattr(error, "headers", None) or {}
    response: Response
    if links.path.startswith("/api/"):
        response = JSONResponse({"error": message}, status)
    elif status == 401 and any(route.path == "/sign-in" for route in request.app.routes):
        response = html("sign_in.html", 401, links=links, next=links.here(), name="", error=None)
    else:
        response = html("error.html", status, links=links, status_code=status, message=message)
    response.headers.update(headers)
    return response
