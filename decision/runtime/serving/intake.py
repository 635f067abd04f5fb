"""Where a scenario's calls come in: the snapshot, the choice of mode, and the SHADOW queue."""

from collections.abc import Mapping
from contextvars import Context
from random import Random
from time import monotonic, sleep
from typing import TYPE_CHECKING, Any, NamedTuple

from decision.core.questions import Question
from decision.core.snapshot import (
    MAX_CHARS,
    NOT_FLAT,
    Facts,
    InvalidRequestError,
    as_id,
    as_refs,
    by_name,
    snapshot,
)
from decision.core.vocabulary import DEFAULT_WORKSPACE, Mode, Reason
from decision.rollout.buckets import BUCKETS, bucketer
from decision.rollout.state import Serving
from decision.runtime.evaluation.evaluator import Call, Evaluator
from decision.runtime.fork_check import fork_check
from decision.runtime.recording.outcomes import Outcomes
from decision.runtime.serving.active import Active
from decision.runtime.serving.decision import Decision
from decision.runtime.serving.shadow import Lane
from decision.runtime.setup.plan import Plan
from decision.runtime.threads.waiting import Steps

if TYPE_CHECKING:
    from decision.runtime.process.process import Process

_SHADOW = Mode.SHADOW  # Python 3.11 is slow to look up a member.
_INLINE_WAIT_S = 120
_ILLEGAL_BASELINE = "the baseline is not a legal answer to the question"


class Refused(NamedTuple):
    """A call that will leave no record. `raw` is its input as given, for ACTIVE's guards."""

    reason: Reason
    workspace: str = DEFAULT_WORKSPACE
    raw: Call | None = None


Taken = Call | Refused


class Intake:
    def __init__(self, process: "Process", plan: Plan, evaluator: Evaluator) -> None:
        setup, declared = process.setup, plan.declaration
        self.here = fork_check(process.pid)
        self.lane = Lane(
            evaluator, process.ids, process.pool, process.writer, process.dispatcher.watch
        )
        self._process, self._evaluator = process, evaluator
        self._name, self._question = declared.scenario, declared.question
        self._outcomes = Outcomes(self._name, process)
        self._active = Active(process, evaluator, self._outcomes)
        self._bucket = bucketer(self._name)
        # Its own generator: drawing from the global one would change the host's seeded runs.
        self._random = Random().random
        self._now, self._next_number = setup.clock.time, process.ids.next_number
        self._id_of = process.ids.of
        self._context, self._host = setup.context, setup.host
        setup.metrics.expect(self._name)
        self._inline = setup.forced.inline
        self._lossless = setup.forced.lossless or self._inline
        self._sample_rate = 1.0 if setup.forced.lossless else declared.policy.sample_rate
        self._pinned = setup.forced.mode is not None
        self._waits_for_control = declared.mode is Mode.ACTIVE and not self._pinned
        self._control_deadline = monotonic() + declared.policy.store_timeout_ms / 1000
        self.follow(process.serving(plan))

    def follow(self, serving: Serving) -> None:
        self.serving = serving
        self.off = serving.mode is Mode.OFF
        if self.off:  # Else a backlog would keep the provider at work long after a kill.
            self.lane.abandon(begun=False)
        self._waits_for_control &= not (self.off or self._process.follower.is_fresh())
        self.may_serve = serving.mode is Mode.ACTIVE or self._waits_for_control
        """While false, calls go straight to `shadow`; else to `serve`, which may have to wait."""

    def take(
        self,
        facts: Facts,
        evidence: Any,
        subject: Any,
        workspace: Any,
        size: int = NOT_FLAT,
        refs: Mapping[str, object] | None = None,
        question: Question[Any] | None = None,
    ) -> Taken:
        """A snapshot of the call's input. The caller gives up `facts`.

        `size` is that of `flat_size_source`, where the caller has worked it out.
        """
        tenant, key, ids = DEFAULT_WORKSPACE, None, None
        context = self._chosen_context() if self._context else None
        try:
            if workspace is not None:
                tenant = as_id(workspace) or tenant
            if (
                self._sample_rate < 1.0
                and not self.may_serve
                and self._random() >= self._sample_rate
            ):
                return Refused(Reason.SAMPLED_OUT, tenant)
            if subject is not None:
                key = as_id(subject) or None
            if refs is None and self._host.refs is not None:
                refs = self._host.refs()
            if refs is not None:
                ids = as_refs(refs)
            if type(evidence) is not str:
                evidence = _as_evidence(evidence)
            asked = self._question if question is None else self._checked(question)
            if size + len(evidence) > MAX_CHARS:
                facts = snapshot(by_name(facts), evidence)
            return (facts, evidence, key, tenant, ids, asked, context)
        except Exception as error:
            asked = question if isinstance(question, type(self._question)) else self._question
            text = evidence if isinstance(evidence, str) else ""
            return self.refuse(error, tenant, (facts, text, key, tenant, None, asked, context))

    def refuse(
        self, error: Exception, workspace: str = DEFAULT_WORKSPACE, raw: Call | None = None
    ) -> Refused:
        why = (
            str(error)
            if isinstance(error, InvalidRequestError)
            else f"reading it raised {type(error).__name__}"
        )
        if refused := self._process.setup.forced.refused:
            refused(self._name, why)
        self._process.warnings.warn(
            ("invalid", self._name, why),
            "%s: a call was skipped as INVALID_REQUEST: %s",
            self._name,
            why,
        )
        return Refused(Reason.INVALID_REQUEST, workspace, raw)

    def shadow(self, taken: Any, baseline: object) -> int | Reason:
        """Queues the call and gives its number, or counts it as skipped and gives the reason."""
        if type(taken) is tuple:
            try:
                legal = taken[5].accept(baseline)
            except Exception:
                legal = None
            lane = self.lane
            if legal is None:
                taken = self.refuse(InvalidRequestError(_ILLEGAL_BASELINE), taken[3])
            elif len(lane.queue) < lane.capacity or self._wait_for_room():
                number = self._next_number()
                lane.queue.append((number, self._now(), taken, legal))
                if not lane.watched:
                    lane.alert()
                if self._inline:
                    self._process.flush(monotonic() + _INLINE_WAIT_S)
                return number
            else:
                taken = Refused(Reason.DROPPED, taken[3])
        reason: Reason = taken.reason
        self._process.writer.skip(self._evaluator.skipped_cell(taken.workspace, _SHADOW, reason))
        return reason

    def shadow_decision(self, taken: Any, baseline: Any) -> Decision[Any]:
        result = self.shadow(taken, baseline)
        if type(result) is int:
            return Decision(
                self._id_of(result), baseline, _SHADOW, None, None, self._outcomes, taken[5]
            )
        return Decision(self._process.ids.new(), baseline, _SHADOW, Reason(str(result)))

    def serve(self, taken: Taken, baseline: Any, unit: object) -> Steps[Decision[Any]]:
        """ACTIVE, if the rollout covers this call. Otherwise as `shadow_decision`."""
        follower = self._process.follower
        if self._waits_for_control and follower.untried and monotonic() < self._control_deadline:
            yield follower.first_read(self._control_deadline)
        serving = self.serving
        if serving.mode is Mode.OFF:
            return Decision(None, baseline, Mode.OFF)
        call, workspace = (
            (taken.raw, taken.workspace) if isinstance(taken, Refused) else (taken, taken[3])
        )
        if not (self._covers(serving, workspace, unit) and (self._pinned or follower.is_fresh())):
            if call is taken and self._random() >= self._sample_rate:
                taken = Refused(Reason.SAMPLED_OUT, workspace)
            return self.shadow_decision(taken, baseline)
        legal = None if call is None else _legal(call[5], baseline)
        if call is not None and call is taken:
            if legal is not None:
                return (yield from self._active.decide(call, legal, baseline))
            self.refuse(InvalidRequestError(_ILLEGAL_BASELINE))
        return self._active.refuse(call, workspace, legal, baseline)

    def _covers(self, serving: Serving, workspace: str, unit: object) -> bool:
        if serving.mode is not Mode.ACTIVE:
            return False
        if serving.workspaces is not None and workspace not in serving.workspaces:
            return False
        if serving.percent >= 100:
            return True
        try:
            key = "" if unit is None else as_id(unit)
        except InvalidRequestError as error:
            self._process.warnings.warn(
                ("unit", self._name),
                "%s: a call was left out of the rollout: %s",
                self._name,
                error,
            )
            return False
        bucket = self._bucket(key) if key else self._random() * BUCKETS
        return bucket < round(serving.percent * BUCKETS / 100)

    def _wait_for_room(self) -> bool:
        while self._lossless and len(self.lane.queue) * 2 > self.lane.capacity:
            sleep(0.002)
        return self._lossless

    def _checked(self, question: Question[Any]) -> Question[Any]:
        if not isinstance(question, type(self._question)):
            raise InvalidRequestError(f"question= must be a {type(self._question).__name__}")
        return question

    def _chosen_context(self) -> Context:
        context, unset = Context(), object()
        for variable in self._context:
            if (value := variable.get(unset)) is not unset:
                context.run(variable.set, value)
        return context


def _as_evidence(evidence: object) -> str:
    if evidence is None or isinstance(evidence, str):
        return evidence or ""
    raise InvalidRequestError(f"evidence must be a str, not {type(evidence).__name__}")


def _legal(question: Question[Any], baseline: object) -> Any:
    try:
        return question.accept(baseline)
    except Exception:
        return None
