"""What a request gets when it cannot be answered: a page, or JSON."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from decision.core.errors import StoreError
from decision.dashboard.links import Links
from decision.dashboard.responses import html, status_of
from decision.rollout.commands import not_stored

_ACTIONS = ("rollout", "rollback", "kill", "resume")


def links_of(request: Request) -> Links:
    root = request.scope.get("root_path", "").rstrip("/")
    return Links(root, request.scope["path"].removeprefix(root), dict(request.query_params))


def sign_in_page(
    links: Links, status: int, next_: str, name: str = "", error: str | None = None
) -> Response:
    return html("sign_in.html", status, links=links, next=next_, name=name, error=error)


def error_response(request: Request, error: Exception) -> Response:
    status, links = status_of(error), links_of(request)
    message = error.detail if isinstance(error, HTTPException) else str(error)
    since = None
    if isinstance(error, StoreError):
        since = request.app.state.outage.noticed()
        if (action := request.path_params.get("action")) in _ACTIONS:
            message = not_stored(action, error)
        elif request.method == "POST":
            message = f"This could not be stored, so take it that nothing has changed: {error}."
    response: Response
    if links.path.startswith("/api/"):
        outage = {"since": since.isoformat()} if since else {}
        response = JSONResponse({"error": message, **outage}, status)
    elif status == 401 and any(route.path == "/sign-in" for route in request.app.routes):
        response = sign_in_page(links, 401, links.here())
    else:
        # The page of a change that failed stays, so that nobody takes it for done.
        live = since is not None and request.method == "GET"
        context = {"status_code": status, "message": message, "since": since, "live": live}
        response = html("error.html", status, links=links, **context)
    response.headers.update(getattr(error, "headers", None) or {})
    return response
