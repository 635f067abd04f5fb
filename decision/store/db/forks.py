"""Makes a fork wait until the layer's threads hold nothing that the child would inherit locked.

`subprocess` runs no fork hooks and needs none, since its child runs no Python.
"""

# First, so that its fork hook runs after ours: threads that we wait for may need its lock.
import _thread
import inspect
import logging  # noqa: F401
import os
import sys
import threading
from collections.abc import Callable
from time import monotonic
from traceback import walk_stack

from decision.core import threads

no_fork = _thread.RLock()
"""For work of a few microseconds: no fork happens while it is held."""

when_quiet: list[Callable[[], None]] = []
"""Called just before a fork, once the wait is over."""

_IMPORT_WAIT_S = 10

_gate = threads.RLock()
_forking = False
_holding_until: dict[int, float] = {}


class ForksWait:
    """A block that a fork waits for, until it has run for `patience_s` and is taken to hang."""

    __slots__ = ("_patience_s", "_thread")

    def __init__(self, patience_s: float) -> None:
        self._patience_s = patience_s
        self._thread: int | None = None

    def __enter__(self) -> None:
        me = threading.get_ident()
        if me in _holding_until:
            return
        self._thread = me
        _holding_until[me] = monotonic() + self._patience_s
        if _forking:
            del _holding_until[me]
            with _gate:
                _holding_until[me] = monotonic() + self._patience_s

    def __exit__(self, *_: object) -> None:
        if self._thread is not None:
            _holding_until.pop(self._thread, None)


def _is_held_up() -> bool:
    me, now = threading.get_ident(), monotonic()
    return any(now < until and who != me for who, until in _holding_until.copy().items())


def _is_importing() -> bool:
    """A module that is half imported stays locked in the child for good. Providers import too."""
    stacks = sys._current_frames()
    return any(
        frame.f_code.co_filename == "<frozen importlib._bootstrap>"
        for ident in threads.own_threads().keys() & stacks.keys()
        for frame, _ in walk_stack(stacks[ident])
    )


def _is_for_subprocess() -> bool:
    """gevent's `subprocess` does run the hooks."""
    callers = (frame.f_globals.get("__name__") for frame, _ in walk_stack(inspect.currentframe()))
    return threads.is_green() and "gevent.subprocess" in callers


def _before() -> None:
    global _forking
    _gate.acquire()
    try:
        if _is_for_subprocess():
            return
        _forking = True
        give_up = monotonic() + _IMPORT_WAIT_S
        while _is_held_up() or (monotonic() < give_up and _is_importing()):
            threads.sleep(0.001)
        for action in when_quiet:
            action()
    finally:
        no_fork.acquire()


def _after() -> None:
    global _forking
    _forking = False
    no_fork.release()
    _gate.release()


def _after_in_child() -> None:
    _holding_until.clear()
    _after()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after_in_child)
