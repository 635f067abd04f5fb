"""Changes to the rollup for records that are already stored."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, select

from decision.core.clock import HOUR_US, SECOND_US, SYSTEM_CLOCK
from decision.core.errors import StoreError
from decision.store import tables
from decision.store.db.bulk import Bulk, fetch
from decision.store.db.database import Database
from decision.store.db.statements import chunks, insert_ignoring, lock_scenarios, upsert
from decision.store.facets import facets_of
from decision.store.rows import unit_key
from decision.store.tables import RETRIED_RECORD
from decision.store.tallies import CALLS, SCORES, judge_tallies, shortfall_of, standing_tallies
from decision.store.write import tails
from decision.store.write.tails import Tail

OVERDUE_S = 3
"""By then a tail's own process has counted it, if it still can."""

_record = tables.record.c
_CELLS = select(
    *tables.cell.c["id", "pooled_id", "changed", "scenario", "version", "workspace", "stake_band"],
    tables.cell.c.offset_id,
)
_UNITS = Bulk(lambda db: upsert(db, tables.unit, add=["labels", "net", "drawn", "drawn_net"]))

CELLS = Bulk(lambda db: insert_ignoring(db, tables.cell))
COUNTS = Bulk(lambda db: upsert(db, tables.count, add=["n", "cost_micros"]))
DRAWS = Bulk(lambda db: upsert(db, tables.draw, add=["n", "alone"]))

STANDING = (
    _record.id,
    _record.cell_id,
    _record.created_us,
    _record.result,
    _record.sampled,
    _record.subject,
    _record.unit_key,
    _record.stake,
    _record.segments,
    _record.model_result,
    RETRIED_RECORD.label("retried"),
)
"""The columns that `Adjustments` needs of a record."""


class Adjustments:
    """Collects changes, and writes them in the one order that all writers lock rows in.

    Use it under the scenarios' locks, and `write` before the records are removed.
    """

    def __init__(self) -> None:
        self._sums: dict[tuple[int, str, int], list[int]] = defaultdict(lambda: [0, 0])
        self._spread: dict[tuple[int, str, int, str], int] = defaultdict(int)
        self._labels: list[tuple[Any, str | None, bool, int]] = []
        self._ids: set[str] = set()

    def add(self, record: Any, tally: str, n: int = 1, cost_micros: int = 0) -> None:
        self._ids.add(record.id)
        self._add(record, tally, n, cost_micros)

    def add_tails(self, connection: Connection, found: Sequence[Tail]) -> None:
        for calls in tails.take_calls(connection, found):
            self._add(calls, CALLS, calls.n, int(calls.cost_micros or 0))

    def _add(self, record: Any, tally: str, n: int, cost_micros: int) -> None:
        key = (record.cell_id, tally, record.created_us // HOUR_US)
        total = self._sums[key]
        total[0] += n
        total[1] += cost_micros
        if record.segments:
            self._spread[*key, record.segments] += n

    def move(self, record: Any, result: str | None, sampled: bool | None, retried: bool) -> None:
        """Moves a record, as it was read, to the tallies of its new standing."""
        for tally in standing_tallies(record.result, record.sampled, record.retried):
            self.add(record, tally, -1)
        for tally in standing_tallies(result, sampled, retried):
            self.add(record, tally)
        if record.model_result:
            self.judge(record, record.model_result, -1)
            for tally in judge_tallies(record.model_result, result, sampled, retried):
                self.add(record, tally)
        if record.result and not record.retried:
            self._labels.append((record, record.result, bool(record.sampled), -1))
        if result and not retried:
            self._labels.append((record, result, bool(sampled), 1))

    def judge(self, record: Any, said: str | None, n: int = 1) -> None:
        """Counts a record, as it was read, among those at which the judge said that."""
        for tally in judge_tallies(said, record.result, record.sampled, record.retried):
            self.add(record, tally, n)

    def write(self, connection: Connection) -> None:
        # Else a report could hold a label and not its call.
        self.add_tails(connection, tails.tails_of_records(connection, self._ids))
        cells = _read_cells(connection, {cell for cell, _, _ in self._sums})
        self._write_labels(connection, {id_: row[3:6] for id_, row in cells.items() if row.changed})
        for record, result, drawn, n in self._labels:
            if record.stake is not None and (own := cells.get(record.cell_id)):
                for tally, amount in shortfall_of(result, drawn, record.stake, own.stake_band):
                    self.add(record, tally, n * amount)
        for (cell, tally, hour), (n, cost) in [*self._sums.items()]:
            if cell in cells and (twin := cells[cell].pooled_id):
                total = self._sums[twin, tally, hour]
                total[0] += n
                total[1] += cost
        self._add_to_facets(connection, cells)
        rows = [(*key, *sums) for key, sums in sorted(self._sums.items()) if any(sums)]
        COUNTS.insert(connection, rows)

    def _add_to_facets(self, connection: Connection, cells: dict[int, Any]) -> None:
        pooled = {row.pooled_id for row in cells.values() if row.offset_id and row.pooled_id}
        twins = _read_cells(connection, pooled)
        for (cell, tally, hour, segments), n in self._spread.items():
            for row in filter(None, (cells[cell], twins.get(cells[cell].pooled_id))):
                for id_, times, _ in facets_of(row.offset_id, segments):
                    self._sums[id_, tally, hour][0] += n * times

    def _write_labels(self, connection: Connection, changed: dict[int, tuple[str, ...]]) -> None:
        """The labels of changes, by unit, and their draws, by workspace."""
        units: dict[tuple[Any, ...], list[int]] = defaultdict(lambda: [0, 0, 0, 0])
        draws: dict[tuple[str, ...], int] = defaultdict(int)
        for record, result, drawn, n in self._labels:
            if (place := changed.get(record.cell_id)) is None:
                continue
            draws[place] += n * drawn
            unit = record.unit_key
            if unit is None and record.subject is not None:
                unit = unit_key(record.subject)
            if unit is not None and (score := SCORES.get(result)) is not None:
                total = units[*place, unit]
                for index, step in enumerate((1, score, drawn, drawn * score)):
                    total[index] += n * step
        _UNITS.insert(connection, [(*key, *n) for key, n in sorted(units.items()) if any(n)])
        DRAWS.insert(connection, [(*key, n, 0) for key, n in sorted(draws.items()) if n])


def _read_cells(connection: Connection, ids: set[int]) -> dict[int, Any]:
    queries = (_CELLS.where(tables.cell.c.id.in_(some)) for some in chunks(list(ids)))
    return {row.id: row for query in queries for row in fetch(connection, query)}


def count_tails(db: Database, some: Collection[Tail], remove: Collection[Tail] = ()) -> None:
    """Adds their records to the rollup. Those to `remove` are among them, and get no more."""
    if not some:
        return
    keys = {one.key for one in some}
    with db.write() as connection:
        lock_scenarios(connection, (one.scenario for one in some))
        # As they are now: another process may have counted a part.
        current = [one for one in tails.read_tails(connection) if one.key in keys]
        adjustments = Adjustments()
        adjustments.add_tails(connection, current)
        tails.remove_tails(connection, remove)
        adjustments.write(connection)


def catch_up(db: Database, older_than_s: float | None = None) -> None:
    """Counts what any process has committed and not counted, as one that was killed leaves it.

    Someone who may only read goes on with the counts as they are.
    """
    with suppress(StoreError):
        with db.read() as connection:
            found = tails.read_tails(connection)
            if older_than_s is not None:
                before_us = SYSTEM_CLOCK.micros() - older_than_s * SECOND_US
                found = [one for one in found if one.opened_us < before_us]
            behind = {one for one, _ in tails.uncounted_calls(connection, found)}
        count_tails(db, behind)
