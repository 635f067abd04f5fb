"""What follows a write: matching records with counts, labels, retries, outcomes and erasures."""

from collections.abc import Iterable, Sequence

from decision.core import threads
from decision.runtime.recording.sweeper import Sweeper
from decision.runtime.recording.tails import Tails
from decision.store.catalog import with_challengers
from decision.store.db.database import Database
from decision.store.write.labels import settle_labels
from decision.store.write.outcomes import count_outcomes
from decision.store.write.retries import settle_retries
from decision.store.write.shared_outcomes import share_with_new_records


class Unmatched:
    """The range of record ids, and the scenarios with new outcomes, that are yet to be matched."""

    def __init__(self, db: Database) -> None:
        self._db, self.sweeper, self.tails = db, Sweeper(db), Tails(db)
        self._lock = threads.Lock()
        self._ids: tuple[str, ...] = ()
        self._scenarios: set[str] = set()
        self._may_repeat = False

    def __bool__(self) -> bool:
        return bool(self._ids or self._scenarios or self.sweeper or self.tails)

    def add(
        self, ids: Sequence[str] = (), scenarios: Iterable[str] = (), *, may_repeat: bool = True
    ) -> None:
        """`may_repeat` says that some of the records have a subject, and so may be retries."""
        with self._lock:
            if ids:
                self._ids = (min(ends := [*ids, *self._ids]), max(ends))
                self._may_repeat |= may_repeat
            self._scenarios.update(scenarios)

    def match(self) -> None:
        self.tails.count()
        matched = self.sweeper.mark()
        with self._lock:
            ids, self._ids = self._ids, ()
            scenarios, self._scenarios = self._scenarios, set()
            may_repeat, self._may_repeat = self._may_repeat, False
        try:
            if ids:
                with self._db.read() as connection:
                    shared = with_challengers(connection)
                if shared:
                    scenarios |= share_with_new_records(self._db, shared, *ids)
                settle_labels(self._db, *ids, shared=shared)
                if may_repeat:
                    settle_retries(self._db, *ids)
            if scenarios:
                count_outcomes(self._db, scenarios)
        except Exception:
            self.add(ids, scenarios)
            raise
        self.sweeper.sweep(matched)  # Last, since labels and retries are found by the subject.
