"""The functions that a condition may call."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

from decision.providers.rule.values import Moment, Typed, members

_DATE_CHARS = len("2024-01-31")
_MAX_VERSION_CHARS = 100
_VERSION = re.compile(r"v?(\d+(?:\.\d+)*)(-[\w.-]+|[._]?[a-z][\w.-]*)?(?:\+[\w.-]+)?", re.ASCII)
_STAGES = {"dev": 0, "": 2, "post": 3}
_PRE_RELEASE = 1


class Version(Typed):
    """Ordered as Semantic Versioning has it, with Python's `.dev` and `.post`."""

    def __init__(self, written: Any) -> None:
        self.value = self.read(written)

    @staticmethod
    def read(other: Any) -> Any:
        if type(other) is Version:
            return other.value
        # Not a float, which cannot tell 2.10 from 2.1.
        text = str(other) if type(other) is int else str.lower(other).strip()
        if len(text) > _MAX_VERSION_CHARS or not (found := _VERSION.fullmatch(text)):
            raise ValueError
        numbers = [*map(int, found[1].split("."))]
        while numbers and not numbers[-1]:
            numbers.pop()
        words = re.findall(r"\d+|[a-z]+", found[2] or "")
        suffix = tuple((0, int(word)) if word.isdigit() else (1, word) for word in words)
        return tuple(numbers), _STAGES.get(words[0] if words else "", _PRE_RELEASE), suffix


def _contains_any(within: Any, wanted: Any) -> bool:
    if isinstance(wanted, str):
        wanted = (wanted,)
    return any(map((within if type(within) is str else members(within)).__contains__, wanted))


def _since(unit: timedelta, now: datetime, then: Any) -> float:
    return (now - Moment.read(then)) / unit


def _days_since(now: datetime, then: Any) -> float:
    age = now - Moment.read(then)
    return age.days if len(then) <= _DATE_CHARS else age / timedelta(days=1)


def _years_since(now: datetime, then: Any) -> int:
    start = Moment.read(then)
    early = (now.month, now.day, now.time()) < (start.month, start.day, start.time())
    return now.year - start.year - early


def _duration(unit: str, count: Any) -> timedelta:
    return timedelta(**{unit: float(+count)})


class Function(NamedTuple):
    """One that is `timed` is given the time now, in UTC, before its arguments."""

    call: Callable[..., Any]
    arguments: int
    timed: bool = False


FUNCTIONS = {
    "abs": Function(abs, 1),
    "contains_any": Function(_contains_any, 2),
    "endswith": Function(str.endswith, 2),
    "len": Function(len, 1),
    "lower": Function(str.lower, 1),
    "max": Function(max, 2),
    "min": Function(min, 2),
    "startswith": Function(str.startswith, 2),
    "upper": Function(str.upper, 1),
    "version": Function(Version, 1),
    "datetime": Function(lambda text: Moment.of(Moment.read(text)), 1),
    "now": Function(Moment.of, 0, timed=True),
    "years_since": Function(_years_since, 1, timed=True),
    "days_since": Function(_days_since, 1, timed=True),
    **{
        f"{unit}_since": Function(partial(_since, timedelta(**{unit: 1})), 1, timed=True)
        for unit in ("hours", "minutes", "seconds")
    },
    **{
        unit: Function(partial(_duration, unit), 1)
        for unit in ("days", "hours", "minutes", "seconds")
    },
}
