"""The ASGI application: its routes, and the way from a request to a handler and back."""

import os
import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from decision.core.clock import Clock
from decision.core.errors import ConfigError, DecisionError, StoreError
from decision.core.settings import Section
from decision.dashboard import api, controls, inputs, pages, record, records, review, weak_spots
from decision.dashboard.access import TOKEN_VARIABLE, Authorize, Viewer, admit, this_machine
from decision.dashboard.errors import error_response, links_of
from decision.dashboard.outage import Outage
from decision.dashboard.render import assets
from decision.dashboard.request import PageRequest
from decision.dashboard.responses import set_cookie
from decision.dashboard.security import SecurityMiddleware
from decision.dashboard.sessions import Token
from decision.store.db.database import Database
from decision.store.write.counts import OVERDUE_S, catch_up

if TYPE_CHECKING:
    from decision.runtime.api.layer import DecisionLayer

Handler = Callable[[PageRequest[Any]], Response]

_BROWSER = "decision_browser"
_YEAR_S = 365 * 86_400
_ONE = "/scenarios/{scenario}"
_ROUTES: list[tuple[str, str, type[Section], Handler]] = [
    ("GET", "/", inputs.OverviewQuery, pages.overview),
    ("GET", "/audit", inputs.Range, pages.audit),
    ("GET", _ONE, inputs.ScenarioQuery, pages.scenario),
    ("GET", f"{_ONE}/matrix", inputs.ScenarioQuery, pages.matrix),
    ("GET", f"{_ONE}/weak-spots", inputs.ScenarioQuery, weak_spots.page),
    ("GET", f"{_ONE}/records", inputs.RecordsQuery, records.page),
    ("GET", f"{_ONE}/records/{{id}}", inputs.ScenarioQuery, record.page),
    ("GET", f"{_ONE}/export", inputs.ExportQuery, records.export),
    ("GET", f"{_ONE}/review", inputs.ReviewQuery, review.page),
    ("POST", f"{_ONE}/review", inputs.ReviewQuery, review.step),
    ("GET", "/api/health", Section, api.health),
    ("GET", "/api/workspaces", Section, api.workspaces),
    ("GET", "/api/audit", inputs.AuditQuery, api.audit),
    ("GET", "/api/scenarios", inputs.OverviewQuery, api.overview),
    ("GET", f"/api{_ONE}", inputs.ScenarioQuery, api.report),
    ("GET", f"/api{_ONE}/status", inputs.ScenarioQuery, api.status),
    ("GET", f"/api{_ONE}/weak-spots", inputs.ScenarioQuery, weak_spots.listed),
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
    show_inputs: bool = False,
) -> Starlette:
    """The dashboard on a layer's store, to be mounted under any prefix. Raises `ConfigError`.

    It needs a `token` (by default `DECISION_DASHBOARD_TOKEN`), or else `authorize(request)`, which
    returns a `Viewer`, `True`, `False`, or a response such as a redirect to the host's login page.
    It answers under loopback names, IP addresses and `allowed_hosts`, such as `*.example.com`.
    `show_inputs` lets those who have the token see captured inputs.
    """
    if authorize is not None and token is not None:
        raise ConfigError("give the dashboard a token or an authorize callback, not both")
    if authorize is not None and show_inputs:
        raise ConfigError(
            "show_inputs is for a token; have authorize give Viewer(sees_inputs=True)"
        )
    clock = layer.services.clock
    if authorize is None:
        if not (secret := token or os.environ.get(TOKEN_VARIABLE)):
            raise ConfigError(
                f"a mounted dashboard needs a token ({TOKEN_VARIABLE}) or an authorize callback"
            )
        authorize = Token(secret, lambda: layer.database, clock, show_inputs)
    return build_app(lambda: layer.database, clock, authorize, allowed_hosts)


def build_app(
    store: Callable[[], Database], clock: Clock, authorize: Authorize, allowed_hosts: Iterable[str]
) -> Starlette:
    site = _Site(store, clock, authorize, Outage(clock))
    routes = [Route("/static/{name}", _static)]
    if isinstance(authorize, Token):
        routes += [
            Route("/sign-in", authorize.sign_in, methods=["GET", "POST"]),
            Route("/sign-out", authorize.sign_out, methods=["POST"]),
        ]
    routes += [
        Route(path, site.endpoint(query, handler), methods=[method])
        for method, path, query, handler in _ROUTES
    ]
    hosts = [allowed_hosts] if isinstance(allowed_hosts, str) else list(allowed_hosts)
    app = Starlette(
        routes=routes,
        middleware=[
            Middleware(SecurityMiddleware, hosts=hosts, any_address=authorize is not this_machine)
        ],
        exception_handlers={HTTPException: error_response, DecisionError: error_response},
    )
    app.state.outage = site.outage
    return app


@dataclass(frozen=True, slots=True)
class _Site:
    store: Callable[[], Database]
    clock: Clock
    authorize: Authorize
    outage: Outage

    def endpoint(self, query: type[Section], handler: Handler) -> Callable[[Request], Any]:
        def handle(asked: PageRequest[Any], reads: bool) -> Response:
            self.outage.check(asked.db)
            if reads:  # A kill must not wait for it.
                catch_up(asked.db, None if asked.is_api else OVERDUE_S)
            return handler(asked)

        async def respond(request: Request) -> Response:
            viewer = await admit(self.authorize, request)
            if not isinstance(viewer, Viewer):
                return viewer
            links = links_of(request)
            is_api, browser = links.path.startswith("/api/"), request.cookies.get(_BROWSER, "")
            is_new = not browser and not is_api and request.method == "POST"
            asked = PageRequest(
                db=self.store(),
                clock=self.clock,
                viewer=viewer,
                links=links,
                path=request.path_params,
                query=inputs.read(query, inputs.query_fields(request)),
                body=await inputs.body_fields(request),
                is_api=is_api,
                browser=secrets.token_hex(16) if is_new else browser,
                signed_in=isinstance(self.authorize, Token),
            )
            if request.method == "POST":
                asked.require_writing()
            try:
                response = await run_in_threadpool(handle, asked, request.method != "POST")
            except StoreError:
                if viewer.sees_fleet:
                    raise
                raise StoreError("the store cannot be read just now") from None
            if is_new:
                set_cookie(response, request, links.plain(""), _BROWSER, asked.browser, _YEAR_S)
            return response

        return respond


def _static(request: Request) -> Response:
    if (asset := assets().get(request.path_params["name"])) is None:
        raise HTTPException(404)
    forever = {"Cache-Control": "public, max-age=31536000, immutable"}
    return Response(asset.text, media_type=asset.media_type, headers=forever)
