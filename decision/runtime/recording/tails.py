"""Chooses the ACTIVE records whose hourly count can wait, and has it follow within a second.

In a run of calls the count would make each commit a transaction of several statements, and all
processes would queue for its row. See `store/write/tails.py` for what keeps the counts exact.
"""

from collections.abc import Sequence
from itertools import count

from decision.core import threads
from decision.core.clock import SYSTEM_CLOCK
from decision.store.db.database import Database
from decision.store.rows import Recorded, RecordRow
from decision.store.write.counts import count_tails
from decision.store.write.tails import MARKS, Tail

# A tail lies among the 4,096 calls whose ids start alike, so that it is quickly read.
_SHARED_CHARS = 22
# After a pause, a second transaction would cost more than the count does in the first.
_RUN_US = 100_000


class Tails:
    """The committer calls `begin` and `end` around each commit, and the writer calls `count`."""

    def __init__(self, db: Database) -> None:
        self._db, self._lock = db, threads.Lock()
        self._first_marks = count(0, MARKS)
        self._used_us: dict[str, int] = {}
        self._open: dict[str, Tail] = {}
        self._marks: dict[Tail, int] = {}
        """The latest mark of each tail that is not finished."""
        self._committing: set[Tail] = set()
        self._in_doubt: set[Tail] = set()

    def __bool__(self) -> bool:
        return bool(self._marks)

    def begin(self, records: Sequence[Recorded]) -> tuple[list[int | None], list[Tail]]:
        """Each record's mark, or `None` if it is counted at once; and the tails that are new."""
        now_us = SYSTEM_CLOCK.micros()  # Other processes tell a tail's age by it.
        marks: list[int | None] = []
        new: list[Tail] = []
        with self._lock:
            for row, _ in records:
                tail = self._open.get(row.scenario)
                if not 0 <= now_us - self._used_us.get(row.scenario, 0) < _RUN_US:
                    tail = None
                    self._open.pop(row.scenario, None)
                elif tail is None or row.id > tail.last_id:
                    tail = self._open[row.scenario] = self._start(row, now_us)
                    new.append(tail)
                self._used_us[row.scenario] = now_us
                if tail is None or row.id < tail.first_id:  # Later calls may overtake a slow one.
                    marks.append(None)
                else:
                    self._marks[tail] = mark = self._marks.get(tail, tail.counted) + 1
                    self._committing.add(tail)
                    marks.append(mark)
        return marks, new

    def end(self, *, stored: bool, in_doubt: bool = False) -> None:
        """A commit that may yet arrive must be its tail's last, or its mark could be passed."""
        with self._lock:
            if not stored:
                self._open.clear()
                self._used_us.clear()
            if in_doubt:
                self._in_doubt |= self._committing
            self._committing.clear()

    def count(self) -> None:
        """Counts all that is committed, and removes the tails that can get no more."""
        with self._lock:
            self._open.clear()
            tails = [*self._marks]
            finished = self._marks.keys() - self._committing
            removed = finished - self._in_doubt
        count_tails(self._db, tails, remove=removed)
        with self._lock:
            self._in_doubt -= finished
            for tail in finished:
                del self._marks[tail]

    def _start(self, row: RecordRow, now_us: int) -> Tail:
        first, last_id = next(self._first_marks), f"{row.id[:_SHARED_CHARS]}~"
        return Tail(last_id, first + MARKS - 1, row.id, row.scenario, first, now_us)
