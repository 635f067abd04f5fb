"""A layer's threads and queues in one process. A forked child gets a new set."""

import inspect
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from time import monotonic, sleep

from decision.rollout.state import Serving, serving
from decision.runtime.evaluation.breaker import Breaker
from decision.runtime.evaluation.evaluator import Evaluator, is_async
from decision.runtime.ids import Ids
from decision.runtime.logs import Warnings, cause, log
from decision.runtime.process.periodic import Chores
from decision.runtime.recording.committer import Committer
from decision.runtime.recording.writer import SKIP_COUNTS, Writer
from decision.runtime.serving.control import Follower
from decision.runtime.serving.dispatcher import Dispatcher
from decision.runtime.serving.intake import Intake
from decision.runtime.setup.plan import Plan
from decision.runtime.setup.resolved import Setup
from decision.runtime.threads.event_loop import EventLoop
from decision.runtime.threads.pool import Pool, start_thread
from decision.store import catalog
from decision.store.db import engines
from decision.store.db.database import read_limit_s

_LOOK_AGAIN_S = 0.001
_SIGN_OFF_S = 0.7


class Process:
    def __init__(self, setup: Setup, in_this_process: Callable[[], "Process"]) -> None:
        self.setup = setup
        self.in_this_process = in_this_process
        """For a decision that was made before a fork, and gets its outcome after."""
        self.pid = os.getpid()
        self.ids = Ids()
        self.warnings = Warnings()
        self.pool = Pool(setup.settings.shadow_threads)
        self.writer = Writer(
            self.ids.prefix, setup.db, self.register, setup.metrics, self.warnings, setup.clock
        )
        self.committer = Committer(setup.db, self.register, self.writer)
        self.dispatcher = Dispatcher(self.pool, self._look_around)
        self.follower = Follower(setup.db, setup.kill_file, setup.clock, self.warnings, self._obey)
        self.chores = Chores(self)
        self._loop = EventLoop()
        self._breakers: dict[str, Breaker] = {}
        self._intakes: dict[str, Intake] = {}
        self._lock = threading.Lock()
        self._registering = threading.Lock()
        self._registered = (0, 0)
        self._store_threads: list[threading.Thread] = []

    def start(self) -> None:
        """Starts every thread that a flush at exit needs, since Python 3.12 starts none then.

        The follower, which has work at once, is last: each start waits for the GIL.
        """
        self.pool.add_runner()
        self.dispatcher.start()
        for part in (self.writer, self.committer, self.chores, self.follower):
            name = type(part).__name__.lower()
            self._store_threads.append(start_thread(name, partial(_impatiently, part.run)))

    def intake(self, name: str) -> Intake:
        with self._lock:
            if name not in self._intakes:
                plan = self.setup.plans[name]
                self._intakes[name] = Intake(self, plan, self._evaluator(plan))
            return self._intakes[name]

    def serving(self, plan: Plan) -> Serving:
        declared = plan.declaration
        if self.setup.forced.mode is not None:
            return serving(declared.scenario, declared.mode, declared.version, {})
        return self.follower.serving(declared)

    def register(self, *, again: bool = False) -> None:
        """Stores the declarations that are new. They come before any record that needs them."""
        db = self.setup.db
        if again or self._registered != (db.generation, len(self.setup.plans)):
            with self._registering:
                generation, plans = db.generation, list(self.setup.plans.values())
                anew = again or generation != self._registered[0]
                if new := plans[0 if anew else self._registered[1] :]:
                    declared = [(plan.declaration, plan.declared_us) for plan in new]
                    catalog.declare(db, declared, self.setup.clock.micros())
                self._registered = (generation, len(plans))

    def ready(self, deadline: float) -> bool:
        self.follower.first_read(deadline).block()
        return _wait_until(self.follower.is_fresh, deadline) and self.writer.sync(deadline)

    def flush(self, deadline: float) -> bool:
        mark, rounds = self.ids.next_number(), self.committer.rounds
        lanes = [intake.lane for intake in self._intakes.copy().values()]
        self.dispatcher.hurry()

        def evaluated() -> bool:
            lanes[:] = [lane for lane in lanes if lane.holds_before(mark)]
            return not lanes and not (rounds % 2 and self.committer.rounds == rounds)

        done = _wait_until(evaluated, deadline) and self.writer.sync(deadline)
        self._look_around()
        return done

    def close(self, deadline: float, *, providers: bool = True) -> None:
        """Leaves a part of the time for storing the count of what had to be abandoned."""
        intakes = self._intakes.copy().values()
        flushed = self.flush(monotonic() + (deadline - monotonic()) * 0.8)
        abandoned = Counter(calls=sum(intake.lane.abandon() for intake in intakes))
        if abandoned.total() or not flushed:
            flushed = self.writer.sync(monotonic() + (deadline - monotonic()) * 0.5)
        # The calls that were abandoned just now are among the skipped ones.
        abandoned += self.writer.stop() - Counter({SKIP_COUNTS: abandoned["calls"]})
        if abandoned.total():
            what = ", ".join(f"{n} {kind}" for kind, n in abandoned.items() if n)
            log.warning("closed with unfinished work, and abandoned %s", what)
        for part in (self.dispatcher, self.committer, self.follower, self.chores, self.pool):
            part.stop()
        self._close_loop(deadline, self.setup.providers.built.values() if providers else ())
        # Nothing is lost from here on, so a store that hangs is not worth much waiting.
        deadline = min(deadline, monotonic() + _SIGN_OFF_S * flushed)
        for thread in self._store_threads:
            if thread is not threading.current_thread():
                thread.join(max(deadline - monotonic(), 0))
        self.setup.metrics.set_depth(self, 0)

    def _evaluator(self, plan: Plan) -> Evaluator:
        breaker = None
        if getattr(plan.provider, "remote", False):
            name = plan.declaration.policy.provider
            breaker = self._breakers.setdefault(name, Breaker(self.setup.clock))
        if is_async(plan.provider):
            self._loop.start()
        return Evaluator(plan, self._loop, breaker, self.setup.forced.observer)

    def _close_loop(self, deadline: float, providers: Iterable[object]) -> None:
        """Providers are closed on the loop, so that one that hangs cannot hold up the exit."""
        closers = [closer for one in providers if (closer := getattr(one, "close", None))]

        async def close_all() -> None:
            for closer in closers:
                try:
                    if inspect.isawaitable(result := closer()):
                        await result
                except Exception as error:
                    log.warning("a provider failed to close: %s", cause(error))

        if closers:
            with suppress(RuntimeError):  # No thread can be started at exit.
                self._loop.start()
        self._loop.close(deadline - monotonic(), close_all)

    def _obey(self) -> None:
        with self._lock:
            for name, intake in self._intakes.items():
                intake.follow(self.serving(self.setup.plans[name]))
        self.chores.announce()

    def _look_around(self) -> None:
        self.follower.look_around()
        waiting = sum(len(intake.lane) for intake in self._intakes.copy().values())
        self.setup.metrics.set_depth(self, waiting + len(self.writer))


def _impatiently(run: Callable[[], None]) -> None:
    read_limit_s.set(engines.WAIT_S)
    run()


def _wait_until(condition: Callable[[], bool], deadline: float) -> bool:
    pause = _LOOK_AGAIN_S / 4
    while not condition():
        if monotonic() >= deadline:
            return False
        sleep(pause)
        pause = min(pause * 1.5, 10 * _LOOK_AGAIN_S)
    return True
