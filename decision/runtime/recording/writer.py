"""Stores SHADOW records, skip counts, notes, outcomes and labels in the background, in batches.

While the database is away it holds on to a bounded number of each, and keeps trying.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import count
from time import monotonic
from typing import Any

from decision.core import gil, threads
from decision.core.clock import HOUR_US
from decision.core.notes import OTHER, Topic
from decision.core.vocabulary import DEFAULT_WORKSPACE, Reason
from decision.runtime.logs import Warnings, cause
from decision.runtime.record_queue import RecordQueue
from decision.runtime.recording.batches import Batch, store_each
from decision.runtime.recording.late_writes import LateWrites
from decision.runtime.recording.matching import Unmatched
from decision.runtime.recording.sweeper import Named
from decision.runtime.recording.tails import Tails
from decision.runtime.setup.resolved import Setup
from decision.store.db.errors import RowsRejectedError
from decision.store.rows import (
    Cell,
    LabelRow,
    OutcomeRow,
    Recorded,
    RecordRow,
    Tracked,
    TrialCall,
)
from decision.store.write.labels import store_early_labels, store_unrecorded
from decision.store.write.notes import NoteInserter, Seen, add_seen
from decision.store.write.outcomes import store_outcomes
from decision.store.write.records import Inserter, Receipt, retract
from decision.store.write.trials import store_calls, store_tracked

HELD = 20_000
"""How many records are held, and a fifth of how many outcomes and labels."""

RECORDS, SKIP_COUNTS = "records", "counts of skipped calls"
_OUTCOMES, _LABELS, _RETRACTIONS = "outcomes", "labels", "retractions"
_NOTES, _UNRECORDED = "notes", "subjects of skipped calls"
_TRIAL_CALLS, _EVENTS = "calls of trials", "events"
_STAGES = {_EVENTS: "event", _OUTCOMES: "outcome", _LABELS: "label", _RETRACTIONS: "store"}

# Their callers are never slowed, so there is room for a burst.
_HELD_OF_TRIALS = 25 * HELD
_BATCH = 1024
_BATCH_OF_RECORDS = 2048
_RUSH_S = 0.1
"""A batch that fills so quickly means a backlog, which needs all the time that it can get."""

_RECEIPTS_KEPT = 100
_MATCH_S = 1.0
_RETRY_S = 0.25


class Writer:
    linger_s = 0.2
    """How long rows wait for others to share their commit. In steady traffic they wait for the next
    matching, since a host notices each time that this thread wakes."""

    def __init__(
        self, name: str, setup: Setup, register: Callable[[], None], warnings: Warnings
    ) -> None:
        self._name, self._register, self._warnings = name, register, warnings
        self._setup, self._metrics = setup, setup.metrics
        self._inserter, self._receipts = Inserter(setup.db), count(1)
        self._records, self._committed = RecordQueue(), RecordQueue()
        self._served = self._metrics.served_here()
        self._outcomes: deque[OutcomeRow] = deque()
        self.labels: deque[LabelRow] = deque()
        self._queues: dict[str, deque[Any]] = {
            kind: deque() for kind in (_UNRECORDED, _TRIAL_CALLS, _EVENTS, _RETRACTIONS)
        }
        self._lock = threads.Lock()
        self._skips: Counter[tuple[Cell, int]] = Counter()
        self._notes: dict[Topic, Seen] = {}
        self._note_inserter = NoteInserter(setup.db)
        self._held: deque[Batch] = deque()
        self._late_writes, self._unmatched = LateWrites(setup.db), Unmatched(setup.db)
        self._matched_at = 0.0
        self._work, self._haste = threads.Event(), threads.Event()
        self._has_work = False
        self._progress = threads.Condition()
        self._syncs_asked = self._syncs_done = 0
        self._stopped = False
        self.failing = False

    @property
    def tails(self) -> Tails:
        return self._unmatched.tails

    def __len__(self) -> int:
        return len(self._records) + len(self._in_hand(RECORDS))

    def is_behind(self) -> bool:
        """While true, calls wait in their queues. Once the store has failed, they no longer do."""
        return len(self._records) >= HELD and not self.failing

    def add(self, recorded: Recorded) -> None:
        if self.failing and len(self._records) >= HELD:
            self._lose(recorded)
            return
        waiting = self._records.append(recorded)
        if not self._has_work:
            self._alert()
        elif waiting == _BATCH_OF_RECORDS:
            self._haste.set()

    def skip(
        self, cell: Cell, subject: str | None = None, at: float | None = None, served: bool = False
    ) -> None:
        """Counts a call that left no record, and was made `at` that time or just now.

        `served` says that another candidate served it, and so has counted it in the metrics.
        """
        now_us = self._setup.clock.micros()
        hour = now_us // HOUR_US
        unrecorded = self._queues[_UNRECORDED]
        if subject is not None and len(unrecorded) < (HELD if self.failing else 5 * HELD):
            made_us = now_us if at is None else round(at * 1e6)
            unrecorded.append((subject, cell.workspace, cell.scenario, made_us))
        with self._lock:
            if len(self._skips) >= HELD and (cell, hour) not in self._skips:
                cell = cell._replace(workspace=DEFAULT_WORKSPACE)
            self._skips[cell, hour] += 1
        self._metrics.count(cell, 1, served)
        self._alert()

    def add_note(self, topic: Topic, seen: Seen) -> None:
        with self._lock:
            if len(self._notes) >= HELD and topic not in self._notes:
                topic = topic._replace(key=OTHER, workspace=DEFAULT_WORKSPACE)
            add_seen(self._notes, topic, seen)
        self._alert()

    def add_outcome(self, row: OutcomeRow) -> None:
        if len(self._outcomes) >= 5 * HELD or self._stopped:
            self._metrics.failed(row.scenario, "outcome")
        else:
            self._outcomes.append(row)
            if not self._has_work:
                self._alert()

    def add_label(self, row: LabelRow) -> bool:
        """False if there is no room."""
        if len(self.labels) >= 5 * HELD:
            return False
        self.labels.append(row)
        self._alert()
        if len(self.labels) == _BATCH:
            self._haste.set()
        return True

    def add_trial_call(self, call: TrialCall) -> None:
        if len(self._queues[_TRIAL_CALLS]) < _HELD_OF_TRIALS:
            self._queues[_TRIAL_CALLS].append(call)
            self._alert()

    def add_event(self, event: Tracked) -> bool:
        """False if there is no room."""
        if len(self._queues[_EVENTS]) >= _HELD_OF_TRIALS or self._stopped:
            return False
        self._queues[_EVENTS].append(event)
        self._alert()
        return True

    def retract(self, row: RecordRow, *, in_doubt: bool = False) -> None:
        """Takes back an ACTIVE record that may have been stored after its caller gave up."""
        if in_doubt:
            self._late_writes.add(row)
        # The first ones stay: they are those that were under way when the database went.
        if len(self._queues[_RETRACTIONS]) < HELD:
            self._queues[_RETRACTIONS].append(row)
        self._alert()
        if not self.failing:
            self._haste.set()

    def add_committed(self, records: Iterable[Recorded]) -> None:
        """ACTIVE records, which are matched as the others are."""
        for recorded in records:
            self._committed.append(recorded)
        self._alert()

    def add_served(self, recorded: Recorded) -> None:
        """One of them whose caller has got its answer, for the metrics."""
        self._served.records.append(recorded)
        self._alert()

    def _note_stored(self, records: Sequence[Recorded]) -> None:
        """These records may be retries, have labels and outcomes waiting, or be erased."""
        rows = [one.row for one in gil.each(records)]
        has_subject = any(row.subject for row in rows)
        self._unmatched.add([row.id for row in gil.each(rows)], may_repeat=has_subject)
        self._unmatched.sweeper.add(rows)
        self._alert()

    def note_outcome(self, scenario: str) -> None:
        self._unmatched.add(scenarios=[scenario])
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
            skipped = self._skips.total() + sum(calls for _, calls in self._in_hand(SKIP_COUNTS))
        left = Counter({RECORDS: len(self), SKIP_COUNTS: skipped})
        for kind, queue in (
            (_OUTCOMES, self._outcomes),
            (_LABELS, self.labels),
            (_EVENTS, self._queues[_EVENTS]),
        ):
            left[kind] = len(queue) + len(self._in_hand(kind))
        return +left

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
            self._work.wait(_MATCH_S if self._late_writes else None)
            began = monotonic()
            linger_s = max(self.linger_s, self._matched_at + _MATCH_S - began)
            self._haste.wait(_RETRY_S if self.failing else linger_s)
            self._haste.clear()
            self._work.clear()
            self._has_work = False
            if self._stopped:
                return
            ticket = self._syncs_asked
            gil.be_patient(ticket == self._syncs_done and monotonic() - began > _RUSH_S)
            try:
                self._store_all(match=ticket > self._syncs_done)
            except Exception as error:
                self.failing = True
                in_hand = {row.scenario for row, _ in self._in_hand(RECORDS)}
                self.report_failure(error, in_hand or self._records.scenarios())
                self._haste.clear()
                self._alert()
            else:
                self.failing = False
                with self._progress:
                    self._syncs_done = ticket
                    self._progress.notify_all()

    def _store_all(self, *, match: bool) -> None:
        """Stores what is here now. What comes meanwhile waits, so that a sync always ends."""
        self._served.count()
        if committed := len(self._committed):
            self._note_stored(self._committed.take(committed))
        self._register()
        match = match or monotonic() - self._matched_at >= _MATCH_S
        if match:
            self._queues[_RETRACTIONS].extend(self._late_writes.landed())
        self._store_held()
        self._drain(_RETRACTIONS, self._queues[_RETRACTIONS])
        for left in range(len(self._records), 0, -_BATCH_OF_RECORDS):
            self._held.append(Batch(RECORDS, self._records.take(min(left, _BATCH_OF_RECORDS))))
            self._store_held()
        for _ in range(2):  # Counts that were refused come back once, under another workspace.
            with self._lock:
                if self._skips:
                    self._held.append(Batch(SKIP_COUNTS, list(self._skips.items())))
                    self._skips = Counter()
                if self._notes:
                    self._held.append(Batch(_NOTES, list(self._notes.items())))
                    self._notes = {}
            self._store_held()
        self._drain(_OUTCOMES, self._outcomes)
        self._drain(_UNRECORDED, self._queues[_UNRECORDED])
        self._drain(_LABELS, self.labels)
        self._drain(_TRIAL_CALLS, self._queues[_TRIAL_CALLS])
        self._drain(_EVENTS, self._queues[_EVENTS])
        if match:
            self._unmatched.match()
            self._matched_at = monotonic()
        elif self._unmatched:
            self._alert()

    def _drain(self, kind: str, queue: deque[Any]) -> None:
        for left in range(len(queue), 0, -_BATCH):
            self._held.append(Batch(kind, [queue.popleft() for _ in range(min(left, _BATCH))]))
            self._store_held()

    def _in_hand(self, kind: str) -> list[Any]:
        return [row for batch in self._held.copy() if batch.kind == kind for row in batch.rows]

    def _store_held(self) -> None:
        for batch, error in store_each(self._held, self._store):
            [row], stage = batch.rows, _STAGES.get(batch.kind)
            what = stage or "record or count"
            self._warnings.warn(what, "one %s was not stored: %s", what, cause(error))
            if stage:
                self._metrics.failed(row.scenario, stage)
            elif batch.kind == RECORDS:
                self._lose(row)
            elif batch.kind == _NOTES:
                topic, seen = row
                if topic.workspace != DEFAULT_WORKSPACE:
                    self.add_note(topic._replace(workspace=DEFAULT_WORKSPACE), seen)
            elif batch.kind == SKIP_COUNTS:
                (cell, hour), calls = row
                # The workspace is the one part of a count that comes from the caller.
                if cell.workspace != DEFAULT_WORKSPACE:
                    with self._lock:
                        self._skips[cell._replace(workspace=DEFAULT_WORKSPACE), hour] += calls

    def _store(self, batch: Batch) -> None:
        renamed, sweeper = self._setup.versions.renamed, self._unmatched.sweeper
        if batch.kind == RECORDS:
            records = self._setup.versions.records(sweeper.masked_records(batch.rows))
            self._insert_once(batch, partial(self._inserter.insert, records, {}))
            self.failing = False
            self._note_stored(batch.rows)
            self._metrics.recorded(batch.rows)
        elif batch.kind == SKIP_COUNTS:
            skips = {(renamed(cell), hour): calls for (cell, hour), calls in batch.rows}
            self._insert_once(batch, partial(self._inserter.insert, (), skips))
        elif batch.kind == _NOTES:
            notes = [(renamed(topic), seen) for topic, seen in batch.rows]
            self._insert_once(batch, partial(self._note_inserter.insert, notes))
        elif batch.kind == _TRIAL_CALLS:
            self._insert_once(
                batch, partial(store_calls, self._setup.db, [*map(renamed, batch.rows)])
            )
            sweeper.add([Named(c.unit, c.workspace, c.at_us) for c in batch.rows])
        elif batch.kind == _EVENTS:
            self._insert_once(batch, partial(store_tracked, self._setup.db, batch.rows))
            sweeper.add([Named(one.unit, None, one.at_us) for one in batch.rows])
        elif batch.kind == _OUTCOMES:
            self._store_outcomes(batch.rows)
        elif batch.kind == _UNRECORDED:
            named = [Named(who, at, us) for who, at, _, us in batch.rows]
            masked = zip(sweeper.masked(named), batch.rows, strict=True)
            store_unrecorded(self._setup.db, [(one.subject, *row[1:]) for one, row in masked])
            sweeper.add(named)
        elif batch.kind == _LABELS:
            store_early_labels(self._setup.db, sweeper.masked(batch.rows))
            sweeper.add(batch.rows)
        else:
            retract(self._setup.db, batch.rows)

    def _insert_once(self, batch: Batch, insert: Callable[[Receipt], None]) -> None:
        if batch.receipt is None:
            number = next(self._receipts)
            if not number % _RECEIPTS_KEPT:
                self._inserter.forget_receipts(self._name, number - _RECEIPTS_KEPT)
            batch.receipt = Receipt(self._name, number, self._setup.clock.micros())
        try:
            insert(batch.receipt)
        except RowsRejectedError:
            if not self._inserter.landed(batch.receipt):  # An earlier try, unconfirmed.
                raise

    def _store_outcomes(self, rows: Sequence[OutcomeRow]) -> None:
        for row in store_outcomes(self._setup.db, rows):
            self._metrics.failed(row.scenario, "outcome")
            self._warnings.warn(
                ("conflict", row.scenario),
                "%s: a second, different outcome of a decision was refused; the first is final",
                row.scenario,
            )
        self._unmatched.add(scenarios=[row.scenario for row in rows])

    def _lose(self, recorded: Recorded) -> None:
        row, cell = recorded.row, recorded.cell
        lost = Cell(*cell[:4], Reason.STORE_FAILED.value, cell.provider)
        self.skip(lost, row.subject, row.created_us / 1e6, "." in row.id)
