"""Writes new records, with their hourly counts in the same transaction, or else in a tail."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, delete, select

from decision.core import gil
from decision.core.clock import HOUR_US
from decision.store import tables
from decision.store.db.bulk import Bulk, Rows, fetch, insert_together
from decision.store.db.database import Database
from decision.store.db.statements import chunks, lock_scenarios
from decision.store.facets import cell_row, facets_of, offsets_of
from decision.store.rows import Cell, Recorded, RecordRow, cell_id, pooled
from decision.store.tables import record
from decision.store.tallies import CALLS, judge_tallies
from decision.store.write.counts import CELLS, COUNTS, STANDING, Adjustments
from decision.store.write.tails import Tail

Skips = Mapping[tuple[Cell, int], int]
"""How many calls left no record, by cell and hour."""

NewCells = dict[int, tuple[object, ...]]

_REMEMBERED_CELLS = 50_000
_batch = tables.batch.c

_RECEIPTS = Bulk(lambda _: tables.batch.insert())
# Else SQLite saves each page that a statement changes, to be able to undo that statement alone.
_RECORDS = Bulk(
    lambda _: record.insert().prefix_with("OR ROLLBACK", dialect="sqlite"), RecordRow._fields
)
_MARKED = Bulk(lambda _: record.insert(), (*RecordRow._fields, "mark"))
_TAILS = Bulk(lambda _: tables.tail.insert())


class Receipt(NamedTuple):
    """Names a batch, so that trying it again after a lost reply never counts it twice."""

    writer: str
    number: int
    written_us: int


class Inserter:
    """For use by one thread."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._stored_cells: set[int] = set()
        self._hours: dict[int, int] = {}
        self._generation = db.generation

    def insert(
        self,
        records: Sequence[Recorded],
        skips: Skips | None = None,
        receipt: Receipt | None = None,
    ) -> None:
        """Stores all of it or none. A receipt that is already stored is a `RowsRejectedError`."""
        parts, cells = _parts(records, skips or {}, self._known_cells())
        insert_together(self._db, [(_RECEIPTS, [receipt] if receipt else []), *parts])
        self._stored_cells.update(cells)

    def commit(
        self, records: Sequence[Recorded], marks: Sequence[int | None], tails: Sequence[Tail]
    ) -> None:
        """As `insert`, but a record with a mark is not counted. `tails` are those that are new."""
        known, counted, marked, spread = self._known_cells(), [], [], []
        for one, mark in zip(records, marks, strict=True):
            # The first of a cell's hour is always counted: records are looked for by their counts.
            if mark is None or self._hours.get(one.row.cell_id) != one.row.created_us // HOUR_US:
                counted.append(one)
            else:
                marked.append((*one.row, mark))
                if one.row.segments:
                    spread.append(one)
        parts, cells = _parts(counted, {}, known, spread) if counted or spread else ([], {})
        insert_together(self._db, [(_TAILS, tails), (_MARKED, marked), *parts])
        if parts:
            known.update(cells)
            self._hours.update((row.cell_id, row.created_us // HOUR_US) for row, _ in counted)

    def _known_cells(self) -> set[int]:
        if self._generation != self._db.generation or len(self._stored_cells) > _REMEMBERED_CELLS:
            self._generation, self._stored_cells, self._hours = self._db.generation, set(), {}
        return self._stored_cells

    def landed(self, receipt: Receipt) -> bool:
        query = select(_batch.number).where(_batch.writer == receipt.writer)
        return bool(self._db.rows(query.where(_batch.number == receipt.number)))

    def forget_receipts(self, writer: str, before: int) -> None:
        with self._db.write() as connection:
            old = (_batch.writer == writer) & (_batch.number < before)
            connection.execute(delete(tables.batch).where(old))


def insert_records(connection: Connection, records: Sequence[Recorded], skips: Skips) -> None:
    """In a transaction that is under way."""
    for bulk, rows in _parts(records, skips, set())[0]:
        if rows:
            bulk.insert(connection, rows)


def _parts(
    records: Sequence[Recorded],
    skips: Skips,
    stored_cells: set[int],
    later: Sequence[Recorded] = (),
) -> tuple[list[tuple[Bulk, Rows]], NewCells]:
    """Of records that are counted `later`, only the cells."""
    counts, cells = _count(records, skips, stored_cells)
    if later:
        cells |= _count(later, {}, stored_cells)[1]
    new_cells = [cells[id_] for id_ in sorted(cells)]
    rows = [one.row for one in gil.each(records)]
    return [(CELLS, new_cells), (_RECORDS, rows), (COUNTS, counts)], cells


def stored_ids(db: Database, record_ids: Sequence[str]) -> set[str]:
    """Which of the records are stored, after a write whose reply was lost."""
    queries = (select(record.c.id).where(record.c.id.in_(ids)) for ids in chunks(record_ids))
    return {id_ for query in queries for id_ in db.column(query)}


def retract(db: Database, rows: Sequence[RecordRow]) -> None:
    """Takes back ACTIVE records whose callers were given the fallback, and their counts."""
    with db.write() as connection:
        lock_scenarios(connection, (row.scenario for row in rows))
        adjustments, stored = Adjustments(), []
        for ids in chunks([row.id for row in rows]):
            found = fetch(
                connection, select(*STANDING, record.c.cost_micros).where(record.c.id.in_(ids))
            )
            for row in found:
                adjustments.add(row, CALLS, -1, -(row.cost_micros or 0))
                adjustments.move(row, None, None, retried=False)
                for tally in judge_tallies(row.model_result, None, None, False):
                    adjustments.add(row, tally, -1)
            stored += [row.id for row in found]
        adjustments.write(connection)
        # Not by `rows`: one that lands just now would lose its record and keep its count.
        for ids in chunks(stored):
            connection.execute(delete(record).where(record.c.id.in_(ids)))


def _count(
    records: Sequence[Recorded], skips: Skips, stored_cells: set[int]
) -> tuple[list[tuple[int, str, int, int, int]], NewCells]:
    """The rollup's rows, in the one order that all writers lock them in, and their new cells."""
    sums: dict[tuple[int, int], list[int]] = {}
    cells: dict[int, Cell] = {}
    new: NewCells = {}
    for one in gil.each(records):
        row = one.row
        key = (row.cell_id, row.created_us // HOUR_US)
        if (total := sums.get(key)) is None:
            total = sums[key] = [0, 0]
            cells[row.cell_id] = one.cell
        total[0] += 1
        total[1] += row.cost_micros or 0
        if row.segments:
            for offset, offset_id in offsets_of(one.cell):
                for id_, n, segment in facets_of(offset_id, row.segments):
                    sums.setdefault((id_, key[1]), [0, 0])[0] += n
                    if id_ not in stored_cells and id_ not in new:
                        new[id_] = (id_, None, offset_id, *offset._replace(segments=segment))
    for (cell, hour), calls in skips.items():
        cells[cell_id(cell)] = cell
        sums.setdefault((cell_id(cell), hour), [0, 0])[0] += calls
    for (id_, hour), (calls, cost) in [*sums.items()]:
        if id_ in cells and (twin := pooled(cells[id_])):
            cells[cell_id(twin)] = twin
            total = sums.setdefault((cell_id(twin), hour), [0, 0])
            total[0] += calls
            total[1] += cost
    new.update((id_, cell_row(cells[id_])) for id_ in cells.keys() - stored_cells)
    return [(id_, CALLS, hour, n, cost) for (id_, hour), (n, cost) in sorted(sums.items())], new
