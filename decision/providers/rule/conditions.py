"""The language of a rule's `when`: which syntax it has, and the one spelling of a condition."""

import ast
import keyword
import math
import unicodedata
import warnings
from decimal import Decimal
from typing import Any

from decision.core.errors import ConfigError
from decision.core.settings import suggestion
from decision.providers.rule.functions import FUNCTIONS, Version
from decision.providers.rule.values import SCALARS, UNWORKABLE, Exact, Moment

MAX_CONDITION_CHARS = 100_000
MAX_TERMS = 300
MAX_DEPTH = 30

REQUEST_FIELDS = ("evidence", "baseline")
WORDS = {"true": True, "false": False, "null": None}
ARITHMETIC = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
}
COMPARISONS = {
    ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
    ast.In: "in", ast.NotIn: "not in", ast.Is: "is", ast.IsNot: "is not",
}  # fmt: skip
_LITERALS = {*SCALARS, Exact}
_NUMBERS = (int, float, Exact)
_MOST_FLOAT_DIGITS = 17
_QUOTED = "'"
"""Starts the name of a fact in the tree, where it could only be written as `fact('…')`."""
_EXAMPLES = {Version: "a version in quotes, such as '2.10'", Moment: "a time such as '2024-01-31'"}


class Condition:
    """One checked `when`. Raises `ConfigError` with the cause."""

    def __init__(self, text: str) -> None:
        self.tree = _parsed(text)
        self.names: dict[str, None] = {}
        """The facts that it names, in order and as its tree has them."""
        self._terms = 0
        self._variables: set[str] = set()
        self.spelling = self._spell(self.tree, 0)
        """The same whatever the layout of `text`. Versions hash it, so it must never change."""
        _keep_long_numbers(self.tree, text)
        self.facts = list(map(fact_of, self.names))

    def _spell(self, node: ast.expr, depth: int) -> str:
        self._terms += 1
        if self._terms > MAX_TERMS or depth > MAX_DEPTH:
            raise ConfigError(f"has over {MAX_TERMS} terms or {MAX_DEPTH} levels; split the row")
        depth += 1
        match node:
            case ast.Name(name) if name not in WORDS:
                if name not in REQUEST_FIELDS:
                    self.names[name] = None
                self._variables.add(variable_for(name))
                return variable_for(name)
            case ast.BoolOp(operator, parts):
                word = " and " if isinstance(operator, ast.And) else " or "
                return f"({word.join(self._spell(part, depth) for part in parts)})"
            case ast.UnaryOp(ast.Not() | ast.USub() as operator, operand):
                sign = "not " if isinstance(operator, ast.Not) else "-"
                return f"({sign}{self._spell(operand, depth)})"
            case ast.BinOp(_, operator) if type(operator) in ARITHMETIC:
                return self._arithmetic(node, depth)
            case ast.Compare():
                return self._comparison(node, depth)
            case ast.Call(ast.Name(name), arguments, []):
                return self._call(name, arguments, depth)
            case ast.Subscript(container, ast.Constant() | ast.UnaryOp() as key):
                return f"item({self._spell(container, depth)}, {constant(key)!r})"
        return repr(_as_tuples(constant(node)))

    def _arithmetic(self, node: ast.BinOp, depth: int) -> str:
        for side in (node.left, node.right):
            if isinstance(side, ast.List | ast.Tuple) or type(getattr(side, "value", 0)) is str:
                raise ConfigError(
                    "arithmetic is for numbers, not text or lists; a time is datetime('2024-01-31')"
                )
        left, right = self._spell(node.left, depth), self._spell(node.right, depth)
        number = f"({left} + 0.0)" if isinstance(node.op, ast.Mult) else f"+{left}"
        return f"({number} {ARITHMETIC[type(node.op)]} {right})"

    def _comparison(self, node: ast.Compare, depth: int) -> str:
        parts, left = [self._spell(node.left, depth)], node.left
        for operator, right in zip(node.ops, node.comparators, strict=True):
            source = self._spell(right, depth)
            if isinstance(operator, ast.Is | ast.IsNot) and source not in ("None", "True", "False"):
                raise ConfigError("`is` goes with None, True or False; use == for other values")
            if isinstance(right, ast.List | ast.Tuple | ast.Set):
                if isinstance(operator, ast.In | ast.NotIn):
                    source = f"{{{source[1:-1]}}}"
                else:
                    source = f"[{source[1:-1]}]"
            _check_compared(left, right)
            _check_compared(right, left)
            parts, left = [*parts, COMPARISONS[type(operator)], source], right
        return f"({' '.join(parts)})"

    def _call(self, name: str, arguments: list[ast.expr], depth: int) -> str:
        if name not in FUNCTIONS:
            raise ConfigError(f"unknown function {name!r}; {suggestion(name, list(FUNCTIONS))}")
        if len(arguments) != (count := FUNCTIONS[name].arguments):
            raise ConfigError(f"{name}() takes {count} argument{'s' * (count != 1)}")
        if name == "contains_any":
            # A list from the request would cost its length times the text's.
            constant(arguments[1])
        sources = [self._spell(argument, depth) for argument in arguments]
        if name in ("version", "datetime") or name.endswith("_since"):
            _check_literals(Version if name == "version" else Moment, arguments[0])
        if name in ("lower", "upper") and sources[0] in self._variables:
            self._variables.add(f"{name}_{sources[0]}")
            return f"{name}_{sources[0]}"
        return f"{name}({', '.join(sources)})"


def variable_for(name: str) -> str:
    if name.isascii() and name.isidentifier():
        return f"v_{name}"
    return f"u_{name.encode(errors='surrogatepass').hex()}"


def fact_of(name: str) -> str:
    return name.removeprefix(_QUOTED)


def is_bare(fact: str) -> bool:
    """Whether a condition can name it without `fact('…')`."""
    taken = keyword.iskeyword(fact) or fact in WORDS or fact in REQUEST_FIELDS
    return fact.isidentifier() and not taken and unicodedata.is_normalized("NFKC", fact)


class _QuotedFacts(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("fact"), [ast.Constant(str(fact))], []):
                return ast.Name(fact if is_bare(fact) else _QUOTED + fact, ast.Load())
            case ast.Call(ast.Name("fact")):
                raise ConfigError("fact() takes a name in quotes, as in fact('user-agent')")
        return self.generic_visit(node)


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _check_compared(call: ast.expr, other: ast.expr) -> None:
    """Refuses a comparison that no facts could make work."""
    match call, other:
        case ast.Call(ast.Name("version")), _:
            _check_literals(Version, other)
        case ast.Call(ast.Name("datetime" | "now")), _:
            _check_literals(Moment, other)
        case ast.Call(ast.Name(name)), (
            ast.Constant(str()) | ast.Call(ast.Name("days" | "hours" | "minutes" | "seconds"))
        ) if name.endswith("_since"):
            raise ConfigError(f"{name}() is a number; write it like {name}(opened) > 30")


def _check_literals(kind: type[Version | Moment], node: ast.expr) -> None:
    for item in getattr(node, "elts", [node]):
        if isinstance(item, ast.Constant) and item.value is not None:
            try:
                kind.read(item.value)
            except UNWORKABLE:
                raise ConfigError(f"{item.value!r:.40} is not {_EXAMPLES[kind]}") from None


def _keep_long_numbers(tree: ast.expr, text: str) -> None:
    """Python has rounded those with more digits than a float holds."""
    line = _one_line(text).encode()
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and type(node.value) is float and node.value:
            written = Decimal(line[node.col_offset : node.end_col_offset].decode())
            if len(written.as_tuple().digits) > _MOST_FLOAT_DIGITS:
                vars(node)["value"] = Exact(written)


def _one_line(text: str) -> str:
    return " ".join(text.strip().splitlines())


def _parsed(text: str) -> ast.expr:
    if len(text) > MAX_CONDITION_CHARS:
        raise ConfigError(f"is over {MAX_CONDITION_CHARS:,} characters; split the row")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(_one_line(text), mode="eval")
        _QuotedFacts().visit(tree)
        return tree.body
    except (SyntaxError, ValueError) as error:
        column = f" at column {offset}" if (offset := getattr(error, "offset", 0)) else ""
        raise ConfigError(
            f"{getattr(error, 'msg', error)}{column}; write it like plan == 'pro' and seats > 5"
        ) from None
    except (RecursionError, MemoryError):
        raise ConfigError("is nested too deeply; split the row") from None


def constant(node: ast.expr) -> Any:
    """The value of a literal, or the error for syntax that conditions do not have."""
    match node:
        case ast.Constant(float(number)) if not math.isfinite(number):
            raise ConfigError("a number is too large")
        case ast.Constant(int(number)) if number.bit_length() > 256:
            raise ConfigError("a number is too large")
        case ast.Constant(value) if type(value) in _LITERALS:
            return value
        case ast.Name(name) if name in WORDS:
            return WORDS[name]
        case ast.UnaryOp(ast.USub(), ast.Constant(value) as number) if isinstance(value, _NUMBERS):
            return -constant(number)
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            return [*map(constant, items)]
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
        f"not, in, + - * / // % and the functions {', '.join(FUNCTIONS)}"
    )
