"""The typed configuration. Files use kebab-case keys; code may use snake_case too."""

import difflib
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from os.path import expanduser
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from decision.core.costs import Table, costs_from
from decision.core.errors import ConfigError
from decision.core.vocabulary import Mode

MAX_SEGMENTS = 8
MAX_KPIS = 16
MAX_KPI_VALUE = 1e15
MAX_CHALLENGERS = 8
CELERY_QUEUE = "decision-shadow"
MAIN = "main"
"""The name of a scenario's own candidate."""


def _kebab(name: str) -> str:
    return name.replace("_", "-")


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


def _mode(value: object) -> object:
    # A host that loads its own file with PyYAML hands over `OFF` as false.
    return Mode.OFF if value is False else value


def _file(value: object) -> object:
    # A template leaves an unset value blank, and as a path that is the current folder.
    return (expanduser(value) if value.strip() else None) if isinstance(value, str) else value


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _own_queue(name: str) -> str:
    if not re.fullmatch(rf"{CELERY_QUEUE}[\w.-]{{0,60}}", name, re.ASCII):
        raise ValueError(
            f"should be {CELERY_QUEUE} or a name such as {CELERY_QUEUE}-gpu; what waits in it "
            "expires, so none of the app's own tasks may share it"
        )
    return name


def _web_link(needed: str, template: str) -> str:
    parts = urlsplit(template)
    if parts.scheme not in ("http", "https") or not parts.netloc or needed not in template:
        containing = needed and f" that contains {needed}"
        raise ValueError(f"should be an http or https address{containing}")
    return template


def _urls(value: object) -> object:
    # A URL may hold commas, so a variable parts them with spaces.
    return value.split() if isinstance(value, str) else () if value is None else value


def _receiver(url: str) -> str:
    if not re.match(r"[A-Za-z0-9]{1,32}://", url):
        raise ValueError("should be an Apprise URL, such as slack://... or json://host/path")
    return url


def challenger_name(name: object) -> str:
    """Raises `ValueError` for one that is not allowed."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.:/@+-]{0,79}", name):
        raise ValueError(f"{name!r} is no name for a challenger; use one word, such as 'v2'")
    if name == MAIN:
        raise ValueError(f"{MAIN!r} is the name of the scenario's own candidate; choose another")
    return name


def _named(listed: object) -> object:
    """A list of names, or a mapping from names to what each sets for itself."""
    if isinstance(listed, Mapping):
        listed = [{name: own} for name, own in listed.items()]
    if not isinstance(listed, list | tuple):
        return () if listed is None else listed
    entries = []
    for entry in listed:
        if isinstance(entry, Mapping) and len(entry) == 1 and "name" not in entry:
            [(name, own)] = entry.items()
            entry = {**(own or {}), "name": name} if isinstance(own, Mapping | None) else entry
        entries.append(entry if isinstance(entry, Mapping | BaseModel) else {"name": entry})
    return entries


def _distinct(listed: "tuple[Challenger, ...]") -> "tuple[Challenger, ...]":
    names = [one.name for one in listed]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{twice[0]!r} is listed twice")
    return listed


def kpi_name(name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[^\W\d][\w.-]{0,63}", name):
        raise ValueError("a KPI's name should be one word of up to 64 letters, digits, _ . or -")
    return name


def _rising(percents: tuple[float, ...]) -> tuple[float, ...]:
    if list(percents) != sorted({round(percent, 2) for percent in percents}):
        raise ValueError("should be rising percents with at most two decimals, as in [1, 10, 100]")
    return percents


Whole = Annotated[int, BeforeValidator(_not_boolean)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_boolean)]
Share = Annotated[Number, Field(ge=0, le=1)]
AnyCaseMode = Annotated[Mode, BeforeValidator(_mode)]


class Section(BaseModel):
    """Base of every part of the configuration, a provider's own settings included."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=_kebab,
        populate_by_name=True,
        hide_input_in_errors=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _suggest_for_unknown_keys(cls, data: object) -> object:
        if not isinstance(data, Mapping):
            return {} if data is None else data
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data:
            if _kebab(str(key)) not in known and key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}; {suggestion(_kebab(str(key)), known)}")
        return data


class Guardrails(Section):
    """When a scenario in ACTIVE is rolled back with no person."""

    enabled: bool = True
    max_fault_rate: Share = 0.05
    window: Annotated[Whole, Field(ge=20, le=10_000)] = 500


class Capture(Section):
    """Which inputs are stored. `rest` is the share of the decisions that did not change."""

    rest: Share = 0.05
    days: Annotated[Whole, Field(ge=1, le=36_500)] = 30
    megabytes: Annotated[Number, Field(gt=0, le=1_000_000)] = 256
    facts: tuple[str, ...] | None = None
    evidence: bool = True
    results: bool = True

    @field_validator("facts", mode="before")
    @classmethod
    def _false_is_none_of_them(cls, facts: object) -> object:
        return () if facts is False else facts

    @property
    def most_bytes(self) -> int:
        return round(self.megabytes * 1e6)


def _switch(value: object) -> object:
    if not isinstance(value, bool | Mapping | Capture | None):
        raise ValueError("should be true, false, or a mapping such as {rest: 0.1, days: 7}")
    return {} if value is True else None if value is False else value


class Kpi(Section):
    """A unit's value is the sum of its events within the window, clipped to the range."""

    low: Annotated[Number, Field(ge=-MAX_KPI_VALUE)] = 0
    high: Annotated[Number, Field(le=MAX_KPI_VALUE)]
    better: Literal["higher", "lower"] = "higher"
    within_days: Annotated[Number, Field(ge=0, le=3650)] = 7
    """With 0 the window has no end, and a unit counts at once."""

    @model_validator(mode="after")
    def _has_a_range(self) -> "Kpi":
        if self.low >= self.high:
            raise ValueError("low should be less than high")
        return self


class RampPolicy(Section):
    """How a rollout with `auto` climbs."""

    steps: Annotated[
        tuple[Annotated[Number, Field(gt=0, le=100)], ...],
        Field(min_length=1, max_length=100),
        AfterValidator(_rising),
    ] = (1, 10, 50, 100)
    hold_seconds: Annotated[Number, Field(ge=0, le=365 * 86_400)] = 3600
    min_calls: Annotated[Whole, Field(ge=1)] = 500


class Stake(Section):
    """A fact, such as an amount, by which the cost of a mistake is multiplied, up to `max`."""

    fact: Annotated[str, Field(min_length=1, max_length=128)]
    max: Annotated[Number, Field(ge=1e-9, le=1e15)]


class CandidatePolicy(Section):
    """What each of a scenario's candidates may set for itself."""

    provider: Annotated[str, Field(min_length=1, max_length=80)] = "rule"
    confidence_threshold: Share = 0.8
    timeout_ms: Annotated[Whole, Field(ge=1, le=60_000)] = 250
    sample_rate: Share = 1.0
    provider_threads: Annotated[Whole, Field(ge=1, le=1024)] = 4
    queue_capacity: Annotated[Whole, Field(ge=1, le=10_000_000)] = 1_000_000
    queue_megabytes: Annotated[Number, Field(gt=0, le=1_000_000)] = 64
    evaluate_in: Annotated[Literal["thread", "process", "celery"], BeforeValidator(_lower)] = (
        "thread"
    )
    processes: Annotated[Whole, Field(ge=1, le=64)] = 2
    process_megabytes: Annotated[Number, Field(gt=0, le=1_000_000)] = 1024
    celery_queue: Annotated[str, AfterValidator(_own_queue)] = CELERY_QUEUE


class Challenger(CandidatePolicy):
    """What it leaves out comes from its scenario. Its name is also its provider's, by default."""

    name: Annotated[str, BeforeValidator(challenger_name)]


class Policy(CandidatePolicy):
    """What a scenario may set for itself. What it leaves out comes from the top level."""

    store_timeout_ms: Annotated[Whole, Field(ge=1, le=60_000)] = 1000
    challengers: Annotated[
        tuple[Challenger, ...],
        Field(max_length=MAX_CHALLENGERS),
        BeforeValidator(_named),
        AfterValidator(_distinct),
    ] = ()
    retention_days: Annotated[Whole, Field(ge=1, le=36_500)] = 30
    segments: Annotated[tuple[str, ...], Field(max_length=MAX_SEGMENTS)] = ()
    margin: Annotated[Number, Field(ge=0)] = 0.0
    costs: Annotated[Literal["equal"] | Table | None, BeforeValidator(costs_from)] = None
    stake: Stake | None = None
    subject_url: Annotated[str, AfterValidator(partial(_web_link, "{subject}"))] | None = None
    trace_url: Annotated[str, AfterValidator(partial(_web_link, "{trace_id}"))] | None = None
    guardrails: Guardrails = Field(default_factory=Guardrails)
    ramp: RampPolicy = Field(default_factory=RampPolicy)
    kpis: Annotated[
        dict[Annotated[str, BeforeValidator(kpi_name)], Kpi], Field(max_length=MAX_KPIS)
    ] = Field(default_factory=dict)
    """The first is the one that a trial must improve."""
    judge: Annotated[str, Field(min_length=1, max_length=80)] | None = None
    """The provider that answers the changes too, so that fewer need a person's label."""
    labelled_when: bool | int | str | None = None
    """The only answer after which a label can come."""
    capture: Annotated[Capture | None, BeforeValidator(_switch)] = None

    @property
    def in_cost(self) -> bool:
        """Whether gain and margin are in cost saved per decision, and not in accuracy."""
        return bool(self.cost_table or self.stake)

    @property
    def cost_table(self) -> Table:
        return self.costs if isinstance(self.costs, dict) else {}


class Settings(Policy):
    """The whole configuration of a layer."""

    database_url: str = Field("sqlite:///decision.db", repr=False)
    shared_database: bool = False
    mode: AnyCaseMode = Mode.SHADOW
    kill_file: Annotated[Path | None, BeforeValidator(_file)] = None
    notify: Annotated[
        tuple[Annotated[str, AfterValidator(_receiver)], ...], BeforeValidator(_urls)
    ] = Field((), repr=False)
    dashboard_url: Annotated[str, AfterValidator(partial(_web_link, ""))] | None = None
    shadow_threads: Annotated[Whole, Field(ge=1, le=64)] = 2
    shadow_cpu_share: Annotated[Share, Field(gt=0)] = 0.02
    celery_expiry_ms: Annotated[Whole, Field(ge=1000, le=86_400_000)] = 600_000
    retention_batch_size: Annotated[Whole, Field(ge=1, le=10_000)] = 500
    retention_interval_ms: Annotated[Whole, Field(ge=1)] = 3_600_000
    scenarios: dict[str, AnyCaseMode] = Field(default_factory=dict)
    scenario_policies: dict[str, Policy] = Field(default_factory=dict)
    providers: dict[str, dict[str, Any]] = Field(default_factory=dict)

    @field_validator("scenarios", "scenario_policies", "providers", mode="before")
    @classmethod
    def _heading_with_no_entries(cls, value: object) -> object:
        return {} if value is None else value

    @model_validator(mode="after")
    def _shared_database_needs_a_server(self) -> "Settings":
        if self.shared_database and self.database_url.startswith("sqlite"):
            raise ValueError(
                "shared-database needs PostgreSQL or MySQL, since on SQLite a record would wait "
                "on the host's own write lock; set it to false"
            )
        return self

    @model_validator(mode="after")
    def _only_a_margin_in_cost_may_be_over_1(self) -> "Settings":
        for name, own in {"": self, **self.scenario_policies}.items():
            margin = own.margin if "margin" in own.model_fields_set else self.margin
            if margin > 1 and not self.policy_of(name).in_cost:
                place = f"scenario-policies.{name}." if name else ""
                raise ValueError(
                    f"{place}margin: should be less than or equal to 1; with no costs it is a "
                    "share of the decisions, such as 0.01"
                )
        return self

    @property
    def all_off(self) -> bool:
        return {self.mode, *self.scenarios.values()} == {Mode.OFF}

    def mode_of(self, scenario: str) -> Mode:
        return self.scenarios.get(scenario, self.mode)

    def policy_of(self, scenario: str) -> Policy:
        """The scenario's policy. Its `model_fields_set` holds what someone wrote, at any level."""
        written = self.model_dump(include=set(Policy.model_fields), exclude_unset=True)
        if own := self.scenario_policies.get(scenario):
            for key, value in own.model_dump(exclude_unset=True).items():
                # Its own KPIs and costs stand alone: they are a whole, and no list of settings.
                above = {} if key in ("kpis", "costs") else written.get(key) or {}
                written[key] = above | value if isinstance(value, dict) else value
        return Policy.model_validate(written)


S = TypeVar("S", bound=BaseModel)


def validated(model: type[S], data: object, place: str = "") -> S:
    """`data` as `model`, or a one-line `ConfigError` that names the place, the key and the fix."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = [
            (".".join(_kebab(p) if p in model.model_fields else p for p in map(str, e["loc"])), e)
            for e in error.errors()
        ]
    text = "; ".join(
        f"{key}: {_advice(problem)}" if key else _advice(problem) for key, problem in problems[:5]
    )
    raise ConfigError(f"{place}: {text}" if place else text)


def known_part(model: type[S], stored: Mapping[str, Any]) -> S:
    """What a later release stored, less the keys and values that this one does not know."""
    kept = {}
    for name, field in model.model_fields.items():
        with suppress(KeyError, TypeError, ValidationError):
            value, kind = stored[name], field.annotation
            if isinstance(kind, type) and issubclass(kind, Section):
                value = known_part(kind, value)
            model.model_validate({name: value})
            kept[name] = value
    return model.model_validate(kept)


def suggestion(word: str, known: list[str]) -> str:
    """The end of a message about an unknown word."""
    by_folded = {name.casefold(): name for name in known}
    if close := difflib.get_close_matches(word.casefold(), by_folded, n=1):
        return f"did you mean {by_folded[close[0]]!r}?"
    return f"known: {', '.join(sorted(known)[:30]) or 'none'}"


def _advice(problem: Mapping[str, Any]) -> str:
    if problem["type"] in ("model_type", "dict_type"):
        return "should be a mapping of keys to values"
    if problem["type"] == "tuple_type":
        return "should be a list, such as [a, b]"
    message: str = problem["msg"]
    return message.removeprefix("Value error, ").removeprefix("Input ")
