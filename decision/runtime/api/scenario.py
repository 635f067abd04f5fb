"""One judgment of the host backend."""

from collections.abc import Callable, Mapping, Sequence
from time import monotonic
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload
from uuid import UUID

from decision.core.errors import InputError, StoreError
from decision.core.questions import Question
from decision.core.snapshot import NOT_FLAT, InvalidRequestError, as_facts, as_id, as_workspace
from decision.core.vocabulary import DEFAULT_WORKSPACE, Mode
from decision.runtime.api.binding import Source, make_binder
from decision.runtime.api.wrapping import Decorator, Later, P, R, Wrapped, wrap
from decision.runtime.logs import cause, log
from decision.runtime.recording.writer import HELD
from decision.runtime.serving.decision import Decision
from decision.runtime.serving.intake import Intake, Taken
from decision.runtime.setup.plan import Definition, Plan
from decision.runtime.threads.waiting import on_event_loop, run_awaiting, run_blocking
from decision.store.rows import LabelRow

if TYPE_CHECKING:
    from decision.runtime.api.layer import DecisionLayer

T = TypeVar("T")
Id = str | int | UUID

_LABEL_WAIT_S = 30


class Scenario(Generic[T]):
    """Made by `DecisionLayer.scenario`."""

    def __init__(self, layer: "DecisionLayer", definition: Definition, plan: Plan) -> None:
        self.layer = layer
        self.name = definition.name
        self.question: Question[T] = definition.question
        self._definition = definition
        self._told_of_labels = False
        self._use(plan)

    @property
    def version(self) -> str:
        """The hash that evidence and rollouts belong to."""
        return self._plan.declaration.version

    @property
    def provider(self) -> Callable[..., Any] | None:
        """The provider that answers. `None` in OFF, and if its name is unknown."""
        return self._plan.provider

    @property
    def mode(self) -> Mode:
        """The mode now. ACTIVE may hold for only some units: `Decision.mode` tells for a call."""
        intake = self._intake
        if self._off or intake is None or not intake.here[0]:
            intake = self._attach()
        if intake is None:
            return Mode.OFF
        return Mode.ACTIVE if intake.may_serve else intake.serving.mode

    @overload
    def wrap(  # type: ignore[overload-overlap]
        self, function: Callable[P, Later[R]], /
    ) -> Wrapped[P, Later[R], Later[Decision[R]]]: ...

    @overload
    def wrap(self, function: Callable[P, R], /) -> Wrapped[P, R, Decision[R]]: ...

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
    ) -> Decorator: ...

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
    ) -> Any:
        """Decorates the legacy `def`, `async def` or method, which runs exactly once per call.

        Each option is a parameter's name, or a function of the same arguments. By default the
        facts are the other arguments, by name.
        """
        ids = {"evidence": evidence, "subject": subject, "workspace": workspace, "unit": unit}

        def decorate(legacy: Any) -> Any:
            if isinstance(legacy, staticmethod | classmethod):
                return type(legacy)(decorate(legacy.__func__))
            return wrap(self, legacy, make_binder(legacy, facts, ids))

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
        begun = (
            None if self._off else self._take(facts, evidence, subject, workspace, refs, question)
        )
        if begun is None:
            return Decision(None, baseline, Mode.OFF)
        intake, taken = begun
        if intake.may_serve:
            return run_blocking(intake.serve(taken, baseline, subject if unit is None else unit))
        return intake.shadow_decision(taken, baseline)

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
        begun = (
            None if self._off else self._take(facts, evidence, subject, workspace, refs, question)
        )
        if begun is None:
            return Decision(None, baseline, Mode.OFF)
        intake, taken = begun
        if intake.may_serve:
            key = subject if unit is None else unit
            return await run_awaiting(intake.serve(taken, baseline, key))
        return intake.shadow_decision(taken, baseline)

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
        if self._configured_off:
            if not self._told_of_labels:
                self._told_of_labels = True
                log.warning("%s is OFF by configuration, so its labels are not stored", self.name)
            return
        process = self.layer._running()
        writer, now_us = process.writer, process.setup.clock.micros()
        # A bulk job is slowed to the store's pace. No request waits for a store that is away.
        if writer.labels_held >= HELD and not writer.failing and not on_event_loop():
            writer.sync(monotonic() + _LABEL_WAIT_S)
        code = self.question.encode(answer)
        row = LabelRow(self.name, tenant, by_subject, by_id, code, bool(sampled), None, now_us)
        if not writer.add_label(row):
            raise StoreError(
                f"{self.name}: too many labels are waiting for the database; try again"
            )

    def rollout(
        self,
        percent: float,
        *,
        reason: str,
        force: bool = False,
        workspaces: Sequence[str] | None = None,
    ) -> None:
        """Serves this version to that share of units. Going up needs a PASS, or `force`."""
        version = None if self._configured_off else self.version
        options = {"force": force, "version": version, "workspaces": workspaces}
        self._command("rollout", percent, reason=reason, **options)

    def rollback(self, *, reason: str) -> None:
        """Back to SHADOW, fleet-wide."""
        self._command("rollback", reason=reason)

    def kill(self, *, reason: str) -> None:
        """OFF, fleet-wide, until `resume`."""
        self._command("kill", reason=reason)

    def resume(self, *, reason: str) -> None:
        """From a kill back to SHADOW."""
        self._command("resume", reason=reason)

    def _command(self, name: str, *arguments: object, **options: object) -> None:
        """This process obeys before the call returns; the others at their next poll."""
        from decision.rollout import commands

        db, command = self.layer._caught_up(self.name), getattr(commands, name)
        command(db, self.name, *arguments, clock=self.layer.services.clock, **options)
        self.layer._refresh_control()

    def _use(self, plan: Plan) -> None:
        self._plan = plan
        self._intake: Intake | None = None
        self._off = self._configured_off = plan.declaration.mode is Mode.OFF

    def _attach(self) -> Intake | None:
        """The first call in each process starts the layer's threads."""
        if self._off:
            return None
        try:
            self._intake = self.layer._running().intake(self.name)
        except Exception as error:
            self._off = True
            log.error("%s is OFF, since the layer could not start: %s", self.name, cause(error))
            return None
        return self._intake

    def _take(
        self,
        facts: object,
        evidence: object,
        subject: object,
        workspace: object,
        refs: Mapping[str, object] | None,
        question: Question[Any] | None,
    ) -> tuple[Intake, Taken] | None:
        intake = self._intake
        if intake is None or not intake.here[0]:
            intake = self._attach()
        if intake is None or intake.off or self._definition.inside.get():
            return None
        try:
            own = facts.copy() if type(facts) is dict else {} if facts is None else as_facts(facts)
        except Exception as error:
            return intake, intake.refuse(error)
        return intake, intake.take(own, evidence, subject, workspace, NOT_FLAT, refs, question)

    def __repr__(self) -> str:
        return f"Scenario({self.name!r}, version={self.version!r})"
