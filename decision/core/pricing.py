"""What tokens cost. Money is whole millionths of a US dollar ("micros"), always rounded up."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any

from pydantic import Field

from decision.core.errors import DecisionError
from decision.core.request import Usage
from decision.core.settings import Section

MAX_USD = 10**9
MAX_TOKENS = 10**8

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

    `cached` and `cache_write` are parts of `input`. Reasoning is part of `output`.
    """

    input: int
    output: int
    cached: int = 0
    cache_write: int = 0

    def __post_init__(self) -> None:
        for count in (self.input, self.output, self.cached, self.cache_write):
            _check_count(count)
        if self.cached + self.cache_write > self.input:
            raise InvalidUsageError("more tokens are cached than the input holds")

    def usage(self, price: "Price | None", model: str | None = None) -> Usage:
        return Usage(
            input_tokens=self.input,
            cached_input_tokens=self.cached,
            output_tokens=self.output,
            cost_micros=None if price is None else price.cost(self),
            model=model,
        )


class Price(Section):
    """US dollars per million tokens, which is also micros per token."""

    input: Rate
    output: Rate
    cached_input: Rate | None = None
    cache_write: Rate | None = None

    @property
    def free(self) -> bool:
        return not self.worst_case(1, 1)

    def cost(self, tokens: Tokens) -> int:
        cached, cache_write = self._cache_rates()
        return math.ceil(
            (tokens.input - tokens.cached - tokens.cache_write) * self.input
            + tokens.cached * cached
            + tokens.cache_write * cache_write
            + tokens.output * self.output
        )

    def worst_case(self, input_tokens: int, output_tokens: int) -> int:
        """The most that a call within these limits can cost."""
        dearest = max(self.input, *self._cache_rates())
        return math.ceil(input_tokens * dearest + output_tokens * self.output)

    def _cache_rates(self) -> tuple[Decimal, Decimal]:
        return (
            self.input if self.cached_input is None else self.cached_input,
            self.input if self.cache_write is None else self.cache_write,
        )


def chat_tokens(usage: object) -> Tokens | None:
    """The `usage` of an OpenAI-style chat response, given as a mapping or as the SDK's object.

    `None` if there is none, or it counts no input, as a server that does not count does.
    Raises `InvalidUsageError`.
    """
    if usage is None or _field(usage, "prompt_tokens") == 0:
        return None
    prompt = _field(usage, "prompt_tokens_details")
    tokens = Tokens(
        input=_field(usage, "prompt_tokens"),
        output=_field(usage, "completion_tokens"),
        cached=_field(prompt, "cached_tokens") or 0,
        cache_write=_field(prompt, "cache_write_tokens") or 0,
    )
    reasoning = _field(_field(usage, "completion_tokens_details"), "reasoning_tokens") or 0
    _check_count(reasoning)
    if reasoning > tokens.output:
        raise InvalidUsageError("there are more reasoning tokens than output tokens")
    if _field(usage, "total_tokens") not in (None, tokens.input + tokens.output):
        raise InvalidUsageError("the total is not the sum of input and output tokens")
    return tokens


def _field(source: object, name: str) -> Any:
    return source.get(name) if isinstance(source, Mapping) else getattr(source, name, None)


def _check_count(count: object) -> None:
    if type(count) is not int or not 0 <= count <= MAX_TOKENS:
        raise InvalidUsageError(f"a token count is not a whole number from 0 to {MAX_TOKENS:,}")
