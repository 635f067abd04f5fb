"""Copies a call's input, so that neither the host nor the layer sees the other's later edits.

The messages of `InvalidRequestError` name types and limits, never values, so they can be logged.
"""

import dataclasses
from collections import deque
from collections.abc import Mapping
from datetime import date, time, timedelta, tzinfo
from enum import Enum
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from numbers import Integral, Number
from pathlib import PurePath
from types import MappingProxyType
from typing import Any
from uuid import UUID

from pydantic import AnyUrl, BaseModel, SecretStr

from decision.core.questions import storable

MAX_FACTS = 256
MAX_DEPTH = 16
MAX_CHARS = 64_000
MAX_ID_CHARS = 128
MAX_REFS = 8

_SMALL = frozenset({int, float, bool, type(None)})
_IMMUTABLE = (
    *(Number, Enum, date, time, timedelta, tzinfo, UUID, range, PurePath),
    *(IPv4Address, IPv6Address, IPv4Network, IPv6Network, AnyUrl, SecretStr),
)
_PYDANTIC_PARTS = ("__dict__", "__pydantic_extra__", "__pydantic_private__")


class InvalidRequestError(Exception):
    """The call cannot be evaluated."""


def snapshot(facts: dict[str, Any], evidence: str) -> dict[str, Any]:
    """Replaces what is mutable in `facts`, a dict that the caller gives up, with copies."""
    room = MAX_CHARS - len(evidence)
    for value in facts.values():
        kind = type(value)
        if kind is str:
            room -= len(value)
        elif kind not in _SMALL:
            return _Copier(MAX_CHARS - len(evidence)).facts(facts)
    if room < 0 or len(facts) > MAX_FACTS:
        raise _too_large()
    return facts


def as_facts(facts: object) -> dict[str, Any]:
    """A new dict of the named values in a mapping, a dataclass or a pydantic model."""
    if isinstance(facts, Mapping):
        return dict(facts)
    if not is_orm_class(type(facts)):
        if isinstance(facts, BaseModel):
            return dict(facts)
        if dataclasses.is_dataclass(facts):
            return {field.name: getattr(facts, field.name) for field in dataclasses.fields(facts)}
    raise _live(type(facts))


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


def as_refs(refs: Mapping[str, object]) -> dict[str, str]:
    if len(refs) > MAX_REFS:
        raise InvalidRequestError(f"refs holds at most {MAX_REFS} ids")
    return {as_id(name): as_id(value) for name, value in refs.items() if value is not None}


def is_orm_class(kind: type) -> bool:
    """True for SQLAlchemy models, which may be dataclasses or pydantic models too."""
    return hasattr(kind, "_sa_class_manager")


class _Copier:
    """Each nested value uses up at least one character, so the limit also bounds the time."""

    __slots__ = ("_room",)

    def __init__(self, room: int) -> None:
        self._room = room

    def facts(self, facts: dict[str, Any]) -> dict[str, Any]:
        if len(facts) > MAX_FACTS:
            raise _too_large()
        copied = {name: self._copy(value, MAX_DEPTH) for name, value in facts.items()}
        if self._room < 0:
            raise _too_large()
        return copied

    def _copy(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is str:
            self._room -= len(value)
            return value
        if kind in _SMALL:
            return value
        if kind is dict:
            return self._mapping(value, depth)
        if kind is list:
            return self._items(value, depth)
        return self._other(value, kind, depth)

    def _other(self, value: Any, kind: type, depth: int) -> Any:
        # By type, not `isinstance`: asking a lazy proxy for its class would load it.
        if issubclass(kind, str | bytes | bytearray):
            self._room -= len(value)
            return bytes(value) if issubclass(kind, bytearray) else value
        if issubclass(kind, _IMMUTABLE):
            return value
        if issubclass(kind, dict | MappingProxyType):
            return self._mapping(value, depth)
        if issubclass(kind, tuple):
            return getattr(kind, "_make", tuple)(self._items(value, depth))
        for container in (list, set, frozenset, deque):
            if issubclass(kind, container):
                return container(self._items(value, depth))
        if is_orm_class(kind):
            raise _live(kind)
        if issubclass(kind, BaseModel):
            return self._model(value, depth)
        if dataclasses.is_dataclass(kind):
            return self._dataclass(value, depth)
        raise _live(kind)

    def _items(self, items: Any, depth: int) -> list[Any]:
        self._enter(len(items), depth)
        copied = list(items)
        for index, item in enumerate(copied):
            if type(item) is str:
                self._room -= max(len(item) - 1, 0)
            elif type(item) not in _SMALL:
                copied[index] = self._copy(item, depth - 1)
        return copied

    def _mapping(self, mapping: Any, depth: int) -> dict[Any, Any]:
        self._enter(len(mapping), depth)
        copied = dict(mapping)
        for key, item in copied.items():
            if type(key) is str:
                self._room -= len(key) - 1 if key else 0
            else:
                self._copy(key, depth - 1)
            if type(item) is str:
                self._room -= len(item)
            elif type(item) not in _SMALL:
                copied[key] = self._copy(item, depth - 1)
        return copied

    def _model(self, model: Any, depth: int) -> Any:
        clone = object.__new__(type(model))
        object.__setattr__(clone, "__pydantic_fields_set__", set(model.__pydantic_fields_set__))
        for name in _PYDANTIC_PARTS:
            part = getattr(model, name)
            object.__setattr__(clone, name, None if part is None else self._mapping(part, depth))
        return clone

    def _dataclass(self, value: Any, depth: int) -> Any:
        clone = object.__new__(type(value))
        state = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        for name, item in self._mapping(state | getattr(value, "__dict__", {}), depth).items():
            object.__setattr__(clone, name, item)
        return clone

    def _enter(self, size: int, depth: int) -> None:
        self._room -= size
        if self._room < 0:
            raise _too_large()
        if depth <= 0:
            raise InvalidRequestError(f"facts may be nested at most {MAX_DEPTH} deep")


def _too_large() -> InvalidRequestError:
    return InvalidRequestError(
        f"the limits are {MAX_FACTS} facts, and {MAX_CHARS:,} characters of facts and evidence"
    )


def _live(kind: type) -> InvalidRequestError:
    return InvalidRequestError(
        f"a {kind.__name__} is not plain data, so another thread may not have it; pass the values "
        'that matter, as in facts=lambda order: {"total": order.total}'
    )
