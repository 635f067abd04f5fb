"""A queue of records that costs the host's garbage collector nothing."""

from collections import deque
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

    def append(self, recorded: Recorded) -> None:
        self._parts.extend((recorded[0][:], recorded[1]))  # In one step, so the two stay together.

    def take(self, count: int) -> list[Recorded]:
        """The oldest."""
        pop = self._parts.popleft
        return [_new(Recorded, (_new(RecordRow, pop()), pop())) for _ in gil.each(range(count))]

    def scenarios(self) -> set[str]:
        return {cell.scenario for cell in [*self._parts][1::2]}
