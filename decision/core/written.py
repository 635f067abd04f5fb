"""The words that are written in a program's source, which are no user's data."""

import ast
import functools
import inspect
import linecache
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_MAX_VISITS = 5000


def words_of(roots: Iterable[object]) -> frozenset[str]:
    """The strings and names in these functions and classes, and in the project's that they use."""
    words: set[str] = set()
    seen: dict[int, object] = {}
    waiting = list(roots)
    own = {getattr(inspect.unwrap(root), "__module__", "").partition(".")[0] for root in waiting}  # type: ignore[arg-type]
    while waiting and len(seen) < _MAX_VISITS:
        value = waiting.pop()
        if id(value) in seen:
            continue
        seen[id(value)], cls = value, type(value)
        if cls is FunctionType:
            waiting += _visit_function(value, words, own)
        elif issubclass(cls, type):
            words.update(vars(value).get("__annotations__", ()))
            waiting += [*vars(value).values(), *value.__bases__]  # type: ignore[attr-defined]
        elif issubclass(cls, MethodType | staticmethod | classmethod):
            waiting += [value.__func__, type(getattr(value, "__self__", None))]  # type: ignore[attr-defined]
        elif issubclass(cls, functools.partial):
            waiting.append(value.func)  # type: ignore[attr-defined]
        elif cls is property:
            waiting.append(value.fget)  # type: ignore[attr-defined]
        elif cls is functools._lru_cache_wrapper:
            waiting.append(value.__wrapped__)  # type: ignore[attr-defined]
        elif not issubclass(cls, ModuleType):
            waiting.append(cls)
    return frozenset(words)


def _visit_function(function: Any, words: set[str], own: set[str]) -> list[object]:
    found = [vars(function).get("__wrapped__")]
    code = function.__code__
    package = (function.__module__ or "").partition(".")[0]
    is_wrapper = function.__globals__.get("__name__", "").startswith("decision.runtime.")
    is_library = package == "decision" or code.co_filename.startswith(_INSTALLED)
    if is_wrapper or (is_library and package not in own):
        return found
    written = set(_words(code))
    words |= written
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # Not assigned yet.
            found.append(cell.cell_contents)
    for name in written & function.__globals__.keys():
        used = function.__globals__[name]
        if type(used) is ModuleType:
            found += [vars(used)[member] for member in written & vars(used).keys()]
        else:
            found.append(used)
            # By its source and not its value, which may be a cache of users' data.
            words.update(_assigned(code.co_filename).get(name, ()))
    return found


def _words(constant: object) -> Iterator[str]:
    if isinstance(constant, str):
        yield constant
    elif isinstance(constant, CodeType):
        yield from (*constant.co_names, *constant.co_varnames, *_words(constant.co_consts))
    elif isinstance(constant, tuple | frozenset):
        for item in constant:
            yield from _words(item)


@functools.lru_cache(maxsize=64)
def _assigned(file: str) -> dict[str, set[str]]:
    """The strings and keywords in each of a module's top-level assignments."""
    assigned: dict[str, set[str]] = {}
    with suppress(SyntaxError, ValueError):
        for statement in ast.parse("".join(linecache.getlines(file))).body:
            if isinstance(statement, ast.Assign | ast.AnnAssign):
                nodes = list(ast.walk(statement))
                texts = [getattr(node, "arg", getattr(node, "value", None)) for node in nodes]
                for node in nodes:
                    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                        assigned[node.id] = {text for text in texts if isinstance(text, str)}
    return assigned
