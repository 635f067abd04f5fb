"""The values that hold no others: the tag of each, and its way to JSON and back."""

import logging
import re
from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from ipaddress import (
    IPv4Address,
    IPv4Interface,
    IPv4Network,
    IPv6Address,
    IPv6Interface,
    IPv6Network,
    ip_address,
    ip_interface,
    ip_network,
)
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import AnyUrl

from decision.core.errors import DecisionError

TAG = "$"


class TypedJsonError(DecisionError, ValueError):
    """The message names types, never values, so it can be logged."""


class NotLoadedError(TypedJsonError):
    def __init__(self, name: str) -> None:
        super().__init__(f"the class {name[:200]} is not loaded")
        self.module = name.partition(":")[0]


class Scalar(NamedTuple):
    tag: str
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


def _write_moment(value: Any) -> Any:
    text = (datetime if isinstance(value, datetime) else time).isoformat(value)
    zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    return [text, zone, value.fold] if zone or value.fold else text


def _moment_reader(cls: Any) -> Callable[[Any], Any]:
    def read(data: Any) -> Any:
        if type(data) is str:
            return cls.fromisoformat(data)
        value, zone = cls.fromisoformat(data[0]), data[1]
        return value.replace(tzinfo=ZoneInfo(zone) if zone else value.tzinfo, fold=data[2])

    return read


def _base64(value: bytes) -> str:
    return b64encode(value).decode()


_ADDRESS, _NETWORK = Scalar("address", str, ip_address), Scalar("network", str, ip_network)
_INTERFACE = Scalar("interface", str, ip_interface)

SCALARS: dict[type, Scalar] = {
    int: Scalar("int", hex, lambda text: int(text, 16)),
    float: Scalar("float", float.__repr__, float),
    complex: Scalar("complex", repr, complex),
    Decimal: Scalar("decimal", Decimal.__str__, Decimal),
    Fraction: Scalar("fraction", lambda v: [*v.as_integer_ratio()], lambda v: Fraction(v[0], v[1])),
    bytes: Scalar("bytes", _base64, b64decode),
    bytearray: Scalar("bytearray", _base64, lambda text: bytearray(b64decode(text))),
    datetime: Scalar("datetime", _write_moment, _moment_reader(datetime)),
    date: Scalar("date", date.isoformat, date.fromisoformat),
    time: Scalar("time", _write_moment, _moment_reader(time)),
    timedelta: Scalar(
        "timedelta", lambda v: [v.days, v.seconds, v.microseconds], lambda v: timedelta(*v)
    ),
    timezone: Scalar(
        "offset",
        lambda zone: zone.utcoffset(None).total_seconds(),
        lambda seconds: timezone(timedelta(seconds=seconds)),
    ),
    ZoneInfo: Scalar("zone", str, ZoneInfo),
    UUID: Scalar("uuid", str, UUID),
    range: Scalar("range", lambda v: [v.start, v.stop, v.step], lambda v: range(*v)),
    Path: Scalar("path", str, Path),
    PurePosixPath: Scalar("posix path", str, PurePosixPath),
    PureWindowsPath: Scalar("windows path", str, PureWindowsPath),
    IPv4Address: _ADDRESS,
    IPv6Address: _ADDRESS,
    IPv4Network: _NETWORK,
    IPv6Network: _NETWORK,
    IPv4Interface: _INTERFACE,
    IPv6Interface: _INTERFACE,
    AnyUrl: Scalar("url", str, AnyUrl),
    re.Pattern: Scalar("pattern", lambda v: [v.pattern, v.flags], lambda v: re.compile(*v)),
    logging.Logger: Scalar("logger", lambda logger: logger.name, logging.getLogger),
}

SUBCLASSED: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    bytes: bytes.__bytes__,
    int: int.__int__,
    float: float.__float__,
    Decimal: Decimal,
}
"""Those whose subclasses keep their class, each with what gives the bare value."""

FACTORIES: dict[str, type] = {
    cls.__name__: cls for cls in (list, dict, set, tuple, int, float, bool, str, Decimal)
}
"""What a `defaultdict` may call, since data must not choose a function."""
