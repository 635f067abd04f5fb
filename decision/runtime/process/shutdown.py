"""Closes running layers when the process ends, with no hook for the host to remember."""

import atexit
import os
import sys
import threading
from collections.abc import Iterator
from functools import cache, wraps
from signal import SIGTERM
from time import monotonic
from types import FrameType
from typing import Any, Protocol

from decision.core.threads import own_threads

EXIT_S = 3.0
"""How long all layers together may hold up the exit."""


class Running(Protocol):
    def flush(self, timeout: float) -> bool: ...

    def close(self, timeout: float) -> None: ...

    def pause(self, timeout: float) -> None: ...


_running: dict[Running, None] = {}
_hooked_in: set[int] = set()


def watch(layer: Running) -> None:
    """Called when a layer has started its threads in this process."""
    _running[layer] = None
    uwsgi = sys.modules.get("uwsgi")
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and uwsgi is not None and getattr(uwsgi, "worker_id", lambda: None)() == 0:
        sys.setprofile(_pause_before_uwsgi_forks)
    if os.getpid() in _hooked_in:
        return
    _hooked_in.add(os.getpid())
    # Children of multiprocessing and of Celery end with `os._exit`, which skips atexit.
    if util := sys.modules.get("multiprocessing.util"):
        util.Finalize(None, close_all, exitpriority=0)
    if signals := sys.modules.get("celery.signals"):
        signals.worker_process_shutdown.connect(close_all, weak=False)
    if uvicorn := sys.modules.get("uvicorn.server"):
        _close_before_uvicorn_dies(uvicorn.Server)


def forget(layer: Running) -> None:
    _running.pop(layer, None)


@atexit.register  # At import, so that it runs after the host's own handlers, which may decide too.
def close_all(**_: object) -> None:
    for layer, timeout in _in_turn(monotonic() + EXIT_S):
        layer.close(timeout)


@cache
def _close_before_uvicorn_dies(server_class: Any) -> None:
    """After a graceful stop it raises SIGTERM again, which skips atexit. It offers no hook."""
    shutdown = server_class.shutdown

    @wraps(shutdown)
    async def shutdown_and_close(server: Any, *args: Any, **kwargs: Any) -> None:
        try:
            await shutdown(server, *args, **kwargs)
        finally:
            if SIGTERM in getattr(server, "_captured_signals", ()):
                close_all()

    server_class.shutdown = shutdown_and_close


def _pause_before_uwsgi_forks(frame: FrameType, event: str, _: object) -> None:
    """Ends the threads of uWSGI's master when Python, having loaded the app, returns to it.

    It forks from C with no hook, also to replace a worker. A child that is born while another
    thread holds the GIL, or any other lock, never answers a request.
    """
    if event != "return" or frame.f_back is not None:
        return
    sys.setprofile(None)
    deadline = monotonic() + 2 * EXIT_S
    for layer, timeout in _in_turn(deadline - 1):
        layer.pause(timeout)
    for thread in own_threads().values():
        thread.join(deadline - monotonic())


def _in_turn(deadline: float) -> Iterator[tuple[Running, float]]:
    """Each layer, last started first, with its share of the time that is left."""
    layers = list(_running)
    # They all work meanwhile, so the one with the backlog gets more than its share.
    together_until = deadline - EXIT_S / 3
    for layer in layers if len(layers) > 1 else ():
        layer.flush(together_until - monotonic())
    while layers:
        share = (deadline - monotonic()) / len(layers)
        yield layers.pop(), share
