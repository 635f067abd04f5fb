"""Changes to the rollup for records that are already stored."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache
from operator import add
from typing import Any

from sqlalchemy import Connection, select

from decision.core.clock import HOUR_US, SECOND_US, SYSTEM_CLOCK
from decision.core.errors import StoreError
from decision.store import tables
from decision.store.db.bulk import Bulk, fetch
from decision.store.db.database import Database
from decision.store.db.statements import among, insert_ignoring, lock_scenarios, upsert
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

_Standing = tuple[Any, Any, Any]
"""A record's result, whether it was drawn, and whether a retry has replaced it."""


class Adjustments:
    """Collects changes, and writes them in the one order that all writers lock rows in.

    Use it under the scenarios' locks, and `write` before the records are removed.
    """

    def __init__(self) -> None:
        self._sums: dict[tuple[int, str, int], int] = defaultdict(int)
        self._costs: dict[tuple[int, str, int], int] = defaultdict(int)
        self._spread: dict[tuple[int, str, int, str], int] = defaultdict(int)
        self._moves: list[tuple[Any, *_Standing]] = []
        self._ids: set[str] = set()

    def add(self, record: Any, tally: str, n: int = 1, cost_micros: int = 0) -> None:
        self._ids.add(record.id)
        self._add(record, tally, n, cost_micros)

    def add_tails(self, connection: Connection, found: Sequence[Tail]) -> None:
        for calls in tails.take_calls(connection, found):
            self._add(calls, CALLS, calls.n, int(calls.cost_micros or 0))

    def _add(self, record: Any, tally: str, n: int, cost_micros: int = 0) -> None:
        key = (record.cell_id, tally, record.created_us // HOUR_US)
        self._sums[key] += n
        if cost_micros:
            self._costs[key] += cost_micros
        if record.segments:
            self._spread[*key, record.segments] += n

    def move(self, record: Any, result: str | None, sampled: bool | None, retried: bool) -> None:
        """Moves a record, as it was read, to the tallies of its new standing."""
        self._moves.append((record, result, sampled, retried))
        self._ids.add(record.id)
        was = record.result, record.sampled, record.retried
        for tally, n in _steps(record.model_result, was, (result, sampled, retried)):
            self._add(record, tally, n)

    def judge(self, record: Any, said: str | None, n: int = 1) -> None:
        """Counts a record, as it was read, among those at which the judge said that."""
        for tally in judge_tallies(said, record.result, record.sampled, record.retried):
            self.add(record, tally, n)

    def write(self, connection: Connection) -> None:
        # Else a report could hold a label and not its call.
        self.add_tails(connection, tails.tails_of_records(connection, self._ids))
        cells = _read_cells(connection, {cell for cell, _, _ in self._sums})
        self._write_labels(connection, {id_: row for id_, row in cells.items() if row.changed})
        twins = {id_: row.pooled_id for id_, row in cells.items() if row.pooled_id}
        for sums in (self._sums, self._costs) if twins else ():
            for (cell, tally, hour), n in [*sums.items()]:
                if cell in twins:
                    sums[twins[cell], tally, hour] += n
        self._add_to_facets(connection, cells)
        rows = [(*key, n, self._costs.get(key, 0)) for key, n in self._sums.items()]
        COUNTS.insert(connection, sorted(row for row in rows if row[3] or row[4]))

    def _add_to_facets(self, connection: Connection, cells: dict[int, Any]) -> None:
        pooled = {row.pooled_id for row in cells.values() if row.offset_id and row.pooled_id}
        twins = _read_cells(connection, pooled)
        for (cell, tally, hour, segments), n in self._spread.items():
            for row in filter(None, (cells[cell], twins.get(cells[cell].pooled_id))):
                for id_, times, _ in facets_of(row.offset_id, segments):
                    self._sums[id_, tally, hour] += n * times

    def _write_labels(self, connection: Connection, changed: dict[int, Any]) -> None:
        """The labels of changes by unit and by stake, and their draws by workspace."""
        units: dict[tuple[Any, ...], tuple[int, ...]] = {}
        draws: dict[tuple[str, ...], int] = defaultdict(int)
        for record, *new in [move for move in self._moves if move[0].cell_id in changed]:
            cell, unit = changed[record.cell_id], record.unit_key
            place = cell.scenario, cell.version, cell.workspace
            if unit is None and record.subject is not None:
                unit = unit_key(record.subject)
            was = record.result, record.sampled, record.retried
            for (result, sampled, retried), n in ((was, -1), (new, 1)):
                if retried or not result:
                    continue
                draws[place] += (drawn := n if sampled else 0)
                if unit is not None and (score := SCORES.get(result)) is not None:
                    key, step = (*place, unit), (n, n * score, drawn, drawn * score)
                    units[key] = (*map(add, units[key], step),) if key in units else step
                for tally, amount in shortfall_of(result, sampled, record.stake, cell.stake_band):
                    self._add(record, tally, n * amount)
        _UNITS.insert(connection, sorted(key + sums for key, sums in units.items() if any(sums)))
        DRAWS.insert(connection, [(*key, n, 0) for key, n in sorted(draws.items()) if n])


@cache
def _steps(said: str | None, old: _Standing, new: _Standing) -> tuple[tuple[str, int], ...]:
    """What each tally gains when a record moves."""
    steps = Counter(standing_tallies(*new) + judge_tallies(said, *new))
    steps.subtract(standing_tallies(*old) + judge_tallies(said, *old))
    return tuple(steps.items())


def _read_cells(connection: Connection, ids: set[int]) -> dict[int, Any]:
    parts = among(connection, _CELLS, tables.cell.c.id, [*ids])
    return {row.id: row for part in parts for row in fetch(connection, *part)}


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
