"""A cascade's settings, and the budget that it shares out to its steps."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any

from pydantic import Field, field_validator, model_validator

from decision.core.errors import ConfigError
from decision.core.request import Provider
from decision.core.settings import Section, Share, Whole, validated
from decision.providers.names import NAME_ADVICE, is_name

MAX_STEPS = 8


class StepSettings(Section):
    provider: str
    confidence_threshold: Share = 0.0
    timeout_ms: Annotated[Whole, Field(ge=1)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _suggest_for_unknown_keys(cls, data: object) -> object:
        if isinstance(data, str):
            return {"provider": data}
        return super()._suggest_for_unknown_keys(data)  # type: ignore[operator]

    @field_validator("provider")
    @classmethod
    def _stored_as_it_is(cls, name: str) -> str:
        if not is_name(name):
            raise ValueError(f"a step's name {NAME_ADVICE}")
        return name


class CascadeSettings(Section):
    steps: tuple[Any, ...]
    budget: Any = None

    def each_step(self) -> list[StepSettings]:
        steps = [validated(StepSettings, one, f"step {n}") for n, one in enumerate(self.steps, 1)]
        if not 1 <= len(steps) <= MAX_STEPS:
            raise ConfigError(
                f"steps: list 1 to {MAX_STEPS} providers, such as [rules, local, llm]"
            )
        names = [step.provider for step in steps]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ConfigError(f"steps: {twice[0]!r} is listed twice")
        return steps


def with_shared_budgets(
    written: Mapping[str, Mapping[str, Any]], given: Mapping[str, Provider]
) -> dict[str, dict[str, Any]]:
    """The providers' settings, where each cascade's `budget` is that of its remote steps."""
    shared = {name: dict(settings) for name, settings in written.items()}
    for name, settings in written.items():
        if settings.get("type") != "cascade" or (budget := settings.get("budget")) is None:
            continue
        if isinstance(budget, Mapping):
            budget = {"name": name, **budget}
        for step in _all_steps(name, written):
            if getattr(given.get(step), "paid", False):
                raise ConfigError(
                    f"providers.{name}.budget: cannot limit {step!r}, which is given in code; "
                    "remove it, and give the steps' own budgets one name"
                )
            # Of the built-in types, those that send something are those that can spend.
            spends = not {"send", "budget"}.isdisjoint(shared.get(step, ()))
            if spends and shared[step].setdefault("budget", budget) != budget:
                raise ConfigError(
                    f"providers.{name}.budget: its step {step!r} has another budget; "
                    "write only one of the two"
                )
    return shared


def _all_steps(name: str, written: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """With the steps of those that are cascades. Mistakes are told when each is built."""
    found = [name]
    for one in found:
        settings = dict(written.get(one, {}))
        if settings.pop("type", None) == "cascade":
            with suppress(ConfigError):
                steps = validated(CascadeSettings, settings).each_step()
                found += [step.provider for step in steps if step.provider not in found]
    return found[1:]
