"""Rows that are stored together, and the one way to find a row that the database refuses."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from decision.store.db.errors import RowsRejectedError
from decision.store.write.records import Receipt


@dataclass(slots=True)
class Batch:
    """Rows of one kind. Those that must not be stored twice get a receipt at their first try."""

    kind: str
    rows: Sequence[Any]
    receipt: Receipt | None = None


def store_each(
    held: deque[Batch], store: Callable[[Batch], None]
) -> Iterator[tuple[Batch, RowsRejectedError]]:
    """Stores the batches in order, and halves a refused one until it can yield the row at fault.

    After any other error, `held` has what is not known to be stored.
    """
    while held:
        batch = held[0]
        try:
            store(batch)
        except RowsRejectedError as error:
            if middle := len(batch.rows) // 2:
                held[0] = Batch(batch.kind, batch.rows[middle:])
                held.appendleft(Batch(batch.kind, batch.rows[:middle]))
                continue
            yield batch, error
        held.popleft()
