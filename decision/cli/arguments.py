"""Fills a function's parameters from the columns of a file."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel

from decision.core.errors import InputError
from decision.tabular.table import Row, Table

Arguments = tuple[list[Any], dict[str, Any]]

_EMPTY = inspect.Parameter.empty


class Parameters:
    """A parameter takes the column of its name. A dataclass or pydantic model that has no column
    of its own takes its fields' columns, and `**kwargs` takes the columns that are left.
    """

    def __init__(self, function: Callable[..., Any], *, nested: bool = False) -> None:
        self.function = function
        parameters = inspect.signature(function).parameters.values()
        self._named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self._takes_the_rest = not nested and any(p.kind is p.VAR_KEYWORD for p in parameters)
        self._types = {p.name: _resolved(p.annotation, function) for p in self._named}
        self._models = {
            name: Parameters(model, nested=True)
            for name, kind in self._types.items()
            if not nested and (model := _model_in(kind))
        }

    def names(self) -> Iterator[str]:
        """Every column that may fill something."""
        yield from self._types
        for fields in self._models.values():
            yield from fields.names()

    def unfilled(self, columns: Sequence[str]) -> Iterator[str]:
        """The parameters and fields that no column fills."""
        for name in self._types:
            fields = self._models.get(name)
            if name not in columns:
                is_built = fields and not set(fields.names()).isdisjoint(columns)
                yield from fields.unfilled(columns) if fields and is_built else [name]

    def model_of(self, name: str) -> Callable[..., Any] | None:
        return self._models[name].function if name in self._models else None

    def cell_reader(self, name: str, table: Table, column: str) -> Callable[[Row], Any]:
        kind = self._types[name]
        return table.guessing_reader(column) if kind is _EMPTY else table.reader(column, kind)

    def reader(self, table: Table, withheld: str) -> Callable[[Row], Arguments]:
        """Raises `InputError` now for a missing column, and later for a cell of the wrong type."""
        columns = [name for name in table.columns if name != withheld]
        by_position, by_name = [], {}
        for parameter in self._named:
            read = self._reader(parameter, table, withheld)
            if parameter.kind is parameter.POSITIONAL_ONLY:
                by_position.append(read or _always(parameter.default))
            elif read:
                by_name[parameter.name] = read
        if self._takes_the_rest:
            for name in (name for name in columns if name not in self._types):
                by_name[name] = table.guessing_reader(name, optional=True)
        named = list(by_name.items())

        def arguments(row: Row) -> Arguments:
            given = {}
            for name, read in named:
                given[name] = read(row)
            return [read(row) for read in by_position] if by_position else [], given

        return arguments

    def _reader(
        self, parameter: inspect.Parameter, table: Table, withheld: str
    ) -> Callable[[Row], Any] | None:
        name, default, kind = parameter.name, parameter.default, self._types[parameter.name]
        if name == withheld and name in table.columns:
            raise InputError(
                f"the column {name} holds the truth, so it cannot fill the parameter {name}; "
                "name the truth's column with --label-column"
            )
        if name not in table.columns:
            fields = self._models.get(name)
            if fields and set(fields.names()) & set(table.columns):
                return _model_reader(fields.function, fields.reader(table, withheld), table)
            if default is _EMPTY:
                table.require(name)
            # A JSON key may first appear on a later line than those that were sampled.
            if table.format == "csv" or name == withheld or _is_factory(default):
                return None
        try:
            read = self.cell_reader(name, table, name)
        except InputError as error:
            if name not in table.columns:
                return None
            raise InputError(f"the parameter {name}: {error}") from None
        if default is _EMPTY or _is_factory(default):
            return read
        blank = (None,) if kind is str and default is not None else (None, "")
        return lambda row: default if row.cells.get(name) in blank else read(row)


def _always(value: object) -> Callable[[Row], Any]:
    return lambda row: value


def _is_factory(default: object) -> bool:
    """How dataclasses and pydantic both show a `default_factory` in a signature."""
    return repr(default) == "<factory>"


def _model_in(kind: Any) -> type | None:
    """The dataclass or pydantic model that an annotation names, as `Order | None` does too."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated or (origin in (Union, UnionType) and NoneType in arguments):
        others = [one for one in arguments if one is not NoneType]
        return _model_in(others[0]) if origin is Annotated or len(others) == 1 else None
    if isinstance(kind, type) and (dataclasses.is_dataclass(kind) or issubclass(kind, BaseModel)):
        return kind
    return None


def _model_reader(
    model: Callable[..., Any], fields: Callable[[Row], Arguments], table: Table
) -> Callable[[Row], Any]:
    def read(row: Row) -> Any:
        _, values = fields(row)
        try:
            return model(**values)
        except Exception as error:
            cause = f"is not a valid {model.__name__} ({type(error).__name__})"
            raise table.error(row.line, cause) from None

    return read


def _resolved(annotation: Any, owner: Any) -> Any:
    """One annotation at a time, since another may name what only a type checker imports."""
    module = sys.modules.get(getattr(owner, "__module__", ""))
    holder = SimpleNamespace(__annotations__={"value": annotation})
    try:
        return get_type_hints(holder, vars(module) if module else {}, include_extras=True)["value"]
    except (NameError, AttributeError, TypeError):
        return _EMPTY
