"""Stores a uWSGI worker's work before it ends, which it often does without Python's exit hooks.

It skips them during a request, in its async modes, and under `--skip-atexit`.
"""

import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from signal import SIGINT, SIGTERM

from decision.runtime.process.sigterm import Trap, kill

_WITHOUT_HOOKS = {"async", "asyncio", "gevent", "tornado", "skip-atexit", "skip-atexit-teardown"}


def is_uwsgi_master() -> bool:
    uwsgi = sys.modules.get("uwsgi")
    if uwsgi is None or not hasattr(uwsgi, "worker_id"):
        return False
    # Mules and spoolers have no worker's id either.
    return not (uwsgi.worker_id() or uwsgi.mule_id() or uwsgi.i_am_the_spooler())


class UwsgiTrap(Trap):
    """Its master stops it with either signal, and it exits from its handler in C.

    `store` can ask whether Python's hooks will run. `resume` lets calls go on after it.
    """

    _signals = (SIGTERM, SIGINT)

    def __init__(
        self, store: Callable[[Callable[[], bool]], None], resume: Callable[[], None]
    ) -> None:
        from ctypes import c_void_p, cast, pythonapi

        self._uwsgi = sys.modules["uwsgi"]
        self._has_hooks = _WITHOUT_HOOKS.isdisjoint(self._uwsgi.opt)
        is_busy = partial(pythonapi.uwsgi_worker_is_busy, self._uwsgi.worker_id())
        super().__init__(partial(store, lambda: self._has_hooks and not is_busy()))
        self._fatal, self._resume = cast(pythonapi.end_me, c_void_p).value, resume
        self._hook: object = object()

    def would_kill(self) -> bool:
        return False

    def _set(self) -> None:
        super()._set()
        self._hook_the_exit()

    def _hook_the_exit(self) -> None:
        """uWSGI has room for one hook, which the host may fill at any time."""
        if (hosts := getattr(self._uwsgi, "atexit", None)) is not self._hook:
            self._hook = vars(self._uwsgi)["atexit"] = partial(self._at_exit, hosts)

    def _at_exit(self, hosts: Callable[[], object] | None) -> None:
        """uWSGI calls it before Python's hooks, and under gevent in their place."""
        self._resume()
        try:
            if hosts is not None:
                hosts()
        finally:
            if not self._has_hooks:
                self._store()
                self._resume()

    def _end(self) -> None:
        try:
            signal.alarm(SIGTERM)  # SIGINT has left only 2 s.
            self._store()
        finally:
            self._hook_the_exit()
            self._unset()
            signal.alarm(0)
            kill(os.getpid(), SIGTERM)
