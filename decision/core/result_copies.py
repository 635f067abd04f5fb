"""Copies what a compared function returned, before its caller can edit it."""

from typing import Any

from decision.core import orm
from decision.core.kinds import LeftOut
from decision.core.shapes import Copied, Shape
from decision.core.snapshot import MAX_DEPTH, Copier, InvalidRequestError, LiveError

MAX_RESULT_CHARS = 1_000_000


def copy_result(result: object) -> Any:
    """A copy of what a function returned, which may hold more text than facts may."""
    return _sized_copy(result)[0]


class ResultShape(Shape):
    def __init__(self) -> None:
        super().__init__(MAX_RESULT_CHARS, MAX_DEPTH)

    def copy(self, result: object) -> Copied:
        """As `copy_result`, with about how many bytes it takes."""
        if not (copied := self.quickly(result, 0)):
            copied = _sized_copy(result)
            self.missed(copied[0])
        return copied


def _sized_copy(result: object) -> Copied:
    copier = Copier(MAX_RESULT_CHARS)
    try:
        copied = copier.whole(result, MAX_DEPTH)
    except LiveError as error:
        why = f"the result holds a {error.name}, which is live or would be used up"
        raise InvalidRequestError(why) from None
    if copier.room < 0:
        raise InvalidRequestError(f"a result holds at most {MAX_RESULT_CHARS:,} characters")
    return copied, copier.bytes_since(MAX_RESULT_CHARS)


def with_live_rows(result: object) -> Any:
    """A candidate's result, with the caller's own rows and live objects in place of stand-ins."""
    restorer = _Restorer(MAX_RESULT_CHARS)
    restored = restorer.whole(result, MAX_DEPTH)
    return restored if restorer.found else result


class _Restorer(Copier):
    found = False

    def _attributes(self, held: dict[Any, Any], owner: type | None, depth: int) -> dict[Any, Any]:
        self.found |= LeftOut in map(type, held.values())
        for name, item in super()._attributes(held, owner, depth).items():
            if type(item) is LeftOut:
                held[name] = item.or_original()
        return held

    def row(self, row: Any) -> Any:
        original = orm.original_of(row)
        self.found |= original is not row
        return original
