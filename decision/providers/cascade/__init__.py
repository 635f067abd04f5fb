"""The `cascade` provider: asks other providers in turn, until one is confident enough."""

from collections.abc import Mapping
from typing import Any

from decision.core.errors import ConfigError, DecisionError
from decision.core.questions import Question
from decision.core.request import Provider
from decision.core.settings import validated
from decision.providers.cascade.provider import Cascade
from decision.providers.cascade.settings import CascadeSettings
from decision.providers.cascade.steps import Breakers, Step
from decision.providers.services import Services


def create(settings: Mapping[str, Any], services: Services) -> Provider:
    own = validated(CascadeSettings, settings)
    steps = [Step(one, services.provider(one.provider)) for one in own.each_step()]
    breakers = Breakers(services.clock)

    def for_scenario(question: Question[Any], rule: Provider | None) -> Provider:
        return Cascade([_for_scenario(step, question, rule) for step in steps], breakers)

    cascade = Cascade(steps, breakers)
    vars(cascade).update(for_scenario=for_scenario)
    return cascade


def _for_scenario(step: Step, question: Question[Any], rule: Provider | None) -> Step:
    if (bind := getattr(step.provider, "for_scenario", None)) is None:
        return step
    try:
        return step._replace(provider=bind(question, rule))
    except DecisionError as error:
        raise ConfigError(f"step {step.name}: {error}") from None
