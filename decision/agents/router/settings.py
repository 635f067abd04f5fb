"""The router's configuration: the routes, and what one task may use."""

import hashlib
import json
from collections.abc import Mapping
from decimal import Decimal
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from decision import InputError
from decision.toolkit import (
    MAX_TOKENS,
    ChatEndpoint,
    Dollars,
    ModelName,
    Number,
    Price,
    Section,
    Share,
    Whole,
    read_yaml,
    suggestion,
    validated,
)

Positive = Annotated[Whole, Field(ge=1, le=MAX_TOKENS)]


class Tier(StrEnum):
    ECONOMY = "economy"
    STRONG = "strong"

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        return cls.__members__.get(str(value).upper())


class TokenBound(Section):
    """What a request can be billed for: input tokens <= `per_byte` * request bytes + `fixed`."""

    per_byte: Annotated[Number, Field(gt=0, le=100)]
    fixed: Annotated[Whole, Field(ge=0, le=MAX_TOKENS)]


class Route(ChatEndpoint):
    """One model on one server."""

    tier: Tier
    model: ModelName
    context_window: Positive
    max_output_tokens: Positive
    price: Price
    capabilities: tuple[str, ...] = ()
    quality: Share = 0
    reasoning_family: str | None = None
    token_bound: TokenBound | None = None
    timeout_ms: Positive = 300_000
    simulated: bool = False

    @model_validator(mode="after")
    def _room_for_input(self) -> Self:
        if self.max_output_tokens >= self.context_window:
            raise ValueError("max-output-tokens should be less than context-window")
        return self

    @property
    def rank(self) -> tuple[bool, float]:
        return self.tier is Tier.STRONG, self.quality

    @property
    def family(self) -> str:
        return self.reasoning_family or self.model


class Limits(Section):
    """What one task may use."""

    usd: Dollars = Decimal(2)
    steps: Positive = 20
    attempts_per_step: Positive = 3
    escalations: Annotated[Whole, Field(ge=0)] = 1
    failures_to_escalate: Positive = 2
    hold_back_usd: Dollars = Decimal(0)
    min_quality: Share = 0


class RouterSettings(Section):
    """What a kind of task leaves out of its limits comes from `limits`."""

    routes: Annotated[dict[str, Route], Field(min_length=1)]
    limits: Limits = Field(default_factory=Limits)
    kinds: dict[str, Limits] = Field(default_factory=dict)
    languages: tuple[str, ...] = ("en",)

    @classmethod
    def load(cls, source: "RouterSource") -> "RouterSettings":
        """From a YAML file or a mapping. Raises `ConfigError`."""
        if isinstance(source, str | Path):
            return validated(cls, read_yaml(Path(source)), str(source))
        # A copy made with `model_copy` would carry its original's cached hash.
        written = source.model_dump(exclude_unset=True) if isinstance(source, cls) else source
        return validated(cls, written)

    @cached_property
    def sha256(self) -> str:
        # Only what was written, so that a release with a new setting does not stop running tasks.
        written = self.model_dump(mode="json", exclude_unset=True)
        return hashlib.sha256(json.dumps(written, sort_keys=True).encode()).hexdigest()

    @cached_property
    def _limits(self) -> dict[str | None, Limits]:
        return {None: self.limits} | {
            kind: self.limits.model_copy(update=own.model_dump(exclude_unset=True))
            for kind, own in self.kinds.items()
        }

    def limits_of(self, kind: str | None) -> Limits:
        if kind not in self._limits:
            raise InputError(f"unknown task kind {kind!r}; {suggestion(str(kind), [*self.kinds])}")
        return self._limits[kind]

    def supports(self, language: str) -> bool:
        """Whether the provider can judge a goal in this language. `en` covers `en-GB`."""
        tag = language.strip().casefold().replace("_", "-") + "-"
        return any(tag.startswith(known.casefold() + "-") for known in self.languages)


RouterSource = RouterSettings | Mapping[str, Any] | str | Path
