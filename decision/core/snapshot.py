"""Copies a call's input, so that neither the host nor the layer sees the other's later edits.

The messages of `InvalidRequestError` name types and limits, never values, so they can be logged.
"""

import dataclasses
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from numbers import Integral, Number
from pathlib import PurePath
from types import MappingProxyType
from typing import Any
from uuid import UUID

from pydantic import AnyUrl, BaseModel, SecretStr

from decision.core.errors import InputError
from decision.core.questions import is_numpy_boolean, storable
from decision.core.vocabulary import DEFAULT_WORKSPACE

MAX_FACTS = 256
MAX_DEPTH = 16
MAX_CHARS = 64_000
MAX_ID_CHARS = 128
MAX_REFS = 8

_SMALL = frozenset({int, float, bool, type(None), Decimal, date, datetime, UUID})
_IMMUTABLE = (
    *(Number, Enum, date, time, timedelta, tzinfo, UUID, range, PurePath),
    *(IPv4Address, IPv6Address, IPv4Network, IPv6Network, AnyUrl, SecretStr),
)
NOT_FLAT = MAX_CHARS + 1
# Under other names, since a legacy function may well have a parameter called `type`.
FLAT_SIZE_SCOPE = {"_type_": type, "_len_": len, "_str_": str, "_small_": _SMALL}


class InvalidRequestError(Exception):
    """The call cannot be evaluated."""


Facts = dict[str, Any] | tuple[Any, ...]
"""By name, or as a tuple of the values and then their names, which is cheaper to make."""


def by_name(facts: Facts) -> dict[str, Any]:
    return facts if isinstance(facts, dict) else dict(zip(facts[-1], facts))  # noqa: B905 (slow)


def snapshot(facts: dict[str, Any], evidence: str) -> dict[str, Any]:
    """Replaces what is mutable in `facts`, a dict that the caller gives up, with copies."""
    room = MAX_CHARS - len(evidence)
    for value in facts.values():
        if type(value) is str:
            room -= len(value)
        elif type(value) not in _SMALL:
            room = _Copier(MAX_CHARS - len(evidence)).facts(facts)
            break
    if room < 0 or len(facts) > MAX_FACTS:
        raise _too_large()
    return facts


def flat_size_source(names: Sequence[str]) -> str:
    """The loop of `snapshot`, unrolled over these variables, to be run in `FLAT_SIZE_SCOPE`.

    Facts whose size leaves room for the evidence are their own snapshot.
    """
    size = "(_len_({0}) if _type_({0}) is _str_ else 0 if _type_({0}) in _small_ else {1})"
    if len(names) > MAX_FACTS:
        return str(NOT_FLAT)
    return " + ".join(size.format(name, NOT_FLAT) for name in names) or "0"


def as_facts(facts: object) -> dict[str, Any]:
    """A new dict of the named values in a mapping, a dataclass or a pydantic model."""
    if isinstance(facts, Mapping):
        return dict(facts)
    kind: type = type(facts)
    if not is_orm_class(kind):
        if isinstance(facts, BaseModel):
            return dict(facts)
        if dataclasses.is_dataclass(facts):
            return {field.name: getattr(facts, field.name) for field in dataclasses.fields(facts)}
    raise _live(kind)


def as_id(value: object) -> str:
    """A subject, workspace, unit or ref as it is stored."""
    if type(value) is str:
        text = value
    elif type(value) is int or isinstance(value, UUID | Integral):
        text = str(value)
    elif isinstance(value, Enum):
        return as_id(value.value)
    elif isinstance(value, str):
        text = str.__str__(value)
    else:
        raise InvalidRequestError(f"an id must be a str, int or UUID, not {type(value).__name__}")
    if len(text) > MAX_ID_CHARS or not (text.isprintable() or storable(text)):
        raise InvalidRequestError(f"an id must be at most {MAX_ID_CHARS} characters of text")
    return text


def as_workspace(value: object) -> str:
    """For labels and queries, which must find what a call stored. Raises `InputError`."""
    try:
        return as_id("" if value is None else value) or DEFAULT_WORKSPACE
    except InvalidRequestError as error:
        raise InputError(f"workspace: {error}") from None


def as_refs(refs: Mapping[str, object]) -> dict[str, str]:
    if len(refs) > MAX_REFS:
        raise InvalidRequestError(f"refs holds at most {MAX_REFS} ids")
    return {as_id(name): as_id(value) for name, value in refs.items() if value is not None}


@lru_cache(maxsize=1024)
def is_orm_class(kind: type) -> bool:
    """True for SQLAlchemy models, which may be dataclasses or pydantic models too."""
    sqlalchemy = sys.modules.get("sqlalchemy")
    return sqlalchemy is not None and sqlalchemy.inspect(kind, raiseerr=False) is not None


class _Copier:
    """Nested values are counted as well as characters, so the limit also bounds the time."""

    __slots__ = ("_room", "_values")

    def __init__(self, room: int) -> None:
        self._room = room
        self._values = 0

    def facts(self, facts: dict[str, Any]) -> int:
        """Copies in place, and gives the room that is left."""
        if len(facts) > MAX_FACTS:
            raise _too_large()
        facts.update(zip(list(facts), self._filled([*facts.values()], MAX_DEPTH), strict=True))
        return self._room

    def _filled(self, top: Any, depth: int) -> Any:
        """Replaces all that a new list or dict holds with copies. By level, as calls are slow."""
        level = [top]
        while level:
            below, chars = [], 0
            for container in level:
                keyed = type(container) is dict
                for key, item in container.items() if keyed else enumerate(container):
                    if keyed:
                        chars += len(key) if type(key) is str else self._check_key(key, depth)
                    kind = type(item)
                    if kind is str:
                        chars += len(item)
                    elif kind is dict or kind is list:
                        self._values += len(item)
                        if self._values > MAX_CHARS or not depth:
                            raise _too_large() if depth else _too_deep()
                        container[key] = item = item.copy()
                        below.append(item)
                    elif kind not in _SMALL:
                        container[key] = self._other(item, kind, depth)
            level, depth = below, depth - 1
            self._room -= chars
        return top

    def _check_key(self, key: object, depth: int) -> int:
        self._filled([key], depth)
        return 0

    def _other(self, value: Any, kind: Any, depth: int) -> Any:
        # By type, not `isinstance`: asking a lazy proxy for its class would load it.
        if issubclass(kind, str | bytes | bytearray):
            self._room -= len(value)
            return bytes(value) if issubclass(kind, bytearray) else value
        if _is_immutable(kind):
            return value
        if issubclass(kind, dict | MappingProxyType):
            copied = self._copy_as(dict, value, depth)
            # These two answer for a missing key, where a dict would raise.
            if kind is defaultdict:
                return defaultdict(value.default_factory, copied)
            return Counter(copied) if kind is Counter else copied
        if issubclass(kind, tuple):
            return getattr(kind, "_make", tuple)(self._copy_as(list, value, depth))
        for container in (list, set, frozenset, deque):
            if issubclass(kind, container):
                return container(self._copy_as(list, value, depth))
        if is_orm_class(kind):
            raise _live(kind)
        if issubclass(kind, BaseModel):
            return self._model(value, depth)
        if dataclasses.is_dataclass(kind):
            return self._dataclass(value, depth)
        raise _live(kind)

    def _copy_as(self, plain: type, container: Any, depth: int) -> Any:
        self._values += len(container)
        if self._values > MAX_CHARS or not depth:
            raise _too_large() if depth else _too_deep()
        return self._filled(plain(container), depth - 1)

    def _model(self, model: Any, depth: int) -> Any:
        clone = BaseModel.__copy__(model)
        for part in filter(None, (vars(clone), clone.model_extra, clone.__pydantic_private__)):
            part.update(self._copy_as(dict, part, depth))
        return clone

    def _dataclass(self, value: Any, depth: int) -> Any:
        clone = object.__new__(type(value))
        state = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        for name, item in self._copy_as(
            dict, state | getattr(value, "__dict__", {}), depth
        ).items():
            object.__setattr__(clone, name, item)
        return clone


@lru_cache(maxsize=1024)
def _is_immutable(kind: type) -> bool:
    return issubclass(kind, _IMMUTABLE) or is_numpy_boolean(kind)


def _too_deep() -> InvalidRequestError:
    return InvalidRequestError(f"facts may be nested at most {MAX_DEPTH} deep")


def _too_large() -> InvalidRequestError:
    return InvalidRequestError(
        f"the limits are {MAX_FACTS} facts, {MAX_CHARS:,} characters of facts and evidence, "
        "and as many nested values"
    )


def _live(kind: type) -> InvalidRequestError:
    return InvalidRequestError(
        f"a {kind.__name__} is not plain data, so another thread may not have it; pass the values "
        'that matter, as in facts=lambda order: {"total": order.total}'
    )
