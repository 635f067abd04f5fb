"""Copies of SQLAlchemy and Django rows, which hold what was loaded and can reach no database."""

import sys
import weakref
from collections import namedtuple
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from decision.core.kinds import (
    INLINE_ADVICE,
    Kind,
    LeftOut,
    NotCopiedError,
    kind_of,
    per_class,
    slot_values,
    slots_of,
)

Fill = Callable[[dict[str, Any], type], object]
"""Replaces the attributes in a dict with copies, given the class that they belong to."""

_ORIGINAL = "decision_original"
_NO_DATABASE = "(a copy of a row has no database)"


def blank_row(row: Any) -> tuple[Any, Callable[[Fill], None]]:
    """A copy that still shares its attributes with the row, and what makes them its own."""
    return _django(row) if kind_of(type(row)) is Kind.DJANGO else _sqlalchemy(row)


def key_of(row: Any) -> object:
    """The primary key, or `None` for a row that has none yet."""
    if kind_of(type(row)) is Kind.DJANGO:
        return vars(row).get(row._meta.pk.attname)
    state = _inspect(row)
    if state.identity is not None:
        return state.identity
    key = tuple(
        vars(row).get(state.mapper.get_property_by_column(column).key)
        for column in state.mapper.primary_key
    )
    return None if None in key else key


def columns_of(row: Any) -> dict[str, Any]:
    if kind_of(type(row)) is Kind.DJANGO:
        names = [field.attname for field in row._meta.concrete_fields]
    else:
        names = _inspect(row).mapper.attrs.keys()
    return {name: vars(row).get(name) for name in names}


def original_of(row: Any) -> Any:
    """The live row that this one is a copy of, or else the row itself."""
    notes = vars(row._state) if kind_of(type(row)) is Kind.DJANGO else _inspect(row).info
    original = notes[_ORIGINAL]() if _ORIGINAL in notes else None
    return row if original is None else original


def parts_of(row: Any) -> dict[str, Any]:
    """What `row_from_parts` needs, with the loaded attributes under `v`. It runs no query."""
    cls, held = type(row), vars(row).copy()
    if kind_of(cls) is Kind.SQLALCHEMY:
        state = _inspect(row)
        return {"v": _held(row, state), "key": state.identity}
    state, prefetched = held.pop("_state"), held.pop("_prefetched_objects_cache", {})
    return {
        "v": {name: value for name, value in held.items() if name not in _blocked(cls)},
        "adding": state.adding,
        "related": dict(vars(state).get("fields_cache", ())),
        "lists": {name: [rows.model, rows._result_cache] for name, rows in prefetched.items()},
    }


def row_from_parts(cls: Any) -> tuple[Any, Callable[[dict[str, Any]], None]]:
    """An empty row that can reach no database, and what fills it with `parts_of` another."""
    if kind_of(cls) is Kind.DJANGO:
        row = object.__new__(cls)
        return row, partial(_fill_django, row)
    mapper, loaders = _inspect(cls), _loaders(cls)
    row = mapper.class_manager.new_instance()

    def fill(parts: dict[str, Any]) -> None:
        if parts["key"] is not None:
            own = _inspect(row)
            own.key = mapper.identity_key_from_primary_key(parts["key"])
            own.callables = loaders.copy()
        vars(row).update(parts["v"])

    return row, fill


@per_class
def named_tuple(names: tuple[str, ...]) -> Any:
    """The class of the copies of a SQLAlchemy `Row`."""
    return namedtuple("Row", names, rename=True)


class _Original(weakref.ref[Any]):
    def __reduce__(self) -> Any:  # A candidate may pickle its row.
        return partial, (type(None),)


def _inspect(row: object) -> Any:
    return sys.modules["sqlalchemy"].inspect(row)


def _not_loaded(cls: type, name: str, *_: object, **__: object) -> NoReturn:
    raise NotCopiedError(
        f"{cls.__name__}.{name} was not loaded: load it before the call, {INLINE_ADVICE}"
    )


def _sqlalchemy(row: Any) -> tuple[Any, Callable[[Fill], None]]:
    state, cls = _inspect(row), type(row)
    clone = state.manager.new_instance()
    own = _inspect(clone)
    own.info[_ORIGINAL] = state.info.get(_ORIGINAL) or _Original(row)
    if state.key is not None:  # What a new row lacks is empty, and needs no query.
        own.key, own.callables = state.key, _loaders(cls).copy()
    held = _held(row, state)
    vars(clone).update(held)
    held |= slot_values(row)

    def finish(fill: Fill) -> None:
        fill(held, cls)
        for slot in slots_of(cls):
            if slot.__name__ in held:
                slot.__set__(clone, held.pop(slot.__name__))
        vars(clone).update(held)

    return clone, finish


def _held(row: Any, state: Any) -> dict[str, Any]:
    # An association proxy caches itself in the row.
    return {
        name: value
        for name, value in vars(row).items()
        if value is not state and not name.startswith("_AssociationProxy_")
    }


@per_class
def _loaders(cls: type) -> dict[str, Any]:
    return {name: partial(_load, cls, name) for name in _inspect(cls).attrs.keys()}  # noqa: SIM118


def _load(cls: type, name: str, _: object, passive: int) -> object:
    flags = sys.modules["sqlalchemy.orm.base"]
    if passive & flags.SQL_OK:
        _not_loaded(cls, name)
    return flags.PASSIVE_NO_RESULT  # It is being set, and the old value does not matter.


class _Loaded(dict[str, Any]):
    """One of Django's caches of related rows. Django answers a `KeyError` with a query."""

    __slots__ = ("cls", "empty")

    def __init__(self, cls: type, loaded: Any = (), empty: Any = ()) -> None:
        super().__init__(loaded)
        self.cls, self.empty = cls, empty

    def __missing__(self, name: str) -> NoReturn:
        if name in self.empty:
            raise KeyError(name)
        _not_loaded(self.cls, name)


def _django(row: Any) -> tuple[Any, Callable[[Fill], None]]:
    cls, held = type(row), vars(row).copy()
    clone = object.__new__(cls)
    state, prefetched = held.pop("_state"), held.pop("_prefetched_objects_cache", {})
    own = _django_state(cls, held, state.adding, vars(state).get("fields_cache", ()))
    lists = {name: rows._result_cache for name, rows in prefetched.items()}
    vars(own)[_ORIGINAL] = vars(state).get(_ORIGINAL) or _Original(row)
    blocked = _blocked(cls)
    vars(clone).update(held, _state=own, **blocked)

    def finish(fill: Fill) -> None:
        for part in (held, own.fields_cache, lists):
            fill(part, cls)
        cache = _prefetched(cls, {name: (prefetched[name], rows) for name, rows in lists.items()})
        vars(clone).update(held | blocked, _prefetched_objects_cache=cache)

    return clone, finish


def _fill_django(row: Any, parts: dict[str, Any]) -> None:
    cls, held, query = type(row), parts["v"], sys.modules["django.db.models"].QuerySet
    lists = {name: (query(model), rows) for name, (model, rows) in parts["lists"].items()}
    vars(row).update(
        held | _blocked(cls),
        _state=_django_state(cls, held, parts["adding"], parts["related"]),
        _prefetched_objects_cache=_prefetched(cls, lists),
    )


def _django_state(cls: Any, held: dict[str, Any], adding: bool, related: Any) -> Any:
    null = [f.name for f in cls._meta.concrete_fields if held.get(f.attname, ...) is None]
    state = sys.modules["django.db.models.base"].ModelState()
    vars(state).update(adding=adding, db=_NO_DATABASE, fields_cache=_Loaded(cls, related, null))
    return state


def _prefetched(cls: type, lists: dict[str, tuple[Any, Any]]) -> _Loaded:
    cache = _Loaded(cls)
    for name, (query, rows) in lists.items():
        if rows is not None:
            cache[name] = query.using(_NO_DATABASE)
            cache[name]._result_cache, cache[name]._prefetch_done = rows, True
    return cache


@per_class
def _blocked(cls: type) -> dict[str, Any]:
    def refresh_from_db(using: object = None, fields: Any = None, **_: object) -> NoReturn:
        _not_loaded(cls, next(iter(fields or ["refresh_from_db"])))

    writing = LeftOut(f"a copy of a {cls.__name__} cannot be saved or deleted: use inline=True")
    return {"refresh_from_db": refresh_from_db, "save_base": writing, "delete": writing}
