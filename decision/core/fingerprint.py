"""Hashes of code and data, equal in every process, from which a scenario's version is made."""

import ast
import functools
import hashlib
import inspect
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from decimal import Decimal
from enum import Enum
from types import CodeType, FunctionType
from typing import Any

from decision.core.source import (
    Definition,
    File,
    body_of,
    free_names,
    locate,
    names_in,
    parameters_of,
    walk,
)

_CONSTANTS = (str, bytes, int, float, Decimal, Enum, type(None))

_hashed: ContextVar[list[object]] = ContextVar("hashed")


class Versioned(functools.partial[Any]):
    """A guard or an override whose version is stated, so that editing its code changes none."""

    version: str


def versioned(function: Callable[..., Any], version: str) -> Callable[..., Any]:
    """A guard whose version is empty is no part of its scenario's."""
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
    `self`. Stored versions depend on exactly that much: `reach` covers classes and other modules.
    """
    if type(function) is Versioned:
        return function.version
    _hashed.get([]).append(function)
    return digest(_describe(function, set()))


@contextmanager
def collecting() -> Iterator[list[object]]:
    """All that is fingerprinted meanwhile, such as the rule that a provider chooses to use."""
    token = _hashed.set([])
    try:
        yield _hashed.get()
    finally:
        _hashed.reset(token)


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
    for name in sorted(set(names_in(function.__code__))):
        member = inspect.getattr_static(owner, name, None)
        if type(member) in (staticmethod, classmethod, property):
            member = getattr(member, "__func__", None) or getattr(member, "fget", None)
        if type(member) is FunctionType and member.__module__ in own_modules:
            found.append(_describe_method(member, owner, seen))
    return found


def legacy_in(function: FunctionType) -> object | None:
    """What one of this library's wrappers wraps. Their own code changes with each release."""
    is_ours = function.__globals__.get("__name__", "").startswith("decision.runtime.")
    return getattr(function, "__wrapped__", None) if is_ours else None


def _describe_function(function: FunctionType, seen: set[int]) -> object:
    if legacy := legacy_in(function):
        return _describe(legacy, seen)
    if id(function) in seen:
        return None
    seen.add(id(function))
    code = function.__code__
    file, node = locate(function)
    used = {} if node is None else _globals_used(file, node, code.co_freevars)
    # Those with no source in this file, such as what an earlier cell of a notebook defined.
    helpers = [
        helper
        for name in sorted(set(names_in(code)) - (file.globals.keys() if node else set()))
        # Not `isinstance`, which would load a lazy proxy such as Django's settings.
        if type(helper := function.__globals__.get(name)) is FunctionType
        and helper.__module__ == function.__module__
    ]
    defaults = (function.__defaults__, tuple((function.__kwdefaults__ or {}).items()))
    return [
        _bytecode(code) if node is None else _source(node, code),
        *sorted(used.items()),
        _describe((defaults, tuple(closed_over(function)), tuple(helpers)), seen),
    ]


def closed_over(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # The enclosing function has not assigned it yet.
            yield None


def _source(node: Definition, code: CodeType) -> str:
    """The parameters and body in one spelling. Unlike bytecode, it outlasts a Python upgrade."""
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return "\n".join([*names, *map(ast.unparse, body_of(node))])


def _globals_used(file: File, node: Definition, closed: Iterable[str]) -> dict[str, list[str]]:
    """By source and not by value, which may be unset as yet, or differ between processes."""
    used: dict[str, list[str]] = {}
    waiting = free_names(walk([*parameters_of(node), *body_of(node)])) - set(closed)
    while waiting:
        name = waiting.pop()
        if name in file.globals and name not in used:
            used[name] = [ast.unparse(part) for parts in file.globals[name] for part in parts]
            waiting.update(*(free_names(walk(parts)) for parts in file.globals[name]))
    return used


def _bytecode(code: CodeType) -> object:
    """For code with no source, such as what was typed at a prompt."""
    constants = [
        _bytecode(constant) if isinstance(constant, CodeType) else _describe(constant, set())
        for constant in code.co_consts
    ]
    return [code.co_code.hex(), code.co_names, constants]
