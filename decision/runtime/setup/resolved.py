"""A layer's configuration, resolved."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeVar

from decision.core.clock import Clock
from decision.core.errors import ConfigError, missing_extra
from decision.core.events import Event
from decision.core.request import Provider
from decision.core.settings import Settings, suggestion
from decision.core.vocabulary import Mode
from decision.providers.registry import Providers
from decision.runtime.logs import log
from decision.runtime.setup.forced import in_force
from decision.runtime.setup.plan import Candidate, Definition, Plan, make_candidates, make_judge

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

    from decision.runtime.metrics import Metrics
    from decision.runtime.setup.versions import Versions
    from decision.store.db.database import Database
    from decision.store.ledger import Ledger


T = TypeVar("T")


class Parcel(NamedTuple):
    """A batch of calls in a broker. `code` is the hash of what must evaluate them."""

    id: str
    scenario: str
    code: str
    first_id: str
    last_id: str
    lines: str


class Broker(Protocol):
    def connect(self) -> None: ...

    def send(self, parcel: Parcel, expiry_s: float, longest_s: float) -> None:
        """`longest_s` is the most that a worker may need for it."""

    def close(self) -> None: ...


@dataclass(slots=True)
class Hooks:
    """What a framework knows, filled in by `decision.contrib`. They run on the caller's thread."""

    refs: Callable[[], Mapping[str, object] | None] | None = None
    """The refs of a call that gives none."""

    session: Callable[[object], object] | None = None
    """From what `applied` was given, perhaps `None`, to the transaction to follow."""

    starting: Callable[[], None] = lambda: None
    """Called before the layer's threads are looked for, and started."""

    may_be_idle: bool = False
    """This process may only import the host's code, so `ready` does not announce it as deployed."""

    broker: Callable[[str], Broker] | None = None
    """From a queue's name to a way into it, for one of the layer's threads."""

    listeners: list[Callable[[Event], object]] = field(default_factory=list)
    """What `on_event` was given. These alone run on threads of the layer's."""


class _Loaded(Generic[T]):
    """Stands for an attribute until `Setup.load` has set it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, setup: "Setup", owner: type) -> T:
        setup.load()
        loaded: T = vars(setup)[self._name]
        return loaded


class Setup:
    """Unless it `records`, `db`, `ledger`, `versions` and `metrics` load when asked for."""

    db: "_Loaded[Database]" = _Loaded()
    ledger: "_Loaded[Ledger]" = _Loaded()
    versions: "_Loaded[Versions]" = _Loaded()
    metrics: "_Loaded[Metrics]" = _Loaded()

    def __init__(
        self,
        settings: Settings,
        providers: Mapping[str, Provider],
        registry: "CollectorRegistry | None",
        context: Sequence[ContextVar[Any]],
        clock: Clock,
        hooks: Hooks,
    ) -> None:
        self._forced = in_force()
        self.settings = self._forced.apply(settings)
        self.own_database_url = (self._forced.settings or settings).database_url
        """The one that is configured, whatever store is `Forced` on it."""
        if self.settings.notify and not self.settings.all_off and not find_spec("apprise"):
            raise missing_extra("notify", "notify")
        self._registry, self.context, self.clock, self.hooks = registry, context, clock, hooks
        self.kill_file = self.settings.kill_file and self.settings.kill_file.absolute()
        self._folder = ""
        with suppress(OSError):
            self._folder = os.getcwd()
        self.records = not (self.settings.all_off or self._forced.is_child)
        """Whether calls in this process may reach the store."""
        if self.records:
            self.load()
        call_clock = self._forced.call_clock
        self.providers = Providers(self.settings, providers, lambda: self.ledger, clock, call_clock)
        self.plans: dict[str, Plan] = {}
        self.changes: list[str] = []
        """A scenario's name for each time that it was added, or wrapped another function."""
        self._reported: set[str] = set()
        self.cold: set[tuple[str, str]] = set()
        """The scenarios and versions of the candidates that have a model yet to load."""

    def load(self) -> None:
        from prometheus_client import REGISTRY

        from decision.runtime.metrics import metrics_in
        from decision.runtime.setup.versions import Versions
        from decision.store import schema
        from decision.store.db.database import Database
        from decision.store.ledger import Ledger

        # Of two threads that get here at once, both keep what the first one made.
        keep, clock = vars(self).setdefault, self.clock
        keep("metrics", metrics_in(REGISTRY if self._registry is None else self._registry))
        url = self.settings.database_url
        db = keep("db", Database(url, schema.prepare, clock, self._folder, frugal=True))
        keep("versions", Versions(db, clock))
        ledger = Ledger(db, clock)
        ledger.cap = self._forced.cap
        keep("ledger", ledger)

    def close(self) -> None:
        if "db" in vars(self):
            self.db.close()

    @property
    def notifies(self) -> bool:
        """A replay or a test tells nobody."""
        is_real = self._forced.database_url is None
        return is_real and bool(self.settings.notify or self.hooks.listeners)

    def add(self, definition: Definition) -> Plan:
        stand_in = self._forced.providers.get(definition.name)
        candidates = make_candidates(definition, self.settings, self.providers, stand_in)
        judge = make_judge(definition, candidates[0].declaration, self.settings, self.providers)
        plan = Plan(definition, candidates, self._forced, judge)
        self._check_places(plan)
        for one in candidates:
            if hasattr(one.provider, "warm_up"):
                self.cold.add((definition.name, one.declaration.version))
                if self._runs_here(plan, one):
                    self.warm_up(one)
        self.plans[definition.name] = plan
        for own in (one.declaration for one in candidates if one.provider and self.records):
            self.metrics.names[own.scenario, own.version] = own.candidate_name
        self.changes.append(definition.name)
        return plan

    def warm_up(self, candidate: Candidate) -> None:
        """Loads its model, if that is yet to be done. It may be slow, and raise anything."""
        provider: Any = candidate.provider
        if (key := (candidate.declaration.scenario, candidate.declaration.version)) in self.cold:
            provider.warm_up()
            self.cold.discard(key)

    def _runs_here(self, plan: Plan, candidate: Candidate) -> bool:
        from decision.store.control import expected_rollouts

        own = candidate.declaration
        return self.records and (
            plan.evaluates_in(candidate) == "thread"
            or own.mode is Mode.ACTIVE
            or own.version in (expected_rollouts(self.db)(own.scenario) or "")
        )

    def _check_places(self, plan: Plan) -> None:
        name, rewrite = plan.main.scenario, plan.definition.rewrite
        places = set(map(plan.evaluates_in, plan.candidates))
        if rewrite is not None and rewrite.inline and places != {"thread"}:
            raise ConfigError(
                f"{name}: inline=True runs the candidate on the caller's thread; leave that out, "
                f"or write evaluate-in: thread under scenario-policies.{name}"
            )
        if "celery" in places and self.hooks.broker is None:
            raise ConfigError(
                f"{name}: evaluate-in: celery needs the host's Celery app; before declaring the "
                "scenario, call use_celery(layer, app) from decision.contrib.celery"
            )
        plan.note_origin(needed=not plan.definition.origins)

    def warn_of_undeclared(self) -> None:
        configured = {*self.settings.scenarios, *self.settings.scenario_policies}
        for name in sorted(configured - {*self.plans, *self._reported}):
            self._reported.add(name)
            advice = suggestion(name, list(self.plans))
            log.warning("the scenario %r is configured, but no code declares it; %s", name, advice)
