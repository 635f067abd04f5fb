"""The one object that a host builds."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from datetime import datetime
from functools import partial
from time import monotonic
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self, TypeVar

from decision.core.case import Case, Redact
from decision.core.clock import DAY_US, SYSTEM_CLOCK, Clock, to_micros
from decision.core.errors import ConfigError
from decision.core.events import Event
from decision.core.pipeline import check_call, check_hook
from decision.core.questions import Question
from decision.core.record import Record
from decision.core.request import Guard, Override, Provider
from decision.core.rewrite import Rewrite
from decision.core.settings import MAIN, Settings
from decision.core.snapshot import MAX_ID_CHARS, as_workspace
from decision.core.value import Value
from decision.core.vocabulary import DEFAULT_WORKSPACE
from decision.providers.services import Services
from decision.runtime.api.binding import Source
from decision.runtime.api.comparing import Comparer
from decision.runtime.api.scenario import Id, Scenario
from decision.runtime.api.sending import SentLayer, sent_layer
from decision.runtime.api.wrapping import Decorator
from decision.runtime.process import shutdown
from decision.runtime.process.supervisor import Supervisor
from decision.runtime.setup import forced
from decision.runtime.setup.config import Config, config_file, load_settings
from decision.runtime.setup.plan import Definition, named_challengers
from decision.runtime.setup.resolved import Hooks, Setup

# A layer in OFF loads neither the store nor the metrics, so each method imports what it needs.
if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

    from decision.rollout.report import StatedReport
    from decision.store.db.database import Database
    from decision.store.write.erasures import Erased

T = TypeVar("T")
Listener = TypeVar("Listener", bound=Callable[[Event], object])

_DEFAULT_RANGE_US = 7 * DAY_US


class DecisionLayer:
    """Building one starts no thread and opens no connection: the first call does.

    `config` is a YAML path, a mapping or `Settings`; `None` is the file that `DECISION_CONFIG`
    names, else the defaults. `section` picks a nested part of it, such as `app.decision`.
    `providers` maps names to providers. `context` lists the context variables that guards,
    providers and overrides may see. Raises `ConfigError`.
    """

    def __init__(
        self,
        config: Config = None,
        *,
        section: str | None = None,
        providers: Mapping[str, Provider] | None = None,
        registry: "CollectorRegistry | None" = None,
        context: Iterable[ContextVar[Any]] = (),
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        variables = tuple(context)
        if not all(isinstance(variable, ContextVar) for variable in variables):
            raise ConfigError("context must list ContextVar objects")
        settings, given = load_settings(config, section=section), dict(providers or {})
        self._file = None if forced.in_force().settings else config_file(config)
        new_setup = partial(Setup, settings, given, registry, variables, clock, Hooks())
        with self._naming_the_file():
            self._supervisor = Supervisor(self, new_setup)
        self._scenarios: dict[str, Scenario[Any]] = {}
        self._token = os.urandom(16).hex()

    @property
    def _setup(self) -> Setup:
        return self._supervisor.setup

    @property
    def settings(self) -> Settings:
        return self._setup.settings

    @property
    def database(self) -> "Database":
        return self._setup.db

    @property
    def services(self) -> Services:
        """The budget ledger and the clock. They work in every mode."""
        return Services("", self._setup.ledger, self._setup.clock)

    @property
    def scenarios(self) -> Mapping[str, Scenario[Any]]:
        return MappingProxyType(self._scenarios)

    def scenario(
        self,
        name: str,
        question: Question[T],
        *,
        rule: Provider | None = None,
        guard: Guard | Sequence[Guard] | None = None,
        override: Override | None = None,
        version: str | int | None = None,
        default_threshold: float | None = None,
        candidate: Callable[..., Any] | None = None,
        inline: bool = False,
        challengers: Mapping[str, Callable[..., Any]] | None = None,
        redact: Redact | None = None,
    ) -> Scenario[T]:
        """Declares a scenario. Raise `version` for a change that a hash of the code cannot see.

        `default_threshold` applies if the configuration writes no `confidence-threshold` for it.
        For `candidate` and `inline`, see `compare`. `challengers` are further candidates by name,
        each in the form of `candidate` if that is given, and else of `rule`. Where inputs are
        captured, `redact(request)` returns the facts and the evidence to store.
        """
        printable = isinstance(name, str) and name.strip() and name.isprintable()
        if not printable or len(name) > MAX_ID_CHARS:
            raise ConfigError(f"a scenario's name must be 1 to {MAX_ID_CHARS} printable characters")
        if not isinstance(question, Question):
            raise ConfigError(f"{name}: the question must be a Choice, Boolean, Score or Value")
        needs_one = inline or (isinstance(question, Value) and not self._supervisor.closed)
        if candidate is None and needs_one:
            raise ConfigError(f"{name}: give it candidate=, with the legacy function's signature")
        if candidate is not None and rule is not None:
            raise ConfigError(f"{name}: give it either candidate= or rule=")
        if redact is not None:
            check_hook(redact, "redact(request)", 1)
        others = named_challengers(challengers)
        rewrite = None
        if candidate is not None:
            rewrite = Rewrite({MAIN: candidate, **others}, question, inline)
        now_us = self._setup.clock.micros()
        definition = Definition(
            str.__str__(name), question, rule, guard, override, version, now_us, default_threshold
        )
        return self._declare(
            replace(definition, rewrite=rewrite, challengers=others, redact=redact)
        )

    def _declare(self, definition: Definition) -> Scenario[Any]:
        with self._naming_the_file():
            handle = self._supervisor.add(definition)
        self._scenarios[definition.name] = Scenario(self._supervisor, handle)
        return self._scenarios[definition.name]

    def compare(
        self,
        candidate: Callable[..., Any],
        *,
        name: str | None = None,
        question: Question[Any] | None = None,
        inline: bool = False,
        answer: Callable[[Any], Any] | None = None,
        facts: Source | Sequence[str] = None,
        evidence: Source = None,
        subject: Source = None,
        workspace: Source = None,
        unit: Source = None,
        guard: Guard | Sequence[Guard] | None = None,
        override: Override | None = None,
        version: str | int | None = None,
        challengers: Mapping[str, Callable[..., Any]] | None = None,
        redact: Redact | None = None,
    ) -> Decorator[Scenario[Any]]:
        """Decorates a legacy function, to compare it with a `candidate` of the same signature.

        It is `scenario(name, question, candidate=...)` and then `wrap`. By default the name is the
        function's, in capitals, and the question is `Value()`. With `inline` the candidate gets the
        live arguments, and runs on the caller's thread, which it then delays.
        """

        def decorate(legacy: Any) -> Any:
            own = getattr(getattr(legacy, "func", legacy), "__name__", "")
            if name is None and not own.isidentifier():
                raise ConfigError("give compare a name=, since the legacy function has none")
            asked = Value() if question is None else question
            # Checked first, so that a mistake does not use up the name.
            functions = {MAIN: candidate, **named_challengers(challengers)}
            Comparer.check(Rewrite(functions, asked, inline), legacy, answer)
            scenario = self.scenario(
                own.upper() if name is None else name,
                asked,
                candidate=candidate,
                inline=inline,
                guard=guard,
                override=override,
                version=version,
                challengers=challengers,
                redact=redact,
            )
            ids = {"evidence": evidence, "subject": subject, "workspace": workspace, "unit": unit}
            return scenario.wrap(facts=facts, answer=answer, **ids)(legacy)

        return decorate

    def on_event(self, function: Listener) -> Listener:
        """Has a function, plain or async, called with each `Event`. It can be used as a decorator.

        Of the processes that give the same function, one calls it, on a thread of its own. If it
        raises, it is called again later.
        """
        if not callable(function):
            raise ConfigError("on_event needs a function that takes an event")
        check_call(function, "on_event(event)", 1)
        self._setup.hooks.listeners.append(function)
        if process := self._supervisor.started():
            process.start_notifier()
        return function

    def ready(self, timeout: float = 10) -> bool:
        """Waits until the schema and the control state are read. `False` at the timeout."""
        self._setup.warn_of_undeclared()
        if self._supervisor.closed or self.settings.all_off or forced.in_force().is_child:
            return not self._supervisor.closed
        return self._supervisor.ready(monotonic() + timeout)

    def flush(self, timeout: float = 30) -> bool:
        """`True` once all accepted work is stored or counted as skipped; `False` at the timeout."""
        return self._supervisor.flush(timeout)

    def close(self, timeout: float = shutdown.EXIT_S) -> None:
        """Flushes and stops, within the timeout. Later calls return the baseline."""
        self._supervisor.close(timeout)

    def records(
        self,
        scenario: str | Scenario[Any],
        *,
        workspace: Id | None = DEFAULT_WORKSPACE,
        since: datetime | None = None,
        until: datetime | None = None,
        candidate: str | None = None,
    ) -> Iterator[Record]:
        """Stored records, oldest first, in constant memory. `workspace=None` is all of them.

        By default they are those of the 7 days up to `until`, or up to now. A call has one
        for each candidate that saw it, and `candidate` keeps to one's.
        """
        from decision.store.read.records import RecordFilter, iter_records

        name = _name_of(scenario)
        own = self._scenarios.get(name)
        if (db := self._store_to_read(name)) is None:
            return iter(())
        until_us = None if until is None else to_micros(until)
        week_ago_us = (until_us or self._setup.clock.micros()) - _DEFAULT_RANGE_US
        which = RecordFilter(
            scenario=name,
            workspace=None if workspace is None else as_workspace(workspace),
            since_us=week_ago_us if since is None else to_micros(since),
            until_us=until_us,
            version=None if candidate is None else self._version_of(db, name, None, candidate),
        )
        return iter_records(db, which, question=own.question if own else None)

    def cases(
        self,
        scenario: str | Scenario[Any],
        *,
        workspace: Id | None = DEFAULT_WORKSPACE,
        since: datetime | None = None,
        until: datetime | None = None,
        candidate: str | None = None,
    ) -> Iterator[Case]:
        """The captured inputs, in constant memory. `workspace=None` is all of them.

        By default they are those of every version, each with the answer of the main candidate, or
        of the one that served it. `candidate` keeps to those that it saw.
        """
        from decision.store.read.cases import CaseFilter, iter_cases

        name = _name_of(scenario)
        own = self._scenarios.get(name)
        if (db := self._store_to_read(name)) is None:
            return iter(())
        which = CaseFilter(
            scenario=name,
            now_us=self._setup.clock.micros(),
            workspace=None if workspace is None else as_workspace(workspace),
            version=None if candidate is None else self._version_of(db, name, None, candidate),
            since_us=None if since is None else to_micros(since),
            until_us=None if until is None else to_micros(until),
        )
        return iter_cases(db, which, own.question if own else None)

    def erase(
        self, *, subject: Id | None = None, unit: Id | None = None, workspace: Id | None = None
    ) -> "Erased":
        """Removes a person's cases, and takes their ids off all else, in every scenario.

        It covers all workspaces unless one is named. A workspace on its own is everyone in it.
        Calls that are still queued, here or elsewhere, are erased as they are stored. Raises
        `InputError`, and `StoreError`, after which it should be called again.
        """
        from decision.rollout.erasing import erase_person

        db = self._supervisor.caught_up("")
        return erase_person(db, subject, unit, workspace, clock=self._setup.clock)

    def report(
        self,
        scenario: str | Scenario[Any],
        *,
        workspace: Id | None = DEFAULT_WORKSPACE,
        since: datetime | None = None,
        until: datetime | None = None,
        version: str | None = None,
        candidate: str | None = None,
    ) -> "StatedReport":
        """The counts of the last 7 days, and the verdict on the whole history of a version.

        The version is by default the one declared here, or else the one last declared.
        `candidate` names a challenger instead.
        It covers what has been evaluated so far: `flush` first to include the SHADOW queue.
        """
        from decision.evidence.report import build_report
        from decision.rollout.report import stated
        from decision.store.write.counts import catch_up

        name = _name_of(scenario)
        db, own = self._supervisor.caught_up(name), self._scenarios.get(name)
        catch_up(db)
        if candidate is not None:
            version = self._version_of(db, name, version, candidate)
        elif own and own.provider and version in (None, own.version):
            version = own.evidence_version
        report = build_report(
            db,
            name,
            workspace=None if workspace is None else as_workspace(workspace),
            since=since,
            until=until,
            version=version,
            clock=self._setup.clock,
        )
        return stated(db, report, self._setup.clock)

    def _version_of(self, db: "Database", name: str, version: str | None, candidate: str) -> str:
        """The one declared here under that name, or else the one last declared."""
        from decision.store import catalog

        plan = self._setup.plans.get(name)
        for one in plan.candidates if plan and version is None else ():
            if one.provider and one.declaration.candidate_name == candidate:
                return self._setup.versions.stored(one.declaration).version
        return catalog.current(db, name, version, candidate).version

    def purge(self) -> int:
        """Applies retention now, as a running layer does by itself. Returns the records removed."""
        from decision.runtime.process.upkeep import purge_all

        self._setup.versions.declare(list(self._setup.plans.values()), renewing=True)
        return sum(purge_all(self._setup))

    def __reduce__(self) -> tuple[object, ...]:
        return SentLayer.arrive, (sent_layer(self, self._supervisor),)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _store_to_read(self, name: str) -> "Database | None":
        """`None` for a scenario of ours with no store yet: reading must not create one."""
        from decision.store import catalog

        if name in self._scenarios:
            file = self.database.file
            if not self._supervisor.started() and file is not None and not file.exists():
                return None
        db = self._supervisor.caught_up(name)
        catalog.current(db, name)  # Raises for an unknown scenario.
        return db

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            if self._file and str(error).startswith(
                ("providers.", "scenario-policies.", "database-url")
            ):
                raise ConfigError(f"{self._file}: {error}") from None
            raise


def _name_of(scenario: str | Scenario[Any]) -> str:
    return scenario.name if isinstance(scenario, Scenario) else scenario
