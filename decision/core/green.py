"""Lets real threads live beside gevent's greenlets. Imported only once gevent has patched."""

import threading
from collections.abc import Callable, Container
from time import monotonic
from typing import Any

import gevent
from gevent import monkey, socket
from gevent._hub_local import get_hub_if_exists
from gevent.event import Event
from gevent.thread import LockType

_real_ident, _real_lock = monkey.get_original("_thread", ["get_ident", "allocate_lock"])
_real_sleep = monkey.get_original("time", "sleep")
_LONGEST_PAUSE_S = 0.005

_own: Container[int] = ()


class Lock:
    """A real lock. Our threads block on it, and the host's greenlets wait in their hub."""

    def __init__(self) -> None:
        self._lock = _real_lock()
        self._waiting: dict[Any, Any] = {}

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if self._lock.acquire(False):
            return True
        if not blocking or _real_ident() in _own:
            return blocking and bool(self._lock.acquire(True, timeout))
        deadline, woken = _deadline(timeout), Event()
        self._waiting[woken] = gevent.get_hub().loop
        try:
            while not self._lock.acquire(False):
                if (left := deadline - monotonic()) <= 0:
                    return False
                # Always with a timer: a hub that has none takes the wait for a deadlock.
                woken.wait(min(left, 1))
                woken.clear()
            return True
        finally:
            del self._waiting[woken]

    def release(self) -> None:
        self._lock.release()
        if self._waiting:
            for woken, loop in self._waiting.copy().items():
                loop.run_callback_threadsafe(woken.set)

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()


class RLock(Lock):
    """Held by a greenlet, where a real one would let in all greenlets of the holder's thread."""

    _owner: int | None = None
    _depth = 0

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        me = threading.get_ident()
        if self._owner != me and not super().acquire(blocking, timeout):
            return False
        self._owner, self._depth = me, self._depth + 1
        return True

    def release(self) -> None:
        self._depth -= 1
        if not self._depth:
            self._owner = None
            super().release()


def admit(own: Container[int]) -> None:
    """Lets the threads with these ids use gevent's sockets and locks, as they would real ones."""
    global _own
    if _own is not own:
        _own = own
        _share_sockets()
        _share_locks()


def _share_sockets() -> None:
    """gevent ties a socket to the thread that opened it.

    But pools pass connections from thread to thread: ours does, and so does a client that a
    provider shares with the host's requests.
    """
    wait_at_home = socket.socket._wait

    def wait(self: Any, watcher: Any, timeout_exc: Exception | None = None) -> None:
        if watcher is None or self.hub is gevent.get_hub():
            wait_at_home(self, watcher, timeout_exc)
        else:
            wait_here = socket.wait_read if watcher is self._read_event else socket.wait_write
            wait_here(self.fileno(), self.timeout, timeout_exc or TimeoutError("timed out"))

    socket.socket._wait = wait


def _share_locks() -> None:
    """Two threads that contend for a lock of gevent's can both hang, and imports take such locks.

    So do logging, pools and metrics. Once one of our threads has asked for a lock, all who want it
    poll its counter instead. The GIL is not given up between a look at that and the change to it.
    """
    acquire_at_home, release_at_home = LockType.acquire, LockType.release

    def take(lock: Any) -> bool:
        if lock.linkcount() or not lock.counter:
            return False
        lock.counter -= 1
        return True

    def acquire(self: Any, blocking: bool = True, timeout: float | None = -1) -> bool:
        if _real_ident() in _own:
            self.polled = True
        elif not (blocking and self.polled):
            return bool(acquire_at_home(self, blocking, timeout))
        return take(self) or (blocking and _poll(lambda: take(self), _deadline(timeout)))

    def release(self: Any) -> Any:
        if _real_ident() not in _own or self.counter:
            return release_at_home(self)
        self.counter += 1
        if self.linkcount() and (hub := self.hub) is not None:  # As a `Condition`'s waiter.
            hub.loop.run_callback_threadsafe(wake, self)
        return 1

    def wake(lock: Any) -> None:
        if lock.counter:
            lock.counter -= 1
            release_at_home(lock)

    LockType.polled, LockType.acquire, LockType.release = False, acquire, release


def _poll(succeeds: Callable[[], bool], deadline: float) -> bool:
    pause = _LONGEST_PAUSE_S / 100
    while not succeeds():
        if monotonic() >= deadline:
            return False
        # The holder may be another greenlet of this thread.
        (_real_sleep if get_hub_if_exists() is None else gevent.sleep)(pause)
        pause = min(pause * 2, _LONGEST_PAUSE_S)
    return True


def _deadline(timeout: float | None) -> float:
    return monotonic() + (threading.TIMEOUT_MAX if timeout is None or timeout < 0 else timeout)
