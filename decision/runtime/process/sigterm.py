"""Puts off the death that SIGTERM brings to a process with no handler, until its work is stored.

A Python handler would not do. Only the main thread can install one, and hosts that look at the
earlier handler, or call it from their own, would change course. So this is faulthandler's, in C,
which writes to a socket that a thread reads. `signal.getsignal` still says `SIG_DFL`, and any
handler of the host's simply replaces it.

It writes nothing on a thread that Python does not know, such as one that is just starting. But each
time it runs it installs itself afresh, which wipes a mark that our thread looks for.
"""

import _socket  # gevent leaves this one alone.
import faulthandler
import operator
import os
import signal
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from importlib import import_module
from signal import SIGTERM
from typing import Any

from decision.core import threads

NO_CTYPES = (ImportError, AttributeError, OSError)
_LOOK_AGAIN_S = 0.25
_STOP = b"Stop!"
_CAUGHT = b"Stack"
"""How faulthandler begins. Others may write here too, as to a standard output that was closed."""
kill = os.kill
"""The original, which `shutdown` has not wrapped."""


class Trap:
    """One process's. `store` runs on the trap's thread, and the process dies when it returns."""

    _signals: tuple[int, ...] = (SIGTERM,)
    _ends: tuple[_socket.socket, ...] = ()
    _fatal: int | None = None
    """The one handler that it stands in for."""

    def __init__(self, store: Callable[[], None]) -> None:
        from decision.runtime.process import handlers

        self._store, self._c = store, handlers
        self._ends = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_DGRAM)
        self._reader, self._writer = self._ends
        self._identity = os.fstat(self._reader.fileno())
        self._writer.setblocking(False)
        self._reader.settimeout(_LOOK_AGAIN_S)
        if sys.platform == "linux":
            self._reader.setsockopt(_socket.SOL_SOCKET, _socket.SO_PASSCRED, 1)
        self._lock = threads.Lock()
        self._thread: threads.Thread | None = None
        self._handler: int | None = None
        self._blocked_by: set[int] = set()

    def _close(self) -> None:
        for end in self._ends:
            end.close()

    __del__ = _close

    def start(self) -> None:
        with self._lock:
            if self._reader.fileno() >= 0:
                self._thread = self._thread or threads.Thread("sigterm", self._watch)
                self._set()

    def stop(self, timeout: float) -> None:
        """It does not return if a SIGTERM has come."""
        with self._lock:
            thread, self._thread = self._thread, None
            self._tell_of_a_silent_signal()
            self._unset()
        if thread is not None:
            with suppress(OSError):
                self._writer.send(_STOP)
            thread.join(timeout)

    def would_kill(self) -> bool:
        """Whether a SIGTERM that this thread sends to its own process ends it."""
        return self._c.get(SIGTERM) in (None, self._handler) and not _is_blocked()

    def die(self) -> None:
        while True:
            self._c.replace(SIGTERM, None)
            kill(os.getpid(), SIGTERM)
            threads.sleep(0.1)

    def before_fork(self) -> None:
        """A child that is signalled at once must first get the default back."""
        if SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, [SIGTERM]):
            self._blocked_by.add(threads.real_ident())

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            self._unset()
            self._close()
        if threads.real_ident() in self._blocked_by:
            self._blocked_by.remove(threads.real_ident())
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [SIGTERM])

    def _set(self) -> None:
        for number in self._signals:
            if self._c.get(number) == self._fatal:
                self._catch(number)

    def _catch(self, number: int) -> None:
        c = self._c
        # The handler goes on to `alarm(SIGTERM)`. That ends the process after 15 s even if a call
        # into C, such as a runaway regular expression, never lets our thread run.
        steps: list[Callable[[], Any]] = [
            partial(c.replace, number, c.ALARM),
            partial(faulthandler.unregister, number),
            partial(faulthandler.register, number, self._writer.fileno(), False, True),
            *c.marking(number),
            partial(c.get, number),
        ]
        hosts, *_, self._handler = _at_once(steps)
        if hosts != self._fatal:
            c.replace(number, hosts)

    def _unset(self) -> None:
        for number in self._signals:
            if self._handler is not None and self._c.get(number) == self._handler:
                self._c.replace(number, self._fatal)

    def _tell_of_a_silent_signal(self) -> None:
        for number in self._signals:
            if self._c.is_fresh(number) and self._c.get(number) == self._handler:
                if 0 < signal.getitimer(signal.ITIMER_REAL)[0] <= number:
                    with suppress(OSError):
                        self._writer.send(_CAUGHT)
                else:  # It has set no alarm, so it did not run: the host installed it again.
                    _at_once(self._c.marking(number))

    def _watch(self) -> None:
        while True:
            try:
                said, sender = self._receive()
            except TimeoutError:
                with self._lock:
                    if self._thread is not None:
                        self._tell_of_a_silent_signal()
                        # A handler of the host's may have come and gone, as an event loop's does.
                        self._set()
                continue
            except OSError:  # The host has closed every descriptor.
                self._unset()
                for end in self._ends:
                    end.detach()
                return
            if said == _STOP:
                return
            # A child that was forked from C has the handler too.
            if said == _CAUGHT and sender == os.getpid():
                self._end()
                return

    def _receive(self) -> tuple[bytes, int]:
        """It takes nothing from a socket that the host has since opened under the same number."""
        try:
            threads.before_reading(self._reader)
            said, about, *_ = self._reader.recvmsg(len(_CAUGHT), 64, _socket.MSG_PEEK)
        finally:
            if not os.path.samestat(os.fstat(self._reader.fileno()), self._identity):
                raise OSError
        self._reader.recv(1)
        return said, int.from_bytes(about[0][2][:4], sys.byteorder) if about else os.getpid()

    def _end(self) -> None:
        try:
            self._store()
        finally:
            self.die()


def prepare() -> None:
    """Imports ctypes, so that no call has to."""
    with suppress(*NO_CTYPES):
        import_module("decision.runtime.process.handlers")


def _at_once(steps: Iterable[Callable[[], Any]]) -> list[Any]:
    """In one call into C, so that no other thread runs between them."""
    return list(map(operator.call, steps))


def _is_blocked() -> bool:
    return SIGTERM in signal.pthread_sigmask(signal.SIG_BLOCK, [])
