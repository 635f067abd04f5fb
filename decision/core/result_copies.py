"""Copies what a compared function returned, before its caller can edit it."""

import dataclasses
from collections.abc import Callable
from inspect import getattr_static
from typing import Any

from decision.core import orm
from decision.core.kinds import LeftOut, per_class
from decision.core.snapshot import (
    FLAT_SIZE_SCOPE,
    MAX_CHARS,
    MAX_DEPTH,
    MAX_FACTS,
    SMALL,
    VALUE_BYTES,
    Copier,
    InvalidRequestError,
    LiveError,
    flat_size_source,
    is_simple,
)

MAX_RESULT_CHARS = 1_000_000

_new = object.__new__


def copy_result(result: object) -> Any:
    """A copy of what a function returned, which may hold more text than facts may."""
    return sized_copy(result)[0]


def sized_copy(result: Any) -> tuple[Any, int]:
    """As `copy_result`, with about how many bytes it takes."""
    # Most results are flat, and setting up a copier would double their cost.
    return _flat_copier(type(result))(result) or _copy_nested(result)


@per_class
def _flat_copier(cls: type) -> Callable[[Any], tuple[Any, int] | None]:
    """Its function gives `None` for a value that is not flat, or is large."""
    if cls in SMALL:
        return lambda value: (value, 0)
    if cls is str:
        return lambda text: (text, len(text)) if len(text) <= MAX_CHARS else None
    if cls is dict:
        return _flat_dict
    if not _is_assignable_dataclass(cls):
        return lambda _: None
    # Only the names of a dataclass's fields, which are identifiers, go into this source.
    fields = {f"f{n}": field.name for n, field in enumerate(dataclasses.fields(cls))}
    types = {f"f{n}": field.type for n, field in enumerate(dataclasses.fields(cls))}
    lines = [
        f"if _len_(value.__dict__) != {len(fields)}: return None",
        *(f"{local} = value.{name}" for local, name in fields.items()),
        f"if (size := {flat_size_source(types)}) > {MAX_CHARS}: return None",
        "clone = _new_(_cls_)",
        *(f"clone.{name} = {local}" for local, name in fields.items()),
        "return clone, size",
    ]
    scope: dict[str, Any] = {**FLAT_SIZE_SCOPE, "_len_": len, "_new_": _new, "_cls_": cls}
    exec("\n    ".join(["def copy(value):", *lines]), scope)
    return scope["copy"]  # type: ignore[no-any-return]


def _is_assignable_dataclass(cls: Any) -> bool:
    """Whether its fields are all plain attributes, which run no code when they are read or set."""
    if not (is_simple(cls) and dataclasses.is_dataclass(cls)):
        return False
    hooks = ("__setattr__", "__getattribute__")
    return all(getattr(cls, hook) is getattr(object, hook) for hook in hooks) and all(
        field.init and not hasattr(getattr_static(cls, field.name, None), "__get__")
        for field in dataclasses.fields(cls)
    )


def _flat_dict(value: dict[Any, Any]) -> tuple[Any, int] | None:
    if len(value) > MAX_FACTS:
        return None
    copied, size = value.copy(), VALUE_BYTES * len(value)
    for key, item in copied.items():
        if type(item) is str:
            size += len(item)
        elif type(item) not in SMALL:
            return None
        if type(key) is not str:
            return None
    return (copied, size) if size <= MAX_CHARS else None


def _copy_nested(result: object) -> tuple[Any, int]:
    for exact in (False, True):
        copier = Copier(MAX_RESULT_CHARS, exact)
        try:
            copied = copier.whole(result, MAX_DEPTH)
        except LiveError as error:
            why = f"the result holds a {error.name}, which is live or would be used up"
            raise InvalidRequestError(why) from None
        if copier.room >= 0:
            return copied, copier.bytes_since(MAX_RESULT_CHARS)
    raise InvalidRequestError(f"a result holds at most {MAX_RESULT_CHARS:,} characters")


def with_live_rows(result: object) -> Any:
    """A candidate's result, with the caller's own rows and live objects in place of stand-ins."""
    restorer = _Restorer(MAX_RESULT_CHARS)
    restored = restorer.whole(result, MAX_DEPTH)
    return restored if restorer.found else result


class _Restorer(Copier):
    found = False

    def _attributes(self, held: dict[Any, Any], owner: type | None, depth: int) -> dict[Any, Any]:
        self.found |= LeftOut in map(type, held.values())
        for name, item in super()._attributes(held, owner, depth).items():
            if type(item) is LeftOut:
                held[name] = item.or_original()
        return held

    def row(self, row: Any) -> Any:
        original = orm.original_of(row)
        self.found |= original is not row
        return original
