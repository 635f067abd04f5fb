"""Stores batches of records and skip counts exactly once, however often a write has to be tried."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import count

from decision.core.clock import Clock
from decision.store.db.database import Database
from decision.store.db.errors import RowsRejectedError
from decision.store.rows import Entry
from decision.store.write.records import Inserter, Receipt, Skips

_RECEIPTS_KEPT = 100


class Batches:
    """For use by one thread. `refused` is told of each record or count that cannot be stored."""

    def __init__(
        self,
        name: str,
        db: Database,
        clock: Clock,
        refused: Callable[[Exception, Sequence[Entry], Skips], None],
    ) -> None:
        self._name, self._clock, self._refused = name, clock, refused
        self._inserter = Inserter(db)
        self._numbers = count(1)
        self._held: deque[tuple[Sequence[Entry], Skips, Receipt]] = deque()

    def entries(self) -> list[Sequence[Entry]]:
        """The records that are not known to be stored, by batch."""
        return [batch[0] for batch in self._held.copy()]

    def skipped_calls(self) -> int:
        return sum(sum(batch[1].values()) for batch in self._held.copy())

    def add(self, entries: Sequence[Entry], skips: Skips) -> None:
        """A batch holds one of the two."""
        receipt = Receipt(self._name, next(self._numbers), self._clock.micros())
        self._held.append((entries, skips, receipt))

    def store(self) -> Iterator[Sequence[Entry]]:
        """Yields each batch's records once they are stored. After an error, the rest is kept."""
        while self._held:
            entries, skips, receipt = self._held[0]
            refusal = self._insert_once(entries, skips, receipt)
            if refusal is not None:
                self._save_the_rest(refusal, entries, skips)
            self._held.popleft()
            if refusal is None and entries:
                yield entries
            if not receipt.number % _RECEIPTS_KEPT:
                self._inserter.forget_receipts(self._name, receipt.number - _RECEIPTS_KEPT)

    def _insert_once(
        self, entries: Sequence[Entry], skips: Skips, receipt: Receipt
    ) -> RowsRejectedError | None:
        try:
            self._inserter.insert(entries, skips, receipt)
        except RowsRejectedError as error:
            # An earlier try may have landed unconfirmed.
            return None if self._inserter.landed(receipt) else error
        return None

    def _save_the_rest(self, refusal: Exception, entries: Sequence[Entry], skips: Skips) -> None:
        """Halving finds the row that the database refuses."""
        counts = list(skips.items())
        middle = (len(entries) + len(counts)) // 2
        if middle:
            self.add(entries[:middle], dict(counts[:middle]))
            self.add(entries[middle:], dict(counts[middle:]))
        else:
            self._refused(refusal, entries, skips)
