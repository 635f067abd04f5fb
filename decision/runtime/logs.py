"""The layer's log lines. They hold names and counts, never a value or an exception's message."""

import logging
import time
from collections.abc import Hashable

from decision.core.errors import DecisionError

log = logging.getLogger("decision")

_QUIET_S = 60


class Warnings:
    """Says each thing at most once a minute."""

    def __init__(self) -> None:
        self._next: dict[Hashable, float] = {}

    def warn(self, topic: Hashable, message: str, *arguments: object) -> None:
        now = time.monotonic()
        if now >= self._next.get(topic, now):
            self._next[topic] = now + _QUIET_S
            log.warning(message, *arguments)


def cause(error: BaseException) -> str:
    """Our own messages are safe to log. Of any other exception, only the class is."""
    return str(error) if isinstance(error, DecisionError) else type(error).__name__
