"""One child process, as its host sees it.

It is a new interpreter: a fork would share the host's connections, and copy locks that are held.
"""

import _socket
import json
import mmap
import os
import signal
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from math import inf
from pathlib import Path
from time import monotonic
from typing import Any

from decision.core import threads
from decision.core.pipeline import Failure
from decision.core.vocabulary import Reason
from decision.runtime.evaluation.evaluator import TIMED_OUT
from decision.runtime.workers.batches import MOST_CALLS
from decision.runtime.workers.channel import MARKS, Channel, Hello, Progress
from decision.runtime.workers.starvation import starved_by_thread
from decision.runtime.workers.worker import CRASHED, TICK_S, UNDER_WAY

_TOO_LARGE = Failure(Reason.PROVIDER_ERROR, "OUT_OF_MEMORY")
_IMPORT_S = 300
_START = str(Path(__file__).with_name("start.py"))


class ChildLostError(Exception):
    """The message says why. `failure` is what its calls under way come to."""

    def __init__(self, why: str, failure: Failure | None = None) -> None:
        super().__init__(why)
        self.failure = failure


class Child:
    """Linux kills it when the thread that made it ends, however that happens.

    Each wait calls `look_up`, which may raise.
    """

    def __init__(self, megabytes: float, look_up: Callable[[], None]) -> None:
        self._look_up, self._growth, self._most_bytes = look_up, megabytes * 1e6, inf
        self._marks = _unnamed_file()
        ours, theirs = _socket.socketpair()
        self._channel, self._lock = Channel(ours), threads.Lock()
        self._pid: int | None = None
        self.has_answered = False
        try:
            os.ftruncate(self._marks, MOST_CALLS)
            self._pid = _spawn(theirs.fileno(), self._marks)
        except BaseException:
            self.close()
            raise
        finally:
            theirs.close()

    def greet(self, hello: Hello) -> None:
        self._send(hello)
        if (why := self._receive(_IMPORT_S)) is not None:
            raise ChildLostError(why)
        self._most_bytes = self._bytes() + self._growth

    def work(self, lines: Sequence[str], timeout_s: float, grace_s: float) -> Iterator[Progress]:
        os.pwrite(self._marks, bytes(len(lines)), 0)
        self._send((lines, grace_s))
        wanted = len(lines)
        while wanted:
            progress: Progress = self._receive(timeout_s + grace_s)
            wanted -= len(progress.finished)
            yield progress
            if progress.is_stuck:
                raise ChildLostError("ran on after timeout-ms")
            self.has_answered |= bool(progress.finished)
            self._check_memory()

    def under_way(self) -> list[int]:
        """The places in the last batch of the calls that were begun, and did not end."""
        marks = os.pread(self._marks, MOST_CALLS, 0)
        return [place for place, mark in enumerate(marks) if mark == UNDER_WAY]

    def kill(self) -> int | None:
        """With all that it started. Gives its exit code, unless the host has collected that."""
        with self._lock:
            pid, self._pid = self._pid, None
            if pid is None:
                return None
            wait = threads.original("os", "waitpid")
            with suppress(ChildProcessError):  # Its id may be another process's by now.
                ended, status = wait(pid, os.WNOHANG)
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(pid, signal.SIGKILL)
                return os.waitstatus_to_exitcode(status if ended else wait(pid, 0)[1])
            return None

    def close(self) -> None:
        self.kill()
        self._channel.close()
        os.close(self._marks)

    def _send(self, message: object) -> None:
        try:
            self._channel.send(message)
        except OSError:
            raise self._crash() from None

    def _receive(self, limit_s: float) -> Any:
        since, before = monotonic(), None
        while True:
            self._look_up()
            try:
                return self._channel.receive(2 * TICK_S)
            except TimeoutError:
                self._check_memory()
            except (EOFError, OSError):
                raise self._crash() from None
            starved = starved_by_thread(self._pid or 0)
            if before is None:
                since, before = monotonic(), starved
            excused = max((s - before.get(thread, 0) for thread, s in starved.items()), default=0)
            if monotonic() - since - excused > limit_s:
                raise ChildLostError("stopped answering", TIMED_OUT)

    def _crash(self) -> ChildLostError:
        if (code := self.kill()) is None:
            return ChildLostError("crashed", CRASHED)
        how = f"exit code {code}" if code >= 0 else f"signal {-code}"
        return ChildLostError(f"crashed with {how}", CRASHED)

    def _check_memory(self) -> None:
        if self._bytes() > self._most_bytes:
            raise ChildLostError("grew by more than process-megabytes", _TOO_LARGE)

    def _bytes(self) -> int:
        with suppress(OSError, IndexError), open(f"/proc/{self._pid}/statm", "rb", 0) as file:
            return int(file.read(200).split()[1]) * mmap.PAGESIZE
        return 0


def _spawn(socket: int, marks: int) -> int:
    """In a group of its own, so that Ctrl-C leaves it to the host's flush."""
    path = [entry for entry in sys.path if isinstance(entry, str)]
    command = [
        _python(),
        "-P",
        *["-O"] * sys.flags.optimize,
        _START,
        str(os.getpid()),
        json.dumps(path),
    ]
    # Its calls are counted by the host, and each process would leave files of its own there.
    environment = {k: v for k, v in os.environ.items() if k.upper() != "PROMETHEUS_MULTIPROC_DIR"}
    actions = [(os.POSIX_SPAWN_DUP2, socket, 0), (os.POSIX_SPAWN_DUP2, marks, MARKS)]
    spawn = threads.original("os", "posix_spawn")
    return int(spawn(command[0], command, environment, file_actions=actions, setpgroup=0))


def _python() -> str:
    """Under uWSGI and mod_wsgi, `sys.executable` is the server."""
    if Path(sys.executable or "").name.lower().startswith(("python", "pypy")):
        return sys.executable
    name = f"python{sysconfig.get_python_version()}"
    found = (Path(prefix, "bin", name) for prefix in (sys.prefix, sys.base_prefix))
    return str(next(filter(Path.exists, found), Path(sys.prefix, "bin", name)))


def _unnamed_file() -> int:
    if hasattr(os, "memfd_create"):  # A container may have no folder to write in.
        return os.memfd_create("decision")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
