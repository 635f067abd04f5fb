"""Values without the host's classes, for people and tools that do not have them."""

from typing import Any

from decision.core.kinds import Kind, LeftOut, kind_of
from decision.core.typed_json.classes import Unloaded

_AGAIN = "(see above)"


def plain(value: Any) -> Any:
    """Of what was read with `classes=False`: objects become dicts, and collections lists.

    Numbers, dates and the like stay as they are. An object that comes again is not repeated.
    """
    seen: set[int] = set()

    def walk(value: Any) -> Any:
        cls = type(value)
        if issubclass(cls, Unloaded):
            if id(value) in seen:
                return _AGAIN
            seen.add(id(value))
            return walk(vars(value))
        if (kind := kind_of(cls)) is Kind.MAPPING:
            return {
                key if type(key) is str else str(walk(key)): walk(v) for key, v in value.items()
            }
        if kind is Kind.SEQUENCE and hasattr(cls, "_fields"):
            return walk(value._asdict())
        if kind in (Kind.SEQUENCE, Kind.SET):
            return [walk(item) for item in (sorted(value, key=repr) if kind is Kind.SET else value)]
        if cls.__module__ == "numpy":
            return walk(value.tolist())
        if issubclass(cls, type):
            return value.__name__
        return repr(value) if cls is LeftOut else value

    return walk(value)
