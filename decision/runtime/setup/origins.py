"""Where a scenario is declared, so that a child process can declare it again by an import."""

import ast
import inspect
import os
import sys
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_loader
from pathlib import Path
from traceback import walk_stack
from typing import Any, NamedTuple

from decision.core.errors import ConfigError
from decision.core.project import script_of

_GUARD = ("__name__ == '__main__'", "'__main__' == __name__")


class Origin(NamedTuple):
    """A module. With `django`, the project is set up first, which may be all that is needed."""

    name: str = ""
    file: str | None = None
    django: bool = False


def origin_here(scenario: str) -> Origin:
    """What is being imported now. Raises `ConfigError` if no import would lead here again."""
    apps = getattr(sys.modules.get("django.apps"), "apps", None)
    for frame, line in walk_stack(inspect.currentframe()):
        name, file = frame.f_globals.get("__name__"), frame.f_globals.get("__file__")
        if name == "django.apps.registry" and frame.f_code.co_name == "populate":
            return Origin(django=True)
        if frame.f_code.co_name != "<module>" or not (name and file):
            continue
        django = bool(apps and apps.apps_ready)
        if name not in ("__main__", "__mp_main__"):
            return Origin(name, str(Path(file).absolute()), django)
        if (main := script(frame.f_globals)).file and line not in _guard_in(file):
            return main._replace(django=django)
        break
    raise ConfigError(
        f"{scenario}: with evaluate-in: process, a child imports the module that declares the "
        "scenario. So declare it, or call the function that does, at the top level of a module; "
        'in a script, do that above `if __name__ == "__main__":`, and put the rest below'
    )


def script(main: Mapping[str, Any]) -> Origin:
    """The main module by the name that imports it. It has no file if that would run it again."""
    name, file = script_of(main)
    is_safe = file and name != "__main__" and _guard_in(file)
    return Origin(name, str(Path(file or "").absolute()) if is_safe else None)


def load(origin: Origin) -> None:
    if origin.django and not import_module("django.apps").apps.ready:
        _set_up_django(origin)
    if not origin.name or origin.name in sys.modules:
        return
    found = find_spec(origin.name)
    if origin.file is None or (found and Path(found.origin or "").absolute() == Path(origin.file)):
        import_module(origin.name)
        return
    loader = SourceFileLoader(origin.name, origin.file)  # As uWSGI's --wsgi-file is loaded.
    spec = spec_from_loader(origin.name, loader)
    assert spec is not None
    sys.modules[origin.name] = module = module_from_spec(spec)
    loader.exec_module(module)


def _set_up_django(origin: Origin) -> None:
    """A project of one file has no module of settings, and sets itself up."""

    if not origin.name or os.environ.get("DJANGO_SETTINGS_MODULE"):
        import_module("django").setup()


@cache
def _guard_in(file: str) -> range:
    """The lines that a script runs only as the main module."""
    try:
        body = ast.parse(Path(file).read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return range(0)
    for node in reversed(body):
        if isinstance(node, ast.If) and ast.unparse(node.test) in _GUARD:
            return range(node.lineno, (node.body[-1].end_lineno or node.lineno) + 1)
    return range(0)
