"""The dashboard. Its names load on first use, so that a single page needs no web server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from decision.core.errors import missing_extra

if TYPE_CHECKING:
    from decision.dashboard.access import Viewer
    from decision.dashboard.app import create_app

__all__ = ["Viewer", "create_app"]

_HOMES = {"Viewer": "access", "create_app": "app"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    except ModuleNotFoundError as error:
        raise missing_extra("the dashboard", "dashboard") from error
