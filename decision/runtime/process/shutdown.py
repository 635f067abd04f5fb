"""Closes running layers when the process ends, with no hook for the host to remember."""

import atexit
import faulthandler
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial, wraps
from time import monotonic
from types import FrameType, ModuleType
from typing import Any, Protocol

from decision.core import threads
from decision.runtime.process.sigterm import NO_CTYPES, Trap
from decision.runtime.process.uwsgi_trap import UwsgiTrap, is_uwsgi_master

EXIT_S = 3.0
"""How long all layers together may hold up the exit."""


class Running(Protocol):
    def flush(self, timeout: float) -> bool: ...

    def close(self, timeout: float) -> None: ...

    def pause(self, timeout: float) -> None: ...

    def reroute(self) -> None: ...


# Each by process, since a fork copies them.
_running: dict[Running, int] = {}
_traps: dict[int, Trap | None] = {}
_terminated: dict[int, threads.Event] = {}


def watch(layer: Running) -> None:
    """Called when a layer starts its threads in this process."""
    pid = _running[layer] = os.getpid()
    is_master = is_uwsgi_master()
    if is_master and threading.current_thread() is threading.main_thread():
        sys.setprofile(_pause_before_uwsgi_forks)
    _watch_abrupt_exits()
    # Celery kills a child soon after this signal.
    if signals := sys.modules.get("celery.signals"):
        signals.worker_process_shutdown.connect(close_all, weak=False)
    if not is_master and pid not in _traps:
        _traps.setdefault(pid, _new_trap())
    if trap := _traps.get(pid):
        with suppress(RuntimeError):  # No thread can be started.
            trap.start()


def forget(layer: Running) -> None:
    _running.pop(layer, None)
    if not _here() and (trap := _traps.get(os.getpid())):
        trap.stop(EXIT_S + 1)
        if _here():  # Another has started meanwhile.
            trap.start()


def hold_if_terminated() -> bool:
    """But for us, the process would be dead. So the host gets no answer, rather than another."""
    if (resumed := _terminated.get(os.getpid())) is None:
        return False
    if threads.is_own():
        return True
    resumed.wait()
    return False


@atexit.register  # At import, so that it runs after the host's own handlers, which may decide too.
def close_all(**_: object) -> None:
    if hold_if_terminated():
        return
    for layer, timeout in _in_turn(monotonic() + EXIT_S):
        layer.close(timeout)


def _here() -> list[Running]:
    return [layer for layer, pid in _running.copy().items() if pid == os.getpid()]


def _new_trap() -> Trap | None:
    """`None` where none is needed or possible. A container's first process ignores SIGTERM."""
    if not hasattr(faulthandler, "register"):
        return None
    try:
        if uwsgi := sys.modules.get("uwsgi"):
            # Not in a mule, which runs the exit hooks even amid Python code. A signal from our
            # thread finds it waiting for the GIL, and then they deadlock.
            is_needed = uwsgi.has_threads and uwsgi.worker_id()
            return UwsgiTrap(partial(_aside, _terminate), _resume) if is_needed else None
        return None if os.getpid() == 1 else Trap(_terminate)
    except NO_CTYPES:
        return None


def _terminate(hooks_will_run: Callable[[], bool] = lambda: False) -> None:
    """If Python's exit hooks will run after all, they may decide too, and they close the layers."""
    deadline = monotonic() + EXIT_S

    def flush() -> bool:
        flushed = [layer.flush(deadline - EXIT_S / 3 - monotonic()) for layer in _here()]
        return all(flushed)

    if hooks_will_run():  # A call that is held would cost the host those hooks, so hold late.
        flush()
    _terminated.setdefault(os.getpid(), threads.Event())
    for layer in _here():
        layer.reroute()
    # The flush in `pause` takes the calls that were under way during this one.
    if not (flush() and hooks_will_run()):
        for layer, timeout in _in_turn(deadline):
            layer.pause(timeout)


def _resume() -> None:
    if resumed := _terminated.pop(os.getpid(), None):
        resumed.set()


@cache
def _watch_abrupt_exits() -> None:
    """These skip atexit, and offer no hook.

    Children of multiprocessing and of RQ end with `os._exit`. uvicorn, like many a handler, sends
    itself SIGTERM again once it has stopped. Celery and many a reloader restart with `os.execv`.
    """
    _precede(os, "_exit", _before_exit)
    _precede(os, "execv", _before_exec)
    _precede(os, "execve", _before_exec)
    _precede(os, "kill", _before_kill)
    _precede(signal, "raise_signal", _before_signal)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
        )


def _precede(module: ModuleType, name: str, before: Callable[..., object]) -> None:
    original = getattr(module, name)

    @wraps(original)
    def both(*args: Any, **kwargs: Any) -> Any:
        with suppress(BaseException if name == "_exit" else Exception):
            before(*args)
        return original(*args, **kwargs)

    both.__module__ = module.__name__  # Where pickle looks for it.
    setattr(module, name, both)
    if original in os.supports_fd:
        os.supports_fd.add(both)


def _before_exit(*_: object) -> None:
    if not hold_if_terminated() and _here():
        _aside(close_all)
        hold_if_terminated()


def _before_exec(*_: object) -> None:
    """Only a pause, since it may fail."""
    if not hold_if_terminated() and _here():
        _aside(_terminate)
        _resume()


def _before_kill(pid: object, number: object) -> None:
    if pid == os.getpid():
        _before_signal(number)


def _before_signal(number: object) -> None:
    trap = _traps.get(os.getpid())
    if number == signal.SIGTERM and _here() and trap and trap.would_kill():
        try:
            _aside(_terminate)
        finally:
            trap.die()


def _aside(work: Callable[..., None], *arguments: object) -> None:
    """On another thread: this one may be in a signal handler, and hold a lock that work needs."""
    try:
        thread = threads.Thread("exit", partial(work, *arguments))
    except RuntimeError:
        work(*arguments)
    else:
        thread.join(EXIT_S + 1)


def _before_fork() -> None:
    if trap := _traps.get(os.getpid()):
        trap.before_fork()


def _after_fork() -> None:
    if trap := _traps.get(os.getpid()):
        trap.after_fork(in_child=False)


def _after_fork_in_child() -> None:
    while _traps:
        if trap := _traps.popitem()[1]:
            trap.after_fork(in_child=True)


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
    for thread in threads.own_threads().values():
        thread.join(deadline - monotonic())


def _in_turn(deadline: float) -> Iterator[tuple[Running, float]]:
    """Each layer, last started first, with its share of the time that is left."""
    layers = _here()
    # They all work meanwhile, so the one with the backlog gets more than its share.
    together_until = deadline - EXIT_S / 3
    for layer in layers if len(layers) > 1 else ():
        layer.flush(together_until - monotonic())
    while layers:
        share = (deadline - monotonic()) / len(layers)
        yield layers.pop(), share
