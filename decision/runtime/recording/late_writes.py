"""Watches for ACTIVE records that were sent on a connection that was then lost.

Their callers were given the fallback. The network or the server may still deliver such a write
long after its retraction found nothing to remove.
"""

from collections import deque
from time import monotonic

from decision.store.db.database import Database
from decision.store.rows import RecordRow
from decision.store.write.records import stored_ids

# About as long as TCP keeps sending what a closed socket left behind.
_WATCHED_S = 900
_MOST = 5000


class LateWrites:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._rows: deque[tuple[float, RecordRow]] = deque()

    def __bool__(self) -> bool:
        return bool(self._rows)

    def add(self, row: RecordRow) -> None:
        if len(self._rows) < _MOST:
            self._rows.append((monotonic() + _WATCHED_S, row))

    def landed(self) -> list[RecordRow]:
        """Those that are in the store now. Each is looked for at least once after its time."""
        now, watched = monotonic(), self._rows.copy()
        found = stored_ids(self._db, [row.id for _, row in watched])
        for until, row in watched:
            if until > now or row.id in found:
                break
            self._rows.popleft()
        return [row for _, row in watched if row.id in found]
