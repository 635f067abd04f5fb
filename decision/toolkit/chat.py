"""The `llm` provider's own way to call a chat server. Needs the `llm` extra."""

from decision.providers.llm.provider import openai_client
from decision.providers.remote.wire import EXCHANGE, Exchange, Wire

__all__ = ["EXCHANGE", "Exchange", "Wire", "openai_client"]
