"""A layer's configuration, resolved. It owns no thread, so it is the same after a fork."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from decision.core.clock import Clock
from decision.core.request import Provider
from decision.core.settings import Settings, suggestion
from decision.providers.registry import Providers
from decision.runtime.logs import log
from decision.runtime.metrics import Metrics
from decision.runtime.setup.forced import in_force
from decision.runtime.setup.hooks import Host
from decision.runtime.setup.plan import Definition, Plan, make_plan
from decision.store import schema
from decision.store.db.database import Database
from decision.store.ledger import Ledger


class Setup:
    def __init__(
        self,
        settings: Settings,
        providers: Mapping[str, Provider],
        metrics: Metrics,
        context: Sequence[ContextVar[Any]],
        clock: Clock,
        host: Host,
    ) -> None:
        self.forced = in_force()
        self.settings = self.forced.apply(settings)
        self.metrics, self.context, self.clock, self.host = metrics, context, clock, host
        self.kill_file = self.settings.kill_file and self.settings.kill_file.absolute()
        self.db = Database(self.settings.database_url, prepare=schema.prepare)
        self.ledger = Ledger(self.db, clock)
        self.ledger.cap = self.forced.cap
        self.providers = Providers(self.settings, providers, self.ledger, clock)
        self.plans: dict[str, Plan] = {}
        self._reported: set[str] = set()

    def add(self, definition: Definition) -> Plan:
        stand_in = self.forced.providers.get(definition.name)
        plan = make_plan(definition, self.settings, self.providers, stand_in)
        self.plans[definition.name] = plan
        return plan

    def warn_of_undeclared(self) -> None:
        configured = {*self.settings.scenarios, *self.settings.scenario_policies}
        for name in sorted(configured - {*self.plans, *self._reported}):
            self._reported.add(name)
            advice = suggestion(name, list(self.plans))
            log.warning("the scenario %r is configured, but no code declares it; %s", name, advice)
