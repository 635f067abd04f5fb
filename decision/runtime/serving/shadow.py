"""One scenario's SHADOW queue, and the runners that work it off.

A runner takes calls one after another and asks the provider itself, so a quick call costs no
handover between threads. The dispatcher adds runners while calls are slow, up to the number of
call slots, and times out the calls that they are stuck in.
"""

import threading
from collections import Counter, deque
from collections.abc import Callable
from time import monotonic, sleep
from typing import Any

from decision.core.pipeline import Verdict
from decision.core.request import Request
from decision.core.vocabulary import Mode, Reason
from decision.runtime.evaluation.evaluator import SATURATED, TIMED_OUT, Call, Evaluator
from decision.runtime.ids import Ids
from decision.runtime.recording.writer import Writer
from decision.runtime.threads.pool import Pool
from decision.store.db.bulk import ROWS_PER_YIELD

Job = tuple[int, float, Call, Any]
"""A call's number, its time, its input and its baseline."""

_SLOW_S = 0.0005
_STUCK_S = 0.004
_TURN = 512


class Lane:
    def __init__(
        self,
        evaluator: Evaluator,
        ids: Ids,
        pool: Pool,
        writer: Writer,
        watch: Callable[["Lane"], None],
    ) -> None:
        self.queue: deque[Job] = deque()
        self.capacity = evaluator.policy.queue_capacity
        self.watched = False
        """While false, whoever adds to the queue calls `alert`."""
        self._evaluator, self._ids, self._pool, self._writer = evaluator, ids, pool, writer
        self._watch = watch
        self._slots = evaluator.policy.provider_threads
        self._lock = threading.Lock()
        self._in_hand: dict[int, tuple[Job, float]] = {}
        self._asking: dict[int, tuple[Job, Request, float]] = {}
        self._overdue: dict[int, float] = {}
        self._expired: deque[tuple[Job, Request, float]] = deque()
        self._runners = 0
        self._sweeping = False
        self._slow = False
        self._last_runner: object = None

    def __len__(self) -> int:
        return len(self.queue) + len(self._in_hand)

    def alert(self) -> None:
        self.watched = True
        self._watch(self)

    def holds_before(self, number: int) -> bool:
        """Whether a call accepted before this number is still unfinished."""
        with self._lock:
            if self.queue and self.queue[0][0] < number:
                return True
            return min(self._in_hand, default=number) < number

    def tick(self, now: float) -> bool:
        """The dispatcher's visit. False once there is nothing left to watch."""
        with self._lock:
            for number, asked in self._asking.copy().items():
                if asked[1].deadline <= now and self._asking.pop(number, None) is not None:
                    self._expired.append(asked)
                    self._overdue[number] = now
            sweep = not self._sweeping and bool(
                self._expired or (self.queue and self._saturated(now))
            )
            self._sweeping |= sweep
            self._slow |= bool(self._overdue) or any(
                now - since > _STUCK_S for _, since in self._in_hand.values()
            )
            wanted = min(self._slots if self._slow else 1, len(self) + len(self._overdue))
            added = max(wanted - self._runners, 0) if self.queue else 0
            self._runners += added
        if sweep:
            self._pool.submit(self._sweep, urgent=True)
        for _ in range(added):
            self._pool.submit(self._run, urgent=self._slow)
        if len(self):
            return True
        self.watched = False
        if self.queue:  # It came in after the look above, and saw `watched` still set.
            self.watched = True
            return True
        return False

    def abandon(self, *, begun: bool = True) -> int:
        """Counts the calls that wait as dropped, and with `begun` those under way too."""
        with self._lock:
            jobs = [self.queue.popleft() for _ in range(len(self.queue))]
            if begun:
                jobs += [job for job, _ in self._in_hand.values()]
                self._in_hand.clear()
            for workspace, calls in Counter(job[2][3] for job in jobs).items():
                cell = self._evaluator.skipped_cell(workspace, Mode.SHADOW, Reason.DROPPED)
                self._writer.skip(cell, calls)
        return len(jobs)

    def _saturated(self, now: float) -> bool:
        """Whether every slot has been held, for a whole timeout, by a call that was given up."""
        overdue = self._overdue.copy()
        timeout_s = self._evaluator.timeout_s
        return len(overdue) >= self._slots and now - max(overdue.values()) >= timeout_s

    def _run(self) -> None:
        me = object()
        try:
            for done in range(1, _TURN):
                if not self._work_off_one(has_slot=True):
                    break
                # Quick calls need one runner. One that is stuck does not count: it never gets here.
                other, self._last_runner = self._last_runner, me
                if other is not me and done > 1 and not self._slow:
                    break
                # Gives the host the GIL, unless the queue needs all the time that it can get.
                if not done % ROWS_PER_YIELD and len(self.queue) * 8 < self.capacity:
                    sleep(0)
            else:
                # Other scenarios get their turn at this thread.
                with self._lock:
                    self._runners += 1
                self._pool.submit(self._run, urgent=self._slow)
        finally:
            with self._lock:
                self._runners -= 1

    def _sweep(self) -> None:
        """Finishes, with no slot, the calls that timed out and those that can get no slot."""
        try:
            while self._expired:
                job, request, started = self._expired.popleft()
                verdict = self._evaluator.conclude(job[2], request, TIMED_OUT, BaseException)
                self._finish(job, verdict, started)
            while self._saturated(monotonic()) and self._work_off_one(has_slot=False):
                pass
        finally:
            self._sweeping = False

    def _work_off_one(self, *, has_slot: bool) -> bool:
        evaluator = self._evaluator
        started = monotonic()
        with self._lock:
            if not self.queue or self._writer.is_behind():
                return False
            job = self.queue.popleft()
            number, _, call, baseline = job
            self._in_hand[number] = (job, started)
        request, verdict = evaluator.begin(call, baseline, BaseException)
        if verdict is None:
            answer: object = evaluator.refusal() or (None if has_slot else SATURATED)
            if answer is None and evaluator.inline:
                answer = evaluator.ask(call, request, BaseException)
            elif answer is None:
                self._asking[number] = (job, request, started)
                answer = evaluator.ask(call, request, BaseException)
                if self._asking.pop(number, None) is None:
                    with self._lock:  # The dispatcher has timed it out.
                        del self._overdue[number]
                    return True
            verdict = evaluator.conclude(call, request, answer, BaseException)
        self._finish(job, verdict, started)
        return True

    def _finish(self, job: Job, verdict: Verdict, started: float) -> None:
        number, at, call, baseline = job
        seconds = monotonic() - started
        self._slow = seconds > _SLOW_S
        entry = None
        try:
            entry = self._evaluator.entry(
                self._ids.of(number), at, "SHADOW", call, baseline, verdict, seconds
            )
        finally:
            # Under the lock, so that a flush finds the call either here or with the writer.
            with self._lock:
                if self._in_hand.pop(number, None):
                    if entry is None:
                        self._writer.skip(
                            self._evaluator.skipped_cell(call[3], Mode.SHADOW, Reason.DROPPED)
                        )
                    else:
                        self._writer.add(entry)
