"""Daemon threads, which unlike `ThreadPoolExecutor`'s are not joined at exit."""

from collections import deque
from collections.abc import Callable

from decision.core import threads
from decision.runtime.logs import cause, log

Task = Callable[[], object]

_IDLE_S = 10


class Pool:
    """Runs tasks on `usual` threads, and on more for tasks that must not wait.

    It has no limit of its own: call slots bound what is submitted.
    """

    def __init__(self, usual: int) -> None:
        self._usual = usual
        self._lock = threads.Lock()
        self._tasks: deque[Task] = deque()
        self._idle: list[threads.Lockable] = []
        self._threads = 0
        self._stopped = False
        self.taken = 0

    @property
    def waiting(self) -> int:
        return len(self._tasks)

    def submit(self, task: Task, *, urgent: bool) -> None:
        with self._lock:
            (self._tasks.appendleft if urgent else self._tasks.append)(task)
            needed = urgent or self._threads - len(self._idle) < self._usual
        if needed:
            self.add_runner()

    def add_runner(self) -> None:
        """Wakes an idle thread, or starts one."""
        with self._lock:
            if self._idle:
                self._idle.pop().release()
                return
            self._threads += 1
        try:
            threads.Thread("runner", self._run)
        except RuntimeError:  # At exit, or out of threads. One that is running will get to it.
            with self._lock:
                self._threads -= 1

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            while self._idle:
                self._idle.pop().release()

    def _run(self) -> None:
        bell = threads.Lock()
        bell.acquire()
        while task := self._next(bell):
            try:
                task()
            except Exception as error:
                log.error("a background task failed: %s", cause(error))
            del task

    def _next(self, bell: threads.Lockable) -> Task | None:
        while True:
            with self._lock:
                if self._tasks:
                    self.taken += 1
                    return self._tasks.popleft()
                if self._stopped:
                    self._threads -= 1
                    return None
                self._idle.append(bell)
            # gevent gives a thread descriptors that it never takes back, so there runners stay.
            while not bell.acquire(timeout=-1 if threads.is_green() else _IDLE_S):
                with self._lock:
                    if bell in self._idle and self._threads > self._usual:
                        self._idle.remove(bell)
                        self._threads -= 1
                        return None
