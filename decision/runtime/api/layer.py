"""The one object that a host builds."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from functools import partial
from time import monotonic
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self, TypeVar

from prometheus_client import REGISTRY, CollectorRegistry

from decision.core.clock import DAY_US, SYSTEM_CLOCK, Clock, to_micros
from decision.core.errors import ConfigError, DecisionError
from decision.core.questions import Question
from decision.core.record import Record
from decision.core.request import Guard, Override, Provider
from decision.core.settings import Settings
from decision.core.snapshot import MAX_ID_CHARS, as_workspace
from decision.core.vocabulary import DEFAULT_WORKSPACE
from decision.providers.services import Services
from decision.runtime.api.scenario import Id, Scenario
from decision.runtime.metrics import metrics_in
from decision.runtime.process import shutdown
from decision.runtime.process.periodic import purge_all
from decision.runtime.process.process import Process
from decision.runtime.setup import forced
from decision.runtime.setup.config import Config, config_file, load_settings
from decision.runtime.setup.hooks import Host
from decision.runtime.setup.plan import Definition, Plan
from decision.runtime.setup.resolved import Setup
from decision.store import catalog
from decision.store.db.database import Database
from decision.store.read.records import RecordFilter, iter_records

if TYPE_CHECKING:
    from decision.evidence.model import Report

T = TypeVar("T")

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
        registry: CollectorRegistry | None = None,
        context: Iterable[ContextVar[Any]] = (),
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        variables = tuple(context)
        if not all(isinstance(variable, ContextVar) for variable in variables):
            raise ConfigError("context must list ContextVar objects")
        settings, given = load_settings(config, section=section), dict(providers or {})
        metrics = metrics_in(REGISTRY if registry is None else registry)
        self._file = None if forced.in_force().settings else config_file(config)
        self._new_setup = partial(Setup, settings, given, metrics, variables, clock, Host())
        with self._naming_the_file():
            self._setup = self._new_setup()
        self._scenarios: dict[str, Scenario[Any]] = {}
        self._process: Process | None = None
        self._locks: dict[int, threading.RLock] = {}
        self._closed = False
        forced.followers.add(self)

    @property
    def settings(self) -> Settings:
        return self._setup.settings

    @property
    def database(self) -> Database:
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
    ) -> Scenario[T]:
        """Declares a scenario. Raise `version` for a change that a hash of the code cannot see.

        `default_threshold` applies if the configuration writes no `confidence-threshold` for it.
        """
        if not (
            isinstance(name, str)
            and name.strip()
            and name.isprintable()
            and len(name) <= MAX_ID_CHARS
        ):
            raise ConfigError(f"a scenario's name must be 1 to {MAX_ID_CHARS} printable characters")
        if not isinstance(question, Question):
            raise ConfigError(f"{name}: the question must be a Choice, a Boolean or a Score")
        now_us = self._setup.clock.micros()
        definition = Definition(
            str.__str__(name), question, rule, guard, override, version, now_us, default_threshold
        )
        with self._lock(), self._naming_the_file():
            if name in self._scenarios:
                raise ConfigError(f"the scenario {name!r} is declared twice on one layer")
            scenario = self._scenarios[name] = Scenario(
                self, definition, self._setup.add(definition)
            )
            scenario._off |= self._closed
        if process := self._started():
            process.chores.announce()
        return scenario

    def ready(self, timeout: float = 10) -> bool:
        """Waits until the schema and the control state are read. `False` at the timeout."""
        self._setup.warn_of_undeclared()
        if self._closed or self.settings.all_off:
            return not self._closed
        return self._running().ready(monotonic() + timeout)

    def flush(self, timeout: float = 30) -> bool:
        """`True` once all accepted work is stored or counted as skipped; `False` at the timeout."""
        process = self._started()
        return process is None or process.flush(monotonic() + timeout)

    def close(self, timeout: float = shutdown.EXIT_S) -> None:
        """Flushes and stops, within the timeout. Later calls return the baseline."""
        self._closed = True
        forced.followers.discard(self)
        if self._started():
            self._setup.warn_of_undeclared()
        self._stop(timeout)

    def records(
        self,
        scenario: str | Scenario[Any],
        *,
        workspace: Id | None = DEFAULT_WORKSPACE,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> Iterator[Record]:
        """Stored records, oldest first, in constant memory. `workspace=None` is all of them.

        By default they are those of the 7 days up to `until`, or up to now.
        """
        name = _name_of(scenario)
        own = self._scenarios.get(name)
        if own and not self._started() and self.database.file and not self.database.file.exists():
            return iter(())
        db = self._caught_up(name)
        catalog.current(db, name)
        until_us = None if until is None else to_micros(until)
        week_ago_us = (until_us or self._setup.clock.micros()) - _DEFAULT_RANGE_US
        which = RecordFilter(
            scenario=name,
            workspace=None if workspace is None else as_workspace(workspace),
            since_us=week_ago_us if since is None else to_micros(since),
            until_us=until_us,
        )
        return iter_records(db, which, question=own.question if own else None)

    def report(
        self,
        scenario: str | Scenario[Any],
        *,
        workspace: Id | None = DEFAULT_WORKSPACE,
        since: datetime | None = None,
        until: datetime | None = None,
        version: str | None = None,
    ) -> "Report":
        """The counts of the last 7 days, and the verdict on the whole history of a version.

        The version is by default the one declared here, or else the one last declared.
        It covers what has been evaluated so far: `flush` first to include the SHADOW queue.
        """
        from decision.evidence.report import build_report

        name = _name_of(scenario)
        if version is None and name in self._scenarios and self._scenarios[name].provider:
            version = self._scenarios[name].version
        return build_report(
            self._caught_up(name),
            name,
            workspace=None if workspace is None else as_workspace(workspace),
            since=since,
            until=until,
            version=version,
            clock=self._setup.clock,
        )

    def purge(self) -> int:
        """Applies retention now, as a running layer does by itself. Returns the records removed."""
        self._declare(list(self._setup.plans.values()))
        return sum(purge_all(self._setup))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _lock(self) -> threading.RLock:
        """One for each process, since a fork may copy a lock that is held."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def _started(self) -> Process | None:
        process = self._process
        return process if process is not None and process.pid == os.getpid() else None

    def _running(self) -> Process:
        if process := self._started():
            return process
        with self._lock():
            if self._closed:
                raise DecisionError("the layer is closed")
            if (process := self._started()) is None:
                process = Process(self._setup, self._running)
                process.start()
                self._process = process
                shutdown.watch(self)
            return process

    def _stop(self, timeout: float) -> None:
        with self._lock():
            process, self._process = self._started(), None
            for scenario in self._scenarios.values():
                scenario._off = True
        shutdown.forget(self)
        if process is not None:
            process.close(monotonic() + timeout)
        self._setup.db.close()

    def _pause(self, timeout: float) -> None:
        """Flushes and ends the threads. The next call starts new ones, as it does after a fork."""
        with self._lock():
            process, self._process = self._started(), None
            for scenario in self._scenarios.values():
                scenario._intake = None
        if process is not None:
            process.close(monotonic() + timeout, providers=False)
            process.pid = 0  # Its decisions take their outcomes to the next one.
        self._setup.db.close()

    def _rebuild(self) -> None:
        """Takes on the settings that `forced.forced` has put in force, or taken back."""
        self._stop(shutdown.EXIT_S)
        self._setup = self._new_setup()
        for scenario in self._scenarios.values():
            scenario._use(self._setup.add(scenario._definition))

    def _caught_up(self, name: str) -> Database:
        """The store, holding what this process has handed to its writer, such as labels."""
        plan = self._setup.plans.get(name)
        if process := self._started():
            process.register()
            process.writer.sync(monotonic() + 10)
        elif plan is not None:
            known = catalog.versions(self.database, name)
            # Reading alone must not make this the version last declared.
            if not known or (plan.provider and plan.declaration.version not in known):
                self._declare([plan])
        return self.database

    def _declare(self, plans: Sequence[Plan]) -> None:
        if plans:
            declared = [(plan.declaration, plan.declared_us) for plan in plans]
            catalog.declare(self.database, declared, self._setup.clock.micros())

    def _refresh_control(self) -> None:
        if process := self._started():
            process.follower.refresh()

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
