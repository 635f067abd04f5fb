"""One scenario's calls in ACTIVE: the evaluation, then the commit, each within its deadline."""

from functools import partial
from time import monotonic
from typing import Any

from decision.core.call import Call
from decision.core.pipeline import USERS_ERRORS, Evaluation
from decision.core.request import Request
from decision.core.vocabulary import Mode, Reason
from decision.runtime import traces
from decision.runtime.evaluation.evaluator import SATURATED, TIMED_OUT, Evaluator
from decision.runtime.evaluation.records import Records
from decision.runtime.recording.outcomes import Outcomes
from decision.runtime.recording.recorder import Recorder
from decision.runtime.serving.decision import Decision
from decision.runtime.threads.pool import Pool
from decision.runtime.threads.slots import Slots
from decision.runtime.threads.waiting import Pending, Steps


class Active:
    """`baseline` is the host's own object, of which `call.baseline` is the question's reading."""

    def __init__(
        self, evaluator: Evaluator, records: Records, recorder: Recorder, pool: Pool
    ) -> None:
        self._evaluator, self._records, self._recorder = evaluator, records, recorder
        self._slots = Slots(evaluator.policy.provider_threads, pool)
        self._store_timeout_s = evaluator.policy.store_timeout_ms / 1000

    def decide(self, call: Call, baseline: Any, outcomes: Outcomes) -> Steps[Decision[Any]]:
        started, call = monotonic(), traces.in_request(call)
        try:
            made = self._evaluator.evaluate(call, USERS_ERRORS)
            if isinstance(made, Request):
                answer = yield from self._ask(call, made)
                made = self._evaluator.conclude(call, made, answer, USERS_ERRORS)
            recorded = self._records.make(call, "ACTIVE", made, monotonic() - started)
            stored = yield from self._recorder.commit(recorded, self._store_timeout_s)
        except BaseException:  # The caller was cancelled or interrupted.
            self._skip(call, Reason.DROPPED, None, baseline)
            raise
        if not stored:
            return self._skip(call, Reason.STORE_FAILED, made, baseline)
        self._recorder.writer.add_served(recorded)
        traces.served(call, self._evaluator.declared, made.reason, made)
        value = _served(made, call, baseline)
        return Decision(call.id, value, Mode.ACTIVE, made.reason, made, outcomes, call.question)

    def refuse(self, call: Call, baseline: Any) -> Decision[Any]:
        """An invalid request. The guards still run, so that a padded input gets round none."""
        call = traces.in_request(call)
        guarded = None if call.baseline is None else self._evaluator.guard(call, USERS_ERRORS)
        return self._skip(call, Reason.INVALID_REQUEST, guarded, baseline)

    def _ask(self, call: Call, request: Request) -> Steps[object]:
        pending = Pending(request.deadline)
        self._slots.submit(pending, partial(self._evaluator.ask, call, request, BaseException))
        try:
            yield pending
        finally:
            late = pending.abandon() and (SATURATED if self._slots.withdraw(pending) else TIMED_OUT)
        return late or pending.result

    def _skip(
        self, call: Call, reason: Reason, made: Evaluation | None, baseline: Any
    ) -> Decision[Any]:
        """Where nothing is recorded, only a guard's word counts."""
        self._recorder.skip(
            self._records.skipped(call.workspace, Mode.ACTIVE, reason), call.subject, call.at
        )
        made = made if made and made.reason is Reason.GUARD else None
        traces.served(call, self._evaluator.declared, reason, made)
        value = _served(made, call, baseline) if made else baseline
        return Decision(call.id, value, Mode.ACTIVE, reason)


def _served(made: Evaluation, call: Call, baseline: Any) -> Any:
    """The host's own object where the answer is the same, and one of its type where it is not."""
    return baseline if made.value == call.baseline else call.question.like(made.value, baseline)
