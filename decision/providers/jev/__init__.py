"""The `jev` provider: TypeSafe's typed-decision API, or a server that speaks it."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from decision.core.errors import missing_extra
from decision.core.request import Provider
from decision.core.settings import Whole, validated
from decision.providers.remote.settings import Address, ModelName, RemoteSettings
from decision.providers.services import Services


class JevSettings(RemoteSettings):
    base_url: Address = "https://api.typesafe.ai"
    model: ModelName = "jev-latest"
    levels: Annotated[Whole, Field(ge=2, le=10)] = 10


def create(settings: Mapping[str, Any], services: Services) -> Provider:
    checked = validated(JevSettings, settings)
    try:
        from decision.providers.jev.provider import JevProvider
    except ImportError:
        raise missing_extra("the jev provider", "jev") from None
    return JevProvider(checked, services)
