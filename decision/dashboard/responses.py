"""Pages and JSON as responses."""

from typing import Any

from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from decision.core.errors import StoreError
from decision.dashboard.render import render
from decision.dashboard.request import PageRequest
from decision.rollout.commands import RolloutRefusedError
from decision.store.write.reviews import LabelChangedError


def html(template: str, status_code: int = 200, /, **context: Any) -> Response:
    return HTMLResponse(render(template, **context), status_code)


def page_for(
    request: PageRequest[Any], template: str, status_code: int = 200, **context: Any
) -> Response:
    frame = {
        "request": request,
        "viewer": request.viewer,
        "links": request.links,
        "now": request.clock.now(),
    }
    return html(template, status_code, **frame, **context)


def set_cookie(
    response: Response, request: Request, path: str, name: str, value: str, age_s: int
) -> None:
    # A proxy that ends TLS may not say so, but the browser does.
    origin = request.headers.get("origin", "")
    secure = request.url.scheme == "https" or origin.startswith("https:")
    response.set_cookie(name, value, max_age=age_s, path=path, secure=secure, httponly=True)


def json(result: object) -> Response:
    return Response(to_json(result, inf_nan_mode="null"), media_type="application/json")


def status_of(error: Exception) -> int:
    if isinstance(error, HTTPException):
        return error.status_code
    if isinstance(error, RolloutRefusedError | LabelChangedError):
        return 409
    return 503 if isinstance(error, StoreError) else 400
