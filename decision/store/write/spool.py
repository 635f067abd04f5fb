"""Sorts the rows of a file of any size in little memory, so that those about one thing meet."""

import marshal
from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import chain
from tempfile import TemporaryFile
from typing import Any

from decision.store.db.statements import chunks

_RUN_ROWS = 50_000
_BLOCK_ROWS = 100


class Spool:
    """Takes plain tuples, and keeps sorted runs of them in a temporary file with no name."""

    def __init__(self) -> None:
        self._file = TemporaryFile()  # noqa: SIM115
        self._rows: list[Any] = []
        self._runs: list[tuple[int, int]] = []
        self.size = 0

    def add(self, rows: Iterable[tuple[Any, ...]]) -> None:
        before = len(self._rows)
        self._rows += rows
        self.size += len(self._rows) - before
        if len(self._rows) >= _RUN_ROWS:
            start = self._file.tell()
            for block in chunks(sorted(self._rows), _BLOCK_ROWS):
                data = marshal.dumps([*block])
                self._file.write(len(data).to_bytes(8) + data)
            self._runs.append((start, self._file.tell()))
            self._rows = []

    def __iter__(self) -> Iterator[Any]:
        runs = (chain.from_iterable(self._blocks(*run)) for run in self._runs)
        return iter(merge(*runs, sorted(self._rows)))

    def _blocks(self, start: int, end: int) -> Iterator[list[Any]]:
        while start < end:
            self._file.seek(start)
            data = self._file.read(int.from_bytes(self._file.read(8)))
            start = self._file.tell()
            yield marshal.loads(data)

    def close(self) -> None:
        self._file.close()
