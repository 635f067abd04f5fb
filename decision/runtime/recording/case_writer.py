"""Holds cases until they are stored, and keeps each scenario's within its size."""

from collections import Counter, deque
from collections.abc import Iterable

from decision.core.errors import StoreError
from decision.core.settings import Capture
from decision.runtime.logs import Warnings, cause
from decision.runtime.recording.batches import Batch, store_each
from decision.runtime.recording.sweeper import Sweeper
from decision.runtime.setup.resolved import Setup
from decision.store.db.errors import ConnectionLostError, UnreachableError
from decision.store.rows import CaseRow
from decision.store.write.cases import store_cases, trim

_BATCH_BYTES = 250_000
_TRIMS = 32
"""How often a process looks at the size, while it writes as much as the cap."""


class CaseWriter:
    """For use by one thread."""

    def __init__(self, setup: Setup, warnings: Warnings) -> None:
        self._setup, self._warnings = setup, warnings
        self._rows: dict[tuple[str, ...], CaseRow] = {}
        self._bytes = 0
        self._held: deque[Batch] = deque()
        self._sweeper = Sweeper(setup.db)
        self._caps: dict[str, int] = {}
        self._since_trim: Counter[str] = Counter()

    def is_full(self) -> bool:
        return self._bytes >= _BATCH_BYTES or bool(self._held)

    def add(self, rows: Iterable[CaseRow], capture: Capture) -> None:
        for row in rows:
            if (twin := self._rows.get(row[:3])) is None or twin.chance < row.chance:
                self._rows[row[:3]] = row
            self._bytes += row.size
            self._caps[row.scenario] = capture.most_bytes
            self._since_trim[row.scenario] += row.size

    def store(self) -> None:
        """Raises while the database is away, and may be called again: a case is stored once."""
        if self._rows:
            self._held.append(Batch("cases", sorted(self._rows.values())))
            self._rows, self._bytes = {}, 0
        try:
            for batch, error in store_each(self._held, self._store):
                self._lose(batch, error)
        except (UnreachableError, ConnectionLostError):
            raise
        except StoreError as error:  # Waiting for that to pass would hold up every flush.
            while self._held:
                self._lose(self._held.popleft(), error)
            self._since_trim.clear()
        self._sweeper.sweep()
        for scenario, most in self._caps.items():
            if self._since_trim[scenario] * _TRIMS >= most:
                sum(trim(self._setup.db, scenario, most))
                self._since_trim[scenario] = 0

    def _store(self, batch: Batch) -> None:
        erased = self._sweeper.erased(batch.rows)
        if rows := [row for at, row in enumerate(batch.rows) if at not in erased]:
            store_cases(self._setup.db, rows)
            self._sweeper.add(rows)

    def _lose(self, batch: Batch, error: StoreError) -> None:
        self._warnings.warn("case", "cases were not stored: %s", cause(error))
        for scenario, rows in Counter(row.scenario for row in batch.rows).items():
            self._setup.metrics.failed(scenario, "case", rows)
