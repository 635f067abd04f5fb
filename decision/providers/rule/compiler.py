"""Compiles a table of checked conditions to one function.

Its source is written here piece by piece. Nothing that a user wrote reaches it but as the `repr`
of a string or a number.
"""

import ast
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from itertools import groupby
from typing import Any, NamedTuple

from decision.core.request import Request
from decision.providers.rule import values
from decision.providers.rule.conditions import (
    ARITHMETIC,
    COMPARISONS,
    REQUEST_FIELDS,
    WORDS,
    Condition,
    constant,
    fact_of,
    variable_for,
)
from decision.providers.rule.functions import FUNCTIONS
from decision.providers.rule.values import SCALARS, UNWORKABLE, Id, Literals, Moment

_ROWS_PER_BRANCH = 8
_LISTS = (ast.List, ast.Tuple, ast.Set)
_SCOPE: dict[str, Any] = {
    "__builtins__": {"type": type, "isinstance": isinstance, "str": str, "list": list},
    "Decimal": Decimal,
    **{name: getattr(values, name) for name in ("MISSING", "SCALARS", "UNWORKABLE")},
    **{name: getattr(values, name) for name in ("exactly", "is_decimal", "members", "part")},
    **{name: getattr(values, name) for name in ("plain", "unworkable")},
    **{name: function.call for name, function in FUNCTIONS.items()},
}


class _Row(NamedTuple):
    """The row can match only if the fact `key` equals one of `options`."""

    number: int
    test: str
    key: str | None
    options: Sequence[Any]


def compile_table(
    rows: Sequence[tuple[Condition, object]], otherwise: object, now: Callable[[], datetime]
) -> Callable[[Request], Any]:
    """A function that returns the answer of the first row that matches."""
    writer = _Writer()
    written = [writer.row(number, condition) for number, (condition, _) in enumerate(rows)]
    tests = [
        line
        for key, run in groupby(written, lambda row: row.key)
        for line in writer.run(key, list(run))
    ]
    body = ["get = request.facts.get", *writer.loads.values(), *tests, "return otherwise"]
    answers = tuple(answer for _, answer in rows)
    scope: dict[str, Any] = {**_SCOPE, **writer.objects}
    scope |= {"answers": answers, "otherwise": otherwise, "clock": now}
    with warnings.catch_warnings(action="ignore"):
        exec(compile("\n ".join(["def table(request):", *body]), "<rules>", "exec"), scope)
    table: Callable[[Request], Any] = scope["table"]
    return table


class _Writer:
    def __init__(self) -> None:
        self.loads: dict[str, str] = {}
        """Local variables that are set once for all rows, in order, and their statements."""
        self.objects: dict[str, Any] = {}
        self._in_decimals = False

    def row(self, number: int, condition: Condition) -> _Row:
        tree = condition.tree
        test = self._emit(tree)
        if any(isinstance(node, ast.BinOp) for node in ast.walk(tree)) and (
            decimals := " or ".join(dict.fromkeys(self._decimal_tests(tree)))
        ):
            self._in_decimals = True
            test = f"({self._emit(tree)} if {decimals} else {test})"
            self._in_decimals = False
        # Last, so that a row which does not match never pays for it.
        present = "".join(f" and {self._raw(name)} is not MISSING" for name in condition.names)
        return _Row(number, test + present, *(_key(tree) or (None, ())))

    def run(self, key: str | None, rows: list[_Row]) -> Iterator[str]:
        """Neighbouring rows that need values of one fact. A look-up tells which branches to try."""
        size = _ROWS_PER_BRANCH
        if key is None or len(rows) <= size:
            yield from _in_turn(rows)
            return
        branches = [rows[start : start + size] for start in range(0, len(rows), size)]
        index = Literals(
            (option, 1 << bit)
            for bit, branch in enumerate(branches)
            for row in branch
            for option in row.options
        )
        fact, scalars, find = self._fact(key), self._object(index.scalars), self._object(index.find)
        yield f"bits = {scalars}.get({fact}, 0) if type({fact}) in SCALARS else {find}({fact})"
        yield from _halved(branches, 0)

    def _emit(self, node: ast.expr) -> str:
        match node:
            case ast.Name(name) if name not in WORDS:
                return self._fact(name)
            case ast.BoolOp(operator, parts):
                word = " and " if isinstance(operator, ast.And) else " or "
                return f"({word.join(map(self._emit, parts))})"
            case ast.UnaryOp(operator, operand):
                return f"({'not ' if isinstance(operator, ast.Not) else '-'}{self._emit(operand)})"
            case ast.BinOp():
                # Infinity less infinity is no number.
                return f"(n if (n := {self._arithmetic(node)}) == n else unworkable())"
            case ast.Compare():
                return self._comparison(node)
            case ast.Call(ast.Name(name), arguments):
                return self._call(name, arguments)
            case ast.Subscript():
                return f"plain(part({self._path(node)}))"
        return self._literal(constant(node))

    def _literal(self, value: Any) -> str:
        return repr(value) if type(value) in SCALARS else self._object(value)

    def _object(self, value: object) -> str:
        name = f"c{len(self.objects)}"
        self.objects[name] = value
        return name

    def _raw(self, name: str) -> str:
        """The fact as the host gave it."""
        variable = f"raw_{variable_for(name)}"
        read = f"request.{name}" if name in REQUEST_FIELDS else f"get({fact_of(name)!r}, MISSING)"
        self.loads[variable] = f"{variable} = {read}"
        return variable

    def _fact(self, name: str) -> str:
        raw, variable = self._raw(name), variable_for(name)
        as_it_is = f"type({raw}) in SCALARS and {raw} == {raw} or {raw} is MISSING"
        self.loads[variable] = f"{variable} = {raw} if {as_it_is} else plain({raw})"
        return variable

    def _path(self, node: ast.expr) -> str:
        """The arguments of `part`."""
        keys: tuple[Any, ...] = ()
        while isinstance(node, ast.Subscript):
            keys = (constant(node.slice), *keys)
            node = node.value
        whole = self._raw(name) if (name := _fact_name(node)) else self._emit(node)
        return f"{whole}, {self._object(keys)}"

    def _decimal_tests(self, node: ast.AST) -> Iterator[str]:
        """For each fact, or part of one, that is named: whether it is a `Decimal`."""
        whole = node
        while isinstance(whole, ast.Subscript):
            whole = whole.value
        if not (name := _fact_name(whole)):
            for child in node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node):
                yield from self._decimal_tests(child)
        elif isinstance(node, ast.Subscript):
            yield f"is_decimal({self._path(node)})"
        else:
            raw = self._raw(name)
            self.loads[f"decimal_{raw}"] = f"decimal_{raw} = isinstance({raw}, Decimal)"
            yield f"decimal_{raw}"

    def _arithmetic(self, node: ast.expr) -> str:
        if self._in_decimals and (name := _fact_name(node)):
            raw, fact = self._raw(name), self._fact(name)
            return f"({raw} if type({raw}) is Decimal and {fact} is not None else {fact})"
        if not isinstance(node, ast.BinOp):
            return self._emit(node)
        left, right = self._arithmetic(node.left), self._arithmetic(node.right)
        sign = ARITHMETIC[type(node.op)]
        if self._in_decimals:
            return f"exactly({left}, {sign!r}, {right})"
        # Text and lists refuse a unary plus, so they are never repeated, joined or formatted.
        return f"(+{left} {sign} {'+' * (sign == '*')}{right})"

    def _comparison(self, node: ast.Compare) -> str:
        signs = [COMPARISONS[type(operator)] for operator in node.ops]
        parts = [self._emit(node.left)]
        for sign, right in zip(signs, node.comparators, strict=True):
            if not sign.endswith("in") or _is_text(right):
                parts += [sign, self._emit(right)]
            elif not isinstance(right, _LISTS):
                is_text = "isinstance(m := {}, (str, list))".format
                parts += [sign, f"(m if {is_text(self._emit(right))} else members(m))"]
            elif len(signs) == 1 and not any(isinstance(item, _LISTS) for item in right.elts):
                return f"({sign.removesuffix('in')}{self._among(parts[0], constant(right))})"
            else:
                parts += [sign, self._emit(right)]
        source = f"({' '.join(parts)})"
        return self._with_text_read(node, signs, source)

    def _among(self, value: str, options: list[Any]) -> str:
        index = Literals((option, 1) for option in options)
        scalars, has = self._object(frozenset(index.scalars)), self._object(index.has)
        if value not in self.loads:
            return f"(m in {scalars} if type(m := {value}) in SCALARS else {has}(m))"
        self.loads[f"scalar_{value}"] = f"scalar_{value} = type({value}) in SCALARS"
        return f"({value} in {scalars} if scalar_{value} else {has}({value}))"

    def _with_text_read(self, node: ast.Compare, signs: list[str], source: str) -> str:
        """Where a fact is compared with times or UUIDs that are written out, reads them once."""
        sides = [node.left, *node.comparators]
        names = [name for side in sides if (name := _fact_name(side))]
        if len(names) != 1 or any(sign[-1].isalpha() for sign in signs):
            return source
        fact = self._fact(names[0])
        for kind in (Moment, Id):
            value = f"{kind.__name__}_{fact}"
            with suppress(*UNWORKABLE):
                first, *others = (
                    value
                    if _fact_name(side)
                    else self._object(kind.read(side.value if type(side) is ast.Constant else 0))
                    for side in sides
                )
                rest = "".join(f" {sign} {side}" for sign, side in zip(signs, others, strict=True))
                is_one = f"type({fact}) is {self._object(kind)}"
                self.loads[value] = f"{value} = {fact}.value if {is_one} else None"
                return f"({source} if {value} is None else {first}{rest})"
        return source

    def _call(self, name: str, arguments: list[ast.expr]) -> str:
        sources = [self._emit(argument) for argument in arguments]
        if name in ("startswith", "endswith") and isinstance(arguments[1], _LISTS):
            sources[1] = self._object(tuple(constant(arguments[1])))
        if FUNCTIONS[name].timed:
            self.loads["moment"] = "moment = clock()"
            sources.insert(0, "moment")
        call = f"{name}({', '.join(sources)})"
        if name in ("lower", "upper") and _fact_name(arguments[0]):
            # Once per request, however many rows ask. What is not text fails where it is used.
            variable = f"{name}_{sources[0]}"
            self.loads[variable] = f"{variable} = isinstance({sources[0]}, str) and {call}"
            return f"({variable} or {call})"
        if len(arguments) == 1 and name not in ("abs", "len") and _fact_name(arguments[0]):
            variable = f"{name}_{sources[-1]}"
            self.loads[variable] = f"{variable} = None"
            return f"({variable} or ({variable} := {call}))"
        return call


def _fact_name(node: ast.AST) -> str | None:
    return node.id if isinstance(node, ast.Name) and node.id not in WORDS else None


def _is_text(node: ast.expr) -> bool:
    match node:
        case ast.Name("evidence") | ast.Call(ast.Name("lower" | "upper")):
            return True
    return False


def _key(node: ast.expr) -> tuple[str, Sequence[Any]] | None:
    match node:
        case ast.BoolOp(ast.And(), parts):
            return next(filter(None, map(_key, parts)), None)
        case ast.Compare(ast.Name(name), [ast.Eq()], [ast.Constant(value)]) if name not in WORDS:
            return name, [value]
        case ast.Compare(ast.Name(name), [ast.In()], [ast.List(items) | ast.Tuple(items)]) if (
            name not in WORDS and not any(isinstance(item, _LISTS) for item in items)
        ):
            return name, [*map(constant, items)]
    return None


def _in_turn(rows: list[_Row]) -> Iterator[str]:
    for row in rows:
        yield from ("try:", f" if {row.test}: return answers[{row.number}]")
        yield "except UNWORKABLE: pass"


def _halved(branches: list[list[_Row]], first_bit: int) -> Iterator[str]:
    yield f"if bits & {((1 << len(branches)) - 1) << first_bit:#x}:"
    if half := len(branches) // 2:
        inner = [*_halved(branches[:half], first_bit), *_halved(branches[half:], first_bit + half)]
    else:
        inner = [*_in_turn(branches[0])]
    yield from (f" {line}" for line in inner)
