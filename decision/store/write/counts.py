"""Changes to the rollup for records that are already stored."""

from collections import defaultdict
from typing import Any

from sqlalchemy import Connection, select

from decision.core.clock import HOUR_US
from decision.store import tables
from decision.store.db.bulk import Bulk, fetch
from decision.store.db.statements import chunks, upsert
from decision.store.tables import RETRIED_RECORD
from decision.store.tallies import standing_tallies

_record = tables.record.c
_POOLED_CELLS = select(*tables.cell.c["id", "pooled_id"]).where(
    tables.cell.c.pooled_id.is_not(None)
)

COUNTS = Bulk(lambda db: upsert(db, tables.count, add=["n", "cost_micros"]))

STANDING = (
    _record.id,
    _record.cell_id,
    _record.created_us,
    _record.result,
    _record.sampled,
    RETRIED_RECORD.label("retried"),
)
"""The columns that `Adjustments` needs of a record."""


class Adjustments:
    """Collects changes, and writes them in the one order that all writers lock rows in."""

    def __init__(self) -> None:
        self._sums: dict[tuple[int, str, int], list[int]] = defaultdict(lambda: [0, 0])

    def add(self, record: Any, tally: str, n: int = 1, cost_micros: int = 0) -> None:
        total = self._sums[record.cell_id, tally, record.created_us // HOUR_US]
        total[0] += n
        total[1] += cost_micros

    def move(self, record: Any, result: str | None, sampled: bool | None, retried: bool) -> None:
        """Moves a record, as it was read, to the tallies of its new standing."""
        for tally in standing_tallies(record.result, record.sampled, record.retried):
            self.add(record, tally, -1)
        for tally in standing_tallies(result, sampled, retried):
            self.add(record, tally)

    def write(self, connection: Connection) -> None:
        twins: dict[int, int] = {}
        for ids in chunks(list({cell for cell, _, _ in self._sums})):
            twins.update(fetch(connection, _POOLED_CELLS.where(tables.cell.c.id.in_(ids))))
        for (cell, tally, hour), (n, cost) in [*self._sums.items()]:
            if cell in twins:
                total = self._sums[twins[cell], tally, hour]
                total[0] += n
                total[1] += cost
        rows = [(*key, *sums) for key, sums in sorted(self._sums.items()) if any(sums)]
        COUNTS.insert(connection, rows)
