"""Hashes of code and data, equal in every process, from which a scenario's version is made."""

import ast
import functools
import hashlib
import inspect
import json
import linecache
from collections.abc import Iterator
from decimal import Decimal
from enum import Enum
from types import CodeType, FunctionType
from typing import Any

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_CONSTANTS = (str, bytes, int, float, Decimal, Enum, type(None))


def digest(*parts: object) -> str:
    """Twelve hex digits for data that JSON can hold."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]


def fingerprint(function: object) -> str:
    """A hash of what a function does, which comments, docstrings and layout do not change.

    It covers the function's code, its defaults, the constants and functions that it closes over,
    and the functions of its own module that it calls. It does not cover global or mutable data.
    """
    return digest(_describe(function, set()))


def _describe(value: object, seen: set[int]) -> object:
    if isinstance(value, _CONSTANTS):
        return repr(value)
    if isinstance(value, tuple):
        return [_describe(item, seen) for item in value]
    if isinstance(value, frozenset):
        return sorted(json.dumps(_describe(item, set(seen))) for item in value)
    if isinstance(value, functools.partial):
        return _describe((value.func, value.args, tuple(sorted(value.keywords.items()))), seen)
    if inspect.ismethod(value):
        return _describe(value.__func__, seen)
    if isinstance(value, FunctionType):
        return _describe_function(value, seen)
    if callable(value):
        inner = vars(value).get("__wrapped__") if hasattr(value, "__dict__") else None
        inner = inner or inspect.getattr_static(type(value), "__call__", None)
        return _describe(inner, seen) if isinstance(inner, FunctionType) else type(value).__name__
    return None


def _describe_function(function: FunctionType, seen: set[int]) -> object:
    if id(function) in seen:
        return None
    seen.add(id(function))
    code = function.__code__
    helpers = [
        helper
        for name in sorted(set(_names(code)))
        if isinstance(helper := function.__globals__.get(name), FunctionType)
        and helper.__module__ == function.__module__
    ]
    defaults = (function.__defaults__, tuple((function.__kwdefaults__ or {}).items()))
    linecache.lazycache(code.co_filename, function.__globals__)
    return [
        _source(code) or _bytecode(code),
        _describe((defaults, tuple(_closed_over(function)), tuple(helpers)), seen),
    ]


def _closed_over(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # The enclosing function has not assigned it yet.
            yield None


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _source(code: CodeType) -> str | None:
    """The parameters and body in one spelling. Unlike bytecode, it outlasts a Python upgrade."""
    candidates = _definitions("".join(linecache.getlines(code.co_filename))).get(
        (code.co_firstlineno, code.co_name), []
    )
    if len(candidates) > 1:
        candidates = [node for node in candidates if _holds(node, code)][-1:]
    if not candidates:
        return None
    node = candidates[0]
    if isinstance(node, ast.Lambda):
        body: list[Any] = [node.body]
    else:
        body = node.body[ast.get_docstring(node) is not None :]
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return "\n".join([*names, *map(ast.unparse, body)])


def _holds(node: _Definition, code: CodeType) -> bool:
    """Whether the code's instructions lie in this lambda, of several that start on one line."""
    body: Any = node.body
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column is not None and end_column
    ]
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    return bool(spans) and all(start <= first and last <= end for first, last in spans)


@functools.lru_cache(maxsize=8)
def _definitions(source: str) -> dict[tuple[int, str], list[_Definition]]:
    """A file's functions by first line and name, outer ones first."""
    found: dict[tuple[int, str], list[_Definition]] = {}
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return found
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            found.setdefault((node.lineno, "<lambda>"), []).append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            found.setdefault((line, node.name), []).append(node)
    return found


def _bytecode(code: CodeType) -> object:
    """For code with no source, such as what was typed at a prompt."""
    constants = [
        _bytecode(constant) if isinstance(constant, CodeType) else _describe(constant, set())
        for constant in code.co_consts
    ]
    return [code.co_code.hex(), code.co_names, constants]
