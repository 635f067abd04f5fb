"""Stores SHADOW records, skip counts, outcomes and labels in the background, in batches.

While the database is away it holds on to a bounded number of each, and keeps trying.
"""

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from time import monotonic
from typing import TypeVar

from decision.core.clock import HOUR_US, Clock
from decision.core.vocabulary import DEFAULT_WORKSPACE, Reason
from decision.runtime.logs import Warnings, cause
from decision.runtime.metrics import Metrics
from decision.runtime.recording.batches import Batches
from decision.runtime.recording.late_writes import Doubts
from decision.runtime.recording.matching import Unsettled
from decision.store.db.bulk import yielding
from decision.store.db.database import Database
from decision.store.db.errors import RowsRejectedError
from decision.store.rows import Cell, Entry, LabelRow, OutcomeRow, RecordRow
from decision.store.write.labels import store_early_labels
from decision.store.write.outcomes import store_outcomes
from decision.store.write.records import Skips, retract

T = TypeVar("T")
Row = TypeVar("Row", RecordRow, OutcomeRow, LabelRow)

HELD = 20_000
"""How many records, outcomes and labels are held, of each."""

SKIP_COUNTS = "counts of skipped calls"

_BATCH = 1024
_LINGER_S = 0.2
_SETTLE_S = 1.0
_RETRY_S = 0.25


class Writer:
    def __init__(
        self,
        name: str,
        db: Database,
        register: Callable[[], None],
        metrics: Metrics,
        warnings: Warnings,
        clock: Clock,
    ) -> None:
        self._db, self._register = db, register
        self._metrics, self._warnings, self._clock = metrics, warnings, clock
        self._batches = Batches(name, db, clock, self._refused)
        self._doubts = Doubts(db)
        self._entries: deque[Entry] = deque()
        self._outcomes: deque[OutcomeRow] = deque()
        self._labels: deque[LabelRow] = deque()
        self._retractions: deque[RecordRow] = deque()
        self._lock = threading.Lock()
        self._skips: Counter[tuple[Cell, int]] = Counter()
        self._unsettled = Unsettled(db)
        self._settled_at = 0.0
        self._work, self._haste = threading.Event(), threading.Event()
        self._has_work = False
        self._progress = threading.Condition()
        self._syncs_asked = self._syncs_done = 0
        self._stopped = False
        self.failing = False

    def __len__(self) -> int:
        return len(self._entries) + sum(map(len, self._batches.entries()))

    def is_behind(self) -> bool:
        """While true, calls wait in their queues. Once the store has failed, they no longer do."""
        return len(self._entries) >= HELD and not self.failing

    def add(self, entry: Entry) -> None:
        if self.failing and len(self._entries) >= HELD:
            self._lose(entry)
            return
        self._entries.append(entry)
        if not self._has_work:
            self._alert()
        elif len(self._entries) == _BATCH:
            self._haste.set()

    def skip(self, cell: Cell, calls: int = 1) -> None:
        hour = self._clock.micros() // HOUR_US
        with self._lock:
            if len(self._skips) >= HELD and (cell, hour) not in self._skips:
                cell = cell._replace(workspace=DEFAULT_WORKSPACE)
            self._skips[cell, hour] += calls
        self._metrics.count(cell, calls)
        self._alert()

    def add_outcome(self, row: OutcomeRow) -> None:
        if len(self._outcomes) >= 5 * HELD or self._stopped:
            self._metrics.failed(row.scenario, "outcome")
        else:
            self._outcomes.append(row)
            self._alert()

    def add_label(self, row: LabelRow) -> bool:
        """False if there is no room."""
        if len(self._labels) >= 5 * HELD:
            return False
        self._labels.append(row)
        self._alert()
        return True

    @property
    def labels_held(self) -> int:
        return len(self._labels)

    def retract(self, row: RecordRow, *, in_doubt: bool = False) -> None:
        """Takes back an ACTIVE record that may have been stored after its caller gave up."""
        if in_doubt:
            self._doubts.add(row)
        # The first ones stay: they are those that were under way when the database went.
        if len(self._retractions) < HELD:
            self._retractions.append(row)
        self._alert()
        if not self.failing:
            self._haste.set()

    def note_stored(self, entries: Sequence[Entry]) -> None:
        """These records may be retries, or have labels and outcomes waiting."""
        self._unsettled.add([row.id for row, _ in entries])
        self._alert()

    def note_outcome(self, scenario: str) -> None:
        self._unsettled.add(scenarios=[scenario])
        self._alert()

    def sync(self, deadline: float) -> bool:
        """Waits until all that was handed over so far is stored."""
        with self._progress:
            self._syncs_asked += 1
            ticket = self._syncs_asked
            self._alert()
            self._haste.set()
            self._progress.wait_for(
                lambda: self._syncs_done >= ticket or self._stopped, deadline - monotonic()
            )
            return self._syncs_done >= ticket

    def stop(self) -> Counter[str]:
        """What is left unstored, by kind."""
        with self._progress:
            self._stopped = True
            self._progress.notify_all()
        self._work.set()
        self._haste.set()
        with self._lock:
            skipped = self._skips.total() + self._batches.skipped_calls()
        left = Counter(records=len(self), outcomes=len(self._outcomes), labels=len(self._labels))
        return left + Counter({SKIP_COUNTS: skipped})

    def report_failure(self, error: Exception, scenarios: Iterable[str]) -> None:
        self._warnings.warn("store", "cannot store decisions for now: %s", cause(error))
        for scenario in scenarios:
            self._metrics.failed(scenario, "store")

    def _alert(self) -> None:
        if not self._has_work:
            self._has_work = True
            self._work.set()

    def run(self) -> None:
        while not self._stopped:
            self._work.wait(_SETTLE_S if self._doubts else None)
            self._haste.wait(_RETRY_S if self.failing else _LINGER_S)
            self._haste.clear()
            self._work.clear()
            self._has_work = False
            if self._stopped:
                return
            ticket = self._syncs_asked
            try:
                self._store_all(settle=ticket > self._syncs_done)
            except Exception as error:
                self.failing = True
                waiting = next(iter(self._batches.entries()), None)
                waiting = waiting or [*islice(self._entries.copy(), _BATCH)]
                self.report_failure(error, {row.scenario for row, _ in waiting})
                self._haste.clear()
                self._alert()
            else:
                self.failing = False
                with self._progress:
                    self._syncs_done = ticket
                    self._progress.notify_all()

    def _store_all(self, *, settle: bool) -> None:
        """Stores what is here now. What comes meanwhile waits, so that a sync always ends."""
        self._register()
        settle = settle or monotonic() - self._settled_at >= _SETTLE_S
        if settle:
            self._retractions.extend(self._doubts.landed())
        self._drain(self._retractions, lambda rows: retract(self._db, rows), "store")
        self._store_batches()
        for entries in _front(self._entries):
            self._batches.add(entries, {})
            _drop_front(self._entries, len(entries))
            self._store_batches()
        for _ in range(2):  # Counts that were refused come back once, under another workspace.
            with self._lock:
                if self._skips:
                    self._batches.add([], self._skips)
                    self._skips = Counter()
            self._store_batches()
        self._drain(self._outcomes, self._store_outcomes, "outcome")
        self._drain(self._labels, lambda rows: store_early_labels(self._db, rows), "label")
        if settle:
            self._unsettled.settle()
            self._settled_at = monotonic()
        elif self._unsettled:
            self._alert()

    def _store_batches(self) -> None:
        for entries in self._batches.store():
            self.failing = False
            self.note_stored(entries)
            for some in yielding(entries):
                self._metrics.recorded(some)

    def _refused(self, error: Exception, entries: Sequence[Entry], skips: Skips) -> None:
        self._warnings.warn("refused", "one record or count was not stored: %s", cause(error))
        for entry in entries:
            self._lose(entry)
        with self._lock:
            for (cell, hour), calls in skips.items():
                # The workspace is the one part of a count that comes from the caller.
                if cell.workspace != DEFAULT_WORKSPACE:
                    self._skips[cell._replace(workspace=DEFAULT_WORKSPACE), hour] += calls

    def _store_outcomes(self, rows: Sequence[OutcomeRow]) -> None:
        for row in store_outcomes(self._db, rows):
            self._metrics.failed(row.scenario, "outcome")
            self._warnings.warn(
                ("conflict", row.scenario),
                "%s: a second, different outcome of a decision was refused; the first is final",
                row.scenario,
            )
        self._unsettled.add(scenarios=[row.scenario for row in rows])

    def _drain(self, held: deque[Row], store: Callable[[Sequence[Row]], None], stage: str) -> None:
        for rows in _front(held):
            self._store_what_is_accepted(rows, store, stage)
            _drop_front(held, len(rows))

    def _store_what_is_accepted(
        self, rows: Sequence[Row], store: Callable[[Sequence[Row]], None], stage: str
    ) -> None:
        try:
            store(rows)
        except RowsRejectedError as error:
            if len(rows) == 1:
                self._warnings.warn(stage, "one %s was not stored: %s", stage, cause(error))
                self._metrics.failed(rows[0].scenario, stage)
            else:
                self._store_what_is_accepted(rows[: len(rows) // 2], store, stage)
                self._store_what_is_accepted(rows[len(rows) // 2 :], store, stage)

    def _lose(self, entry: Entry) -> None:
        cell = entry[1]
        self.skip(Cell(*cell[:4], Reason.STORE_FAILED.value, cell.provider))


def _front(held: deque[T]) -> Iterator[list[T]]:
    """Batches of what is held now. The caller removes each once it is safe."""
    left = len(held)
    while left:
        size = min(left, _BATCH)
        left -= size
        yield [held[index] for index in range(size)]


def _drop_front(held: deque[T], size: int) -> None:
    for _ in range(size):
        held.popleft()
