"""From values to typed JSON."""

import json
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import is_dataclass
from enum import Enum
from math import isfinite
from typing import Any

from decision.core import orm
from decision.core.kinds import Kind, LeftOut, container_base, kind_of, per_class, slot_values
from decision.core.questions import NONE
from decision.core.typed_json.classes import name_of
from decision.core.typed_json.scalars import (
    FACTORIES,
    SCALARS,
    SUBCLASSED,
    TAG,
    Scalar,
    TypedJsonError,
)

_EXACT_INT = 2**63
_to_text = json.JSONEncoder(separators=(",", ":"), check_circular=False, allow_nan=False).encode


def dumps(value: Any) -> str:
    """ASCII text, which every database and broker can hold."""
    return _to_text(encode(value))


def encode(value: Any) -> Any:
    """What `json.dumps` takes. Raises `TypedJsonError`."""
    try:
        return _Writer().value(value)
    except Exception as error:
        raise TypedJsonError(f"a value cannot be written: {type(error).__name__}") from None


class _Writer:
    """An object is written once, with a number by which later places refer to it."""

    __slots__ = ("_numbers",)

    def __init__(self) -> None:
        self._numbers: dict[int, tuple[int, object]] = {}

    def value(self, value: Any) -> Any:
        cls = type(value)
        if cls is str or cls is bool or value is None:
            return value
        if (cls is int and -_EXACT_INT < value < _EXACT_INT) or (cls is float and isfinite(value)):
            return value
        return _method_for(cls)(self, value)

    def _list(self, items: Any) -> list[Any]:
        return [item if type(item) is str else self.value(item) for item in items]

    def _dict(self, held: dict[Any, Any]) -> dict[str, Any]:
        if TAG in held or not {str}.issuperset(map(type, held)):
            return {TAG: "pairs", "v": [self._list(pair) for pair in held.items()]}
        return {key: v if type(v) is str else self.value(v) for key, v in held.items()}

    def _container(self, value: Any) -> Any:
        cls = type(value)
        base, keeps_class = container_base(cls)
        if kind_of(cls) is Kind.MAPPING:
            held: Any = self._dict(dict(base.items(value) if keeps_class else value))
        else:
            held = self._list(base.__iter__(value) if keeps_class else value)
        if base is None and type(held) is dict:  # A read-only view.
            return held
        data = {TAG: (base or tuple).__name__, "v": held}
        if base is defaultdict:
            factory = getattr(value.default_factory, "__name__", None)
            known = FACTORIES.get(factory or "") is value.default_factory
            data["factory"] = factory if known else "?"
        elif base is deque:
            data["maxlen"] = value.maxlen
        if type(held) is list and type(fields := getattr(value, "_fields", None)) is tuple:
            data["fields"] = list(fields)
        if keeps_class and cls is not base and cls.__module__ != orm.__name__:
            data |= self._subclass_parts(value)
        return data

    def _subclass(self, value: Any) -> Any:
        bare = next(SUBCLASSED[base] for base in type(value).__mro__ if base in SUBCLASSED)
        return {TAG: "subclass", "v": self.value(bare(value)), **self._subclass_parts(value)}

    def _subclass_parts(self, value: Any) -> dict[str, Any]:
        parts, state = {"class": name_of(type(value))}, _state(value)
        return {**parts, "state": self._dict(state)} if state else parts

    def _object(self, value: Any) -> Any:
        if (known := self._numbers.get(id(value))) is not None:
            return {TAG: "same", "v": known[0]}
        number, cls = len(self._numbers), type(value)
        self._numbers[id(value)] = number, value
        parts = _PARTS[kind_of(cls)](value)
        written = {name: self.value(part) for name, part in parts.items()}
        if is_dataclass(cls):
            written["dataclass"] = 1
        return {TAG: "object", "class": name_of(cls), "n": number, **written}

    def _enum(self, member: Enum) -> Any:
        name = name_of(type(member))
        data = {TAG: "enum", "class": name, "name": member._name_, "v": self.value(member._value_)}
        return data | {"int": True} if isinstance(member, int) else data

    def _class(self, cls: type) -> Any:
        return {TAG: "error" if issubclass(cls, BaseException) else "class", "v": name_of(cls)}

    def _numpy(self, value: Any) -> Any:
        if value.dtype.kind in "OV" or value.dtype.char in "gG":
            return self._left_out(value)
        shape = list(value.shape) if kind_of(type(value)) is Kind.ARRAY else None
        held = self.value(value.tolist())
        return {TAG: "numpy", "v": held, "dtype": value.dtype.str, "shape": shape}

    def _left_out(self, value: Any) -> Any:
        cls = type(value)
        why = value._why if cls is LeftOut else f"a {cls.__name__} is not data, and was left out"
        return {TAG: "left out", "v": why}


def _state(value: Any) -> dict[str, Any]:
    return (vars(value) if type(value).__dictoffset__ else {}) | slot_values(value)


def _model_parts(model: Any) -> dict[str, Any]:
    parts = {"v": vars(model), "set": sorted(model.model_fields_set)}
    more = {"extra": model.__pydantic_extra__, "private": model.__pydantic_private__}
    return parts | {name: part for name, part in more.items() if part is not None}


_PARTS: dict[Kind, Callable[[Any], dict[str, Any]]] = {
    Kind.OBJECT: lambda value: {"v": _state(value)},
    Kind.MODEL: _model_parts,
    Kind.SQLALCHEMY: orm.parts_of,
    Kind.DJANGO: orm.parts_of,
}
_Method = Callable[[_Writer, Any], Any]
_EXACT: dict[type, _Method] = {
    dict: _Writer._dict,
    list: _Writer._list,
    type(NONE): lambda _, __: {TAG: "none", "v": None},
}


@per_class
def _method_for(cls: type) -> _Method:
    if cls in _EXACT:
        return _EXACT[cls]
    if issubclass(cls, Enum | type):
        return _Writer._enum if issubclass(cls, Enum) else _Writer._class
    if cls.__module__ == "numpy" and hasattr(cls, "tolist"):
        return _Writer._numpy
    if base := next((one for one in cls.__mro__ if one in SCALARS or one is str), None):
        keeps_class = base is not cls and base in SUBCLASSED
        return _Writer._subclass if keeps_class else _scalar_method(SCALARS[base])
    if kind_of(cls) in (Kind.MAPPING, Kind.SEQUENCE, Kind.SET):
        return _Writer._container
    return _Writer._object if kind_of(cls) in _PARTS else _Writer._left_out


def _scalar_method(scalar: Scalar) -> _Method:
    tag, write, _ = scalar
    return lambda writer, value: {TAG: tag, "v": writer.value(write(value))}
