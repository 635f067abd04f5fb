"""Finds the user's own function from `MODULE:FUNCTION`."""

import os
import sys
import traceback
from importlib import import_module
from pathlib import PurePath
from types import ModuleType
from typing import Any

from decision.core.errors import DecisionError, InputError
from decision.core.settings import suggestion


def import_named(target: str) -> Any:
    path, _, name = target.rpartition(":")
    if not path or not name:
        raise InputError(f"expected MODULE:FUNCTION, such as app.routing:route, not {target!r}")
    found: Any = import_host(path)
    for part in name.split("."):
        if not hasattr(found, part):
            public = [key for key in dir(found) if not key.startswith("_")]
            raise InputError(f"{path} has no {name}; {suggestion(part, public)}")
        found = getattr(found, part)
    return found


def import_host(path: str) -> ModuleType:
    """The module, which may be spelt as a path, is looked for in the current folder first."""
    if path.endswith(".py"):
        parts = PurePath(os.path.relpath(path)).with_suffix("").parts
        if os.pardir in parts:
            raise InputError(f"cannot import {path}; run this from a folder that holds it")
        path = ".".join(parts)
    sys.path.insert(0, os.getcwd())
    try:
        return import_module(path)
    except DecisionError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot import {path} from {os.getcwd()}: {_cause(error)}") from None


def _cause(error: BaseException) -> str:
    """The host's own error, and the line of a module that led to it."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"
