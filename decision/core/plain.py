"""Copies a table of built-in values in C, which takes half the time of a loop in Python."""

import gc
import pickle
from typing import Any, NoReturn


class _NotPlainError(Exception):
    pass


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> NoReturn:
        """Asked of all but exact built-in types, before any of the value's own code runs."""
        raise _NotPlainError


class _Bounded(bytearray):
    most = 0

    def write(self, data: bytes) -> None:
        if len(self) + len(data) > self.most:
            raise _NotPlainError
        self.extend(data)


def plain_copy(rows: list[Any], most_bytes: int, depth: int) -> tuple[list[Any], int, int] | None:
    """The copy, its values, and a bound on its characters. `None` if not plain or over a limit."""
    written = _Bounded()
    written.most = most_bytes
    pickler = _Pickler(written, 5)
    pickler.fast = True  # What is shared is written each time, so the size bounds the work.
    try:
        pickler.dump(rows)
    except (_NotPlainError, ValueError, RecursionError):
        return None
    copied, values = pickle.loads(written), 0
    level = [copied]
    for _ in range(depth):  # A level short, since an empty container has to fit as well.
        if not (level := gc.get_referents(*level)):
            return copied, values, len(written)
        values += len(level)
    return None
