"""Lets the host's threads have the GIL during background work, which keeps their tail latency."""

from collections.abc import Iterator, Sequence
from time import sleep
from typing import TypeVar

T = TypeVar("T")

ROWS_PER_TURN = 8
# A batch this large means a backlog, and a busy host keeps the GIL for 5 ms each time.
_BACKLOG = 512


def in_turns(rows: Sequence[T]) -> Iterator[Sequence[T]]:
    if len(rows) <= ROWS_PER_TURN or len(rows) >= _BACKLOG:
        yield rows
        return
    for start in range(0, len(rows), ROWS_PER_TURN):
        yield rows[start : start + ROWS_PER_TURN]
        sleep(0)
