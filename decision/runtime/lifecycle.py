"""Closes running layers when the process ends, with no hook for the host to remember."""

import atexit
import os
import sys
from time import monotonic
from typing import Protocol

EXIT_S = 3.5
"""How long all layers together may hold up the exit."""


class Closable(Protocol):
    def close(self, timeout: float = ...) -> None: ...


_running: dict[Closable, None] = {}
_hooked_in: set[int] = set()


def close_at_exit(layer: Closable) -> None:
    _running[layer] = None
    if os.getpid() in _hooked_in:
        return
    _hooked_in.add(os.getpid())
    atexit.register(close_all)
    # A multiprocessing child ends with `os._exit`, which skips atexit but not these finalizers.
    if util := sys.modules.get("multiprocessing.util"):
        util.Finalize(None, close_all, exitpriority=0)


def forget(layer: Closable) -> None:
    _running.pop(layer, None)


def close_all() -> None:
    deadline = monotonic() + EXIT_S
    for left, layer in reversed(list(enumerate(_running, start=1))):
        layer.close((deadline - monotonic()) / left)
