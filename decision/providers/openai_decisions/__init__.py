"""The `openai-decisions` provider: OpenAI's Decisions API, or a server that speaks it."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from decision.core.errors import missing_extra
from decision.core.request import Provider
from decision.core.settings import Whole, validated
from decision.providers.remote.settings import Address, ModelName, RemoteSettings
from decision.providers.services import Services


class DecisionsSettings(RemoteSettings):
    base_url: Address = "https://api.openai.com/v1"
    model: ModelName = "gpt-6-luna"
    levels: Annotated[Whole, Field(ge=2, le=10)] = 10


def create(settings: Mapping[str, Any], services: Services) -> Provider:
    checked = validated(DecisionsSettings, settings)
    try:
        from decision.providers.openai_decisions.provider import DecisionsProvider
    except ImportError:
        feature = "the openai-decisions provider, which uses openai 3.26 or later,"
        raise missing_extra(feature, "openai-decisions") from None
    return DecisionsProvider(checked, services)
