"""An event loop on a daemon thread of its own, so that async work never runs on the host's."""

import asyncio
import os
import types
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context
from functools import partial
from importlib import import_module
from typing import Any, TypeVar

from decision.core import threads
from decision.runtime.logs import cause, log
from decision.runtime.threads import meter
from decision.runtime.threads.pool import Pool

T = TypeVar("T")


class EventLoop:
    """Starts on first use, and again in a forked child."""

    def __init__(self) -> None:
        self._running: dict[int, asyncio.AbstractEventLoop] = {}
        self._starting: dict[int, threads.Lockable] = {}

    def start(self) -> asyncio.AbstractEventLoop:
        if (running := self._running.get(pid := os.getpid())) is not None:
            return running
        with self._starting.setdefault(pid, threads.Lock()):
            if pid not in self._running:
                made: threads.Queue[asyncio.AbstractEventLoop | Exception] = threads.Queue()
                threads.Thread("loop", lambda: _serve(made.put))
                [loop] = made.take()
                if isinstance(loop, Exception):
                    raise loop
                self._running[pid] = loop
            return self._running[pid]

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Runs it with a copy of the caller's context. Cancelling the future cancels it."""
        return asyncio.run_coroutine_threadsafe(work, self.start())

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Blocks until it is done. Cheaper than `submit`, for work that needs no cancelling."""
        loop, done, context = self.start(), threads.Lock(), Context()
        tasks: list[asyncio.Task[T]] = []
        context.run(meter.current.set, meter.current.get())

        def begin() -> None:
            tasks.append(loop.create_task(work, context=context))
            tasks[0].add_done_callback(lambda _: done.release())

        done.acquire()
        loop.call_soon_threadsafe(begin)
        done.acquire()
        return tasks[0].result()

    def close(
        self, timeout: float, last: Callable[[], Coroutine[Any, Any, None]] | None = None
    ) -> None:
        """Cancels what is running, waits for that and then for `last`, and stops."""
        loop = self._running.pop(os.getpid(), None)
        if loop is not None:
            ending = asyncio.run_coroutine_threadsafe(_wind_down(last), loop)
            ending.add_done_callback(lambda _: loop.call_soon_threadsafe(loop.stop))
            with suppress(TimeoutError):
                ending.result(max(timeout, 0))


@types.coroutine
def resume(
    steps: Generator[Any, None, T], waiting: Any, context: Context
) -> Generator[Any, None, T]:
    """Awaits the rest of a coroutine that has yielded `waiting`, in a context of its own."""
    while True:
        try:
            try:
                yield waiting
            except BaseException as error:
                waiting = context.run(steps.throw, error)
            else:
                waiting = context.run(next, steps)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]


class _MeteredLoop(asyncio.SelectorEventLoop):
    """Each step of a call's task, and of the tasks that it starts, is counted on its meter."""

    def call_soon(  # type: ignore[override]
        self, callback: Any, *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        if context is not None and (counting := context.get(meter.current)) is not None:
            return super().call_soon(counting.run, callback, *args, context=context)
        return super().call_soon(callback, *args, context=context)


class _DaemonExecutor(ThreadPoolExecutor):
    """For name look-ups and `to_thread`. asyncio insists on this base class."""

    def __init__(self) -> None:
        super().__init__(max_workers=1)
        self._pool = Pool(usual=1)
        self._pool.add_runner()  # Python 3.12 starts no thread for the flush at exit.

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(fn(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        counting = meter.current.get()
        self._pool.submit(partial(counting.run, run) if counting else run, urgent=True)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._pool.stop()


def _serve(tell: Callable[[asyncio.AbstractEventLoop | Exception], None]) -> None:
    """Makes the loop here, since gevent ties one to the thread that made it."""
    try:
        if threads.is_one_thread():
            import_module("decision.runtime.threads.greenlets").keep_own_loop()
        loop = _MeteredLoop()
    except Exception as error:
        tell(error)
        return
    loop.set_default_executor(_DaemonExecutor())
    loop.set_exception_handler(_log_without_text)
    tell(loop)
    while True:
        # A task that raises either of these would otherwise end the loop for all.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
            break
    loop.close()


def _log_without_text(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    if error := context.get("exception"):
        log.debug("a provider's task failed: %s", cause(error))


async def _wind_down(last: Callable[[], Coroutine[Any, Any, None]] | None) -> None:
    running = asyncio.all_tasks() - {asyncio.current_task()}
    for task in running:
        task.cancel()
    await asyncio.gather(*running, return_exceptions=True)
    if last is not None:
        await last()
