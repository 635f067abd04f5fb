"""A queue of records that costs the host's garbage collector nothing."""

from collections import deque
from itertools import repeat
from typing import Any

from decision.core import gil
from decision.store.rows import Recorded, RecordRow

_new = tuple.__new__


class RecordQueue:
    """Any thread may add to it, and one at a time may take.

    The collector stops tracking a plain tuple of plain values, but never a named one. Those would
    grow old while they wait, and bring on full collections, which stop the host for many ms.
    """

    __slots__ = ("_parts",)

    def __init__(self) -> None:
        self._parts: deque[Any] = deque()

    def __len__(self) -> int:
        return len(self._parts) >> 1

    def append(self, recorded: Recorded) -> int:
        """Gives the new length."""
        row, cell = recorded
        self._parts += (row[:], cell)  # In one step, so that the two stay together.
        return len(self._parts) >> 1

    def take(self, count: int) -> list[Recorded]:
        """The oldest. With no loop in Python, since every record comes through here."""
        parts = iter(self._parts.popleft, None)
        pairs = zip(map(_new, repeat(RecordRow), parts), parts, strict=False)
        return [*map(_new, gil.each([Recorded] * count), pairs)]

    def scenarios(self) -> set[str]:
        return {cell.scenario for cell in [*self._parts][1::2]}
