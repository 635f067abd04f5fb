"""Names classes, and finds them again among those that the process has loaded."""

import sys
from functools import lru_cache
from types import ModuleType, SimpleNamespace
from typing import Any
from weakref import WeakValueDictionary

from decision.core.kinds import per_class
from decision.core.project import script_of

_MAIN = ("__main__", "__mp_main__")
_written: WeakValueDictionary[str, type] = WeakValueDictionary()


class Unloaded(SimpleNamespace):
    """Has the attributes of an object whose class this process has not loaded."""


@per_class
def name_of(cls: type) -> str:
    name = _name(cls)
    _written[name] = cls
    return name


def loaded_class(name: str) -> Any:
    """`None` if there is none. It reads namespaces, since `getattr` may import or run code."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        is_namespace = issubclass(type(found), ModuleType | type)
        found = _namespace(found).get(part) if is_namespace else None
    if issubclass(type(found), type):
        return found
    return _written.get(name) or _search(name, len(sys.modules))


@lru_cache(maxsize=1024)
def stand_in(name: str, base: type) -> Any:
    module, _, path = name.partition(":")
    return type(path.rpartition(".")[2], (base,), {"__module__": module, "_stands_in": True})


def _namespace(owner: Any) -> Any:
    base: Any = type if issubclass(type(owner), type) else ModuleType
    return base.__dict__["__dict__"].__get__(owner)  # A lazy module loads when it is asked.


def _name(cls: type) -> str:
    module = cls.__module__
    if module in _MAIN:  # Another process knows this script by the name that imports it.
        module = script_of(vars(sys.modules["__main__"]))[0] or _MAIN[0]
    return f"{module}:{cls.__qualname__}"


@lru_cache(maxsize=1024)
def _search(name: str, _modules_loaded: int) -> type | None:
    """For a class of the running script, or one that a function made."""
    path, left, seen = name.partition(":")[2], [object], set()
    while left:
        for cls in type.__subclasses__(left.pop()):
            if id(cls) in seen or "_stands_in" in _namespace(cls):
                continue
            if type.__getattribute__(cls, "__qualname__") == path and _name(cls) == name:
                return cls
            seen.add(id(cls))
            left.append(cls)
    return None
