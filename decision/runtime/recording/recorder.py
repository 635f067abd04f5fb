"""The one way into the store from a running process."""

import os
from collections.abc import Callable
from time import monotonic

from decision.core import threads
from decision.core.errors import StoreError
from decision.core.notes import MAX_KEY, NoteKind, Topic
from decision.core.record import Declaration
from decision.runtime.fork_check import fork_check
from decision.runtime.ids import Ids
from decision.runtime.logs import Warnings
from decision.runtime.recording.committer import Committer
from decision.runtime.recording.writer import HELD, Writer
from decision.runtime.setup.resolved import Setup
from decision.runtime.threads.waiting import on_event_loop
from decision.store.rows import LabelRow, OutcomeRow
from decision.store.write.notes import Seen

_IN_A_LOOP_S = 0.001
_LABEL_PAUSE_S = 0.001


class Recorder:
    """`successor` gives the one at work now, for an outcome that comes after a fork or a pause."""

    def __init__(self, setup: Setup, successor: Callable[[], "Recorder"]) -> None:
        self.setup, self._successor = setup, successor
        self.ids, self.warnings, self.here = Ids(), Warnings(), fork_check(os.getpid())
        self.writer = writer = Writer(self.ids.prefix, setup, self.register, self.warnings)
        self.committer = Committer(setup.db, self.register, setup.versions.records, writer)
        self.skip, self.sync = writer.skip, writer.sync
        self.commit = self.committer.commit
        self.paused = False
        self._labelled_at = 0.0
        self._registering = threads.Lock()
        self._registered = (0, 0)

    def label(self, row: LabelRow) -> None:
        """It never waits for the store. A loop that is far ahead of it is slowed, by a few ms."""
        writer = self.writer
        if (ahead := len(writer.labels) / HELD - 1) > 0 and not writer.failing:
            if monotonic() - self._labelled_at < _IN_A_LOOP_S and not on_event_loop():
                threads.sleep(ahead * _LABEL_PAUSE_S)
            self._labelled_at = monotonic()
        if not writer.add_label(row):
            raise StoreError(
                f"{row.scenario}: too many labels are waiting for the database; try again"
            )

    def note(
        self, declared: Declaration, workspace: str, kind: NoteKind, key: str, n: int = 1
    ) -> None:
        """Counts something for the report. It never waits. See `Topic` for what a key may be."""
        if not key.isprintable():
            key = ascii(key)
        topic = Topic(declared.scenario, declared.version, kind.value, key[:MAX_KEY], workspace)
        now_us = self.setup.clock.micros()
        self.writer.add_note(topic, Seen(n, now_us, now_us))

    def outcome(self, row: OutcomeRow, written: bool) -> None:
        """`written` says that it went in with the host's transaction, and is yet to be counted."""
        writer = self.writer if self.here[0] and not self.paused else self._successor().writer
        if written:
            writer.note_outcome(row.scenario)
        else:
            writer.add_outcome(row)

    def outcome_failed(self, scenario: str, why: str) -> None:
        self.setup.metrics.failed(scenario, "outcome")
        self.warnings.warn(("outcome", scenario), "%s: an outcome failed: %s", scenario, why)

    def register(self, *, again: bool = False) -> None:
        """Stores the declarations that are new. They come before any record that needs them."""
        setup = self.setup
        if again or self._registered != (setup.db.generation, len(setup.changes)):
            with self._registering:
                generation, changes = setup.db.generation, setup.changes.copy()
                anew = again or generation != self._registered[0]
                names = dict.fromkeys(changes[0 if anew else self._registered[1] :])
                renewing = again and self._registered == (generation, len(changes))
                setup.versions.declare(map(setup.plans.__getitem__, names), renewing=renewing)
                self._registered = (generation, len(changes))
