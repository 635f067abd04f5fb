"""The legacy code that a candidate is compared with. Evidence is about the pair."""

import inspect
import sys
from collections.abc import Collection
from typing import Any, NamedTuple

from decision.core.fingerprint import digest, fingerprint
from decision.core.project import find_module, script_of
from decision.core.reach import reach


class Legacy(NamedTuple):
    """One wrapped function. Only `hash` says whether it is the same: it may be moved or renamed."""

    module: str
    name: str
    hash: str


class LegacyCode:
    """The functions that one scenario wraps in this process."""

    def __init__(self) -> None:
        self.functions: frozenset[Legacy] = frozenset()
        self._hashed: dict[object, str] = {}

    def add(self, function: Any) -> bool:
        """Whether it is new. Of closures with the same code, such as one a request, one counts."""
        inner, code = _code_of(function)
        if code in self._hashed:
            return False
        self._hashed[code] = ""
        try:
            hashed = digest(fingerprint(function), reach([function]))
        except RecursionError:  # An expression of many hundreds of terms.
            hashed = digest(getattr(code, "co_code", b"").hex())
        self._hashed[code] = hashed
        name = getattr(inner, "__qualname__", type(inner).__qualname__)
        self.functions |= {Legacy(_module_name(getattr(inner, "__module__", "")), name, hashed)}
        return True

    def hash_of(self, function: Any) -> str | None:
        return self._hashed.get(_code_of(function)[1])


def _code_of(function: Any) -> tuple[Any, object]:
    inner = inspect.unwrap(getattr(function, "func", function))
    return inner, getattr(inner, "__code__", type(inner))


def continues(known: Collection[Legacy], own: Collection[Legacy]) -> bool:
    """Whether this process's functions are among the `known` ones, or only add to them."""
    hashes = {one.hash for one in known}
    if all(one.hash in hashes for one in own):
        return True
    return hashes <= {one.hash for one in (*own, *wrapped_elsewhere(known, own))}


def wrapped_elsewhere(known: Collection[Legacy], own: Collection[Legacy]) -> list[Legacy]:
    """Those in modules that exist and that this process does not load, such as a worker's."""
    names, loaded = {one.name for one in own}, {_module_name("__main__"), *sys.modules}
    return [
        one
        for one in known
        if one.name not in names and one.module not in loaded and find_module(one.module)
    ]


def _module_name(name: object) -> str:
    if name != "__main__":
        return str(name)
    return script_of(getattr(sys.modules.get("__main__"), "__dict__", {}))[0]
