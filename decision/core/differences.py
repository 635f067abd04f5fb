"""Compares two values by structure, and names the paths at which they differ."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import cached_property
from numbers import Real
from operator import attrgetter
from typing import Any

from decision.core import orm
from decision.core.kinds import Kind, container_base, fields_of, kind_of, per_class, slots_of

WHOLE, ANY, RAISED = ".", "*", "raised"
MORE = "(more)"
"""Stands for the paths beyond `MAX_PATHS`."""
MAX_PATHS = 32

_MAX_TRIALS = 200_000
_MISSING: Any = object()
_EXACT = frozenset({str, int, bool, bytes, type(None), date})
_SCALARS = _EXACT | {float}

_Place = tuple[Any, object, bool] | None
"""The place above, a key, and whether the key is a declared field. `None` is the whole."""
_Rules = tuple[tuple[tuple[str, ...], bool], ...]
"""What is left of each path that may yet match, and whether it is ignored or else unordered."""


class IncomparableError(Exception):
    """The message names no value."""


class Comparison:
    """Takes copies as `copy_result` makes them, and so relies on its limits."""

    def __init__(
        self, ignore: Iterable[str] = (), unordered: Iterable[str] = (), tolerance: float = 0
    ) -> None:
        listed = [*((path, True) for path in ignore), *((path, False) for path in unordered)]
        self._rules = tuple((() if p == WHOLE else tuple(p.split(".")), how) for p, how in listed)
        self._named = {part for parts, _ in self._rules for part in parts if not part.isdigit()}
        self._tolerance = tolerance

    def paths(self, old: object, new: object, in_source: Callable[[str], bool]) -> tuple[str, ...]:
        """Sorted. A key that is not `in_source` may be a user's data, and is shown as `*`."""
        walk = _Walk(self._tolerance)
        try:
            walk.compare(old, new, None, self._rules)
        except RecursionError:
            raise IncomparableError("the result is nested too deep") from None
        if not walk.found:
            return ()
        paths = sorted({self._path(place, in_source) for place in walk.found})
        return (*paths[:MAX_PATHS], MORE) if paths[MAX_PATHS:] else tuple(paths)

    def _path(self, place: _Place, in_source: Callable[[str], bool]) -> str:
        parts = []
        while place is not None:
            place, key, declared = place
            name = _name_of(key)
            known = declared or (
                _can_be_shown(name)
                and (isinstance(key, Enum) or name in self._named or in_source(name))
            )
            parts.append(name if known else ANY)
        return ".".join(reversed(parts)) or WHOLE


class _Walk:
    __slots__ = ("_open", "_tolerance", "_trials", "found")

    def __init__(self, tolerance: float) -> None:
        self.found: list[_Place] = []
        self._tolerance = tolerance
        self._open: set[tuple[int, int]] = set()
        self._trials = 0

    def compare(self, old: Any, new: Any, place: _Place, rules: _Rules) -> None:
        cls = type(old)
        if cls is not type(new):
            return self._mixed(old, new, place, rules)
        return _method_for(cls)(self, old, new, place, rules)

    def _mixed(self, old: Any, new: Any, place: _Place, rules: _Rules) -> None:
        old, new = _plain(old), _plain(new)
        classes = {type(old), type(new)}
        kinds = set(map(kind_of, classes))
        if len(classes) == 1:
            self.compare(old, new, place, rules)
        elif kinds == {Kind.MAPPING}:
            self._mapping(old, new, place, rules)
        elif self._tolerance and classes == {int, float}:
            self._number(old, new, place, rules)
        else:
            self.found.append(place)

    def _items(
        self, items: Iterable[tuple[Any, Any, Any]], place: _Place, rules: _Rules, declared: bool
    ) -> None:
        for key, old, new in items:
            if old is new or ((cls := type(old)) is type(new) and cls in _SCALARS and old == new):
                continue
            below = rules and _below(rules, key)
            if below is not None:
                self.compare(old, new, (place, key, declared), below)

    def _dict(self, old: Any, new: Any, place: _Place, rules: _Rules) -> None:
        """Most dicts have the same keys in the same order, which needs no look-ups."""
        if len(old) == len(new):
            for one, other in zip(old, new):  # noqa: B905 (slow)
                if one is not other and not (type(one) is type(other) in _EXACT and one == other):
                    break
            else:
                return self._items(zip(old, old.values(), new.values()), place, rules, False)  # noqa: B905
        return self._mapping(old, new, place, rules)

    def _mapping(self, old: Any, new: Any, place: _Place, rules: _Rules) -> None:
        olds, news = _by_typed_key(old), _by_typed_key(new)
        items = [(key, item, news.pop(id_, (0, _MISSING))[1]) for id_, (key, item) in olds.items()]
        items += [(key, _MISSING, item) for key, item in news.values()]
        self._items(items, place, rules, False)

    def _sequence(self, old: Any, new: Any, place: _Place, rules: _Rules) -> None:
        if rules and ((), False) in rules:
            return self._unordered(old, new, place, rules)
        if len(old) != len(new):
            self.found.append(place)
        return self._items(zip(range(len(old)), old, new), place, rules, False)  # noqa: B905

    def _unordered(self, old: Any, new: Any, place: _Place, rules: _Rules) -> None:
        below = _below(rules, ANY)
        if len(old) != len(new):
            self.found.append(place)
        if below is None:
            return
        if self._tolerance and all(type(item) in (int, float) for item in (*old, *new)):
            old, new = sorted(old), sorted(new)
        here, waiting, unmatched = (place, None, False), defaultdict(list), []
        for item in reversed(list(new)):
            waiting[self._outline(item, below)].append(item)
        for item in old:
            alike = waiting[self._outline(item, below)]
            for index in reversed(range(len(alike))):
                if self._agree(item, alike[index], below):
                    del alike[index]
                    break
            else:
                unmatched.append(item)
        if len(old) == len(new):
            rest = [item for alike in waiting.values() for item in reversed(alike)]
            for one, other in zip(unmatched, rest, strict=True):
                self.compare(one, other, here, below)

    def _agree(self, old: Any, new: Any, rules: _Rules) -> bool:
        self._trials += 1
        if self._trials > _MAX_TRIALS:
            raise IncomparableError("too many unordered items are alike")
        found, self.found = self.found, []
        self.compare(old, new, None, rules)
        found, self.found = self.found, found
        return not found

    def _outline(self, value: Any, rules: _Rules, depth: int = 3) -> int:
        """Equal for values that agree, and seldom for others."""
        value = _plain(value)
        cls = type(value)
        if cls in (int, float, Decimal):
            return 0 if self._tolerance or _is_nan(value) else hash(value)
        kind = kind_of(cls)
        if issubclass(cls, BaseException):
            return 0
        if cls in _EXACT or (
            kind is Kind.IMMUTABLE and issubclass(cls, Hashable) and not _is_nan(value)
        ):
            return hash(value)
        parts: Iterable[tuple[Any, Any]] = ()
        if kind in (Kind.SQLALCHEMY, Kind.DJANGO):
            return hash(orm.key_of(value))
        if kind is Kind.MAPPING:
            parts = _entries(value)
        elif (names := fields_of(cls)) is not None:
            parts = [(name, getattr(value, name, None)) for name in names]
        elif kind is Kind.SEQUENCE and ((), False) not in rules:
            parts = enumerate(value)
        elif kind is Kind.OBJECT and _has_no_equality(cls):
            parts = _attributes(value).items()
        kept = ((item, _below(rules, key)) for key, item in parts if depth)
        return sum(self._outline(item, more, depth - 1) for item, more in kept if more is not None)

    def _number(self, old: Any, new: Any, place: _Place, rules: _Rules) -> None:
        if _is_nan(old) or _is_nan(new):
            same = _is_nan(old) and _is_nan(new)
        elif not (same := old == new) and self._tolerance:
            with suppress(OverflowError):
                gap = float(abs(old - new))
                # In binary, 0.4 - 0.3 is a hair over 0.1.
                same = gap <= self._tolerance or math.isclose(gap, self._tolerance)
        if not same:
            self.found.append(place)

    def _equal(self, old: Any, new: Any, place: _Place, rules: _Rules) -> None:
        if old is not new and not old == new and not (_is_nan(old) and _is_nan(new)):  # noqa: SIM201
            self.found.append(place)

    def _array(self, old: Any, new: Any, place: _Place, rules: _Rules) -> None:
        if old.shape != new.shape or old.dtype.kind != new.dtype.kind:
            self.found.append(place)
        elif old.dtype != new.dtype or hasattr(old, "mask") or old.tobytes() != new.tobytes():
            self.compare(old.tolist(), new.tolist(), place, rules)

    def _object(self, old: Any, new: Any, place: _Place, rules: _Rules) -> None:
        pair, cls = (id(old), id(new)), type(old)
        if pair in self._open:  # A reference back to what is being compared.
            return
        self._trials += 1
        if self._trials > _MAX_TRIALS:
            raise IncomparableError("the result's objects refer to each other too often")
        self._open.add(pair)
        names = fields_of(cls)
        if kind_of(cls) in (Kind.SQLALCHEMY, Kind.DJANGO):
            if (keys := (orm.key_of(old), orm.key_of(new))) == (None, None):
                olds, news = orm.columns_of(old), orm.columns_of(new)
                self._items(((k, olds[k], news[k]) for k in olds), place, rules, True)
            elif keys[0] != keys[1]:
                self.found.append(place)
        elif names is None:
            self._mapping(_attributes(old), _attributes(new), place, rules)
        else:
            read = _reader(cls)
            self._items(zip(names, read(old), read(new)), place, rules, True)  # noqa: B905 (slow)
            if _is_model(cls):
                self._mapping(old.model_extra or {}, new.model_extra or {}, place, rules)
        self._open.remove(pair)

    def _subclass(self, old: Any, new: Any, place: _Place, rules: _Rules) -> None:
        """A container with attributes of its own, such as a page with its cursor."""
        _METHODS[kind_of(type(old))](self, old, new, place, rules)
        self._mapping(_attributes(old), _attributes(new), place, rules)

    def _error(self, old: Any, new: Any, place: _Place, rules: _Rules) -> None:
        """One that was returned, not raised."""
        self.compare(old.args, new.args, (place, "args", True), _below(rules, "args") or ())

    def _left_out(self, old: Any, new: Any, place: _Place, rules: _Rules) -> None:
        if not old.stands_for_the_same(new):
            raise IncomparableError("the result holds a live object: name it under ignore=")


_Method = Callable[[_Walk, Any, Any, _Place, _Rules], None]
_METHODS: dict[Kind, _Method] = {
    Kind.MAPPING: _Walk._mapping,
    Kind.SEQUENCE: _Walk._sequence,
    Kind.SET: _Walk._unordered,
    Kind.ARRAY: _Walk._array,
    Kind.SQLALCHEMY: _Walk._object,
    Kind.DJANGO: _Walk._object,
    Kind.LEFT_OUT: _Walk._left_out,
}


@per_class
def _method_for(cls: type) -> _Method:
    kind = kind_of(cls)
    if cls is dict:
        return _Walk._dict
    if issubclass(cls, BaseException):
        return _Walk._error
    if fields_of(cls) is not None or (kind is Kind.OBJECT and _has_no_equality(cls)):
        return _Walk._object
    if not issubclass(cls, bool | Enum) and issubclass(cls, Real | Decimal):
        return _Walk._number
    if kind is Kind.OBJECT and issubclass(cls, Mapping):
        return _Walk._mapping
    base, is_kept = container_base(cls)
    if is_kept and cls is not base:
        return _Walk._subclass
    return _METHODS.get(kind, _Walk._equal)


def _has_no_equality(cls: type) -> bool:
    return cls.__eq__ is object.__eq__ or cls.__name__ == "SimpleNamespace"  # type: ignore[comparison-overlap]


@per_class
def _is_model(cls: type) -> bool:
    return kind_of(cls) is Kind.MODEL


@per_class
def _reader(cls: type) -> Callable[[Any], Sequence[Any]]:
    names = fields_of(cls) or ()
    # Twice the first, so that it gives a tuple for one name too.
    quick = attrgetter(*names, names[0]) if names else lambda _: ()

    def read(value: object) -> Sequence[Any]:
        try:
            return quick(value)
        except AttributeError:
            return [getattr(value, name, _MISSING) for name in names]

    return read


def _attributes(value: Any) -> dict[str, Any]:
    cls = type(value)
    held = {slot.__name__: getattr(value, slot.__name__, _MISSING) for slot in slots_of(cls)}
    for name, item in getattr(value, "__dict__", {}).items():
        if not isinstance(getattr(cls, name, None), cached_property):
            held[name] = item
    return held


def _entries(mapping: Any) -> Iterable[tuple[Any, Any]]:
    """As stored: a subclass may show only a part, as one with many values for a key does."""
    return dict.items(mapping) if container_base(type(mapping))[0] else mapping.items()


def _by_typed_key(mapping: Mapping[Any, Any]) -> dict[object, tuple[Any, Any]]:
    """To a dict, 1 and True are one key, and two copies of a row are two."""

    def identity(key: Any) -> object:
        if type(key) is str:
            return key
        if type(key) is tuple:
            return tuple(map(identity, key))
        row = kind_of(type(key)) in (Kind.SQLALCHEMY, Kind.DJANGO)
        return (type(key), (orm.key_of(key) if row else None) or key)

    return {identity(key): (key, item) for key, item in _entries(mapping)}


def _below(rules: _Rules, key: object) -> _Rules | None:
    """The rules under a key, or `None` if it is ignored."""
    name = str(key) if type(key) is int else _name_of(key)
    kept = tuple((parts[1:], how) for parts, how in rules if parts and parts[0] in (ANY, name))
    return None if ((), True) in kept else kept


def _name_of(key: object) -> str:
    return str.__str__(key) if isinstance(key, str) else key.name if isinstance(key, Enum) else ""


def _plain(value: Any) -> Any:
    """A numpy scalar as Python's own."""
    numpy = sys.modules.get("numpy")
    return value.item() if numpy and issubclass(type(value), numpy.generic) else value


def _is_nan(value: Any) -> bool:
    return value.is_nan() if isinstance(value, Decimal) else bool(value != value)


def _can_be_shown(name: str) -> bool:
    return 0 < len(name) <= 64 and name.isprintable() and "." not in name and name != MORE
