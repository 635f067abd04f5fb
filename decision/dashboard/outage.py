"""Notices that the store is down, and remembers since when."""

from datetime import datetime

from decision.core.clock import Clock
from decision.store.control import total_revision
from decision.store.db.database import Database, read_limit_s

_PATIENCE_S = 4
_LONGEST_READ_S = 60


def be_impatient() -> None:
    """For small reads in this request's thread: a store that hangs must be called down soon."""
    read_limit_s.set(_PATIENCE_S)


class Outage:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._since: datetime | None = None

    def noticed(self) -> datetime:
        """When the first request failed, of those since one last worked."""
        self._since = since = self._since or self._clock.now()
        return since

    def check(self, db: Database) -> None:
        """Before a request's own reads, which may rightly be slow. Raises `StoreError`."""
        be_impatient()
        total_revision(db)
        self._since = None
        read_limit_s.set(_LONGEST_READ_S)
