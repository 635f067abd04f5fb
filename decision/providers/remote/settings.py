"""The settings that every remote provider takes."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator, model_validator

from decision.core.errors import ConfigError
from decision.core.pricing import Dollars, Price, to_micro_usd
from decision.core.settings import Number, Section, Whole
from decision.store.ledger.entries import Budget, Per

_REQUIRED = {
    "send": "list all that may leave the process, such as send: [evidence, plan]",
    "budget": "write budget: {usd: 5, per: day}, or budget: unlimited",
}


def _address(url: str) -> str:
    with suppress(ValueError):  # Its message may quote a password.
        parts = urlsplit(url)
        plain = url.isprintable() and not re.search(r"[@?#\s]", url)
        if plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url.rstrip("/")
    raise ValueError(
        "should be an http or https address with no password and no query, "
        "such as http://127.0.0.1:8080/v1"
    )


def _variable(name: str) -> str:
    # Capitals only, so that a key pasted here by mistake is never repeated in a message.
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
        raise ValueError("should be the name of an environment variable, such as LLM_API_KEY")
    return name


Address = Annotated[str, AfterValidator(_address)]
Variable = Annotated[str, AfterValidator(_variable)]
ModelName = Annotated[str, Field(min_length=1, max_length=256)]


class BudgetSettings(Section):
    usd: Dollars
    per: Per | None = None
    name: Annotated[str, Field(min_length=1, max_length=80)] | None = None


class CacheSettings(Section):
    ttl_s: Annotated[Number, Field(gt=0)] = 300
    size: Annotated[Whole, Field(ge=1)] = 10_000


class Endpoint(Section):
    """Where requests go, and the environment variables that hold the key and a proxy's address."""

    base_url: Address
    api_key_env: Variable | None = None
    proxy_env: Variable | None = None

    @property
    def host(self) -> str:
        return urlsplit(self.base_url).hostname or ""


class RemoteSettings(Endpoint):
    model: ModelName
    send: tuple[str, ...]
    price: Price | None = None
    budget: BudgetSettings | None
    cache: CacheSettings | None = None
    max_request_bytes: Annotated[Whole, Field(ge=1)] | None = None
    overhead_tokens: Annotated[Whole, Field(ge=0, le=1_000_000)] = 512
    levels: Annotated[Whole, Field(ge=2, le=20)] = 11

    @model_validator(mode="before")
    @classmethod
    def _no_silent_default(cls, data: Any) -> Any:
        if isinstance(data, Mapping):
            cls._suggest_for_unknown_keys(data)  # type: ignore[operator]
            for key, fix in _REQUIRED.items():
                if data.get(key) is None:
                    raise ValueError(f"{key} is required: {fix}")
        return data

    @field_validator("budget", mode="before")
    @classmethod
    def _unlimited(cls, value: object) -> object:
        if isinstance(value, Mapping):
            return value
        if str(value).casefold() != "unlimited":
            raise ValueError(_REQUIRED["budget"])
        return None

    @field_validator("send")
    @classmethod
    def _never_the_baseline(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if "baseline" in names:
            raise ValueError("remove baseline: a model that sees it makes agreement worthless")
        return tuple(sorted(set(names)))

    @model_validator(mode="after")
    def _a_budget_needs_a_price(self) -> Self:
        if self.budget and self.price is None:
            raise ValueError(
                "a budget needs a price in USD per million tokens, "
                "such as price: {input: 0.15, output: 0.60}"
            )
        return self

    @property
    def paid(self) -> bool:
        """With no price, only a server on this machine is taken to be free."""
        if self.price is not None:
            return not self.price.free
        try:
            return not ip_address(self.host).is_loopback
        except ValueError:
            return self.host != "localhost"

    def ledger_budget(self, provider: str) -> Budget:
        if self.budget is None:
            return Budget(provider, None, "day")
        return Budget(self.budget.name or provider, to_micro_usd(self.budget.usd), self.budget.per)


def secret(key: str, variable: str | None) -> str | None:
    """The value of the environment variable that the setting `key` names."""
    if variable is None:
        return None
    value = os.environ.get(variable, "").strip()
    if not value:
        raise ConfigError(f"{key}: the environment variable {variable} is not set")
    if not re.fullmatch(r"[!-~]+", value):
        raise ConfigError(f"{key}: {variable} should hold printable ASCII with no spaces")
    return value
