"""Works off one candidate's batches, in a child process or in a Celery worker."""

from collections import deque
from collections.abc import Callable, Generator, MutableSequence, Sequence
from dataclasses import dataclass, field
from functools import partial
from mmap import mmap
from threading import get_native_id
from time import monotonic, process_time

from decision.core import threads
from decision.core.call import Call
from decision.core.notes import NoteKind
from decision.core.pipeline import Evaluation, Failure
from decision.core.request import Request
from decision.core.typed_json import TypedJsonError
from decision.core.vocabulary import Reason
from decision.runtime import traces
from decision.runtime.evaluation.evaluator import SATURATED, TIMED_OUT, Evaluator
from decision.runtime.evaluation.records import RecordMaker
from decision.runtime.logs import cause
from decision.runtime.threads.pool import Pool
from decision.runtime.workers.starvation import starved_s
from decision.store.rows import Recorded

TICK_S = 0.25
GRACE_S = 1.0
"""How long a call may run on after its timeout, before it is taken to be stuck."""

CRASHED = Failure(Reason.PROVIDER_ERROR, "CRASHED")
UNDER_WAY = 1
_QUICK_S = 0.001

Finished = list[tuple[int, Recorded | None]]
"""Places in a batch, each with its record, or with `None` if the call could not be read."""

Marks = MutableSequence[int] | mmap


def failed(records: RecordMaker, call: Call, failure: Failure, seconds: float = 0) -> Recorded:
    """The record of a call that never came back. It runs none of the candidate's code."""
    made = Evaluation(call.baseline, failure.reason, failure.detail)
    return records.make(call, "SHADOW", made, seconds)


class _Runner:
    """A thread's clock, which stands still while the thread waits for a core."""

    def __init__(self) -> None:
        self._thread, self.started = get_native_id(), monotonic()
        self._starved = starved_s(self._thread)

    def now(self) -> float:
        if (now := monotonic()) - self.started < _QUICK_S:
            return now
        return max(now - (starved_s(self._thread) - self._starved), self.started)

    def restart(self) -> None:
        if monotonic() - self.started >= _QUICK_S:
            self._starved = starved_s(self._thread)
        self.started = monotonic()


@dataclass(slots=True)
class _Batch:
    left: deque[tuple[int, str]]
    marks: Marks
    finished: deque[tuple[int, Recorded | None]] = field(default_factory=deque)
    running: dict[int, tuple[_Runner, Call]] = field(default_factory=dict)
    runners: set[object] = field(default_factory=set)
    changed: threads.Event = field(default_factory=threads.Event)


class Worker:
    """Calls that compute run one at a time, and calls that wait on `provider-threads` threads."""

    def __init__(
        self,
        evaluator: Evaluator,
        records: RecordMaker,
        read: Callable[[str], Call],
        tell: Callable[[str, NoteKind, str], None],
    ) -> None:
        self._evaluator, self._records, self._read, self._tell = evaluator, records, read, tell
        self._pool, self._lock = Pool(usual=0), threads.Lock()
        self._slots, self._waits = evaluator.policy.provider_threads, False
        self.stuck: set[_Runner] = set()
        """Those whose calls were given up. Each keeps its slot until its call ends."""

    def work(
        self, lines: Sequence[str], marks: Marks, grace_s: float
    ) -> Generator[Finished, None, None]:
        """Yields what is finished, at least every `TICK_S`. Closing it begins no further call.

        A call's mark is `UNDER_WAY` while it runs, which tells who was at fault after a crash.
        """
        batch, wanted = _Batch(deque(enumerate(lines)), marks), len(lines)
        try:
            while wanted:
                if len(self.stuck) >= self._slots:
                    self._fail(batch, SATURATED)
                else:
                    self._add_runners(batch)
                    batch.changed.wait(TICK_S)
                    batch.changed.clear()
                    self._give_up(batch, self._evaluator.timeout_s + grace_s)
                some = [batch.finished.popleft() for _ in range(len(batch.finished))]
                wanted -= len(some)
                yield some
        finally:
            batch.left.clear()

    def fail(self, lines: Sequence[str], failure: Failure) -> Finished:
        batch = _Batch(deque(enumerate(lines)), [])
        self._fail(batch, failure)
        return list(batch.finished)

    def close(self) -> None:
        self._pool.stop()

    def _add_runners(self, batch: _Batch) -> None:
        with self._lock:
            wanted = self._slots - len(self.stuck) if self._waits else 1
            for _ in range(min(wanted - len(batch.runners), len(batch.left))):
                batch.runners.add(seat := object())
                self._pool.submit(partial(self._run, batch, seat), urgent=True)

    def _run(self, batch: _Batch, seat: object) -> None:
        me = _Runner()
        with self._lock:
            batch.runners.symmetric_difference_update((seat, me))
        try:
            while me in batch.runners and (taken := _take(batch)):
                self._work_off(batch, me, *taken)
                if self._waits:
                    self._add_runners(batch)
                elif len(batch.runners) > 1:
                    break
        finally:
            with self._lock:
                batch.runners.discard(me)
                self.stuck.discard(me)
                if not batch.runners:
                    batch.changed.set()

    def _work_off(self, batch: _Batch, me: _Runner, place: int, line: str) -> None:
        recorded, mine = None, True
        batch.marks[place] = UNDER_WAY
        try:
            call, evaluator, used = self._read(line), self._evaluator, process_time()
            me.restart()
            batch.running[place] = (me, call)
            try:
                traced = traces.in_background(call, evaluator.declared)
                made = evaluator.evaluate(traced, BaseException)
                if isinstance(made, Request):
                    answer = evaluator.ask(traced, made, BaseException, me.now)
                    made = evaluator.conclude(traced, made, answer, BaseException)
                traces.ended(traced, made)
            finally:
                mine = batch.running.pop(place, None) is not None
            seconds = me.now() - me.started
            self._waits = seconds > _QUICK_S and seconds > 2 * (process_time() - used)
            recorded = self._records.make(call, "SHADOW", made, seconds) if mine else None
        except Exception as error:
            self._tell_of_unread(error)
        finally:
            if mine:
                batch.marks[place] = 0
                batch.finished.append((place, recorded))

    def _give_up(self, batch: _Batch, limit_s: float) -> None:
        for place, (runner, call) in batch.running.copy().items():
            if (seconds := runner.now() - runner.started) <= limit_s:
                continue
            with self._lock:
                if batch.running.pop(place, None) is None:
                    continue
                batch.runners.discard(runner)
                self.stuck.add(runner)
            batch.finished.append((place, failed(self._records, call, TIMED_OUT, seconds)))

    def _fail(self, batch: _Batch, failure: Failure) -> None:
        while taken := _take(batch):
            try:
                recorded = failed(self._records, self._read(taken[1]), failure)
            except Exception as error:
                recorded = None
                self._tell_of_unread(error)
            batch.finished.append((taken[0], recorded))

    def _tell_of_unread(self, error: Exception) -> None:
        why = str(error) if isinstance(error, TypedJsonError) else cause(error)
        self._tell("", NoteKind.NOT_READ, why)


def _take(batch: _Batch) -> tuple[int, str] | None:
    try:
        return batch.left.popleft()
    except IndexError:
        return None
