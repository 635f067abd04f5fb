"""Lets background work hand the GIL to the host the moment that the host wants it.

Python would make the host wait for 5 ms. Sleeping at fixed steps triples what the work costs, since
each sleep leaves the CPU's caches cold, so it sleeps only when some thread is waiting.
"""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from itertools import chain
from time import perf_counter
from typing import TypeVar

from decision.core import threads

T = TypeVar("T")

# It drops the GIL and takes it again, with no system call of its own.
_drop_gil = partial(zlib.decompress, zlib.compress(b""), zlib.MAX_WBITS, 1)
_SLOWER_WITH_A_WAITER = 6
_QUICKEST_S = 1e-7
_WAKING_S = 0.0002
_PATIENCE_S = 0.1

_usual_s = 1e-5
_patience_s: ContextVar[float] = ContextVar("patience_s", default=0)


def be_patient(patient: bool) -> None:
    """Has this thread give way, until it has lost a moment by that: a busy host would starve it."""
    _patience_s.set(_PATIENCE_S if patient else 0)


def give_way() -> None:
    """Costs under a microsecond, unless this thread is patient and another waits for the GIL.

    Dropping the GIL then wakes the other with a system call, which shows in the time taken. It
    would wake too late to get the GIL, if this thread did not sleep.
    """
    global _usual_s
    if _patience_s.get() <= 0:
        return
    started = perf_counter()
    _drop_gil()
    took = perf_counter() - started
    if took < _usual_s:
        _usual_s = max(took, _QUICKEST_S)
    elif took > _usual_s * _SLOWER_WITH_A_WAITER:
        if took < _WAKING_S:  # Or else the other has had its turn.
            threads.sleep(_WAKING_S)
            _drop_gil()  # With cold caches, the next would be slow too.
        _patience_s.set(_patience_s.get() - (perf_counter() - started))


def slices(rows: Sequence[T], step: int) -> Iterator[Sequence[T]]:
    """Gives way before every `step` rows. Without patience, the rest comes at once."""
    start = 0
    while len(rows) - start > step and _patience_s.get() > 0:
        give_way()
        yield rows[start : start + step]
        start += step
    yield rows[start:] if start else rows


def each(rows: Sequence[T]) -> Iterable[T]:
    """For a loop that takes up to a microsecond a row."""
    return chain.from_iterable(slices(rows, 16)) if _patience_s.get() > 0 else rows
