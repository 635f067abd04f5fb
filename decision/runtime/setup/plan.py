"""A scenario's code and configuration, resolved once into all that a call needs."""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from decision.core.errors import ConfigError, DecisionError
from decision.core.fingerprint import collecting, digest, fingerprint
from decision.core.legacy import LegacyCode
from decision.core.pipeline import Pipeline, check_call
from decision.core.questions import Question
from decision.core.reach import reach
from decision.core.record import Declaration
from decision.core.request import Guard, Override, Provider
from decision.core.rewrite import PROVIDER, Rewrite, RewritePipeline
from decision.core.settings import Policy, Settings, suggestion, validated
from decision.core.value import DEFAULT_MARGIN, Value
from decision.core.vocabulary import Mode
from decision.providers.registry import Providers
from decision.runtime.setup.forced import Forced

_MAX_VERSION_CHARS = 128


@dataclass(frozen=True, slots=True)
class Definition:
    """What the host's code says about a scenario."""

    name: str
    question: Question[Any]
    rule: Provider | None
    guard: Guard | Sequence[Guard] | None
    override: Override | None
    version: str | int | None
    declared_us: int
    default_threshold: float | None = None
    rewrite: Rewrite | None = None
    legacy: LegacyCode = field(default_factory=LegacyCode)
    known_as: tuple[str, str | None] | None = None
    """Its version and its narrow one, if it was sent from the process that has its source."""
    inside: ContextVar[bool] = field(default_factory=lambda: ContextVar("inside", default=False))
    """True in its own guards, provider and override, for which the scenario is OFF.

    Else new logic that falls back on the wrapped function would make new calls without end.
    """


@dataclass(frozen=True, slots=True)
class Candidate:
    """One version of the new logic. `provider` is `None` in OFF."""

    declaration: Declaration
    pipeline: Pipeline
    provider: Provider | None


@dataclass(frozen=True, slots=True)
class Plan:
    """The first candidate is the main one. `forced` is what a test or a replay has put in force."""

    definition: Definition
    candidates: tuple[Candidate, ...]
    forced: Forced

    @property
    def main(self) -> Declaration:
        return self.candidates[0].declaration

    @property
    def asked(self) -> Question[Any]:
        """The question as the pipeline puts it."""
        rewrite = self.definition.rewrite
        return self.definition.question if rewrite is None else rewrite.reading

    def declarations(self) -> list[tuple[Declaration, int]]:
        # With no provider to hash, OFF has another version than runs elsewhere: it is never latest.
        declared_us = 0 if self.main.mode is Mode.OFF else self.definition.declared_us
        legacy = self.definition.legacy.functions
        return [(replace(one.declaration, legacy=legacy), declared_us) for one in self.candidates]


def make_candidate(
    definition: Definition, settings: Settings, providers: Providers, stand_in: Provider | None
) -> Candidate:
    with collecting() as code:
        candidate = _candidate(definition, settings, providers, stand_in)
    if definition.known_as is not None:
        version, sent_narrow = definition.known_as
        sent = replace(candidate.declaration, version=version, narrow_version=sent_narrow)
        return replace(candidate, declaration=sent)
    if (further := reach(code)) is None:
        return candidate
    narrow = candidate.declaration.version
    wider = replace(candidate.declaration, version=digest(narrow, further), narrow_version=narrow)
    return replace(candidate, declaration=wider)


def _candidate(
    definition: Definition, settings: Settings, providers: Providers, stand_in: Provider | None
) -> Candidate:
    name = definition.name
    mode, policy = settings.mode_of(name), settings.policy_of(name)
    if definition.default_threshold is not None:
        default = {"confidence_threshold": definition.default_threshold}
        policy = validated(Policy, default | policy.model_dump(exclude_unset=True), name)
    pipeline = Pipeline(definition.guard, definition.override, policy.confidence_threshold)
    hooks = (pipeline.guards, pipeline.override)
    if rewrite := definition.rewrite:
        written = policy.model_dump(exclude_unset=True) | {"provider": PROVIDER}
        margin = {"margin": DEFAULT_MARGIN} if isinstance(definition.question, Value) else {}
        policy = validated(Policy, margin | written, name)
        pipeline = RewritePipeline(*hooks, rewrite.reading)
        stand_in = stand_in or rewrite.provider()
    if definition.rule is not None:
        if not callable(definition.rule):
            raise ConfigError(f"{name}: rule must be a function that takes a request")
        check_call(definition.rule, "rule(request)", 1)
    provider = None
    if mode is not Mode.OFF:
        provider = stand_in or _provider(definition, policy.provider, providers)
    if getattr(provider, "remote", False) and "timeout_ms" not in policy.model_fields_set:
        raise ConfigError(
            f"scenario-policies.{name}.timeout-ms: set it, since {policy.provider!r} is remote, "
            f"and at the default of {policy.timeout_ms} ms calls would be billed and thrown away"
        )
    stated = getattr(provider, "version", None)
    provider_version = None if stated is None else str(stated)
    logic = provider_version or fingerprint(provider)
    version = digest(
        definition.question.describe(),
        # Two objects of one class, such as two models, may differ in nothing else that is seen.
        [policy.provider, logic] if policy.provider in providers.given else logic,
        policy.confidence_threshold,
        list(filter(None, map(fingerprint, hooks[0]))),
        fingerprint(hooks[1]),
        None if definition.version is None else str(definition.version),
    )
    shown = provider_version and provider_version[:_MAX_VERSION_CHARS]
    called = None if definition.version is None else str(definition.version)[:_MAX_VERSION_CHARS]
    declaration = Declaration(name, version, definition.question, policy, mode, shown, name=called)
    return Candidate(declaration, pipeline, provider)


def _provider(definition: Definition, name: str, providers: Providers) -> Provider:
    provider = providers.get(name)
    if provider is None:
        advice = suggestion(name, providers.names())
        raise ConfigError(f"{definition.name} names the unknown provider {name!r}; {advice}")
    if for_scenario := getattr(provider, "for_scenario", None):
        try:
            provider = for_scenario(definition.question, definition.rule)
        except DecisionError as error:
            raise ConfigError(f"providers.{name}, for {definition.name}: {error}") from None
    return provider
