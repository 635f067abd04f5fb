"""Real threads, and waits that suit whoever waits. Take these from here, never from `threading`.

gevent turns `threading` into greenlets, on which a query, an event loop or a busy rule would stall
or break the host's requests. Here threads stay real, and a greenlet that waits lets others run.
gevent may patch after this module is imported, as under gunicorn's `--preload`.

eventlet's locks cannot pass between real threads, so under it ours are greenlets like the host's.
"""

import _thread
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import cache
from importlib import import_module
from time import monotonic
from typing import Any, Generic, Protocol, TypeVar

T = TypeVar("T")


def is_green() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("threading"))


def is_one_thread() -> bool:
    """Whether eventlet has made all threads take turns on a single real one."""
    return "thread" in getattr(sys.modules.get("eventlet.patcher"), "already_patched", ())


def original(module: str, name: str) -> Any:
    """As it was before gevent patched it."""
    monkey = sys.modules.get("gevent.monkey")
    return monkey.get_original(module, name) if monkey else getattr(sys.modules[module], name)


_real_ident: Callable[[], int] = original("_thread", "get_ident")
_real_lock, _real_sleep = original("_thread", "allocate_lock"), original("time", "sleep")
_start_real = original("_thread", "start_new_thread")
_own: dict[int, "Thread"] = {}

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_own.clear)


def real_ident() -> int:
    return _thread.get_ident() if is_one_thread() else _real_ident()


class Lockable(Protocol):
    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool: ...

    def release(self) -> None: ...

    def __enter__(self) -> object: ...

    def __exit__(self, *_: Any) -> None: ...


def Lock() -> Lockable:  # noqa: N802 (as in `threading`)
    plain = _thread.allocate_lock if is_one_thread() else _real_lock
    lock: Lockable = _green().Lock() if is_green() else plain()
    return lock


def RLock() -> Lockable:  # noqa: N802
    lock: Lockable = _green().RLock() if is_green() else threading.RLock()
    return lock


def is_own() -> bool:
    """Whether a layer started the calling thread."""
    return real_ident() in _own


def sleep(seconds: float) -> None:
    if is_one_thread():
        sys.modules["eventlet"].sleep(seconds)
    else:
        (_real_sleep if is_own() else time.sleep)(seconds)


def before_reading(socket: Any) -> None:
    """For a socket of `_socket`, on which a wait would stop all of eventlet's greenlets."""
    if is_one_thread():
        select = import_module("eventlet.green.select").select
        if not select([socket], [], [], socket.gettimeout())[0]:
            raise TimeoutError


class Condition:
    def __init__(self) -> None:
        self._lock = Lock()
        self._bells: list[Lockable] = []

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def wait_for(self, is_so: Callable[[], object], timeout: float | None = None) -> bool:
        deadline = monotonic() + (timeout or 0)
        while not is_so():
            left = -1 if timeout is None else deadline - monotonic()
            if timeout is not None and left <= 0:
                return False
            bell = Lock()
            bell.acquire()
            self._bells.append(bell)
            self._lock.release()
            try:
                bell.acquire(timeout=min(left, threading.TIMEOUT_MAX))
            finally:
                self._lock.acquire()
                with suppress(ValueError):
                    self._bells.remove(bell)
        return True

    def notify_all(self) -> None:
        while self._bells:
            self._bells.pop().release()


class Event:
    def __init__(self) -> None:
        self._changed, self._set = Condition(), False
        self._times_set = 0

    def is_set(self) -> bool:
        return self._set

    def set(self) -> None:
        with self._changed:
            self._set, self._times_set = True, self._times_set + 1
            self._changed.notify_all()

    def clear(self) -> None:
        self._set = False

    def wait(self, timeout: float | None = None) -> bool:
        with self._changed:
            before = self._times_set
            return self._changed.wait_for(lambda: self._set or self._times_set > before, timeout)


class Queue(Generic[T]):
    def __init__(self) -> None:
        self._changed = Condition()
        self._items: deque[T] = deque()

    def __len__(self) -> int:
        return len(self._items)

    def put(self, item: T) -> None:
        with self._changed:
            self._items.append(item)
            self._changed.notify_all()

    def take(self, most: int = 1, timeout: float | None = None) -> list[T]:
        """Waits for the first item. Empty at the timeout."""
        with self._changed:
            self._changed.wait_for(self.__len__, timeout)
            return [self._items.popleft() for _ in range(min(most, len(self)))]


class Thread:
    """A daemon thread, started at once. Raises `RuntimeError` if Python will start no more."""

    def __init__(self, name: str, target: Callable[[], object]) -> None:
        self._ended, self._thread = Event(), None
        # An empty context: some builds of Python hand a new thread its starter's variables.
        run, arguments = Context().run, (self._run, target)
        if is_green():
            _start_real(run, arguments)
        else:
            self._thread = threading.Thread(None, run, f"decision-{name}", arguments, daemon=True)
            self._thread.start()

    def join(self, timeout: float) -> None:
        """A thread does not wait for itself."""
        if _own.get(real_ident()) is not self:
            (self._thread.join if self._thread else self._ended.wait)(max(timeout, 0))

    def _run(self, target: Callable[[], object]) -> None:
        _own[real_ident()] = self
        try:
            target()
        finally:
            _own.pop(real_ident(), None)
            self._ended.set()


def own_threads() -> dict[int, Thread]:
    """The threads of all layers by their ids, but for the calling one."""
    return {ident: thread for ident, thread in _own.copy().items() if ident != real_ident()}


@cache
def _green() -> Any:
    from decision.core import green

    green.admit(_own)
    return green
