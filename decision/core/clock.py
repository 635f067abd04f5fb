"""Time, passed in so that tests can set it."""

import re
import time as system
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from decision.core.errors import InputError

SECOND_US = 1_000_000
HOUR_US = 3600 * SECOND_US
DAY_HOURS = 24
DAY_US = DAY_HOURS * HOUR_US

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_AGE_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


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
    """Microseconds since 1970, as the store keeps time. A naive datetime is local time."""
    if not isinstance(moment, datetime):
        raise InputError(f"a time must be a datetime, not a {type(moment).__name__}")
    if moment.utcoffset() is None:
        try:
            moment = moment.astimezone()
        except (
            ValueError,
            OverflowError,
            OSError,
        ):  # As for `datetime.min`, where no zone matters.
            moment = moment.replace(tzinfo=UTC)
    return (moment - _EPOCH) // _MICROSECOND


def from_micros(micros: int) -> datetime:
    return _EPOCH + micros * _MICROSECOND


def parse_moment(text: str, clock: Clock = SYSTEM_CLOCK) -> datetime:
    """An ISO date or time (UTC unless it says), or an age such as `36h`. Raises `ValueError`."""
    try:
        if age := re.fullmatch(r"(\d+)([mhdw])", text):
            return clock.now() - timedelta(**{_AGE_UNITS[age[2]]: int(age[1])})
        parsed = datetime.fromisoformat(text)
        return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise ValueError(
            "expected 2024-01-31, 2024-01-31T14:30 or an age such as 36h or 7d"
        ) from None
