"""Has a scenario's judge answer its changed decisions, on threads that nothing else waits for.

Which changes it misses never depends on a draw or a label, so a miss cannot tilt a verdict.
"""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, thread_time
from typing import NamedTuple

from cachetools import LRUCache

from decision.core import threads
from decision.core.call import Call, call_id
from decision.core.errors import StoreError
from decision.core.notes import NoteKind
from decision.core.pipeline import Evaluation
from decision.core.questions import NONE
from decision.core.request import Request
from decision.core.vocabulary import Reason
from decision.runtime.evaluation.evaluator import Evaluator
from decision.runtime.logs import cause
from decision.runtime.recording.recorder import Recorder
from decision.runtime.serving.pacing import FREE_S, CpuBudget
from decision.runtime.setup.plan import Plan
from decision.store.db.statements import chunks
from decision.store.rows import Recorded
from decision.store.write.judging import store_answers

_QUEUE_BYTES = 16_000_000
_WAITING_BYTES = 1000
_REMEMBERED_CALLS = 50_000
_LINGER_S = 1.0
_PATIENCE_S = 120
# A guard may be there to keep an input from every provider.
_GUARDED = (Reason.GUARD, Reason.GUARD_ERROR)


class _Answer(NamedTuple):
    record_id: str
    code: str
    at: float


class Judge:
    """It is asked once for a call, however many candidates changed it, and sees no answer."""

    def __init__(
        self,
        plan: Plan,
        evaluator: Evaluator,
        recorder: Recorder,
        budget: CpuBudget,
        is_killed: Callable[[], bool],
    ) -> None:
        self._evaluator, self._recorder, self._budget = evaluator, recorder, budget
        self._declared, self._is_killed = plan.main, is_killed
        self._question = plan.definition.rewrite and plan.definition.question
        self._budgets = getattr(plan.judge and plan.judge.provider, "budgets", ())
        self._changed = threads.Condition()
        self._queue: deque[Call] = deque()
        self._waiting: dict[str, list[str]] = {}
        """The records of each call that is yet to be answered."""
        shared = len(plan.candidates) > 1
        self._codes: LRUCache[str, str | None] = LRUCache(_REMEMBERED_CALLS if shared else 1)
        self._answers: list[_Answer] = []
        self._bytes, self._resume_at, self._stored_at = 0, 0.0, 0.0
        self._asks = self._stores = True
        self._haste = threads.Event()
        self.thread = threads.Thread("judge-writer", self._store_all)

    def offer(self, call: Call, recorded: Recorded, made: Evaluation) -> None:
        if not recorded.cell.changed or made.reason in _GUARDED:
            return
        key, size = call_id(call.id), call.size + _WAITING_BYTES
        with self._changed:
            if key in self._waiting:
                self._waiting[key].append(call.id)
            elif key in self._codes:
                self._answered([call.id], self._codes[key])
            elif self._asks and self._bytes + size <= _QUEUE_BYTES:
                self._waiting[key], self._bytes = [call.id], self._bytes + size
                self._queue.append(call)
                self._changed.notify_all()
            elif self._asks:
                self._missed(call, Reason.DROPPED)

    def flushing(self) -> Callable[[], bool]:
        """What tells whether the changes so far are answered and stored. Asking it hurries them."""
        with self._changed:
            calls = [*self._waiting]
        answered_at = None

        def is_done() -> bool:
            nonlocal answered_at
            with self._changed:
                while calls and not (self._asks and calls[-1] in self._waiting):
                    calls.pop()
                if calls:
                    return False
                answered_at = answered_at or monotonic()
                self._haste.set()
                return not self._answers or self._stored_at > answered_at

        return is_done

    def stop_asking(self) -> None:
        """An exit waits for no judge. What it has answered can still be flushed."""
        with self._changed:
            self._asks = False
            self._changed.notify_all()

    def stop(self) -> None:
        with self._changed:
            self._asks = self._stores = False
            self._changed.notify_all()
        self._haste.set()

    def _ask_all(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or not self._asks)
                if not self._asks:
                    return
                call = self._queue.popleft()
            while self._asks and monotonic() < self._resume_at and not self._budget.is_lifted:
                threads.sleep(0.05)
            code = self._ask(call) if self._asks and not self._is_killed() else None
            with self._changed:
                self._bytes -= call.size + _WAITING_BYTES
                self._codes[call_id(call.id)] = code
                self._answered(self._waiting.pop(call_id(call.id)), code)

    def _ask(self, call: Call) -> str | None:
        if self._must_leave_money():
            self._missed(call, Reason.BUDGET_DENIED)
            return None
        evaluator, started = self._evaluator, thread_time()
        blind = call._replace(baseline=NONE, question=self._question or call.question)
        if isinstance(made := evaluator.evaluate(blind, BaseException), Request):
            answer = evaluator.ask(blind, made, BaseException)
            made = evaluator.conclude(blind, made, answer, BaseException)
        if (seconds := thread_time() - started - FREE_S) > 0 and not self._budget.is_lifted:
            self._resume_at = self._budget.charge(self, seconds, monotonic())
        if made.proposed is None:
            self._missed(call, made.reason)
            return None
        return blind.question.encode(made.proposed)

    def _must_leave_money(self) -> bool:
        """The second half of a budget is kept for the candidates that share it."""
        setup = self._recorder.setup
        own = {one.name for one in self._budgets if one.limit_micros}
        shared = {
            budget
            for plan in (setup.plans.copy().values() if own else ())
            for candidate in plan.candidates
            for budget in getattr(candidate.provider, "budgets", ())
            if budget.name in own and budget.limit_micros
        }
        try:
            return any(setup.ledger.balance(one).denial(one.limit_micros // 2) for one in shared)
        except StoreError:
            return True

    def _answered(self, record_ids: list[str], code: str | None) -> None:
        """Under the lock."""
        if code is not None and len(self._answers) < _REMEMBERED_CALLS:
            self._answers += [_Answer(id_, code, monotonic()) for id_ in record_ids]
            if len(self._answers) == len(record_ids):
                self._changed.notify_all()

    def _missed(self, call: Call, why: Reason) -> None:
        self._recorder.note(self._declared, call.workspace, NoteKind.JUDGE_MISSED, why.value)

    def _store_all(self) -> None:
        with suppress(RuntimeError):  # No thread can be started at exit.
            for _ in range(self._evaluator.policy.provider_threads):
                threads.Thread("judge", self._ask_all)
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._answers or not self._stores)
            self._haste.wait(_LINGER_S)
            self._haste.clear()
            if not self._stores:
                return
            try:
                self._store()
            except Exception as error:
                message = "cannot store the judge's answers: %s"
                self._recorder.warnings.warn("judge", message, cause(error))
                threads.sleep(_LINGER_S)

    def _store(self) -> None:
        """A record may still be on its way to the store, or may never get there."""
        began, answers, early = monotonic(), self._answers.copy(), []
        for some in chunks(answers):
            codes = {one.record_id: one.code for one in some}
            missing = store_answers(self._recorder.setup.db, self._declared.scenario, codes)
            early += [one for one in some if one.record_id in missing]
        with self._changed:
            self._answers[: len(answers)] = [one for one in early if one.at > began - _PATIENCE_S]
            self._stored_at = began
