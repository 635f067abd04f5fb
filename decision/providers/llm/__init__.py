"""The `llm` provider: any OpenAI-compatible chat server."""

from collections.abc import Mapping
from typing import Any

from decision.core.errors import missing_extra
from decision.core.request import Provider
from decision.core.settings import validated
from decision.providers.llm.settings import LlmSettings
from decision.providers.services import Services


def create(settings: Mapping[str, Any], services: Services) -> Provider:
    checked = validated(LlmSettings, settings)
    try:
        from decision.providers.llm.provider import LlmProvider
    except ImportError:
        raise missing_extra("the llm provider", "llm") from None
    return LlmProvider(checked, services)
