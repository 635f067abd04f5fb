"""Time, passed in so that tests can set it."""

import time as system
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

SECOND_US = 1_000_000
HOUR_US = 3600 * SECOND_US
DAY_US = 24 * HOUR_US

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


@dataclass(frozen=True, slots=True)
class Clock:
    """The wall clock. Deadlines do not use it: they are always `time.monotonic()` values."""

    time: Callable[[], float] = system.time

    def now(self) -> datetime:
        return from_micros(self.micros())

    def micros(self) -> int:
        return round(self.time() * SECOND_US)


SYSTEM_CLOCK = Clock()


def to_micros(moment: datetime) -> int:
    """Microseconds since 1970, as the store keeps time. A naive datetime is taken as UTC."""
    aware = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return (aware - _EPOCH) // _MICROSECOND


def from_micros(micros: int) -> datetime:
    return _EPOCH + micros * _MICROSECOND
