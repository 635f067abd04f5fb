"""Copies a call's input, so that neither the host nor the layer sees the other's later edits.

The messages of `InvalidRequestError` name types and limits, never values, so they can be logged.
"""

import dataclasses
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from functools import partial
from numbers import Integral
from types import SimpleNamespace
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from decision.core import orm
from decision.core.errors import InputError
from decision.core.kinds import (
    Kind,
    LeftOut,
    blank,
    container_base,
    fields_of,
    is_orm_class,
    kind_of,
    per_class,
    slot_values,
    slots_of,
)
from decision.core.questions import storable
from decision.core.vocabulary import DEFAULT_WORKSPACE

MAX_FACTS = 256
MAX_DEPTH = 16
MAX_CHARS = 64_000
MAX_ID_CHARS = 128
MAX_REFS = 8

SMALL = frozenset({int, float, bool, type(None), Decimal, date, datetime, UUID})
VALUE_BYTES = 100
sizeof_text = str.__sizeof__
NOT_FLAT = MAX_CHARS + 1


class InvalidRequestError(Exception):
    """The call cannot be evaluated."""


class LiveError(InvalidRequestError):
    """The value is tied to its thread, or would be used up."""

    name = ""


Facts = dict[str, Any] | tuple[Any, ...]
"""By name, or as a tuple of the values and then their names, which is cheaper to make."""


def by_name(facts: Facts) -> dict[str, Any]:
    return facts if isinstance(facts, dict) else dict(zip(facts[-1], facts))  # noqa: B905 (slow)


def snapshot(facts: dict[str, Any], evidence: str) -> dict[str, Any]:
    """Replaces what is mutable in `facts`, a dict that the caller gives up, with copies."""
    isolate(facts, evidence)
    return facts


def isolate(facts: dict[str, Any], evidence: str) -> int:
    """As `snapshot`. It gives about how many bytes the facts and the evidence take."""
    if len(facts) > MAX_FACTS:
        raise _too_large()
    size = sizeof_text(evidence)
    for value in facts.values():
        if type(value) in SMALL:
            continue
        if type(value) is not str:
            copier = Copier(room := MAX_CHARS - len(evidence))
            if copier.facts(facts) < 0:
                raise _too_large()
            size += copier.bytes_since(room)
            break
        size += sizeof_text(value)
    else:  # Text has no more characters than bytes, so most needs no counting.
        if size > MAX_CHARS and Copier(MAX_CHARS - len(evidence)).facts(facts) < 0:
            raise _too_large()
    return size + VALUE_BYTES * len(facts)


def flat_size_source(annotations: Mapping[str, object], scope: dict[str, Any]) -> str:
    """The source of these variables' size, or `NOT_FLAT`. It adds what it names to `scope`.

    Facts that take at most `MAX_CHARS` bytes with the evidence are their own snapshot. An
    annotation only says which class to try first.
    """
    if len(annotations) > MAX_FACTS:
        return str(NOT_FLAT)
    # Under other names, since a legacy function may well have a parameter called `type`.
    scope.update(_type_=type, _str_=str, _len_=len, _sizeof_=sizeof_text, _small_=SMALL)
    checks, chars, sizes = [], [], [str(40 * len(annotations))]
    for name, cls in annotations.items():
        is_small = f"_type_({name}) in _small_"
        if cls is str:
            checks.append(f"_type_({name}) is _str_")
            chars.append(f"_len_({name})")
        elif isinstance(cls, type) and (cls in SMALL or issubclass(cls, Enum)):
            scope[f"_class_of_{name}_"] = cls
            checks.append(f"(_type_({name}) is _class_of_{name}_ or {is_small})")
        else:
            is_text = f"_type_({name}) is _str_"
            sizes.append(f"(_sizeof_({name}) if {is_text} else 0 if {is_small} else {NOT_FLAT})")
    size = f"2 * ({' + '.join(chars) or 0}) + {' + '.join(sizes)}"
    return f"({size} if {' and '.join(checks) or True} else {NOT_FLAT})"


def as_facts(facts: object) -> dict[str, Any]:
    """A new dict of the named values in a mapping, a dataclass or a pydantic model."""
    if read := _reader_for(type(facts)):
        return read(facts)
    if isinstance(facts, Mapping | BaseModel):  # Also behind a proxy.
        return dict(facts)
    raise _live(type(facts))


@per_class
def _reader_for(cls: type) -> Callable[[Any], dict[str, Any]] | None:
    if issubclass(cls, Mapping):
        return dict
    if issubclass(cls, BaseModel):
        return _model_facts if cls.__iter__ is BaseModel.__iter__ else dict
    if dataclasses.is_dataclass(cls) and not is_orm_class(cls):
        names = fields_of(cls) or ()
        return lambda facts: {name: getattr(facts, name) for name in names}
    return None


def _model_facts(model: BaseModel) -> dict[str, Any]:
    """As `dict(model)`, which is slow, and fails for a field that is called `keys`."""
    fields = {name: value for name, value in vars(model).items() if name[0] != "_"}
    return fields | extra if (extra := model.model_extra) else fields


def as_id(value: object) -> str:
    """A subject, workspace, unit or ref as it is stored."""
    if type(value) is str:
        text = value
    elif type(value) is int or isinstance(value, (UUID, Integral)):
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


def copy_what_can_be(facts: dict[str, Any]) -> dict[str, Any]:
    """For an inline candidate's guards: a fact that cannot be copied is left out."""
    copied: dict[str, Any] = {}
    for name, value in facts.items():
        try:
            copied |= snapshot({name: value}, "")
        except InvalidRequestError:
            copied[name] = LeftOut(f"{name} is live or too large, so it is no fact")
    return copied


class Copier:
    """Nested values are counted as well as characters, so the limit also bounds the time.

    An object is copied once, so references back to it are kept. Containers may not form a cycle.
    """

    __slots__ = ("_rows", "array_bytes", "copies", "room", "values")

    def __init__(self, room: int) -> None:
        self.room = room
        self.values = self.array_bytes = 0
        self.copies: dict[int, Any] = {}
        self._rows: list[Callable[[orm.Fill], None]] = []

    def facts(self, facts: dict[str, Any]) -> int:
        """Copies in place, and gives the room that is left."""
        for name, value in facts.items():
            if (cls := type(value)) is str:
                self.room -= len(value)
            elif cls is object:  # It tells a provider nothing.
                raise _live(cls)
            elif cls not in SMALL:
                facts[name] = self.whole(value, MAX_DEPTH)
        return self.room

    def bytes_since(self, room: int) -> int:
        """About what was copied since it had that room. A character takes one to four."""
        return VALUE_BYTES * self.values + 2 * (room - self.room) + self.array_bytes

    def whole(self, value: Any, depth: int) -> Any:
        copied = _method_for(type(value))(self, value, depth)
        # Rows are finished one after another, since they may be linked in long chains.
        while self._rows:
            self._rows.pop()(partial(self._attributes, depth=MAX_DEPTH))
        return copied

    def _dict(self, source: dict[Any, Any], depth: int) -> dict[Any, Any]:
        try:
            self.room -= len("".join(source))
        except TypeError:
            keys = self._list(list(source), depth)
            return self._attributes(dict(zip(keys, source.values(), strict=True)), None, depth)
        return self._attributes(source.copy(), None, depth)

    def _list(self, source: list[Any], depth: int) -> list[Any]:
        self.values += len(source)
        if self.values > MAX_CHARS or not depth:
            raise _over(depth)
        copied = []
        for item in source:
            if (cls := type(item)) is str:
                self.room -= len(item)
            elif cls is dict:
                item = self._dict(item, depth - 1)
            elif cls not in SMALL:
                item = _method_for(cls)(self, item, depth - 1)
            copied.append(item)
        return copied

    def _attributes(self, held: dict[Any, Any], owner: type | None, depth: int) -> dict[Any, Any]:
        """In place. Of an `owner`'s, a live one such as a lock or a session is left out."""
        self.values += len(held)
        if self.values > MAX_CHARS or not depth:
            raise _over(depth)
        for name, item in held.items():
            if (cls := type(item)) is str:
                self.room -= len(item)
            elif cls not in SMALL:
                try:
                    if cls is list:
                        held[name] = self._list(item, depth - 1)
                    else:
                        held[name] = _method_for(cls)(self, item, depth - 1)
                except LiveError:
                    if owner is None:
                        raise
                    why = f"{owner.__name__}.{name} is live, and was not copied: use inline=True"
                    held[name] = LeftOut(why, item)
        return held

    def _same(self, value: Any, depth: int) -> Any:
        return value

    def _text(self, value: Any, depth: int) -> Any:
        self.room -= len(value)
        return bytearray(value) if isinstance(value, bytearray) and self.room >= 0 else value

    def _container(self, value: Any, depth: int) -> Any:
        cls = type(value)
        base, keeps_class = container_base(cls)
        if len(value) > MAX_CHARS:
            raise _too_large()
        if kind_of(cls) is Kind.MAPPING:
            held: Any = self._dict(dict(base.items(value) if keeps_class else value), depth)
        else:
            held = self._list(list(base.__iter__(value) if keeps_class else value), depth)
        if base is None:  # A read-only view, or a row of a query's result.
            return held if type(held) is dict else orm.named_tuple(value._fields)(*held)
        cls = cls if keeps_class else base
        if base is tuple or base is frozenset:
            clone = base.__new__(cls, held)
        else:
            clone = base.__new__(cls)
            if base is defaultdict:
                base.__init__(clone, value.default_factory, held)
            elif base is deque:
                base.__init__(clone, held, value.maxlen)
            elif base is OrderedDict:
                for key, item in held.items():
                    base.__setitem__(clone, key, item)
            else:
                (dict if base is Counter else base).__init__(clone, held)
        if cls is not base:
            self._state(value, clone, depth)
        return clone

    def _array(self, value: Any, depth: int) -> Any:
        if value.dtype.hasobject:
            raise _live(type(value))
        self.room -= value.size
        self.array_bytes += value.nbytes
        return value.copy() if self.room >= 0 else value

    def _model(self, model: Any, depth: int) -> Any:
        if (clone := self.copies.get(id(model))) is None:
            clone = self.copies[id(model)] = BaseModel.__copy__(model)
            for part in (vars(clone), clone.__pydantic_extra__, clone.__pydantic_private__):
                if part:
                    self._attributes(part, type(model), depth)
        return clone

    def _simple_object(self, value: Any, depth: int) -> Any:
        if (clone := self.copies.get(id(value))) is None:
            clone = self.copies[id(value)] = _new(type(value))
            _set(clone, "__dict__", held := value.__dict__.copy())
            self._attributes(held, type(value), depth)
        return clone

    def _object(self, value: Any, depth: int) -> Any:
        if (clone := self.copies.get(id(value))) is None:
            clone = self.copies[id(value)] = blank(type(value))
            self._state(value, clone, depth)
        return clone

    def _state(self, value: Any, clone: Any, depth: int) -> None:
        cls = type(value)
        if cls.__dictoffset__:
            vars(clone).update(vars(value))
            self._attributes(vars(clone), cls, depth)
        held = self._attributes(slot_values(value), cls, depth)
        for slot in slots_of(cls):
            if slot.__name__ in held:
                slot.__set__(clone, held[slot.__name__])

    def _row(self, row: Any, depth: int) -> Any:
        return self.row(row)

    def row(self, row: Any) -> Any:
        if (clone := self.copies.get(id(row))) is None:
            clone, finish = orm.blank_row(row)
            self.copies[id(row)] = clone
            self._rows.append(finish)
        return clone

    def _refuse(self, value: Any, depth: int) -> Any:
        raise _live(type(value))


_new, _set = object.__new__, object.__setattr__
_METHODS = {
    Kind.IMMUTABLE: Copier._same,
    Kind.LEFT_OUT: Copier._same,
    Kind.TEXT: Copier._text,
    Kind.MAPPING: Copier._container,
    Kind.SEQUENCE: Copier._container,
    Kind.SET: Copier._container,
    Kind.ARRAY: Copier._array,
    Kind.MODEL: Copier._model,
    Kind.OBJECT: Copier._object,
    Kind.SQLALCHEMY: Copier._row,
    Kind.DJANGO: Copier._row,
    Kind.LIVE: Copier._refuse,
}


@per_class
def _method_for(cls: type) -> Callable[[Copier, Any, int], Any]:
    if cls is dict or cls is list:
        return Copier._dict if cls is dict else Copier._list
    return Copier._simple_object if is_simple(cls) else _METHODS[kind_of(cls)]


@per_class
def is_simple(cls: type) -> bool:
    """Whether it is an ordinary class with a `__dict__` and no slots, as most are."""
    ordinary = kind_of(cls) is Kind.OBJECT and not issubclass(cls, SimpleNamespace)
    return ordinary and bool(cls.__dictoffset__) and not slots_of(cls)


def _over(depth: int) -> InvalidRequestError:
    if depth:
        return _too_large()
    return InvalidRequestError(f"values may be nested at most {MAX_DEPTH} deep, with no cycle")


def _too_large() -> InvalidRequestError:
    return InvalidRequestError(
        f"the limits are {MAX_FACTS} facts, {MAX_CHARS:,} characters of facts and evidence, "
        "and as many nested values"
    )


def _live(cls: type) -> InvalidRequestError:
    error = LiveError(
        f"a {cls.__name__} is not plain data, so another thread may not have it; pass the values "
        'that matter, as in facts=lambda order: {"total": order.total}, or give a candidate that '
        "needs it inline=True"
    )
    error.name = cls.__name__
    return error
