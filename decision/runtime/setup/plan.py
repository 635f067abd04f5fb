"""A scenario's code and configuration, resolved once into all that a call needs."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from decision.core.case import Redact
from decision.core.costs import Costs
from decision.core.errors import ConfigError, DecisionError
from decision.core.fingerprint import collecting, digest, fingerprint
from decision.core.legacy import LegacyCode
from decision.core.pipeline import Pipeline, check_call
from decision.core.questions import Question
from decision.core.reach import reach
from decision.core.record import Declaration
from decision.core.request import Guard, Override, Provider
from decision.core.rewrite import PROVIDER, Rewrite, RewritePipeline
from decision.core.settings import (
    MAIN,
    MAX_CHALLENGERS,
    Policy,
    Settings,
    challenger_name,
    suggestion,
    validated,
)
from decision.core.value import DEFAULT_MARGIN, Value
from decision.core.vocabulary import Mode
from decision.providers.registry import Providers
from decision.runtime.setup.forced import Forced
from decision.runtime.setup.origins import Origin, origin_here

_MAX_VERSION_CHARS = 128
_JUDGE_TIMEOUT_MS = 60_000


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
    redact: Redact | None = None
    legacy: LegacyCode = field(default_factory=LegacyCode)
    challengers: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    """Those that are functions. The configuration may add providers."""
    known_as: Mapping[str, tuple[str, str | None]] = field(default_factory=dict)
    """Each candidate's version and narrow one, if it was sent from the process with its source."""
    origins: list[Origin] = field(default_factory=list)
    """What a child process imports to have the scenario too."""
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
    judge: Candidate | None = None

    @property
    def main(self) -> Declaration:
        return self.candidates[0].declaration

    @property
    def asked(self) -> Question[Any]:
        """The question as the pipeline puts it."""
        rewrite = self.definition.rewrite
        return self.definition.question if rewrite is None else rewrite.reading

    @property
    def sample_rates(self) -> list[float]:
        rates = [one.declaration.policy.sample_rate for one in self.candidates]
        return [1.0] * len(rates) if self.forced.lossless else rates

    def evaluates_in(self, candidate: Candidate) -> str:
        """A test or a replay has no host to spare, and a store that no other process knows."""
        forced = self.forced
        is_own = candidate.provider and not (forced.database_url or forced.providers)
        is_waited_for = forced.inline or forced.lossless or forced.observer or forced.is_child
        return (
            candidate.declaration.policy.evaluate_in if is_own and not is_waited_for else "thread"
        )

    def note_origin(self, *, needed: bool = True) -> None:
        """Called where the host's code declares something. Raises `ConfigError` if `needed`.

        Also in a sandbox, which may end long after the import.
        """
        if any(one.declaration.policy.evaluate_in == "process" for one in self.candidates):
            try:
                if (origin := origin_here(self.main.scenario)) not in self.definition.origins:
                    self.definition.origins.append(origin)
            except ConfigError:
                if needed and "process" in map(self.evaluates_in, self.candidates):
                    raise

    def declarations(self) -> list[tuple[Declaration, int]]:
        # With no provider to hash, OFF has another version than runs elsewhere: it is never latest.
        declared_us = 0 if self.main.mode is Mode.OFF else self.definition.declared_us
        legacy = self.definition.legacy.functions
        main, *others = (replace(one.declaration, legacy=legacy) for one in self.candidates)
        main = replace(main, challengers={one.candidate_name: one.version for one in others})
        # A little earlier, since release 0.1.0 takes the latest for the scenario's only version.
        return [(main, declared_us), *((one, declared_us - 1) for one in others)]


def named_challengers(given: object) -> dict[str, Callable[..., Any]]:
    if not isinstance(given, Mapping | None):
        raise ConfigError('challengers must map names to functions, as in {"v2": function}')
    try:
        return {challenger_name(name): function for name, function in (given or {}).items()}
    except ValueError as error:
        raise ConfigError(f"challengers: {error}") from None


def make_candidates(
    definition: Definition, settings: Settings, providers: Providers, stand_in: Provider | None
) -> tuple[Candidate, ...]:
    """The main one, which `stand_in` answers for if it is given, and then the challengers."""
    mode, policies = settings.mode_of(definition.name), _policies(definition, settings)
    made = [_hashed(definition, MAIN, mode, policies.pop(MAIN), providers, stand_in)]
    if mode is not Mode.OFF:  # Only a rollout serves a challenger.
        made += [
            _hashed(definition, name, Mode.SHADOW, policy, providers, None)
            for name, policy in policies.items()
        ]
    # Two objects may differ in nothing that a hash can see, and must not share their evidence.
    alike = Counter(one.declaration.version for one in made)
    for place, one in enumerate(made):
        own, name = one.declaration, one.declaration.candidate_name
        version, narrow = own.version, own.narrow_version
        if place and alike[version] > 1:
            version, narrow = digest(version, name), None
        version, narrow = definition.known_as.get(name, (version, narrow))
        made[place] = replace(one, declaration=replace(own, version=version, narrow_version=narrow))
    return tuple(made)


def make_judge(
    definition: Definition, main: Declaration, settings: Settings, providers: Providers
) -> Candidate | None:
    """It has no guards, no override and no threshold, and nobody waits for it."""
    if (name := main.policy.judge) is None or main.mode is Mode.OFF:
        return None
    if isinstance(definition.question, Value):
        if (own := settings.scenario_policies.get(main.scenario)) and own.judge:
            raise ConfigError(
                f"scenario-policies.{main.scenario}.judge: a judge answers a Choice, a Boolean "
                "or a Score, and this scenario compares a Value"
            )
        return None
    provider = _provider(replace(definition, rule=None), name, providers)
    policy = main.policy.model_copy(update={"provider": name, "timeout_ms": _JUDGE_TIMEOUT_MS})
    return Candidate(replace(main, policy=policy), Pipeline(None, None, 0), provider)


def _policies(definition: Definition, settings: Settings) -> dict[str, Policy]:
    """Each candidate's, by name."""
    scenario, policy = definition.name, settings.policy_of(definition.name)
    shared = policy.model_dump(exclude_unset=True, exclude={"challengers"})
    listed = {one.name: one.model_dump(exclude_unset=True) for one in policy.challengers}
    own_policy = settings.scenario_policies.get(scenario)
    written = {MAIN: shared}
    for name in {**definition.challengers, **listed}:
        own = {key: value for key, value in listed.get(name, {}).items() if key != "name"}
        if name in definition.challengers:
            written[name] = shared | own | {"provider": "rule"}
        elif definition.rewrite is None:
            if own or name != policy.provider:  # Else it has been made the main one.
                written[name] = shared | {"provider": name} | own
        elif own_policy and own_policy.challengers:
            advice = suggestion(name, list(definition.challengers))
            raise ConfigError(
                f"scenario-policies.{scenario}.challengers: the code gives it no challenger "
                f"{name!r}, and no provider can stand in for a candidate= function; {advice}"
            )
    if len(written) > 1 + MAX_CHALLENGERS:
        count = len(written) - 1
        raise ConfigError(f"{scenario} has {count} challengers; the most is {MAX_CHALLENGERS}")
    return {name: validated(Policy, own, scenario) for name, own in written.items()}


def _hashed(
    definition: Definition,
    role: str,
    mode: Mode,
    policy: Policy,
    providers: Providers,
    stand_in: Provider | None,
) -> Candidate:
    """A challenger is hashed as the main one is, so that moving it there keeps its version."""
    with collecting() as code:
        if role in definition.challengers and definition.rewrite is None:
            from decision.providers.rule import from_function

            _check_rule(definition.name, f"the challenger {role}", definition.challengers[role])
            stand_in = from_function(definition.challengers[role])
        candidate = _candidate(definition, role, mode, policy, providers, stand_in)
    if (further := reach(code)) is None:
        return candidate
    narrow = candidate.declaration.version
    wider = replace(candidate.declaration, version=digest(narrow, further), narrow_version=narrow)
    return replace(candidate, declaration=wider)


def _check_rule(scenario: str, title: str, rule: object) -> None:
    if not callable(rule):
        raise ConfigError(f"{scenario}: {title} must be a function that takes a request")
    check_call(rule, "rule(request)", 1)


def _candidate(
    definition: Definition,
    role: str,
    mode: Mode,
    policy: Policy,
    providers: Providers,
    stand_in: Provider | None,
) -> Candidate:
    name = definition.name
    if rewrite := definition.rewrite:
        written = policy.model_dump(exclude_unset=True) | {"provider": PROVIDER}
        margin = {"margin": DEFAULT_MARGIN} if isinstance(definition.question, Value) else {}
        policy = validated(Policy, margin | written, name)
        stand_in = stand_in or rewrite.of(role).provider()
    if definition.rule is not None:
        _check_rule(name, "rule", definition.rule)
    try:
        costs = Costs(definition.question, policy.cost_table)
    except ConfigError as error:
        raise ConfigError(f"costs, for {name}: {error}") from None
    provider = None
    if mode is not Mode.OFF:
        provider = stand_in or _provider(definition, policy.provider, providers)
    if costs.table and (with_costs := getattr(provider, "with_costs", None)):
        provider = with_costs(costs)
    for threshold in (definition.default_threshold, getattr(provider, "default_threshold", None)):
        if threshold is not None:
            default = {"confidence_threshold": threshold}
            policy = validated(Policy, default | policy.model_dump(exclude_unset=True), name)
    pipeline = Pipeline(definition.guard, definition.override, policy.confidence_threshold)
    hooks = (pipeline.guards, pipeline.override)
    if rewrite:
        pipeline = RewritePipeline(*hooks, rewrite.reading)
    if getattr(provider, "remote", False) and "timeout_ms" not in policy.model_fields_set:
        place, who = (
            (name, policy.provider) if role == MAIN else (f"{name}.challengers.{role}", role)
        )
        raise ConfigError(
            f"scenario-policies.{place}.timeout-ms: set it, since {who!r} is remote, "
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
    if policy.labelled_when is not None and declaration.labelled_code is None:
        raise ConfigError(
            f"{name}: labelled-when should be one of the answers of a Boolean or a Choice, "
            f"not {policy.labelled_when!r}"
        )
    return Candidate(replace(declaration, candidate_name=role), pipeline, provider)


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
