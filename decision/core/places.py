"""Says where an exception came from, with nothing of its message."""

import sys
from pathlib import PurePath
from traceback import walk_tb
from types import FrameType


def place_of(error: BaseException) -> str:
    """Such as `KeyError at shop/rules.py:12`: the last line on its way that is the host's own."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    name, frames = type(error).__name__, [*walk_tb(error.__traceback__)]
    if not frames:
        return name
    frame, line = max(reversed(frames), key=lambda one: _nearness(one[0]))
    package = frame.f_globals.get("__package__")
    folders = package.count(".") + 1 if package and isinstance(package, str) else 0
    # Not the whole path, which differs from machine to machine and may name a user.
    return f"{name} at {'/'.join(PurePath(frame.f_code.co_filename).parts[-folders - 1 :])}:{line}"


def _nearness(frame: FrameType) -> int:
    """Python's own code, then the layer's, then a library's, then the host's."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    if package in sys.stdlib_module_names:
        return 0
    if package == "decision":
        return 1
    return 2 if "-packages" in frame.f_code.co_filename else 3
