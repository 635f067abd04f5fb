"""One candidate's SHADOW queue, and the runners that work it off.

A runner takes calls one after another and asks the provider itself, so a quick call costs no
handover between threads. The dispatcher adds runners while calls wait, up to the number of call
slots, and times out the calls that they are stuck in. Calls that compute get no more runners.
"""

from asyncio import CancelledError, current_task
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from random import Random
from time import monotonic
from typing import Any

from decision.core import gil, threads
from decision.core.call import Call
from decision.core.notes import NoteKind
from decision.core.request import Request
from decision.core.vocabulary import Mode, Reason
from decision.runtime import traces
from decision.runtime.evaluation.evaluator import SATURATED, TIMED_OUT, Evaluator
from decision.runtime.evaluation.records import Records
from decision.runtime.recording.recorder import Recorder
from decision.runtime.serving.jobs import CALL_BYTES, Job, with_chance
from decision.runtime.serving.notices import Notices
from decision.runtime.serving.pacing import CpuBudget, Pacer
from decision.runtime.threads import meter
from decision.runtime.threads.meter import Meter
from decision.runtime.threads.pool import Pool

_Begun = tuple[int, Call, float, Any]
"""A call's number, the call, when it was begun, and its provider's `Request` or an `Evaluation`."""

LINGER_S = 0.24
"""How long quick calls gather. Waking the threads costs the host as much as twenty such calls."""

_LEAST_LINGER_S = 0.05
_BURST_RATE = 200_000
_SLOW_S = 0.0005
_TURN = 512
_BACKLOG = 4096
_ON_LOOP_S = 0.001


class Lane:
    """No call is evaluated while `may_be_killed`, which holds until the control state is read."""

    def __init__(
        self,
        evaluator: Evaluator,
        records: Records,
        recorder: Recorder,
        pool: Pool,
        watch: Callable[["Lane"], None],
        budget: CpuBudget,
        may_be_killed: Callable[[], bool],
        call_of: Callable[[Job], Call],
    ) -> None:
        self.queue: deque[Job] = deque()
        self.capacity = evaluator.policy.queue_capacity
        self.room = self._bytes = round(evaluator.policy.queue_megabytes * 1e6)
        """The bytes left. Whoever adds to the queue takes from it."""
        self.pacer = Pacer(budget, evaluator.timeout_s)
        self.never_on = True
        """True until this process knows that the scenario is not killed."""
        self.thinned = self._told = 0
        """How many calls the pacer has turned away. The dispatcher tells of them, not callers."""
        self.notices = Notices(evaluator.declared, recorder)
        self.off = self.watched = False
        """While not `watched`, whoever adds to the queue calls `alert`."""
        self._evaluator, self._records, self._writer = evaluator, records, recorder.writer
        self._pool, self._watch, self._call_of = pool, watch, call_of
        self._lock = threads.Lock()
        self._may_be_killed, self._taken = may_be_killed, 0
        self._in_hand: dict[int, Job] = {}
        self._running: dict[Meter, float] = {}
        self._asking: dict[int, _Begun] = {}
        self._overdue: dict[int, float] = {}
        self._expired: deque[_Begun] = deque()
        self._runners = 0
        self._sweeping = False
        self._slow = False
        self._last_runner: object = None

    def __len__(self) -> int:
        return len(self.queue) + len(self._in_hand)

    def alert(self) -> None:
        self.watched = True
        self._watch(self)

    def put(self, job: Job) -> bool:
        """Queues the call, or counts it as dropped."""
        if self.room <= 0 or len(self.queue) >= self.capacity:
            self.tell_of_drop(job[3][3])
            self.skip_job(job, Reason.DROPPED)
            return False
        self.room -= job[3][9] + CALL_BYTES
        self.queue.append(job)
        return True

    def is_half_full(self, coming: int = 0) -> bool:
        waiting = len(self.queue) + coming
        return waiting * 2 > min(self.capacity, _BACKLOG) or self.room * 2 < self._bytes

    def holds_before(self, number: int) -> bool:
        """Whether a call accepted before this number is still unfinished."""
        with self._lock:
            if self.queue and self.queue[0][0] < number:
                return True
            return min(self._in_hand, default=number) < number

    def tick(self, now: float) -> bool:
        """The dispatcher's visit. False once there is nothing left to watch."""
        if self._may_be_killed():
            return True
        if self.off:  # These came in as it was killed.
            self.abandon(begun=False)
        if calls := self.thinned - self._told:
            self._told += calls
            self.notices.thinned(calls, self.pacer.cost_s)
        pacer = self.pacer
        with self._lock:
            for number, asked in self._asking.copy().items():
                if asked[3].deadline <= now and self._asking.pop(number, None) is not None:
                    self._expired.append(asked)
                    self._overdue[number] = now
            sweep = not self._sweeping and bool(
                self._expired or (self.queue and self._saturated(now))
            )
            self._sweeping |= sweep
            self._slow |= pacer.find_waiting(self._running, now)
            self._review(now)
            most = pacer.most_at_once() + len(self._overdue) if self._slow else 1
            slots = self._evaluator.policy.provider_threads
            wanted = min(most, slots, len(self) + len(self._overdue))
            # Asking keeps its place in line, so only one that would begin a call may ask.
            lacking = max(wanted - self._runners, 0) if self.queue else 0
            added = lacking if lacking and pacer.allows(now) else 0
            busy = bool(len(self)) or pacer.is_busy(self._running)
            self._runners += added
        if sweep:
            self._pool.submit(self._sweep, urgent=True)
        for _ in range(added):
            self._pool.submit(self._run, urgent=self._slow)
        return busy or self._unwatch()

    def _review(self, now: float) -> None:
        """Under the lock: keeps fewer calls if there is no time for all."""
        if self.pacer.is_too_many(len(self.queue), now):
            self._halve()
        self.pacer.review(self._taken + len(self.queue) + self.thinned, len(self.queue), now)

    def _unwatch(self) -> bool:
        """Whether it must be watched after all."""
        self.watched, self.room = False, self._bytes
        if self.queue:  # It came in after the look above, and saw `watched` still set.
            self.watched = True
            return True
        return False

    def rest(self, now: float) -> float:
        """For how long it needs no visit."""
        is_filling = self._has_backlog() or self.room < self._bytes * 0.95
        if self.pacer.may_linger and not (self._slow or self._overdue or is_filling):
            # Less for a busy lane, and for a small queue, which a burst could fill meanwhile.
            fills_s = min(self.capacity, self.room / CALL_BYTES) / _BURST_RATE
            return max(min(LINGER_S / (1 + len(self.queue) / _TURN), fills_s), _LEAST_LINGER_S)
        return 0 if self._in_hand or self._runners else self.pacer.pause(now)

    def start_over(self) -> None:
        """After a flush, which has worked off what made it keep only a sample."""
        if not self.queue:
            self.pacer.start_over()

    def abandon(self, *, begun: bool = True) -> int:
        """Counts the calls that wait as dropped, and with `begun` those under way too.

        Calls that were made under a kill, before this process knew of it, were never its to count.
        """
        with self._lock:
            jobs = [self.queue.popleft() for _ in range(len(self.queue))]
            self.room = self._bytes
            if begun:
                jobs += self._in_hand.values()
                self._in_hand.clear()
            elif self.never_on:
                return 0
            for job in jobs:
                self.skip_job(job, Reason.DROPPED)
        return len(jobs)

    def skip(
        self,
        workspace: str,
        reason: Reason,
        subject: str | None,
        at: float | None = None,
        server: int | None = None,
    ) -> None:
        cell = self._records.skipped(workspace, Mode.SHADOW, reason)
        self._writer.skip(cell, subject, at, bool(server))

    def skip_job(self, job: Job, reason: Reason) -> None:
        _, at, _, given, server = job
        self.skip(given[3], reason, given[2], at, server)

    def note(self, workspace: str, kind: NoteKind, key: str) -> None:
        self.notices.note(workspace, kind, key)

    def tell_of_drop(self, workspace: str) -> None:
        self.notices.full(workspace, self.room > 0)

    def _halve(self) -> None:
        """Under the lock. A random half can speak for the rest, which the earliest could not."""
        coin, kept = Random().random, []
        for job in [self.queue.popleft() for _ in range(len(self.queue))]:
            given = job[3]
            if coin() < 0.5:
                kept.append(with_chance(job, given[8] / 2))
            else:
                self.skip_job(job, Reason.SAMPLED_OUT)
                self.room += given[9] + CALL_BYTES
                self.thinned += 1
        self.queue.extendleft(reversed(kept))

    def _saturated(self, now: float) -> bool:
        """Whether every slot has been held, for a whole timeout, by a call that was given up."""
        overdue = self._overdue.copy()
        slots, timeout_s = self._evaluator.policy.provider_threads, self._evaluator.timeout_s
        return len(overdue) >= slots and now - max(overdue.values()) >= timeout_s

    def _run(self) -> None:
        me = Meter()
        counting = meter.current.set(me)
        try:
            while self._take_turn(me):
                if self._pool.waiting:  # Other scenarios get their turn at this thread.
                    with self._lock:
                        self._runners += 1
                    self._pool.submit(self._run, urgent=self._slow)
                    break
        finally:
            meter.current.reset(counting)
            with self._lock:
                self._runners -= 1
                self._end(me, monotonic())

    def _take_turn(self, me: Meter) -> bool:
        """Whether this runner should go on afterwards."""
        if self._writer.is_behind():
            return False
        evaluator = self._evaluator
        gil.be_patient(patient := not self._has_backlog())
        for done in range(_TURN):
            if (begun := self._begin(me)) is None:
                return False
            if type(begun[3]) is not Request:
                self._finish(begun, None, me)
            elif evaluator.fits_loop and not (self._slow or traces.in_use()):
                me.hand_over()  # Not with traces, whose exporter may block the loop.
                with suppress(CancelledError):
                    evaluator.loop.run(self._work_off_on_loop(begun, me))
            else:
                self._finish(begun, evaluator.ask(begun[1], begun[3], BaseException), me)
            # Quick calls need one runner. One that is stuck does not count: it never gets here.
            if self._last_runner is not me:
                self._last_runner = me
                if done and not self._slow:
                    return False
            if patient:
                gil.give_way()
        return True

    def _has_backlog(self) -> bool:
        """Whether the queue needs all the time that it can get."""
        return len(self.queue) * 4 >= min(self.capacity, _BACKLOG) or self.pacer.is_flushing

    def _sweep(self) -> None:
        """Finishes, with no slot, the calls that timed out and those that can get no slot."""
        try:
            while self._expired:
                self._finish(self._expired.popleft(), TIMED_OUT, None)
            while self._saturated(monotonic()) and not self._writer.is_behind():
                if (begun := self._begin(None)) is None:
                    break
                self._finish(begun, SATURATED, None)
        finally:
            self._sweeping = False

    async def _work_off_on_loop(self, begun: _Begun | None, runner: Meter) -> None:
        """That call and the next few, since the way to the loop and back costs more than five."""
        task, until = current_task(), monotonic() + _ON_LOOP_S
        gil.be_patient(not self._has_backlog())
        while begun is not None:
            _, call, _, made = begun
            asked = type(made) is Request
            self._finish(begun, asked and await self._evaluator.ask_on_loop(call, made), runner)
            gil.give_way()
            goes_on = monotonic() < until and not (task and task.cancelling())
            begun = self._begin(runner) if goes_on else None

    def _begin(self, runner: Meter | None) -> _Begun | None:
        """With no `runner` there is no slot, and so no provider is asked."""
        started = monotonic()
        with self._lock:
            if not self.queue:
                return None
            if runner is not None:
                if not (self.pacer.is_free or self.pacer.begin(runner, started)):
                    return None
                self._running[runner] = started
            number, _, _, given, _ = job = self.queue.popleft()
            self._in_hand[number] = job
            self.room += given[9] + CALL_BYTES
            self._taken += 1
        call = self._call_of(job)
        if call.context is not None:
            call = traces.in_background(call, self._evaluator.declared)
        begun = (number, call, started, self._evaluator.evaluate(call, BaseException))
        if runner is not None and type(begun[3]) is Request:
            self._asking[number] = begun
        return begun

    def _end(self, runner: Meter | None, now: float) -> None:
        """Under the lock: the runner's call, if it has one, is over."""
        if runner is not None and (started := self._running.pop(runner, None)) is not None:
            seconds = now - started
            cost = self.pacer.end(runner, seconds, now)
            self._slow = seconds > _SLOW_S and seconds > _SLOW_S + 2 * cost

    def _finish(self, begun: _Begun, answer: object, runner: Meter | None) -> None:
        """`answer` is to the call's request, if it has one."""
        number, call, started, made = begun
        if type(made) is Request:
            if runner is not None and self._asking.pop(number, None) is None:
                with self._lock:  # The dispatcher has timed it out.
                    del self._overdue[number]
                    self._end(runner, monotonic())
                return
            made = self._evaluator.conclude(call, made, answer, BaseException)
        seconds = monotonic() - started
        if call.context is not None:
            traces.ended(call, made)
        recorded = None
        try:
            recorded = self._records.make(call, "SHADOW", made, seconds)
        finally:
            # Under the lock, so that a flush finds the call either here or with the writer.
            with self._lock:
                self._end(runner, monotonic())
                if job := self._in_hand.pop(number, None):
                    if recorded is None:
                        self.skip_job(job, Reason.DROPPED)
                    else:
                        self._writer.add(recorded)
