"""Hashes of code and data, equal in every process, from which a scenario's version is made."""

import ast
import functools
import hashlib
import inspect
import json
import linecache
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from enum import Enum
from types import CodeType, FunctionType
from typing import Any, NamedTuple

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_CONSTANTS = (str, bytes, int, float, Decimal, Enum, type(None))


class _File(NamedTuple):
    """`functions` are by first line and name, outer ones first; `globals` as in `_bindings`."""

    functions: dict[tuple[int, str], list[_Definition]]
    globals: dict[str, list[list[ast.AST]]]


class Versioned(functools.partial[Any]):
    """A guard or an override whose version is stated, so that editing its code changes none."""

    version: str


def versioned(function: Callable[..., Any], version: str) -> Callable[..., Any]:
    stated = Versioned(function)
    stated.version = version
    return stated


def digest(*parts: object) -> str:
    """Twelve hex digits for data that JSON can hold."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]


def fingerprint(function: object) -> str:
    """A hash of what a function does, which comments, docstrings and layout do not change.

    It covers the function's code, its defaults, the constants and functions that it closes over,
    the functions and assignments of its own file that it uses, and the methods that it calls on
    `self`. It does not cover other modules, other classes, or data that is read at run time.
    """
    return function.version if type(function) is Versioned else digest(_describe(function, set()))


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
        owner = value.__self__
        return _describe_method(
            value.__func__, owner if isinstance(owner, type) else type(owner), seen
        )
    if isinstance(value, FunctionType):
        return _describe_function(value, seen)
    if callable(value):
        inner = vars(value).get("__wrapped__") if hasattr(value, "__dict__") else None
        if isinstance(inner, FunctionType):
            return _describe(inner, seen)
        call = inspect.getattr_static(type(value), "__call__", None)
        return _describe_method(call, type(value), seen) or type(value).__name__
    return None


def _describe_method(function: object, owner: type, seen: set[int]) -> object:
    if not isinstance(function, FunctionType) or id(function) in seen:
        return None
    found = [_describe_function(function, seen)]
    own_modules = (function.__module__, owner.__module__)
    for name in sorted(set(_names(function.__code__))):
        member = inspect.getattr_static(owner, name, None)
        if type(member) in (staticmethod, classmethod, property):
            member = getattr(member, "__func__", None) or getattr(member, "fget", None)
        if type(member) is FunctionType and member.__module__ in own_modules:
            found.append(_describe_method(member, owner, seen))
    return found


def _describe_function(function: FunctionType, seen: set[int]) -> object:
    if id(function) in seen:
        return None
    seen.add(id(function))
    code = function.__code__
    linecache.lazycache(code.co_filename, function.__globals__)
    file = _parsed("".join(linecache.getlines(code.co_filename)))
    node = _definition(file, code)
    used = {} if node is None else _globals_used(file, node, code.co_freevars)
    # Those with no source in this file, such as what an earlier cell of a notebook defined.
    helpers = [
        helper
        for name in sorted(set(_names(code)) - (file.globals.keys() if node else set()))
        # Not `isinstance`, which would load a lazy proxy such as Django's settings.
        if type(helper := function.__globals__.get(name)) is FunctionType
        and helper.__module__ == function.__module__
    ]
    defaults = (function.__defaults__, tuple((function.__kwdefaults__ or {}).items()))
    return [
        _bytecode(code) if node is None else _source(node, code),
        *sorted(used.items()),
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


def _definition(file: _File, code: CodeType) -> _Definition | None:
    candidates = file.functions.get((code.co_firstlineno, code.co_name), [])
    if len(candidates) > 1:
        candidates = [node for node in candidates if _holds(node, code)][-1:]
    return candidates[0] if candidates else None


def _source(node: _Definition, code: CodeType) -> str:
    """The parameters and body in one spelling. Unlike bytecode, it outlasts a Python upgrade."""
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return "\n".join([*names, *map(ast.unparse, _body(node))])


def _body(node: _Definition) -> list[Any]:
    if isinstance(node, ast.Lambda):
        return [node.body]
    return node.body[ast.get_docstring(node) is not None :]


def _globals_used(file: _File, node: _Definition, closed: Iterable[str]) -> dict[str, list[str]]:
    """By source and not by value, which may be unset as yet, or differ between processes."""
    used: dict[str, list[str]] = {}
    waiting = _free_names([*_parameters(node), *_body(node)]) - set(closed)
    while waiting:
        name = waiting.pop()
        if name in file.globals and name not in used:
            used[name] = [ast.unparse(part) for parts in file.globals[name] for part in parts]
            waiting.update(*map(_free_names, file.globals[name]))
    return used


def _parameters(node: _Definition) -> list[ast.AST]:
    """Without their annotations."""
    return [
        ast.arg(part.arg) for part in ast.iter_child_nodes(node.args) if isinstance(part, ast.arg)
    ]


def _free_names(parts: Iterable[ast.AST]) -> set[str]:
    nodes = [node for part in parts for node in ast.walk(part)]
    names = [node for node in nodes if isinstance(node, ast.Name)]
    local = {node.arg for node in nodes if isinstance(node, ast.arg)}
    local |= {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return {name.id for name in names} - local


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
def _parsed(source: str) -> _File:
    file = _File({}, {})
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return file
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            file.functions.setdefault((node.lineno, "<lambda>"), []).append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            file.functions.setdefault((line, node.name), []).append(node)
    for name, parts in _bindings(tree):
        file.globals.setdefault(name, []).append(parts)
    return file


def _bindings(block: ast.AST) -> Iterator[tuple[str, list[ast.AST]]]:
    """Each name that a module gives a function or a value, with the code that makes it."""
    for node in ast.iter_child_nodes(block):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            defaults = filter(None, [*node.args.defaults, *node.args.kw_defaults])
            # Not `@scenario.wrap` or `@app.get(...)`, which lead to all of the host's set-up.
            decorators = [d for d in node.decorator_list if type(getattr(d, "func", d)) is ast.Name]
            yield node.name, [*decorators, *_parameters(node), *defaults, *_body(node)]
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                for name in ast.walk(target):
                    if isinstance(name, ast.Name):
                        yield name.id, [node.value]
        elif not isinstance(node, ast.ClassDef | ast.expr):
            yield from _bindings(node)


def _bytecode(code: CodeType) -> object:
    """For code with no source, such as what was typed at a prompt."""
    constants = [
        _bytecode(constant) if isinstance(constant, CodeType) else _describe(constant, set())
        for constant in code.co_consts
    ]
    return [code.co_code.hex(), code.co_names, constants]
