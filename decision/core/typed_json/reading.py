"""From typed JSON to values."""

import json
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from enum import Enum, Flag
from functools import partial
from typing import Any

from decision.core import orm
from decision.core.kinds import Kind, LeftOut, blank, container_base, kind_of, mark_model, slots_of
from decision.core.questions import NONE
from decision.core.typed_json.classes import Unloaded, loaded_class, stand_in
from decision.core.typed_json.scalars import (
    FACTORIES,
    SCALARS,
    SUBCLASSED,
    TAG,
    NotLoadedError,
    TypedJsonError,
)

_TAGGED = f'"{TAG}"'
_NESTED = (dict, list)
_SCALARS = {scalar.tag: scalar.read for scalar in SCALARS.values()}
_CONTAINERS: dict[str, Any] = {
    cls.__name__: cls
    for cls in (dict, list, tuple, set, frozenset, deque, OrderedDict, defaultdict, Counter)
}
_NO_FACTORY = LeftOut("the function of a defaultdict is not data, and was left out")
_scan = json.JSONDecoder().raw_decode
_set = object.__setattr__


def loads(text: str, *, strict: bool = False, classes: bool = True) -> Any:
    """The value that `dumps` wrote. See `decode`."""
    try:
        data = _scan(text)[0]
    except (ValueError, RecursionError):
        raise TypedJsonError("the text is not JSON") from None
    return decode(data, strict=strict, classes=classes) if _TAGGED in text else data


def decode(data: Any, *, strict: bool = False, classes: bool = True) -> Any:
    """The value that `encode` wrote. Raises `TypedJsonError`.

    Where a class is not loaded, an object comes back as an `Unloaded` with its attributes, and an
    enum's member as its value. With `strict`, that is an error. With no `classes`, none counts as
    loaded.
    """
    try:
        return _Reader(strict, classes).value(data)
    except TypedJsonError:
        raise
    except Exception as error:
        raise TypedJsonError(f"a value cannot be read: {type(error).__name__}") from None


class _Reader:
    __slots__ = ("_classes", "_objects", "_strict")

    def __init__(self, strict: bool, classes: bool) -> None:
        self._strict, self._classes = strict, classes
        self._objects: dict[int, Any] = {}

    def value(self, data: Any) -> Any:
        if type(data) is list:
            return [self.value(item) if type(item) in _NESTED else item for item in data]
        if type(data) is not dict:
            return data
        if (tag := data.get(TAG)) is None:
            return {key: self.value(v) if type(v) in _NESTED else v for key, v in data.items()}
        if (read := _SCALARS.get(tag)) is not None:
            return read(held if type(held := data["v"]) is str else self.value(held))
        return _METHODS[tag](self, data)

    def _find(self, name: str, fits: Callable[[Any], object]) -> Any:
        cls = loaded_class(name) if self._classes else None
        if cls is not None and fits(cls):
            return cls
        if self._strict:
            if cls is None:
                raise NotLoadedError(name)
            raise TypedJsonError(f"the class {name[:200]} is not of the kind that it was")
        return None

    def _container(self, data: dict[str, Any]) -> Any:
        base, held, cls = _CONTAINERS[data[TAG]], self.value(data["v"]), None
        if "class" in data:
            cls = self._find(data["class"], lambda cls: container_base(cls) == (base, True))
        if cls is None and "fields" in data:
            return orm.named_tuple(tuple(data["fields"]))(*held)
        if base in (tuple, frozenset):
            made = base.__new__(cls or base, held)
        elif base is OrderedDict:
            made = base.__new__(cls or base)
            for key, item in held.items():
                base.__setitem__(made, key, item)
        else:
            arguments: tuple[Any, ...] = (held, data["maxlen"]) if base is deque else (held,)
            if base is defaultdict:
                arguments = (data["factory"] and FACTORIES.get(data["factory"], _NO_FACTORY), held)
            made = base.__new__(cls or base)
            (dict if base is Counter else base).__init__(made, *arguments)
        return self._with_state(made, cls, data)

    def _subclass(self, data: dict[str, Any]) -> Any:
        bare = self.value(data["v"])
        base = type(bare)
        cls = self._find(data["class"], lambda cls: base in SUBCLASSED and _extends(cls, base))
        return self._with_state(bare if cls is None else base.__new__(cls, bare), cls, data)

    def _with_state(self, made: Any, cls: type | None, data: dict[str, Any]) -> Any:
        state = {"v": self.value(data.get("state", {}))}  # Later places may refer to its objects.
        if cls is not None:
            _fill_object(made, state)
        return made

    def _object(self, data: dict[str, Any]) -> Any:
        cls = self._find(data["class"], lambda cls: _MARKS.get(kind_of(cls)) in data)
        fill: Callable[[dict[str, Any]], None]
        if cls is None:
            made = stand_in(data["class"], Unloaded)()
            fill = partial(_fill_unloaded, made)
        elif kind_of(cls) in (Kind.OBJECT, Kind.MODEL):
            made = blank(cls)
            fill = partial(_fill_model if kind_of(cls) is Kind.MODEL else _fill_object, made)
        else:
            made, fill = orm.row_from_parts(cls)
        self._objects[data["n"]] = made
        fill({name: self.value(v) for name, v in data.items() if name not in (TAG, "class", "n")})
        return made

    def _enum(self, data: dict[str, Any]) -> Any:
        value = self.value(data["v"])
        if (cls := self._find(data["class"], lambda cls: issubclass(cls, Enum))) is None:
            return value
        if (member := cls._member_map_.get(data["name"])) is not None:
            return member
        if issubclass(cls, Flag):  # Several at once.
            return vars(Flag)["_missing_"].__func__(cls, value)
        if self._strict and value not in cls._value2member_map_:
            raise TypedJsonError(f"{cls.__name__} has lost a member")
        return cls._value2member_map_.get(value, value)

    def _class(self, data: dict[str, Any]) -> Any:
        return self._find(data["v"], callable) or stand_in(data["v"], Unloaded)

    def _error(self, data: dict[str, Any]) -> Any:
        """Only the code that raises it need have loaded it."""
        cls = loaded_class(data["v"])
        is_error = cls is not None and issubclass(cls, BaseException)
        return cls if is_error else stand_in(data["v"], Exception)

    def _numpy(self, data: dict[str, Any]) -> Any:
        held = self.value(data["v"])
        try:
            import numpy
        except ImportError:
            if self._strict:
                raise TypedJsonError("numpy is not installed") from None
            return held
        array = numpy.array(held, dtype=data["dtype"])
        return array[()] if data["shape"] is None else array.reshape(data["shape"])


def _extends(cls: type, base: type) -> bool:
    return base in cls.__mro__ and Enum not in cls.__mro__ and not hasattr(cls, "__del__")


def _fill_object(made: Any, parts: dict[str, Any]) -> None:
    held = parts["v"]
    for slot in slots_of(type(made)):
        if slot.__name__ in held:
            slot.__set__(made, held.pop(slot.__name__))
    if type(made).__dictoffset__:
        object.__getattribute__(made, "__dict__").update(held)


def _fill_model(model: Any, parts: dict[str, Any]) -> None:
    _set(model, "__dict__", parts["v"])
    mark_model(model, set(parts["set"]), parts.get("extra"), parts.get("private"))


def _fill_unloaded(made: Unloaded, parts: dict[str, Any]) -> None:
    lists = {name: rows for name, (_, rows) in parts.get("lists", {}).items()}
    vars(made).update(parts["v"] | parts.get("extra", {}) | parts.get("related", {}) | lists)


_MARKS = {Kind.OBJECT: "v", Kind.MODEL: "set", Kind.SQLALCHEMY: "key", Kind.DJANGO: "adding"}
"""A part that is written for each kind of object."""

_METHODS: dict[str, Callable[[_Reader, dict[str, Any]], Any]] = {
    **dict.fromkeys(_CONTAINERS, _Reader._container),
    "pairs": lambda reader, data: dict(reader.value(data["v"])),
    "subclass": _Reader._subclass,
    "object": _Reader._object,
    "same": lambda reader, data: reader._objects[data["v"]],
    "enum": _Reader._enum,
    "class": _Reader._class,
    "error": _Reader._error,
    "numpy": _Reader._numpy,
    "none": lambda _, __: NONE,
    "left out": lambda _, data: LeftOut(data["v"]),
}
