"""Copies values of a shape that was seen before, with code written for that shape.

A function's arguments and results look much the same from call to call, and straight-line code
copies them three times as fast as `Copier`, which asks about each value. The code checks every
type, so a value of another shape just takes the slower way, and is learned from.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from inspect import getattr_static
from itertools import count
from keyword import iskeyword
from typing import Any

from pydantic import BaseModel

from decision.core import threads
from decision.core.kinds import Kind, kind_of, mark_model, slot_values, slots_of
from decision.core.snapshot import (
    MAX_CHARS,
    MAX_DEPTH,
    MAX_FACTS,
    SMALL,
    VALUE_BYTES,
    Copier,
    Facts,
    by_name,
    is_simple,
    isolate,
)

_FIRST_LESSON = 4
_MOST_FIELDS = 64
_MOST_LEVELS = 6
_MOST_LINES = 500
"""Compiling more would hold the caller up for milliseconds."""
_ATTRIBUTE = re.compile(r"_?[A-Za-z][A-Za-z0-9_]*")
_UNSET = object()

Copied = tuple[Any, int]
"""A copy, and about how many bytes it takes."""


class _Place:
    """What was seen at one place in a value."""

    def __init__(self) -> None:
        self.leaves: dict[type, None] = {}
        self.holders: dict[type, _Holder] = {}
        self.other = False
        """Whether it was something that only `Copier` can copy."""

    def learn(self, value: Any, levels: int, objects: set[int]) -> None:
        cls = type(value)
        if kind_of(cls) in (Kind.TEXT, Kind.IMMUTABLE) and not issubclass(cls, bytearray):
            self.leaves[cls] = None
        elif levels and cls in (dict, list, tuple):
            self.holders.setdefault(cls, _Holder()).learn(value, levels - 1, objects)
        elif levels and id(value) not in objects and (held := _attributes_of(value)) is not None:
            objects.add(id(value))
            self.holders.setdefault(cls, _Holder()).learn(held, levels - 1, objects)
        else:
            self.other = True

    def objects(self) -> int:
        """How many a value may hold. Any number over one stands for several."""
        found = 2 * self.other
        for cls, holder in self.holders.items():
            found += cls not in (dict, list, tuple)
            found += sum(place.objects() for place in (holder.fields or {}).values())
            found += 2 * holder.each.objects() if holder.each else 0
        return found


class _Holder:
    """A container has `fields` for as long as its keys were always the same, and then `each`."""

    def __init__(self) -> None:
        self.fields: dict[Any, _Place] | None = None
        self.each: _Place | None = None

    def learn(self, held: Any, levels: int, objects: set[int]) -> None:
        items = held if type(held) is dict else dict(enumerate(held))
        if self.each is None:
            named = type(held) is tuple or all(type(key) is str for key in items)
            fixed = named and type(held) is not list and len(items) <= _MOST_FIELDS
            if fixed and self.fields is None:
                self.fields = {key: _Place() for key in items}
            elif not (fixed and self.fields is not None and self.fields.keys() == items.keys()):
                self.fields, self.each = None, _Place()
        for key, item in items.items():
            (self.each or (self.fields or {})[key]).learn(item, levels, objects)


class Shape:
    """`quickly(value, chars)` gives `Copied`, or `None` for another shape or past a limit."""

    def __init__(self, most_chars: int, depth: int) -> None:
        self.quickly: Callable[[Any, int], Copied | None] = lambda value, chars: None
        self._limits, self._root = (most_chars, depth), _Place()
        self._misses, self._learning, self._source = count(1), threads.Lock(), ""

    def missed(self, copied: Any) -> None:
        """Learns from a copy that was made the slower way, and less often as they add up."""
        misses = next(self._misses)
        if misses < _FIRST_LESSON or misses & (misses - 1) or not self._learning.acquire(False):
            return
        try:
            for _ in range(2):  # A holder that turns to `each` forgets what it saw before.
                self._root.learn(copied, _MOST_LEVELS, set())
            writer = _Writer(*self._limits)
            lines = writer.function(self._root)
            if len(lines) <= _MOST_LINES and (source := "\n".join(lines)) != self._source:
                exec(source, writer.scope)
                self.quickly, self._source = writer.scope["copy"], source
        finally:
            self._learning.release()


class FactsShape(Shape):
    def __init__(self) -> None:
        super().__init__(MAX_CHARS, MAX_DEPTH + 1)

    def copy(self, facts: Facts, evidence: str) -> Copied:
        """Raises `InvalidRequestError`."""
        return self.quickly(facts, len(evidence)) or self.slowly(facts, evidence)

    def slowly(self, facts: Facts, evidence: str) -> Copied:
        copied = by_name(facts).copy()
        size = isolate(copied, evidence)
        self.missed(copied if isinstance(facts, dict) else (*copied.values(), facts[-1]))
        return copied, size


class _Writer:
    """Each piece of source replaces a variable by its copy. Classes go in as constants."""

    def __init__(self, most_chars: int, depth: int) -> None:
        self._most_chars, self._depth = most_chars, depth
        self._numbers, self._shares, self._other = count(), False, False
        self._leaves = set(SMALL)
        self._constants: dict[object, str] = {type: "type", len: "len", str: "str"}
        """Passed as defaults, since a local is read faster."""
        self.scope: dict[str, Any] = {"new": object.__new__, "put": object.__setattr__}
        self.scope |= {"Copier": Copier, "leaves": self._leaves, "mark": mark_model}

    def function(self, root: _Place) -> list[str]:
        self._shares = root.objects() > 1
        body = ["values = 0", *self._place(root, "x", self._depth)]
        size = f"{VALUE_BYTES} * values + 2 * chars"
        if self._other:
            body[:0] = [f"copier = Copier({self._most_chars})", "seen = copier.copies"]
            body.append(f"values += copier.values; chars += {self._most_chars} - copier.room")
            size += " + copier.array_bytes"
        elif self._shares:
            body.insert(0, "seen = {}")
        body.append(f"if values <= {MAX_CHARS} and chars <= {self._most_chars}: return x, {size}")
        quick = ", ".join(f"{name}={name}" for name in self._constants.values())
        head = f"def copy(x, chars, {quick}):"
        return [head, " try:", *_in(_in(body)), " except Exception: return None"]

    def _place(self, place: _Place, x: str, depth: int) -> Iterator[str]:
        texts = [cls for cls in place.leaves if kind_of(cls) is Kind.TEXT]
        others = [cls for cls in place.leaves if cls not in texts]
        self._leaves.update(others)
        word = "if"
        for cls in texts:
            yield f"{word} type({x}) is {self._constant(cls)}: chars += len({x})"
            word = "elif"
        for cls, holder in place.holders.items():
            yield f"{word} type({x}) is {self._constant(cls)}:"
            copy = self._container if cls in (dict, list, tuple) else self._object
            yield from _in(copy(cls, holder, x, depth))
            word = "elif"
        unusual = f"type({x}) is not {self._constant(others[0])} and " if others else ""
        yield f"{word} {unusual}type({x}) not in leaves:"
        self._other |= place.other
        yield f" {x} = copier.whole({x}, {depth})" if place.other else " return None"

    def _container(self, cls: type, holder: _Holder, x: str, depth: int) -> Iterator[str]:
        if holder.each is None:
            yield from self._fields(cls, holder.fields or {}, x, depth)
            return
        is_facts = depth > MAX_DEPTH
        yield f"values += len({x})"
        yield f"if values > {MAX_FACTS if is_facts else MAX_CHARS}: return None"
        key, item, copied = self._name(), self._name(), self._name()
        copy_item = self._place(holder.each, item, depth - 1)
        replaces = holder.each.holders or holder.each.other
        if cls is dict:
            yield f"{x} = {x}.copy()"
            yield f"for {key}, {item} in {x}.items():"
            if not is_facts:  # As in `Copier`, their names are neither copied nor counted.
                yield f" if type({key}) is str: chars += len({key})"
                yield f" elif type({key}) in leaves: values += 1"
                yield " else: return None"
            yield from _in([*copy_item, f"{x}[{key}] = {item}"] if replaces else copy_item)
        elif replaces:
            yield f"{copied} = []"
            yield f"for {item} in {x}:"
            yield from _in([*copy_item, f"{copied}.append({item})"])
            yield f"{x} = {copied}" if cls is list else f"{x} = tuple({copied})"
        else:
            if cls is list:
                yield f"{x} = [*{x}]"
            yield f"for {item} in {x}:"
            yield from _in(copy_item)

    def _fields(self, cls: type, fields: dict[Any, _Place], x: str, depth: int) -> Iterator[str]:
        names = [self._name() for _ in fields]
        yield f"values += {len(fields)}"
        if cls is tuple:
            yield f"[{', '.join(names)}] = {x}"
            # What ends the tuple of `Facts` is their names, which are not copied.
            kept = depth > MAX_DEPTH
            for name, place in zip(names[: len(names) - kept], fields.values(), strict=False):
                yield from self._place(place, name, depth - 1)
            yield f"{x} = ({''.join(f'{name}, ' for name in names)})"
            return
        yield f"{x} = {x}.copy(); chars += {sum(map(len, fields))}"
        yield f"if len({x}) != {len(fields)}: return None"
        for name, (key, place) in zip(names, fields.items(), strict=True):
            slot = f"{x}[{key!r}]"
            yield f"{name} = {slot}"
            yield from self._place(place, name, depth - 1)
            if place.holders or place.other:
                yield f"{slot} = {name}"

    def _object(self, cls: Any, holder: _Holder, x: str, depth: int) -> Iterator[str]:
        clone, held = self._name(), self._name()
        lines = [f"{clone} = new({self._constant(cls)})"]
        if issubclass(cls, BaseModel):
            more = f"{x}.__pydantic_extra__ is not None or {x}.__pydantic_private__ is not None"
            lines += [f"if {more}: return None", f"mark({clone}, {x}.model_fields_set.copy())"]
        if kind_of(cls) is Kind.OBJECT and not is_simple(cls):
            copy = [*self._slots(cls, holder.fields or {}, x, clone, depth)]
        elif holder.fields is not None and _are_plain_attributes(cls, holder.fields):
            copy = [*self._attributes(cls, holder.fields, x, clone, depth)]
        else:
            copy = [f"{held} = {x}.__dict__", *self._container(dict, holder, held, depth)]
            copy.append(f"put({clone}, '__dict__', {held})")
        copy.append(f"{x} = {clone}")
        if not self._shares:
            yield from lines + copy
            return
        # As in `Copier`, an object that is met again is not copied again.
        yield f"if id({x}) in seen: {x} = seen[id({x})]"
        yield "else:"
        yield from _in([*lines, f"seen[id({x})] = {clone}", *copy])

    def _attributes(
        self, cls: type, fields: dict[str, _Place], x: str, clone: str, depth: int
    ) -> Iterator[str]:
        """Twice as fast as a copy of the `__dict__`, and it takes less memory."""
        names = {key: self._name() for key in fields}
        yield from (f"{name} = {x}.{key}" for key, name in names.items())
        yield f"values += {len(fields)}"
        yield f"if len({x}.__dict__) != {len(fields)}: return None"
        for key, name in names.items():
            if getattr_static(cls, key, _UNSET) is not _UNSET:  # It may have been the default.
                yield f"if {key!r} not in {x}.__dict__: return None"
            yield from self._place(fields[key], name, depth - 1)
            yield f"{clone}.{key} = {name}"

    def _slots(
        self, cls: type, fields: dict[str, _Place], x: str, clone: str, depth: int
    ) -> Iterator[str]:
        yield f"values += {len(fields)}"
        for slot in slots_of(cls):
            yield f"{(name := self._name())} = {self._constant(slot.__get__)}({x})"
            yield from self._place(fields[slot.__name__], name, depth - 1)
            yield f"{self._constant(slot.__set__)}({clone}, {name})"

    def _name(self) -> str:
        return f"v{next(self._numbers)}"

    def _constant(self, value: object) -> str:
        name = self._constants.setdefault(value, self._name())
        self.scope[name] = value
        return name


def _are_plain_attributes(cls: type, keys: Iterable[str]) -> bool:
    """Whether they can be written in source, and are read and set with none of the class's code."""
    hooks = ("__getattr__", "__getattribute__", "__setattr__")
    return all(getattr(cls, hook, None) is getattr(object, hook, None) for hook in hooks) and all(
        _ATTRIBUTE.fullmatch(key)
        and not iskeyword(key)
        and not hasattr(type(getattr_static(cls, key, None)), "__get__")
        for key in keys
    )


def _attributes_of(value: Any) -> dict[str, Any] | None:
    """Of an object that has only a `__dict__`, or only slots that are all set."""
    cls = type(value)
    if kind_of(cls) is Kind.MODEL:
        more = value.__pydantic_extra__ is not None or value.__pydantic_private__ is not None
        return None if more or value.__pydantic_root_model__ else value.__dict__
    if is_simple(cls):
        return value.__dict__  # type: ignore[no-any-return]
    if kind_of(cls) is Kind.OBJECT and not cls.__dictoffset__:
        held = slot_values(value)
        return held if len(held) == len(slots_of(cls)) <= _MOST_FIELDS else None
    return None


def _in(lines: Iterable[str]) -> list[str]:
    return [f" {line}" for line in lines]
