"""Sorts classes by how their objects are copied and compared. It never touches an object."""

import dataclasses
import re
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, time, timedelta, tzinfo
from enum import Enum, auto
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from logging import Logger
from numbers import Number
from pathlib import PurePath
from types import (
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, Generic, NoReturn, TypeVar
from uuid import UUID

from pydantic import AnyUrl, BaseModel, SecretStr

from decision.core.questions import is_numpy_boolean

T = TypeVar("T")

INLINE_ADVICE = "or use inline=True"

_IMMUTABLE = (
    *(Number, Enum, date, time, timedelta, tzinfo, UUID, range, PurePath, type(None)),
    *(IPv4Address, IPv6Address, IPv4Network, IPv6Network, AnyUrl, SecretStr, re.Pattern),
    *(type, FunctionType, ModuleType, Logger, BaseException),
)
_LIVE_MODULES = (
    *("sqlalchemy.orm.", "sqlalchemy.engine.", "sqlalchemy.ext.asyncio.", "sqlalchemy.pool."),
    *("sqlite3.", "psycopg", "django.db.", "django.http.", "rest_framework.request."),
    *("starlette.requests.", "starlette.background.", "starlette.responses."),
    *("werkzeug.wrappers.", "aiohttp.", "threading.", "asyncio.", "queue.", "concurrent."),
    *("multiprocessing.", "pandas."),
)
# A copy would share what these stand for: a resource, a position in a stream, or another object.
_LIVE_METHODS = frozenset(
    {"__del__", "__enter__", "__aenter__", "__next__", "__anext__", "__await__", "__class__"}
)
_CONTAINERS = (dict, list, tuple, set, frozenset, deque, OrderedDict, defaultdict, Counter)
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_set = object.__setattr__


class Kind(Enum):
    IMMUTABLE = auto()
    TEXT = auto()
    MAPPING = auto()
    SEQUENCE = auto()
    SET = auto()
    ARRAY = auto()
    MODEL = auto()
    OBJECT = auto()
    SQLALCHEMY = auto()
    DJANGO = auto()
    LEFT_OUT = auto()
    LIVE = auto()


class NotCopiedError(Exception):
    """New logic touched what its copy lacks. The message holds only names from the code."""


class LeftOut:
    """Stands in a copy for what could not be copied. Any use of it raises `NotCopiedError`."""

    __slots__ = ("_original", "_why")
    _original: object
    _why: str

    def __init__(self, why: str, original: object = None) -> None:
        object.__setattr__(self, "_why", why)
        object.__setattr__(self, "_original", original)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise NotCopiedError(self._why)

    __getattr__ = __setattr__ = __call__ = __bool__ = __iter__ = __len__ = __str__ = _refuse
    __getitem__ = __setitem__ = __contains__ = __enter__ = __exit__ = __eq__ = _refuse
    __aenter__ = __aexit__ = __next__ = _refuse
    __hash__ = object.__hash__

    def or_original(self) -> object:
        return self if self._original is None else self._original

    def stands_for_the_same(self, other: "LeftOut") -> bool:
        return self._original is other._original is not None

    def __reduce__(self) -> Any:
        return LeftOut, (self._why,)

    def __repr__(self) -> str:
        return f"<{self._why}>"


def per_class(function: Callable[[Any], T]) -> Callable[[Any], T]:
    return lru_cache(maxsize=4096)(function)


@per_class
def kind_of(cls: type) -> Kind:
    """By class, not `isinstance`: asking a lazy proxy for its class would load it."""
    if issubclass(cls, str | bytes | bytearray):
        return Kind.TEXT
    if issubclass(cls, _IMMUTABLE) or is_numpy_boolean(cls) or _is(cls, "numpy", "datetime64"):
        return Kind.IMMUTABLE
    by_base = (
        (dict | MappingProxyType, Kind.MAPPING),
        (list | tuple | deque, Kind.SEQUENCE),
        (set | frozenset, Kind.SET),
        (LeftOut, Kind.LEFT_OUT),
    )
    for base, kind in by_base:
        if issubclass(cls, base):
            return kind
    sqlalchemy = sys.modules.get("sqlalchemy")
    if sqlalchemy is not None and sqlalchemy.inspect(cls, raiseerr=False) is not None:
        return Kind.SQLALCHEMY
    if _is(cls, "django.db.models", "Model"):
        return Kind.DJANGO
    if _is(cls, "numpy", "ndarray"):
        return Kind.ARRAY
    if _is(cls, "sqlalchemy.engine", "Row") or _is(cls, "sqlalchemy.engine", "RowMapping"):
        return Kind.MAPPING if issubclass(cls, Mapping) else Kind.SEQUENCE
    if issubclass(cls, BaseModel):
        return Kind.MODEL
    if _from_live_module(cls) or any(_LIVE_METHODS & vars(one).keys() for one in cls.__mro__[:-1]):
        return Kind.LIVE
    if cls is not object and _is_ordinary(cls):
        return Kind.OBJECT
    return Kind.IMMUTABLE if cls is object or _is_value(cls) else Kind.LIVE


def is_orm_class(cls: type) -> bool:
    return kind_of(cls) in (Kind.SQLALCHEMY, Kind.DJANGO)


def is_framework_object(cls: type) -> bool:
    """Whether it is a session, a connection, a request or the like."""
    return kind_of(cls) is Kind.LIVE and _from_live_module(cls)


@per_class
def slots_of(cls: type) -> tuple[MemberDescriptorType, ...]:
    return tuple(
        member
        for base in cls.__mro__
        if "__slots__" in vars(base)
        for member in vars(base).values()
        if type(member) is MemberDescriptorType
    )


def slot_values(value: Any) -> dict[str, Any]:
    held = {}
    for slot in slots_of(type(value)):
        with suppress(AttributeError):  # Never set.
            held[slot.__name__] = slot.__get__(value)
    return held


@per_class
def fields_of(cls: Any) -> tuple[str, ...] | None:
    """The declared fields of a dataclass, an attrs class, a named tuple or a pydantic model."""
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    if hasattr(cls, "__attrs_attrs__"):
        return tuple(field.name for field in cls.__attrs_attrs__)
    if issubclass(cls, BaseModel):
        return tuple(cls.model_fields)
    names = getattr(cls, "_fields", None) if issubclass(cls, tuple) else None
    return names if type(names) is tuple else None


@per_class
def container_base(cls: type) -> tuple[Any, bool]:
    """The built-in container behind a class, and whether a copy can be of the class itself."""
    base = next((base for base in cls.__mro__ if base in _CONTAINERS), None)
    above = [one for one in cls.__mro__ if base is None or one not in base.__mro__]
    # SQLAlchemy's collections report each change to the row that owns them.
    tracked = any(one.__module__.startswith("sqlalchemy.") for one in above)
    return base, base is not None and not tracked and all(map(_is_written_in_python, above))


def _is(cls: type, module: str, name: str) -> bool:
    return issubclass(cls, getattr(sys.modules.get(module), name, ()))


def _from_live_module(cls: type) -> bool:
    return any(f"{base.__module__}.".startswith(_LIVE_MODULES) for base in cls.__mro__)


def _is_written_in_python(cls: type) -> bool:
    return cls is Generic or cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE


def _is_ordinary(cls: type) -> bool:
    """Whether its attributes are all that there is to it."""
    bases = [base for base in cls.__mro__[:-1] if base is not SimpleNamespace]
    if not all(map(_is_written_in_python, bases)):
        return False
    try:
        blank(cls)
    except TypeError:  # It has a part that is written in C.
        return False
    return True


def _is_value(cls: Any) -> bool:
    """Whether a class that is written in C is hashed by its contents, which then cannot change."""
    compares = cls.__eq__ is not object.__eq__ and cls.__hash__ is not None
    return compares and not issubclass(cls, Callable)  # type: ignore[arg-type]


def blank(cls: Any) -> Any:
    """An object of the class, with none of the class's own code run."""
    return (SimpleNamespace if issubclass(cls, SimpleNamespace) else object).__new__(cls)


_set_fields_set, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in ("__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
)


def mark_model(model: Any, fields_set: set[str], extra: Any = None, private: Any = None) -> None:
    """Gives a blank pydantic model all but its fields. `model_construct` would run its code."""
    _set_fields_set(model, fields_set)
    _set_extra(model, extra)
    _set_private(model, private)
