"""What tokens cost. Money is whole millionths of a US dollar ("micros"), always rounded up."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any

from pydantic import Field, field_validator

from decision.core.errors import DecisionError
from decision.core.request import Usage
from decision.core.settings import Section, Whole

MAX_USD = 10**9
MAX_TOKENS = 10**8
MAX_TIERS = 8

Dollars = Annotated[Decimal, Field(ge=0, le=MAX_USD)]
Rate = Annotated[Decimal, Field(ge=0, le=10**6, decimal_places=12)]


class InvalidUsageError(DecisionError, ValueError):
    """A vendor's token counts are incomplete, or contradict each other."""

    code = "INVALID_USAGE"


def to_micro_usd(usd: Decimal | float | str) -> int:
    """Dollars as micros. A float counts as the decimal number that it prints as."""
    return math.ceil(Decimal(str(usd)).scaleb(6))


def to_usd(micros: int) -> Decimal:
    return Decimal(micros).scaleb(-6)


@dataclass(frozen=True, slots=True)
class Tokens:
    """The tokens of one call. Raises `InvalidUsageError` if they cannot be true.

    `cached` and `cache_write` are parts of `input`, and `reasoning` is part of `output`.
    """

    input: int
    output: int
    cached: int = 0
    cache_write: int = 0
    reasoning: int = 0

    def __post_init__(self) -> None:
        for count in (self.input, self.output, self.cached, self.cache_write, self.reasoning):
            _check_count(count)
        if self.cached + self.cache_write > self.input:
            raise InvalidUsageError("more tokens are cached than the input holds")
        if self.reasoning > self.output:
            raise InvalidUsageError("there are more reasoning tokens than output tokens")

    def usage(self, price: "Price | None", model: str | None = None) -> Usage:
        return Usage(
            input_tokens=self.input,
            cached_input_tokens=self.cached,
            output_tokens=self.output,
            cost_micros=None if price is None else price.cost(self),
            model=model,
        )


class Rates(Section):
    """US dollars per million tokens, which is also micros per token."""

    input: Rate
    output: Rate
    cached_input: Rate | None = None
    cache_write: Rate | None = None

    def _cost(self, tokens: Tokens) -> int:
        cached, cache_write = self._cache_rates()
        return math.ceil(
            (tokens.input - tokens.cached - tokens.cache_write) * self.input
            + tokens.cached * cached
            + tokens.cache_write * cache_write
            + tokens.output * self.output
        )

    def _worst_case(self, input_tokens: int, output_tokens: int) -> int:
        dearest = max(self.input, *self._cache_rates())
        return math.ceil(input_tokens * dearest + output_tokens * self.output)

    def _cache_rates(self) -> tuple[Decimal, Decimal]:
        return (
            self.input if self.cached_input is None else self.cached_input,
            self.input if self.cache_write is None else self.cache_write,
        )


class PriceTier(Rates):
    """The rates for all of a call whose input is more than `above` tokens."""

    above: Annotated[Whole, Field(ge=1, le=MAX_TOKENS)]


class Price(Rates):
    """The usual rates, and those for long inputs."""

    tiers: Annotated[tuple[PriceTier, ...], Field(max_length=MAX_TIERS)] = ()

    @field_validator("tiers")
    @classmethod
    def _lowest_first(cls, tiers: tuple[PriceTier, ...]) -> tuple[PriceTier, ...]:
        if len({tier.above for tier in tiers}) < len(tiers):
            raise ValueError("two tiers have the same `above`")
        return tuple(sorted(tiers, key=lambda tier: tier.above))

    @property
    def free(self) -> bool:
        return not self.worst_case(MAX_TOKENS + 1, 1)

    def cost(self, tokens: Tokens) -> int:
        return self._reached(tokens.input)[-1]._cost(tokens)

    def worst_case(self, input_tokens: int, output_tokens: int) -> int:
        """The most that a call within these limits can cost."""
        reached = self._reached(input_tokens)
        return max(rates._worst_case(input_tokens, output_tokens) for rates in reached)

    def _reached(self, input_tokens: int) -> list[Rates]:
        return [self, *(tier for tier in self.tiers if input_tokens > tier.above)]


def chat_tokens(usage: object) -> Tokens | None:
    """The `usage` of an OpenAI-style chat response, given as a mapping or as the SDK's object.

    `None` if there is none, or it counts no input, as a server that does not count does.
    Raises `InvalidUsageError`.
    """
    if usage is None or (prompt := _field(usage, "prompt_tokens")) == 0:
        return None
    output, total = _field(usage, "completion_tokens"), _field(usage, "total_tokens")
    reasoning = _field(_field(usage, "completion_tokens_details"), "reasoning_tokens") or 0
    for count in (prompt, output, reasoning, total or 0):
        _check_count(count)
    # Gemini and xAI leave reasoning out of the completion. Gemini shows it only in the total.
    outside = 0 if total is None else total - prompt - output
    if outside < 0 or (outside and reasoning not in (0, outside)):
        raise InvalidUsageError("the total is not the sum of input, output and reasoning tokens")
    details = _field(usage, "prompt_tokens_details")
    return Tokens(
        input=prompt,
        output=output + outside,
        cached=_field(details, "cached_tokens") or 0,
        cache_write=_field(details, "cache_write_tokens") or 0,
        reasoning=reasoning or outside,
    )


def _field(source: object, name: str) -> Any:
    return source.get(name) if isinstance(source, Mapping) else getattr(source, name, None)


def _check_count(count: object) -> None:
    if type(count) is not int or not 0 <= count <= MAX_TOKENS:
        raise InvalidUsageError(f"a token count is not a whole number from 0 to {MAX_TOKENS:,}")
