"""Public names for code that builds on the layer: settings, money and background calls."""

from decision.core.errors import missing_extra
from decision.core.fingerprint import versioned
from decision.core.pricing import (
    MAX_TOKENS,
    Dollars,
    InvalidUsageError,
    Price,
    Tokens,
    chat_tokens,
    to_micro_usd,
)
from decision.core.settings import Number, Section, Share, Whole, suggestion, validated
from decision.core.threads import Queue
from decision.providers.billing import status_of, unbilled
from decision.providers.llm.settings import ChatEndpoint
from decision.providers.remote.settings import ModelName
from decision.runtime.setup.config import read_yaml
from decision.runtime.threads.event_loop import EventLoop
from decision.store.ledger import Ledger
from decision.store.ledger.entries import Balance, Budget, BudgetDeniedError, Entry

__all__ = [
    "MAX_TOKENS",
    "Balance",
    "Budget",
    "BudgetDeniedError",
    "ChatEndpoint",
    "Dollars",
    "Entry",
    "EventLoop",
    "InvalidUsageError",
    "Ledger",
    "ModelName",
    "Number",
    "Price",
    "Queue",
    "Section",
    "Share",
    "Tokens",
    "Whole",
    "chat_tokens",
    "missing_extra",
    "read_yaml",
    "status_of",
    "suggestion",
    "to_micro_usd",
    "unbilled",
    "validated",
    "versioned",
]
