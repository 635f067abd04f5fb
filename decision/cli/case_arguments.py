"""Fills a wrapped function's parameters from a file of cases, with the types that they had."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from decision.cli.arguments import Arguments, Parameters
from decision.core.kinds import Kind, blank, kind_of
from decision.core.signatures import ARGUMENTS
from decision.core.typed_json import TypedJsonError, decode, loads
from decision.core.vocabulary import DEFAULT_WORKSPACE
from decision.tabular.table import Row, Table

MARKS = ("facts", "evidence", "baseline", "weight")


def holds_cases(columns: Sequence[str], parameters: Parameters) -> bool:
    """Unless the function's own parameters have these names."""
    return set(columns).issuperset(MARKS) and not set(parameters.names()).issuperset(MARKS)


class CaseArguments:
    """Undoes what `wrap` made of a call's arguments."""

    def __init__(self, parameters: Parameters, table: Table) -> None:
        function: Any = parameters.function
        self._parameters, self._table = parameters, table
        self._listed = inspect.signature(function).parameters
        sources: dict[str, str] = dict(function.sources)
        self._whole = sources.pop("facts", None)
        self._ids: dict[str, tuple[str, Callable[[Row], Any]]] = {}
        for column, name in sources.items():
            if column in table.columns and name not in self._ids:
                typed = parameters.cell_reader(name, table, column)
                self._ids[name] = column, table.reader(column) if column == "evidence" else typed

    def __call__(self, row: Row) -> Arguments:
        facts = self._facts(row)
        given = facts[ARGUMENTS] if ARGUMENTS in facts else self._named(row, facts)
        by_position: list[Any] = []
        by_name: dict[str, Any] = {}
        for one in self._listed.values():
            if one.kind is one.VAR_KEYWORD:
                named = {*self._listed, "self", "cls"}
                by_name |= {name: value for name, value in given.items() if name not in named}
            elif one.kind is one.VAR_POSITIONAL:
                by_position += given.get(one.name, ())
            elif (value := given.get(one.name, one.default)) is one.empty:
                raise self._table.error(row.line, f"the case does not hold {one.name}")
            elif one.kind is one.KEYWORD_ONLY:
                by_name[one.name] = value
            else:
                by_position.append(value)
        return by_position, by_name

    def _facts(self, row: Row) -> dict[str, Any]:
        cell = row.cells.get("facts") or {}
        try:
            facts = loads(cell, strict=True) if isinstance(cell, str) else decode(cell, strict=True)
        except TypedJsonError as error:
            raise self._table.error(row.line, f"facts: {error}") from None
        if not isinstance(facts, dict):
            raise self._table.error(row.line, "facts: expected a JSON object")
        return facts

    def _named(self, row: Row, facts: dict[str, Any]) -> dict[str, Any]:
        if self._whole is not None and facts.keys() != {self._whole}:
            facts = {self._whole: self._rebuilt(self._whole, facts)}
        unsaid = {"workspace": DEFAULT_WORKSPACE, "unit": row.text("subject")}
        for name, (column, read) in self._ids.items():
            text, is_needed = (
                row.text(column),
                self._listed[name].default is inspect.Parameter.empty,
            )
            if name not in facts and (is_needed or text not in ("", unsaid.get(column))):
                facts[name] = read(row) if text or column == "evidence" else None
        return facts

    def _rebuilt(self, name: str, fields: dict[str, Any]) -> Any:
        """Not by its constructor, which may want other arguments than the fields."""
        model: Any = self._parameters.model_of(name)
        if model is None:
            return fields
        if kind_of(model) is Kind.MODEL:
            return model.model_construct(**fields)
        made = blank(model)
        for field, value in fields.items():
            object.__setattr__(made, field, value)
        return made
