"""The language of a rule's `when`, and a table of them compiled to one function.

The function's source is written here piece by piece from a whitelist of syntax. Nothing that a
user wrote reaches it but as the `repr` of a string or a number.
"""

import ast
import dataclasses
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from itertools import groupby
from typing import Any, NamedTuple
from uuid import UUID

from pydantic import BaseModel

from decision.core.errors import ConfigError
from decision.core.request import Request
from decision.core.settings import suggestion

MAX_CONDITION_CHARS = 100_000
MAX_TERMS = 300
MAX_DEPTH = 30
_ROWS_PER_BRANCH = 8

# A NaN of our own: most comparisons with it are false, which is cheaper than an exception.
_MISSING = float("nan")
_AS_THEY_ARE = frozenset({str, int, float, bool, type(None), dict})
_WORDS = {"true": True, "false": False, "null": None}
_ARITHMETIC = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
}
_COMPARISONS = {
    ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
    ast.In: "in", ast.NotIn: "not in", ast.Is: "is", ast.IsNot: "is not",
}  # fmt: skip


def _plain(value: Any) -> Any:
    """A fact in the types that a condition can spell."""
    if isinstance(value, Enum) and not isinstance(value, int):
        return value.value if isinstance(value.value, str) else value.name
    if isinstance(value, Decimal):
        # Decimal("19.99") is not equal to the 19.99 that a rule holds; its float is.
        return float(value) if value.is_finite() else _MISSING
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    if isinstance(value, date | UUID):
        return str(value)
    if isinstance(value, list | tuple | set | frozenset):
        return [item if type(item) in _AS_THEY_ARE else _plain(item) for item in value]
    return value


def _item(container: Any, key: str | int) -> Any:
    if isinstance(container, BaseModel):
        container = vars(container)
    elif dataclasses.is_dataclass(container):
        container = {f.name: getattr(container, f.name) for f in dataclasses.fields(container)}
    if isinstance(container, Mapping) and key not in container:
        raise KeyError  # A defaultdict would make the key up.
    return _plain(container[key])


def _contains_any(within: Any, wanted: Any) -> bool:
    if isinstance(wanted, str):
        return wanted in within
    return any(map(within.__contains__, wanted))


class _Function(NamedTuple):
    call: Callable[..., Any]
    arguments: int


_FUNCTIONS = {
    "abs": _Function(abs, 1),
    "contains_any": _Function(_contains_any, 2),
    "endswith": _Function(str.endswith, 2),
    "len": _Function(len, 1),
    "lower": _Function(str.lower, 1),
    "max": _Function(max, 2),
    "min": _Function(min, 2),
    "startswith": _Function(str.startswith, 2),
    "upper": _Function(str.upper, 1),
}


class Condition:
    """One checked `when`. Raises `ConfigError` with the cause."""

    def __init__(self, text: str) -> None:
        tree = _parsed(text)
        self._terms = 0
        self.loads: dict[str, str] = {}
        """The local variables that `source` reads, in order, and the statements that set them."""
        self.source = self._emit(tree, 0)
        """Python for the condition, the same whatever the layout of `text`."""
        self.key = self._key(tree)
        """A variable and the constants, if it must equal one of them for the row to match."""

    def _key(self, node: ast.expr) -> tuple[str, tuple[Any, ...]] | None:
        match node:
            case ast.BoolOp(ast.And(), parts):
                return next(filter(None, map(self._key, parts)), None)
            case ast.Compare(ast.Name(name), [ast.Eq()], [ast.Constant(value)]) if (
                name not in _WORDS
            ):
                return self._variable(name), (value,)
            case ast.Compare(ast.Name(name), [ast.In()], [ast.List(items) | ast.Tuple(items)]) if (
                name not in _WORDS
            ):
                return self._variable(name), tuple(map(_constant, items))
        return None

    def _emit(self, node: ast.expr, depth: int) -> str:
        self._terms += 1
        if self._terms > MAX_TERMS or depth > MAX_DEPTH:
            raise ConfigError(f"has over {MAX_TERMS} terms or {MAX_DEPTH} levels; split the row")
        depth += 1
        match node:
            case ast.Name(name) if name not in _WORDS:
                return self._variable(name)
            case ast.BoolOp(operator, parts):
                word = " and " if isinstance(operator, ast.And) else " or "
                return f"({word.join(self._emit(part, depth) for part in parts)})"
            case ast.UnaryOp(ast.Not() | ast.USub() as operator, operand):
                sign = "not " if isinstance(operator, ast.Not) else "-"
                return f"({sign}{self._emit(operand, depth)})"
            case ast.BinOp(_, operator) if type(operator) in _ARITHMETIC:
                return self._arithmetic(node, depth)
            case ast.Compare():
                return self._comparison(node, depth)
            case ast.Call(ast.Name(name), arguments, []):
                return self._call(name, arguments, depth)
            case ast.Subscript(container, ast.Constant() | ast.UnaryOp() as key):
                return f"item({self._emit(container, depth)}, {_constant(key)!r})"
        return repr(_constant(node))

    def _variable(self, name: str) -> str:
        variable = f"v_{name}" if name.isascii() else f"u_{name.encode().hex()}"
        read = f"request.{name}" if name in ("evidence", "baseline") else f"get({name!r}, MISSING)"
        self.loads[variable] = (
            f"if type({variable} := {read}) not in AS_THEY_ARE: {variable} = plain({variable})"
        )
        return variable

    def _arithmetic(self, node: ast.BinOp, depth: int) -> str:
        for side in (node.left, node.right):
            if isinstance(side, ast.List | ast.Tuple) or type(getattr(side, "value", 0)) is str:
                raise ConfigError("arithmetic is for numbers, not text or lists")
        left, right = self._emit(node.left, depth), self._emit(node.right, depth)
        # Text and lists refuse both forms, and a product of floats cannot grow.
        number = f"({left} + 0.0)" if isinstance(node.op, ast.Mult) else f"+{left}"
        return f"({number} {_ARITHMETIC[type(node.op)]} {right})"

    def _comparison(self, node: ast.Compare, depth: int) -> str:
        parts = [self._emit(node.left, depth)]
        for operator, right in zip(node.ops, node.comparators, strict=True):
            source = self._emit(right, depth)
            if isinstance(operator, ast.Is | ast.IsNot) and source not in ("None", "True", "False"):
                raise ConfigError("`is` goes with None, True or False; use == for other values")
            if isinstance(right, ast.List | ast.Tuple | ast.Set):
                if isinstance(operator, ast.In | ast.NotIn):
                    source = f"{{{source[1:-1]}}}"
                else:
                    source = f"[{source[1:-1]}]"
            parts += [_COMPARISONS[type(operator)], source]
        return f"({' '.join(parts)})"

    def _call(self, name: str, arguments: list[ast.expr], depth: int) -> str:
        if name not in _FUNCTIONS:
            raise ConfigError(f"unknown function {name!r}; {suggestion(name, list(_FUNCTIONS))}")
        if len(arguments) != (count := _FUNCTIONS[name].arguments):
            raise ConfigError(f"{name}() takes {count} argument{'s' * (count > 1)}")
        if name == "contains_any":
            _constant(
                arguments[1]
            )  # A list from the request would cost its length times the text's.
        sources = [self._emit(argument, depth) for argument in arguments]
        call = f"{name}({', '.join(sources)})"
        if name in ("lower", "upper") and sources[0] in self.loads:
            # Once per request, however many rows ask.
            variable = f"{name}_{sources[0]}"
            self.loads[variable] = (
                f"{variable} = {call} if isinstance({sources[0]}, str) else MISSING"
            )
            return variable
        return call


def _parsed(text: str) -> ast.expr:
    if len(text) > MAX_CONDITION_CHARS:
        raise ConfigError(f"is over {MAX_CONDITION_CHARS:,} characters; split the row")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(" ".join(text.strip().splitlines()), mode="eval").body
    except (SyntaxError, ValueError) as error:
        column = f" at column {offset}" if (offset := getattr(error, "offset", 0)) else ""
        raise ConfigError(
            f"{getattr(error, 'msg', error)}{column}; write it like plan == 'pro' and seats > 5"
        ) from None
    except (RecursionError, MemoryError):
        raise ConfigError("is nested too deeply; split the row") from None


def _constant(node: ast.expr) -> Any:
    """The value of a literal, or the error for syntax that conditions do not have."""
    match node:
        case ast.Constant(float(number)) if not math.isfinite(number):
            raise ConfigError("a number is too large")
        case ast.Constant(int(number)) if number.bit_length() > 256:
            raise ConfigError("a number is too large")
        case ast.Constant(str() | int() | float() | None as value):
            return value
        case ast.Name(name) if name in _WORDS:
            return _WORDS[name]
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float()) as number):
            return -_constant(number)
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            return tuple(map(_constant, items))
        case ast.Name():
            raise ConfigError(
                "a list must be written out as text and numbers; join facts with `or`"
            )
        case ast.Attribute() | ast.Call(ast.Attribute()):
            raise ConfigError(
                "attribute access is not allowed; write lower(name) or order['total']"
            )
    raise ConfigError(
        f"{type(getattr(node, 'op', node)).__name__} is not allowed; use comparisons, and, or, "
        f"not, in, + - * / // % and the functions {', '.join(_FUNCTIONS)}"
    )


def compile_table(
    rows: Sequence[tuple[Condition, object]], otherwise: object
) -> Callable[[Request], Any]:
    """A function that returns the answer of the first row that matches."""
    loads = {name: load for condition, _ in rows for name, load in condition.loads.items()}
    body = ["get = request.facts.get", *loads.values()]
    numbered = [(number, condition) for number, (condition, _) in enumerate(rows)]
    for variable, run in groupby(numbered, lambda row: row[1].key[0] if row[1].key else None):
        body += _indexed(variable, list(run))
    source = "\n ".join(["def table(request):", *body, "return otherwise"])
    names: dict[str, Any] = {
        "__builtins__": {"type": type, "isinstance": isinstance, "str": str},
        "AS_THEY_ARE": _AS_THEY_ARE,
        "MISMATCH": (TypeError, LookupError, ArithmeticError, AttributeError),
        "MISSING": _MISSING,
        "SCALARS": (str, int, float, type(None)),
        "answers": tuple(answer for _, answer in rows),
        "item": _item,
        "otherwise": otherwise,
        "plain": _plain,
        **{name: function.call for name, function in _FUNCTIONS.items()},
    }
    with warnings.catch_warnings(action="ignore"):
        exec(compile(source, "<rules>", "exec"), names)
    table: Callable[[Request], Any] = names["table"]
    return table


def _in_turn(rows: list[tuple[int, Condition]]) -> Iterator[str]:
    for number, condition in rows:
        # Last, so that a row which does not match never pays for it.
        present = "".join(f" and {name} is not MISSING" for name in condition.loads)
        yield from ("try:", f" if {condition.source}{present}: return answers[{number}]")
        yield "except MISMATCH: pass"


def _indexed(variable: str | None, rows: list[tuple[int, Condition]]) -> Iterator[str]:
    """Passes over neighbouring rows that all need other values of one fact, halving each time."""
    if variable is None or len(rows) <= _ROWS_PER_BRANCH:
        yield from _in_turn(rows)
        return
    for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :]):
        values = {repr(value) for _, row in half if row.key for value in row.key[1]}
        yield f"if isinstance({variable}, SCALARS) and {variable} in {{{', '.join(values)}}}:"
        yield from (f" {line}" for line in _indexed(variable, half))
