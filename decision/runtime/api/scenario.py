"""One judgment of the host backend."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from types import EllipsisType
from typing import Any, Generic, Self, TypeVar, overload
from uuid import UUID
from weakref import WeakSet

from decision.core.errors import ConfigError, InputError
from decision.core.questions import Question
from decision.core.record import candidate_of
from decision.core.settings import MAIN, suggestion
from decision.core.signatures import check_result
from decision.core.snapshot import InvalidRequestError, as_id, as_workspace
from decision.core.vocabulary import DEFAULT_WORKSPACE, Mode
from decision.runtime.api.binding import Source, make_binding
from decision.runtime.api.comparing import Comparer
from decision.runtime.api.sending import SentScenario, sendable, sent_scenario
from decision.runtime.api.wrapping import Decorator, Later, P, R, Wrapped, wrap
from decision.runtime.logs import Warnings, cause, log
from decision.runtime.process.handle import Handle
from decision.runtime.process.supervisor import Supervisor
from decision.runtime.recording.events import track
from decision.runtime.serving.decision import Decision
from decision.runtime.threads.waiting import run_awaiting, run_blocking
from decision.store.rows import LabelRow

T = TypeVar("T")
Id = str | int | UUID

_warnings = Warnings()


class Scenario(Generic[T]):
    """Made by `DecisionLayer.scenario`."""

    def __init__(self, supervisor: Supervisor, handle: Handle) -> None:
        self.layer: Any = supervisor.layer
        self.name = handle.plan.definition.name
        self.question: Question[T] = handle.plan.definition.question
        self._supervisor, self._handle = supervisor, handle
        self._told_of_labels, handle.scenario = False, self
        self._stand_ins: WeakSet[Any] = WeakSet()
        self._unchecked_facts = getattr(self.provider, "required_facts", ())

    @property
    def version(self) -> str:
        """The hash of the new logic, which rollouts belong to."""
        return candidate_of(self.evidence_version)

    @property
    def evidence_version(self) -> str:
        """As in records and reports: `version`, with a suffix once the legacy code was edited.

        The store gives the suffix, so it is known after `layer.ready()` or a `flush`.
        """
        return self._supervisor.setup.versions.stored(self._handle.plan.main).version

    @property
    def provider(self) -> Callable[..., Any] | None:
        """The provider that answers. `None` in OFF, and if its name is unknown."""
        return self._handle.plan.candidates[0].provider

    @property
    def candidate(self) -> Callable[..., Any] | None:
        """The function that it was given as `candidate=`."""
        rewrite = self._handle.plan.definition.rewrite
        return None if rewrite is None else rewrite.function

    @property
    def mode(self) -> Mode:
        """The mode now. ACTIVE may hold for only some units: `Decision.mode` tells for a call."""
        if self._handle.off or (intake := self._handle.current()) is None:
            return Mode.OFF
        return Mode.ACTIVE if intake.may_serve else Mode.SHADOW

    @overload
    def wrap(  # type: ignore[overload-overlap]
        self, function: Callable[P, Later[R]], /
    ) -> Wrapped[Self, P, Later[R], Later[Decision[R]]]: ...

    @overload
    def wrap(self, function: Callable[P, R], /) -> Wrapped[Self, P, R, Decision[R]]: ...

    @overload
    def wrap(
        self,
        /,
        *,
        facts: Source | Sequence[str] = None,
        evidence: Source = None,
        subject: Source = None,
        workspace: Source = None,
        unit: Source = None,
        answer: Callable[[Any], Any] | None = None,
    ) -> Decorator[Self]: ...

    def wrap(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        facts: Source | Sequence[str] = None,
        evidence: Source = None,
        subject: Source = None,
        workspace: Source = None,
        unit: Source = None,
        answer: Callable[[Any], Any] | None = None,
    ) -> Any:
        """Decorates the legacy `def`, `async def` or method, which runs exactly once per call.

        Each option is a parameter's name, or a function of the same arguments. By default the
        facts are the other arguments, by name. `answer` maps the results of the legacy function and
        of the scenario's `candidate` to answers.
        """
        ids = {"evidence": evidence, "subject": subject, "workspace": workspace, "unit": unit}

        def decorate(legacy: Any) -> Any:
            if isinstance(legacy, staticmethod | classmethod):
                return type(legacy)(decorate(legacy.__func__))
            rewrite, comparer = self._handle.plan.definition.rewrite, None
            binding = make_binding(legacy, facts, ids, self._unchecked_facts, rewrite)
            if rewrite is not None:
                comparer = Comparer(self._handle, rewrite, legacy, answer)
            elif not self._supervisor.closed:  # As for one that was pickled without its logic.
                if answer is not None:
                    raise ConfigError(f"{self.name}: answer= needs a candidate= to serve results")
                check_result(legacy, self.question)
            self._unchecked_facts = ()  # This function may have them, so later ones need not.
            options = {"facts": facts, "answer": answer, **ids}
            sources = {option: name for option, name in options.items() if isinstance(name, str)}
            return sendable(wrap(self._handle, legacy, binding, self, sources, comparer), options)

        return decorate if function is None else decorate(function)

    def decide(
        self,
        baseline: T,
        *,
        facts: object = None,
        evidence: str | None = "",
        subject: Id | None = None,
        workspace: Id | None = None,
        unit: Id | None = None,
        refs: Mapping[str, Id | None] | None = None,
        question: Question[Any] | None = None,
    ) -> Decision[T]:
        """Judges a call whose legacy answer is at hand. A failure gives a reason, never an error.

        `facts` is a mapping, a dataclass or a pydantic model. `unit` is the rollout key, by
        default the subject. `question` replaces the options for this call.
        """
        if self._handle.off or (intake := self._handle.current()) is None:
            return Decision(None, baseline, Mode.OFF)
        taken = intake.take(facts, None, evidence, subject, workspace, unit, refs, question)
        finish = intake.finish
        made = finish(taken, baseline, True)
        return made if type(made) is Decision else run_blocking(made)

    async def adecide(
        self,
        baseline: T,
        *,
        facts: object = None,
        evidence: str | None = "",
        subject: Id | None = None,
        workspace: Id | None = None,
        unit: Id | None = None,
        refs: Mapping[str, Id | None] | None = None,
        question: Question[Any] | None = None,
    ) -> Decision[T]:
        """As `decide`, without blocking the event loop."""
        if self._handle.off or (intake := self._handle.current()) is None:
            return Decision(None, baseline, Mode.OFF)
        taken = intake.take(facts, None, evidence, subject, workspace, unit, refs, question)
        finish = intake.finish
        made = finish(taken, baseline, True)
        return made if type(made) is Decision else await run_awaiting(made)

    def label(
        self,
        value: T,
        *,
        subject: Id | None = None,
        id: str | EllipsisType | None = ...,
        workspace: Id | None = DEFAULT_WORKSPACE,
        sampled: bool = False,
    ) -> None:
        """Says what was right for a decision's `id`, or for a subject's latest decision.

        It is stored in the background, and may come before the record. A later label corrects
        it. `sampled` is your word that the decision was drawn at random. Raises `InputError`,
        and `StoreError` if so many labels are waiting that this one cannot be kept.

        It does nothing for the `id` of a decision made in OFF, or in OFF by configuration.
        """
        # First, or a subject's next call could come within the same microsecond and take it.
        now_us = self._supervisor.setup.clock.micros()
        answer = self.question.accept_label(value)
        if answer is None:
            raise InputError(f"{self.name}: the label is not a legal answer to the question")
        if subject is None and id is None:
            return
        if (subject is None) == (id is None or id is ...):
            raise InputError(f"{self.name}: give a label either subject= or id=")
        tenant = as_workspace(workspace)
        try:
            by_subject, by_id = (None, as_id(id)) if subject is None else (as_id(subject), None)
        except InvalidRequestError as error:
            raise InputError(f"{self.name}: {error}") from None
        if self._handle.plan.main.mode is Mode.OFF:
            if not self._told_of_labels:
                self._told_of_labels = True
                log.warning("%s is OFF by configuration, so its labels are not stored", self.name)
            return
        recorder, code = self._supervisor.running().recorder, self.question.encode(answer)
        drawn = bool(sampled) and recorder.setup.versions.stored(self._handle.plan.main).can_draw
        row = LabelRow(self.name, tenant, by_subject, by_id, code, drawn, None, now_us)
        recorder.label(row)

    def track(self, kpi: str, value: float | Decimal = 1, *, unit: Id | None) -> None:
        """Tells of something that followed for a unit, such as a purchase.

        It is stored in the background, and never waits or raises: what cannot be kept is logged
        and counted. It does nothing in OFF by configuration.
        """
        if self._handle.plan.main.mode is Mode.OFF:
            return
        try:
            recorder = self._supervisor.running().recorder
        except Exception as error:
            _warnings.warn(self.name, "%s: an event was not stored: %s", self.name, cause(error))
        else:
            track(recorder, self._handle.plan.main, kpi, value, unit)

    def trial(self, percent: float, *, reason: str, candidate: str = MAIN) -> None:
        """Serves that share of units, at most 50%, and keeps a control group as large.

        It needs no PASS, but is refused after a FAIL or with too many lost calls.
        """
        from decision.rollout.commands import trial

        self._change(partial(trial, percent=percent, version=self._version_of(candidate)), reason)

    def rollout(
        self,
        percent: float,
        *,
        reason: str,
        force: bool = False,
        workspaces: Sequence[str] | None = None,
        skip_legacy: bool = False,
        candidate: str = MAIN,
        auto: bool = False,
    ) -> None:
        """Moves that share of units to a candidate. The others keep what they are served now.

        Going up needs a PASS against all that it displaces, or `force`. With `auto`, a ramp waits
        for that PASS and then climbs to `percent` by itself. At 100%, `skip_legacy` runs the legacy
        function only as the fallback, and in 1% of calls.
        """
        from decision.rollout.commands import rollout

        how = partial(rollout, force=force, auto=auto, skip_legacy=skip_legacy)
        version = self._version_of(candidate)
        self._change(partial(how, percent=percent, version=version, workspaces=workspaces), reason)

    def rollback(self, *, reason: str, all: bool = False, candidate: str | None = None) -> None:
        """Undoes the latest rollout or a `candidate`'s, fleet-wide: back to the champion, if any.

        With `all`, every unit gets the legacy code, and the scenario is in SHADOW.
        """
        from decision.rollout.commands import rollback

        self._change(partial(rollback, all=all, candidate=candidate), reason)

    def kill(self, *, reason: str) -> None:
        """OFF, fleet-wide, until `resume`."""
        from decision.rollout.commands import kill

        self._change(kill, reason)

    def resume(self, *, reason: str) -> None:
        """From a kill back to SHADOW. If it is not killed, nothing changes."""
        from decision.rollout.commands import NotKilledError, resume

        with suppress(NotKilledError):
            self._change(resume, reason)

    def _version_of(self, candidate: str) -> str | None:
        """A process that has the scenario OFF does not know it."""
        plan, setup = self._handle.plan, self._supervisor.setup
        if plan.main.mode is Mode.OFF:
            from decision.store import catalog

            return (
                catalog.named(setup.db, self.name, candidate).version if candidate != MAIN else None
            )
        own = {one.declaration.candidate_name: one.declaration.version for one in plan.candidates}
        if candidate not in own:
            advice = suggestion(str(candidate), list(own))
            raise InputError(f"{self.name} has no candidate {candidate!r}; {advice}")
        return own[candidate]

    def _change(self, command: Callable[..., object], reason: str) -> None:
        """This process obeys before the call returns; the others at their next poll."""
        supervisor = self._supervisor
        db = supervisor.caught_up(self.name)
        command(db, self.name, reason=reason, clock=supervisor.setup.clock)
        if process := supervisor.started():
            process.control.refresh()

    def __reduce__(self) -> tuple[object, ...]:
        return SentScenario.arrive, (sent_scenario(self, self._supervisor),)

    def __repr__(self) -> str:
        return f"Scenario({self.name!r}, version={self.version!r})"
