"""One scenario's calls in ACTIVE: the pipeline, then the commit, each within its deadline."""

from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

from decision.core.pipeline import Verdict
from decision.core.questions import Question
from decision.core.vocabulary import Mode, Reason
from decision.runtime.evaluation.evaluator import SATURATED, TIMED_OUT, Call, Evaluator
from decision.runtime.recording.outcomes import Outcomes
from decision.runtime.serving.decision import Decision
from decision.runtime.threads.slots import Slots
from decision.runtime.threads.waiting import Pending, Steps
from decision.store.rows import Entry

if TYPE_CHECKING:
    from decision.runtime.process.process import Process


class Active:
    """`legal` is the baseline as the question takes it; `baseline` is the host's own object."""

    def __init__(self, process: "Process", evaluator: Evaluator, outcomes: Outcomes) -> None:
        self._process, self._evaluator, self._outcomes = process, evaluator, outcomes
        self._slots = Slots(evaluator.policy.provider_threads, process.pool)
        self._store_timeout_s = evaluator.policy.store_timeout_ms / 1000

    def decide(self, call: Call, legal: Any, baseline: Any) -> Steps[Decision[Any]]:
        process, evaluator = self._process, self._evaluator
        id_, at, started = process.ids.new(), process.setup.clock.time(), monotonic()
        try:
            verdict = yield from self._evaluate(call, legal)
            entry = evaluator.entry(id_, at, "ACTIVE", call, legal, verdict, monotonic() - started)
            stored = yield from self._commit(entry)
        except BaseException:  # The caller was cancelled or interrupted.
            self._skip(call[3], Reason.DROPPED)
            raise
        if not stored:
            self._skip(call[3], Reason.STORE_FAILED)
            return Decision(
                id_, _guarded(verdict, call, baseline), Mode.ACTIVE, Reason.STORE_FAILED
            )
        process.setup.metrics.recorded([entry])
        value = _served(verdict.value, call[5], baseline)
        return Decision(id_, value, Mode.ACTIVE, verdict.reason, verdict, self._outcomes, call[5])

    def refuse(self, call: Call | None, workspace: str, legal: Any, baseline: Any) -> Decision[Any]:
        """An invalid request. The guards still run, so that a padded input gets round none."""
        value = baseline
        if call is not None and legal is not None:
            value = _guarded(self._evaluator.begin(call, legal, Exception)[1], call, baseline)
        self._skip(workspace, Reason.INVALID_REQUEST)
        return Decision(self._process.ids.new(), value, Mode.ACTIVE, Reason.INVALID_REQUEST)

    def _evaluate(self, call: Call, legal: Any) -> Steps[Verdict]:
        evaluator = self._evaluator
        request, verdict = evaluator.begin(call, legal, Exception)
        if verdict is not None:
            return verdict
        answer: object = evaluator.refusal()
        if answer is None and evaluator.inline:
            answer = evaluator.ask(call, request, Exception)
        elif answer is None:
            pending = Pending(request.deadline)
            self._slots.submit(pending, partial(evaluator.ask, call, request, BaseException))
            try:
                yield pending
            finally:
                if pending.abandon():
                    answer = SATURATED if self._slots.withdraw(pending) else TIMED_OUT
                else:
                    answer = pending.result
        return evaluator.conclude(call, request, answer, Exception)

    def _commit(self, entry: Entry) -> Steps[bool]:
        committer, commit = self._process.committer, Pending(monotonic() + self._store_timeout_s)
        try:
            committer.submit(commit, entry)
            yield commit
        except BaseException:
            if not commit.abandon() and commit.result:
                self._process.writer.retract(entry[0])
            raise
        finally:
            if late := commit.abandon():
                committer.withdraw(commit)
        return not late and bool(commit.result)

    def _skip(self, workspace: str, reason: Reason) -> None:
        self._process.writer.skip(self._evaluator.skipped_cell(workspace, Mode.ACTIVE, reason))


def _served(value: Any, question: Question[Any], baseline: Any) -> Any:
    """The host's own object where the answer is the same, and one of its type where it is not."""
    return baseline if value == question.accept(baseline) else question.like(value, baseline)


def _guarded(verdict: Verdict | None, call: Call, baseline: Any) -> Any:
    """What the caller gets when nothing is recorded: only a guard's word counts."""
    if verdict is not None and verdict.reason is Reason.GUARD:
        return _served(verdict.value, call[5], baseline)
    return baseline
