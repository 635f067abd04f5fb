"""Where a scenario's calls come in: the snapshot, and the choice between SHADOW and ACTIVE."""

from collections.abc import Callable, Sequence
from random import Random
from time import monotonic
from typing import Any, NamedTuple

from decision.core import threads
from decision.core.notes import NoteKind
from decision.core.pipeline import USERS_ERRORS, pass_on_stop
from decision.core.questions import Question
from decision.core.shapes import FactsShape
from decision.core.snapshot import (
    MAX_CHARS,
    NOT_FLAT,
    InvalidRequestError,
    as_facts,
    as_id,
    as_refs,
    sizeof_text,
)
from decision.core.vocabulary import DEFAULT_WORKSPACE, Mode, Reason
from decision.rollout.buckets import BUCKETS, bucketer
from decision.rollout.state import Serving
from decision.runtime import traces
from decision.runtime.recording.outcomes import Outcomes
from decision.runtime.recording.recorder import Recorder
from decision.runtime.serving.active import Active
from decision.runtime.serving.control import ControlPoller
from decision.runtime.serving.decision import Decision
from decision.runtime.serving.fanout import Fanout
from decision.runtime.serving.jobs import (
    CALL_BYTES,
    Input,
    Job,
    call_of,
    shared_call,
    unawaited,
    with_chance,
)
from decision.runtime.serving.shadow import Lane
from decision.runtime.serving.trial import Trial, Trials
from decision.runtime.setup.plan import Plan
from decision.runtime.threads.waiting import Steps

_OFF, _SHADOW, _ACTIVE = Mode  # Python 3.11 is slow to look up a member.
_NO_TEXT = ""
_blank = object.__new__
_INLINE_WAIT_S = 120
_STILL_COMPARED = 0.01
_ILLEGAL_BASELINE = InvalidRequestError("the baseline is not a legal answer to the question")


class Refused(NamedTuple):
    """A call that will leave no record. `raw` is its input as given, for ACTIVE's guards."""

    reason: Reason
    workspace: str = DEFAULT_WORKSPACE
    raw: Input | None = None
    unit: object = None
    subject: str | None = None


class Intake:
    """A call is `take`n before the legacy function runs, and given to `finish` with its answer.

    `actives` has one for each of the plan's candidates, whose index there is its place. On a
    caller's path, a function that is an attribute goes into a local: Python 3.11 calls that faster.
    """

    def __init__(
        self,
        plan: Plan,
        lane: Lane | Fanout,
        actives: Sequence[Active],
        trials: Trials,
        recorder: Recorder,
        control: ControlPoller,
        flush: Callable[[float], object],
    ) -> None:
        setup, declared, forced = recorder.setup, plan.main, plan.forced
        self.lane, self._actives, self._control = lane, actives, control
        self.trials = trials
        self.here, self._warnings = recorder.here, recorder.warnings
        self._name, self._question = declared.scenario, plan.asked
        self._outcomes = Outcomes(self._name, recorder)
        self._bucket, self._shape = bucketer(self._name), FactsShape()
        # Its own generator: drawing from the global one would change the host's seeded runs.
        self._random = Random().random
        self._now, self._numbers = setup.clock.time, recorder.ids.numbers
        self._id_of = recorder.ids.of
        self.context, self._hooks = traces.carrier(setup.context), setup.hooks
        setup.metrics.expect(self._name)
        self._forced, self._flush = forced, flush if forced.inline else None
        self._lossless, pinned = forced.lossless or forced.inline, forced.mode is not None
        self._sample_rate = max(plan.sample_rates)
        # With no room of its own, a lossless caller always looks whether to wait.
        self._pacer, self._capacity = lane.pacer, 0 if self._lossless else lane.capacity
        rolled_out = control.expects(self._name) or ""
        expected = any(one.declaration.version in rolled_out for one in plan.candidates)
        self._waits_for_control = (declared.mode is _ACTIVE or expected) and not pinned
        self._control_deadline = monotonic() + declared.policy.store_timeout_ms / 1000
        self.follow(control.servings(plan))

    @property
    def lanes(self) -> list[Lane | Fanout]:
        return [self.lane, *self.trials.lanes]

    def follow(self, servings: Sequence[Serving]) -> None:
        """`servings` has one for each candidate."""
        served = [pair for pair in enumerate(servings) if pair[1].mode is _ACTIVE]
        self.served = sorted(served, key=lambda pair: pair[1].rank)
        """The places of the candidates that are rolled out, each with its share, latest first."""
        serving = (served or [(0, servings[0])])[0][1]
        lane = self.lane
        self.off = lane.off = serving.mode is _OFF
        self.trials.follow(served, off=self.off)
        if self.off:  # Else a backlog would keep the provider at work long after a kill.
            lane.abandon(begun=False)
        elif self._control.is_fresh() or not self._control.untried:
            missed = serving.mode is _ACTIVE and not self._waits_for_control
            if missed and lane.never_on and lane.queue:
                self._tell_of_missed_rollout()
            lane.never_on = False
        self._waits_for_control &= not (self.off or self._control.is_fresh())
        self.may_serve = serving.mode is _ACTIVE or self._waits_for_control
        self.finish: Callable[[Any, Any, bool], Any]
        """Gives `Steps` to wait for, or else the `Decision`, but only where that is `wanted`."""
        self.finish = self._serve if self.may_serve else self.shadow

    def take(
        self,
        facts: Any,
        size: int | None,
        evidence: Any,
        subject: object,
        workspace: object,
        unit: object,
        refs: Any,
        question: Any,
    ) -> Input | Refused:
        """A snapshot of the call's input. With no `size`, the facts are as the host gave them."""
        if size is None:
            size = NOT_FLAT
            if type(facts) is not dict:
                try:
                    facts = {} if facts is None else as_facts(facts)
                except USERS_ERRORS as error:
                    return self.refuse(error, _id(workspace) or DEFAULT_WORKSPACE, _id(subject))
        tenant, key = DEFAULT_WORKSPACE, None
        context = None if self.context is None else self.context()
        unit = subject if unit is None else unit
        try:
            if workspace is not None:
                tenant = as_id(workspace) or tenant
            chance = self._pacer.kept
            if (chance < 1.0 or self._sample_rate < 1.0) and not (
                chance := 1.0 if self.may_serve else self._draw()
            ):
                return Refused(Reason.SAMPLED_OUT, tenant, None, unit, _id(subject))
            if subject is not None:
                key = as_id(subject) or None
            if refs is not None or self._hooks.refs is not None:
                refs = self._refs(refs)
            chars = 0
            if evidence is not _NO_TEXT:
                if type(evidence) is not str:
                    evidence = _as_evidence(evidence)
                chars = len(evidence)
                size += sizeof_text(evidence)
            asked = self._question if question is None else self._checked(question)
            if size > MAX_CHARS:
                quickly = self._shape.quickly
                facts, size = quickly(facts, chars) or self._shape.slowly(facts, evidence)
            return (facts, evidence, key, tenant, refs, asked, context, unit, chance, size)
        except USERS_ERRORS as error:
            asked = question if isinstance(question, type(self._question)) else self._question
            text = evidence if isinstance(evidence, str) else ""
            raw = (facts, text, key, tenant, None, asked, context, unit, 1.0, 0)
            return self.refuse(error, tenant, key)._replace(raw=raw, unit=unit)

    def raised(self, taken: Any, error: Exception) -> None:
        """In place of `finish`: counts a call whose legacy function raised, by class alone."""
        valid = type(taken) is tuple
        subject, workspace = taken[2:4] if valid else (taken.subject, taken.workspace)
        if self.may_serve:
            left_out = self._random() >= self._sample_rate
        else:
            left_out = not valid and taken.reason is Reason.SAMPLED_OUT
        self.lane.skip(workspace, Reason.SAMPLED_OUT if left_out else Reason.LEGACY_RAISED, subject)
        if not left_out:
            self.lane.note(workspace, NoteKind.LEGACY_ERROR, type(error).__name__)

    def goes_without_legacy(self, taken: Any) -> bool:
        """Under `skip_legacy`, whether this call is served by the candidate alone."""
        if type(taken) is not tuple or not any(one.skip_legacy for _, one in self.served):
            return False
        server = self._server(taken[3], taken[7])
        return server is not None and server[1].skip_legacy and self._random() >= _STILL_COMPARED

    def spoil(self, taken: Any, error: Exception) -> Refused:
        """Refuses a call that was taken, for its result."""
        if type(taken) is not tuple:
            return taken  # type: ignore[no-any-return]
        return self.refuse(error, taken[3], taken[2])._replace(raw=taken, unit=taken[7])

    def heavier(self, taken: Any, size: int) -> Any:
        """Adds the bytes of a result, which waits in the queue too."""
        return (*taken[:9], taken[9] + size) if type(taken) is tuple else taken

    def shadow(self, taken: Any, baseline: Any, wanted: bool) -> Decision[Any] | None:
        """Queues the call, or counts it as skipped."""
        lane = self.lane
        if type(taken) is tuple:
            try:  # As `_legal`, whose call would be a twentieth of all that SHADOW costs.
                legal = taken[5].accept(baseline)
            except Exception:
                legal = None
            if legal is None:
                taken = self.refuse(_ILLEGAL_BASELINE, taken[3], taken[2])
            elif (lane.room > 0 and len(lane.queue) < self._capacity) or self._wait_for_room():
                number, now = next(self._numbers), self._now
                lane.room -= taken[9] + CALL_BYTES
                lane.queue.append((number, now(), legal, taken, None))
                if not lane.watched:
                    lane.alert()
                if self._flush is not None:
                    self._flush(monotonic() + _INLINE_WAIT_S)
                if not wanted:
                    return None
                made = _blank(Decision)  # Calling the class would be a tenth of all.
                made._id, made.value, made.mode = number, baseline, _SHADOW
                made._outcomes, made._question = self._outcomes, taken[5]
                made.reason = made._evaluation = None
                return made
            else:
                lane.tell_of_drop(taken[3])
                taken = Refused(Reason.DROPPED, taken[3], None, None, taken[2])
        lane.skip(taken.workspace, taken.reason, taken.subject)
        if not wanted:
            return None
        return Decision(self._id_of(next(self._numbers)), baseline, _SHADOW, taken.reason)

    def _serve(self, taken: Any, baseline: Any, _: bool) -> Steps[Any]:
        """ACTIVE, if the rollout covers this call."""
        control = self._control
        if self._waits_for_control and control.untried and monotonic() < self._control_deadline:
            yield control.first_read(self._control_deadline)
        if self.off:
            return Decision(None, baseline, _OFF)
        valid = type(taken) is tuple
        workspace, given, unit = (taken[3], taken, taken[7]) if valid else taken[1:4]
        if not (self._forced.mode is not None or control.is_fresh()):
            return self._unserved(taken, baseline)
        if (trial := self.trials.current) is None:
            server = self._server(workspace, unit)
        elif (served := trial.serves(self._bucket_of(unit))) is False:
            return self._hold_out(trial, taken, baseline)
        else:
            server = trial.server if served else None
        if server is None:
            return self._unserved(taken, baseline)
        legal = given and _legal(given[5], baseline)
        given = given or (
            {},
            "",
            taken.subject,
            workspace,
            None,
            self._question,
            None,
            unit,
            1.0,
            0,
        )
        place, serving = server
        number, at, active = next(self._numbers), self._now(), self._actives[place]
        lane = self.lane
        if not valid or legal is None:
            if valid:
                self.refuse(_ILLEGAL_BASELINE)
            if type(lane) is Fanout:
                lane.skip(workspace, Reason.INVALID_REQUEST, given[2], place)
            return active.refuse(call_of(self._id_of(number), at, legal, given), baseline)
        if trial is not None:
            trial.groups.records.open(unit, workspace, at, served=True)
            active = trial.groups.active
        if type(lane) is not Fanout:
            call = call_of(self._id_of(number), at, legal, given)
            return (yield from active.decide(call, baseline, self._outcomes))
        job: Job = (number, at, unawaited(legal), given, place)
        call = shared_call(self._id_of, self._shape, place, job)._replace(baseline=legal)
        try:
            return (yield from active.decide(call, baseline, self._outcomes))
        finally:
            self._queue_for_others(lane, job, serving)

    def _unserved(self, taken: Any, baseline: Any) -> Decision[Any] | None:
        if type(taken) is tuple and (chance := self._draw()) < 1:
            if chance:
                taken = (*taken[:8], chance * taken[8], *taken[9:])
            else:
                taken = Refused(Reason.SAMPLED_OUT, taken[3], None, None, taken[2])
        return self.shadow(taken, baseline, True)

    def _hold_out(self, trial: Trial, taken: Any, baseline: Any) -> Decision[Any] | None:
        """A call of the control group: SHADOW, but never left out."""
        if type(taken) is not tuple or (legal := _legal(taken[5], baseline)) is None:
            return self.shadow(taken, baseline, True)
        place, serving = trial.server
        job: Job = (next(self._numbers), self._now(), legal, taken, place)
        queued, id_ = trial.groups.hold_out(job), self._id_of(job[0])
        if type(lane := self.lane) is Fanout:
            self._queue_for_others(lane, job, serving)
        elif self._flush is not None:
            self._flush(monotonic() + _INLINE_WAIT_S)
        if not queued:
            return Decision(id_, baseline, _SHADOW, Reason.DROPPED)
        return Decision(id_, baseline, _SHADOW, None, None, self._outcomes, taken[5])

    def _queue_for_others(self, lane: Fanout, job: Job, serving: Serving) -> None:
        """The candidates that did not serve a call get it in the background."""
        _, _, legal, given, place = job
        if serving.skip_legacy:
            job = with_chance(job, given[8] * _STILL_COMPARED)
        if not getattr(legal, "ran", True):
            lane.skip(given[3], Reason.SAMPLED_OUT, None, place)
        elif (lane.room > 0 and len(lane.queue) < self._capacity) or self._wait_for_room():
            lane.room -= given[9] + CALL_BYTES
            lane.queue.append(job)
            if not lane.watched:
                lane.alert()
            if self._flush is not None:
                self._flush(monotonic() + _INLINE_WAIT_S)
        else:
            lane.tell_of_drop(given[3])
            lane.skip(given[3], Reason.DROPPED, None, place)

    def _draw(self) -> float:
        """The chance that the call had of being kept, or 0 if it is left out."""
        chance, coin = self._sample_rate * self._pacer.kept, self._random()
        if chance <= coin < self._sample_rate:
            self.lane.thinned += 1
        return chance if coin < chance else 0

    def _tell_of_missed_rollout(self) -> None:
        message = (
            "%s: the first calls got the legacy answer, as nothing on this machine told of the "
            "rollout; to serve it from the first call, call layer.ready() at start"
        )
        self._warnings.warn(("missed", self._name), message, self._name)

    def refuse(
        self, error: BaseException, workspace: str = DEFAULT_WORKSPACE, subject: str | None = None
    ) -> Refused:
        pass_on_stop(error)
        ours = isinstance(error, InvalidRequestError)
        why = str(error) if ours else f"reading it raised {type(error).__name__}"
        if self._forced.refused:
            self._forced.refused(self._name, why)
        message = "%s: a call was skipped as INVALID_REQUEST: %s"
        self._warnings.warn(("invalid", self._name, why), message, self._name, why)
        return Refused(Reason.INVALID_REQUEST, workspace, None, None, subject)

    def _server(self, workspace: str, unit: object) -> tuple[int, Serving] | None:
        """The one of `served` that serves this unit, or `None` for the legacy code."""
        bucket = None
        for pair in self.served:
            serving = pair[1]
            if serving.workspaces is not None and workspace not in serving.workspaces:
                continue
            if serving.percent >= 100:
                return pair
            bucket = self._bucket_of(unit) if bucket is None else bucket
            if bucket < round(serving.percent * BUCKETS / 100):
                return pair
        return None

    def _bucket_of(self, unit: object) -> float:
        try:
            key = "" if unit is None else as_id(unit)
        except InvalidRequestError as error:
            message = "%s: a call was left out of the rollout: %s"
            self._warnings.warn(("unit", self._name), message, self._name, error)
            return BUCKETS
        return self._bucket(key) if key else self._random() * BUCKETS

    def _wait_for_room(self) -> bool:
        while self._lossless and self.lane.is_half_full():
            threads.sleep(0.002)
        return self._lossless

    def _refs(self, refs: Any) -> dict[str, str] | None:
        if refs is None and self._hooks.refs is not None:
            refs = self._hooks.refs()
        return None if refs is None else as_refs(refs)

    def _checked(self, question: Question[Any]) -> Question[Any]:
        if not isinstance(question, type(self._question)):
            raise InvalidRequestError(f"question= must be a {type(self._question).__name__}")
        return question


def _id(value: object) -> str | None:
    """Of a call that is refused in any case."""
    try:
        return None if value is None else as_id(value) or None
    except InvalidRequestError:
        return None


def _as_evidence(evidence: object) -> str:
    if evidence is None or isinstance(evidence, str):
        return evidence or ""
    raise InvalidRequestError(f"evidence must be a str, not {type(evidence).__name__}")


def _legal(question: Question[Any], baseline: object) -> Any:
    try:
        return question.accept(baseline)
    except Exception:
        return None
