"""Finds providers by name: those given in code, and those that the configuration describes."""

from collections.abc import Callable, Mapping
from functools import cached_property
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from typing import TYPE_CHECKING, Any

from decision.core.clock import Clock
from decision.core.errors import ConfigError, DecisionError
from decision.core.pipeline import check_call
from decision.core.request import Provider
from decision.core.settings import Settings, suggestion
from decision.providers.services import Factory, Services

if TYPE_CHECKING:
    from decision.store.ledger import Ledger

GROUP = "decision.providers"
_RULE = EntryPoint("rule", "decision.providers.rule:create", GROUP)


class BuildError(ConfigError):
    """Already names the provider at fault, so those that were waiting for it add nothing."""


class UnknownStepError(BuildError):
    """A provider names another that is neither configured nor given."""


class Providers:
    """Builds each configured provider at once, so that a mistake in one shows at start."""

    def __init__(
        self,
        settings: Settings,
        given: Mapping[str, Provider],
        ledger: Callable[[], "Ledger"],
        clock: Clock,
        call_clock: Clock | None = None,
    ) -> None:
        for name, provider in given.items():
            if not callable(provider):
                raise ConfigError(f"providers[{name!r}] must be a callable that takes a request")
            check_call(provider, "provider(request)", 1)
        self.given = dict(given)
        self._ledger, self._clock, self._call_clock = ledger, clock, call_clock
        self.built: dict[str, Provider] = {}
        self._configured, self._building = settings.providers, list[str]()
        self._may_be_unused = any(
            one.evaluate_in != "thread"
            for policy in (settings, *settings.scenario_policies.values())
            for one in (policy, *policy.challengers)
        )
        if not settings.all_off:
            for name in settings.providers:
                self.get(name)

    @cached_property
    def _types(self) -> EntryPoints:
        return entry_points(group=GROUP)

    def _type(self, name: str) -> EntryPoint | None:
        """The default needs no search through every installed package."""
        return _RULE if name == _RULE.name else next(iter(self._types.select(name=name)), None)

    def get(self, name: str) -> Provider | None:
        """A type's own name, such as `rule`, is that type with no settings."""
        if name in self.given:
            return self.given[name]
        if name not in self.built and (name in self._configured or self._type(name)):
            written = self._written().get(name, {"type": name})
            self._building.append(name)
            try:
                self.built[name] = self._build(name, written)
            finally:
                self._building.pop()
        return self.built.get(name)

    def names(self) -> list[str]:
        return sorted({"rule", *self.given, *self._configured, *self.built})

    def _written(self) -> Mapping[str, Mapping[str, Any]]:
        if all(one.get("type") != "cascade" for one in self._configured.values()):
            return self._configured  # Most layers need not import the cascade.
        from decision.providers.cascade.settings import with_shared_budgets

        return with_shared_budgets(self._configured, self.given)

    def _step(self, name: str) -> Provider:
        place = f"providers.{self._building[-1]}.steps"
        if name in self._building:
            circle = " -> ".join([*self._building[self._building.index(name) :], name])
            raise BuildError(f"{place}: a provider cannot be its own step: {circle}")
        if (found := self.get(name)) is None:
            advice = suggestion(name, [one for one in self.names() if one not in self._building])
            raise UnknownStepError(f"{place}: unknown provider {name!r}; {advice}")
        return found

    def _build(self, name: str, written: Mapping[str, Any]) -> Provider:
        settings = dict(written)
        kind = str(settings.pop("type", ""))
        if (found := self._type(kind)) is None:
            problem = f"unknown type {kind!r}" if kind else "missing"
            advice = suggestion(kind, list(self._types.names))
            raise BuildError(f"providers.{name}.type: {problem}; {advice}")
        try:
            factory: Factory = found.load()
            lent = (self._ledger, self._clock, self._step, self._call_clock, self._may_be_unused)
            return factory(settings, Services(name, *lent))
        except BuildError:
            raise
        except (DecisionError, ImportError) as error:
            raise BuildError(f"providers.{name}: {error}") from None
