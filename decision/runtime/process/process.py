"""A layer's threads and queues in one process. A forked child gets a new set."""

import inspect
import os
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from importlib import import_module
from time import monotonic
from typing import TYPE_CHECKING, Any

from decision.core import threads
from decision.core.breaker import Breaker, needs_breaker
from decision.core.shapes import FactsShape
from decision.core.vocabulary import Mode
from decision.runtime import traces
from decision.runtime.evaluation.evaluator import Evaluator
from decision.runtime.evaluation.parts import parts_of
from decision.runtime.evaluation.records import Offer, RecordMaker
from decision.runtime.logs import Warnings, cause, log
from decision.runtime.process.notifier import Notifier
from decision.runtime.process.upkeep import Upkeep
from decision.runtime.recording.errors import tell_error
from decision.runtime.recording.recorder import Recorder
from decision.runtime.recording.writer import SKIP_COUNTS
from decision.runtime.serving.active import Active
from decision.runtime.serving.capture import Capturer
from decision.runtime.serving.control import ControlPoller
from decision.runtime.serving.dispatcher import Dispatcher
from decision.runtime.serving.fanout import Fanout
from decision.runtime.serving.intake import Intake
from decision.runtime.serving.jobs import own_call, shared_call
from decision.runtime.serving.judge import Judge
from decision.runtime.serving.pacing import CpuBudget, Pacer
from decision.runtime.serving.shadow import Lane
from decision.runtime.serving.trial import Groups, TrialRecords, Trials
from decision.runtime.setup.plan import Candidate, Plan
from decision.runtime.setup.resolved import Setup
from decision.runtime.threads.event_loop import EventLoop
from decision.runtime.threads.pool import Pool
from decision.store.db import engines
from decision.store.db.database import read_limit_s
from decision.store.db.sharing import BACKGROUND, COMMITTING, POLLING, Manner, manner

if TYPE_CHECKING:
    from decision.runtime.workers.receiver import Receiver

_LOOK_AGAIN_S = 0.001
_SIGN_OFF_S = 0.7


class Process:
    def __init__(self, recorder: Recorder) -> None:
        self.pid, self.recorder, self._setup = os.getpid(), recorder, recorder.setup
        self._writer, self._committer = recorder.writer, recorder.committer
        self._pool = Pool(self._setup.settings.shadow_threads)
        self._dispatcher = Dispatcher(self._pool, self._look_around)
        self.control = ControlPoller(self._setup, recorder.warnings, self._obey)
        self.upkeep = Upkeep(recorder, self.control)
        self._loop, self._budget = EventLoop(), CpuBudget(self._setup.settings.shadow_cpu_share)
        self._cases = Capturer(recorder, self._budget)
        self._judges: dict[str, Judge] = {}
        self._judges_lock = threads.Lock()
        self._breakers: dict[str, Breaker] = {}
        self._intakes: dict[str, Intake] = {}
        self._lock = threads.Lock()
        self.notifier: Notifier | None = None
        self._traced = False
        self._receiver: Receiver | None = None
        self._stops: list[Callable[[], None]] = []
        self._store_threads: list[threads.Thread] = []

    def start(self) -> None:
        """Starts every thread that a flush at exit needs, since Python 3.12 starts none then.

        The poller, which has work at once, is last: each start waits for the GIL.
        """
        self._pool.add_runner()
        self._dispatcher.start()
        for part, own in (
            (self._writer, BACKGROUND),
            (self._committer, COMMITTING),
            (self.upkeep, BACKGROUND),
            (self.control, POLLING),
        ):
            name = type(part).__name__.lower()
            self._store_threads.append(threads.Thread(name, partial(_in_manner, own, part.run)))
        self.start_notifier()

    def start_notifier(self) -> None:
        with self._lock:
            if self.notifier is None and self._setup.notifies:
                self.notifier = Notifier(self.recorder)
                run = partial(_in_manner, BACKGROUND, self.notifier.run)
                self._store_threads.append(threads.Thread("notifier", run))

    def intake(self, name: str) -> Intake:
        with self._lock:
            if name not in self._intakes:
                self._intakes[name] = self._new_intake(self._setup.plans[name])
            return self._intakes[name]

    def ready(self, deadline: float) -> bool:
        self.control.first_read(deadline).block()
        if not _wait_until(self.control.is_ready, deadline):
            return False
        servings = map(self.control.servings, self._setup.plans.copy().values())
        if any(one.mode is Mode.ACTIVE for each in servings for one in each):
            # Now, or its first check would hold the GIL against the first requests.
            import_module("decision.rollout.guardrails")
        return self._writer.sync(deadline)

    def flush(self, deadline: float) -> bool:
        mark, rounds = next(self.recorder.ids.numbers), self._committer.rounds
        lanes = self._lanes()
        waited_for = lanes.copy()

        def evaluated() -> bool:
            lanes[:] = [lane for lane in lanes if lane.holds_before(mark)]
            return not lanes and not (rounds % 2 and self._committer.rounds == rounds)

        with self._budget.lifted():
            self._dispatcher.hurry()
            done = _wait_until(evaluated, deadline) and self._sync(deadline)
            for judge in self._judges.copy().values() if done else ():
                done = done and _wait_until(judge.flushing(), deadline) and self._sync(deadline)
        for lane in waited_for:
            lane.start_over()
        self._look_around()
        return done

    def _sync(self, deadline: float) -> bool:
        done = self._writer.sync(deadline)
        # Cases come last, so that none holds up a record. What they note needs another sync.
        if done and self._cases.thread is not None:
            return _wait_until(self._cases.flushing(), deadline) and self._writer.sync(deadline)
        return done

    def close(self, deadline: float, *, providers: bool = True) -> None:
        """Leaves a part of the time for storing the count of what had to be abandoned."""
        self._budget.ends_at = monotonic() + (deadline - monotonic()) * 0.8
        for judge in self._judges.copy().values():
            judge.stop_asking()
        flushed = self.flush(self._budget.ends_at)
        abandoned = Counter(calls=sum(lane.abandon() for lane in self._lanes()))
        for stop in self._stops:
            stop()
        if abandoned.total() or not flushed:
            flushed = self._writer.sync(monotonic() + (deadline - monotonic()) * 0.5)
        # The calls that were abandoned just now are among the skipped ones.
        abandoned += self._writer.stop() - Counter({SKIP_COUNTS: abandoned["calls"]})
        abandoned["cases"] = self._cases.stop()
        if abandoned.total():
            what = ", ".join(f"{n} {kind}" for kind, n in abandoned.items() if n)
            log.warning("closed with unfinished work, and abandoned %s", what)
        for part in (self._dispatcher, self._committer, self.control, self.upkeep, self._pool):
            part.stop()
        if self.notifier is not None:
            self.notifier.stop()
        self._close_loop(deadline, self._setup.providers.built.values() if providers else ())
        # Nothing is lost from here on, so a store that hangs is not worth much waiting.
        deadline = min(deadline, monotonic() + _SIGN_OFF_S * flushed)
        for thread in filter(None, (*self._store_threads, self._cases.thread)):
            thread.join(deadline - monotonic())
        self._setup.metrics.set_depth(self, 0)

    def _lanes(self) -> list[Lane | Fanout]:
        return [lane for intake in self._intakes.copy().values() for lane in intake.lanes]

    def _new_intake(self, plan: Plan) -> Intake:
        forced, watch, id_of = plan.forced, self._dispatcher.watch, self.recorder.ids.of
        if forced.lossless or forced.inline:  # A replay or a test has no host to spare.
            self._budget.share = 1

        def may_be_killed() -> bool:
            return forced.mode is None and self.control.untried

        lanes, actives, makers, alone = [], [], [], len(plan.candidates) == 1
        shared = partial(shared_call, id_of, FactsShape())
        for place, candidate in enumerate(plan.candidates):
            evaluator, records = self._parts(plan, candidate)
            parts = (evaluator, records, self.recorder, self._pool)
            call_of = partial(own_call, id_of) if alone else partial(shared, place)
            more = (watch, self._budget, may_be_killed, call_of)
            lanes.append(self._lane(plan, candidate, *parts, *more))
            actives.append(Active(*parts))
            makers.append((evaluator, records, call_of))

        def groups(place: int) -> Groups:
            evaluator, own, call_of = makers[place]
            records = TrialRecords(own, evaluator.declared, self.recorder)
            parts = (evaluator, records, self.recorder, self._pool)
            # The control group gets as much CPU time as it needs, as the served one does.
            lane = Lane(*parts, watch, CpuBudget(1), may_be_killed, call_of)
            return Groups(records, Active(*parts), lane)

        lane: Lane | Fanout = lanes[0]
        if not alone:
            pacer, now = Pacer(self._budget, 0), self._setup.clock.time
            lane = Fanout(lanes, plan.sample_rates, pacer, watch, now, may_be_killed)
        return Intake(plan, lane, actives, Trials(groups), self.recorder, self.control, self.flush)

    def _parts(self, plan: Plan, candidate: Candidate) -> tuple[Evaluator, RecordMaker]:
        tell = partial(tell_error, self.recorder, candidate.declaration)
        parts = parts_of(plan, candidate, self._loop, self._breakers, self._setup.clock, tell)
        parts[1].offer = _to_each(self._cases.offer_for(plan), self._judging(plan))
        return parts

    def _judging(self, plan: Plan) -> Offer | None:
        if plan.judge is None:
            return None

        def is_killed() -> bool:
            return self.control.servings(plan)[0].mode is Mode.OFF

        with self._judges_lock:
            if (judge := self._judges.get(plan.main.scenario)) is None:
                # A breaker of its own, and no notes: its faults are not the candidate's.
                breaker = Breaker(self._setup.clock) if needs_breaker(plan.judge.provider) else None
                inside = plan.definition.inside
                asker = Evaluator(plan.judge, inside, self._loop, breaker, lambda *_: None)
                judge = Judge(plan, asker, self.recorder, self._budget, is_killed)
                self._judges[plan.main.scenario] = judge
                self._stops.append(judge.stop)
                self._store_threads.append(judge.thread)
        return judge.offer

    def _lane(self, plan: Plan, candidate: Candidate, *parts: Any) -> Lane:
        if (place := plan.evaluates_in(candidate)) == "thread":
            return Lane(*parts)
        from decision.runtime.workers.broker_lane import BrokerLane
        from decision.runtime.workers.child_lane import ChildLane

        lane = (ChildLane if place == "process" else BrokerLane)(plan, candidate, *parts)
        self._stops.append(lane.stop)
        lane.start()
        return lane

    def receiver(self) -> "Receiver":
        """For a Celery worker."""
        from decision.runtime.workers.receiver import Receiver

        def sync(deadline: float) -> None:
            with self._budget.lifted():
                self._sync(deadline)

        with self._lock:
            if self._receiver is None:
                self._receiver = Receiver(self.recorder, self.control, self._parts, sync)
                self._stops.append(self._receiver.stop)
            return self._receiver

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
                intake.follow(self.control.servings(self._setup.plans[name]))
        self.upkeep.announce()

    def _look_around(self) -> None:
        self.control.look_around()
        if not self._traced and traces.in_use():  # A host may set it up after its first call.
            with self._lock:
                self._traced = True
                for intake in self._intakes.values():
                    intake.context = traces.carrier(self._setup.context)
        waiting = sum(map(len, self._lanes()))
        self._setup.metrics.set_depth(self, waiting + len(self._writer))


def read_control(setup: Setup, deadline: float) -> bool:
    """Stores nothing. It leaves the hints by which a first call knows to wait for a rollout."""
    control = ControlPoller(setup, Warnings(), lambda: None)
    thread = threads.Thread("controlpoller", partial(_in_manner, POLLING, control.run))
    try:
        return _wait_until(control.is_ready, deadline)
    finally:
        control.stop()
        thread.join(deadline - monotonic())


def _to_each(one: Offer | None, other: Offer | None) -> Offer | None:
    if one is None or other is None:
        return one or other

    def offer(*made: Any) -> None:
        one(*made)
        other(*made)

    return offer


def _in_manner(own: Manner, run: Callable[[], None]) -> None:
    manner.set(own)
    read_limit_s.set(engines.WAIT_S)
    run()


def _wait_until(condition: Callable[[], bool], deadline: float) -> bool:
    pause = _LOOK_AGAIN_S / 4
    while not condition():
        if monotonic() >= deadline:
            return False
        threads.sleep(pause)
        pause = min(pause * 1.5, 10 * _LOOK_AGAIN_S)
    return True
