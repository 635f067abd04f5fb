"""Folds old hourly counts into the last busy hour of their day.

Each cell that still has a record stays in that record's hour. No other count passes an hour that
still has a changed record: for unchanged calls, cells with no answers keep that number. So every
label keeps its place, and every record is found where its count says, by release 0.1.0 as well.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, delete, func, select, update

from decision.core.clock import DAY_HOURS, DAY_US, HOUR_US
from decision.core.vocabulary import SKIPS, Mode, Reason
from decision.store import tables
from decision.store.db.bulk import fetch
from decision.store.db.database import Database
from decision.store.db.statements import chunks, lock_scenarios
from decision.store.facets import cell_row, without_answers
from decision.store.read.counts import HOURS_KEPT_US, folded_until_us
from decision.store.rows import Cell, cell_id
from decision.store.tables import cell, count, record
from decision.store.tallies import CALLS, RETRIED
from decision.store.write.counts import CELLS, COUNTS

_CELLS_AT_ONCE = 100


def fold(
    db: Database, scenario: str, *, now_us: int, before_us: int, thinned: Collection[int]
) -> Iterator[int]:
    """The whole days before then, once retention has been through. Yields 0 after each step.

    A day is folded again if it is among those `thinned`, which have just lost records.
    """
    done = folded_until_us(db, scenario) // DAY_US
    first, end = min([done, *thinned]), min(before_us, now_us - HOURS_KEPT_US) // DAY_US
    if first >= end:
        return
    cells = select(cell.c.id).where(cell.c.scenario == scenario).correlate(None)
    old = count.c.hour.between(first * DAY_HOURS, end * DAY_HOURS - 1)
    day = (count.c.hour // DAY_HOURS).label("day")
    found = db.rows(select(day, count.c.tally).where(count.c.cell_id.in_(cells), old).distinct())
    tallies = sorted({tally for _, tally in found})
    for number in sorted(
        {int(number) for number, _ in found if number >= done or number in thinned}
    ):
        hours = count.c.hour.between(number * DAY_HOURS, (number + 1) * DAY_HOURS - 1)
        # Naming the tallies makes the hours a range of the key.
        during = count.c.tally.in_(tallies) & hours
        one = _Day(db, scenario, number, count.c.cell_id.in_(cells) & during)
        _mark(db, scenario, number)
        for ids in chunks(one.cell_ids, _CELLS_AT_ONCE):
            with db.write() as connection:
                lock_scenarios(connection, [scenario])
                one.fold(connection, count.c.cell_id.in_(ids) & during)
            yield 0
    _mark(db, scenario, end)


def _mark(db: Database, name: str, day: int) -> None:
    """All days before that one are folded."""
    own = tables.scenario.c
    with db.write() as connection:
        lock_scenarios(connection, [name])
        behind = (own.name == name) & (func.coalesce(own.folded_day, 0) < day)
        connection.execute(update(tables.scenario).where(behind).values(folded_day=day))


class _Day:
    def __init__(self, db: Database, scenario: str, number: int, counted: Any) -> None:
        rows = db.rows(select(count.c.cell_id, count.c.hour).where(counted).distinct())
        self.cell_ids = sorted({id_ for id_, _ in rows})
        self._cells: dict[int, Cell] = {}
        self._groups: dict[int, int] = {}
        """A cell and its facets move together."""
        twins: dict[int, int | None] = {}
        for ids in chunks(self.cell_ids):
            for id_, twin, offset, *fields in db.rows(select(cell).where(cell.c.id.in_(ids))):
                self._cells[id_], self._groups[id_], twins[id_] = Cell(*fields), offset or id_, twin
        start_us = record.c.created_us - record.c.created_us % HOUR_US
        kept = select(record.c.cell_id, start_us).where(
            record.c.scenario == scenario,
            record.c.created_us.between(number * DAY_US, (number + 1) * DAY_US - 1),
        )
        self._kept = {
            (self._groups[one], int(at) // HOUR_US)
            for id_, at in db.rows(kept.distinct())
            for one in (id_, twins.get(id_))
            if one in self._groups
        }
        versions = defaultdict[str, list[tuple[Cell, int, bool]]](list)
        for id_, hour in rows:
            one = self._cells[id_]
            versions[one.version].append((one, hour, (self._groups[id_], hour) in self._kept))
        self._ends = {version: _ends_of_runs(own) for version, own in versions.items()}

    def fold(self, connection: Connection, counted: Any) -> None:
        """It only adds and takes away, so a count that comes meanwhile is not lost."""
        moves = defaultdict[tuple[int, str, int], list[int]](lambda: [0, 0])
        stand_ins = set[Cell]()

        def move(id_: int, tally: str, old: int, new: int, n: int, cost: int) -> None:
            for hour, sign in ((old, -1), (new, 1)):
                moves[id_, tally, hour][0] += sign * n
                moves[id_, tally, hour][1] += sign * cost

        for id_, tally, hour, n, cost in fetch(connection, select(count).where(counted)):
            one = self._cells[id_]
            ends = self._ends[one.version]
            if hour >= ends[-1]:
                continue
            end = ends[bisect_left(ends, hour)]
            if tally.isupper():  # No verdict reads an outcome, and no record is found by it.
                move(id_, tally, hour, ends[-1], n, cost)
            elif one.reason in SKIPS or _is_change(one):
                move(id_, tally, hour, end, n, cost)
            elif (self._groups[id_], hour) not in self._kept:
                move(id_, tally, hour, ends[-1], n, cost)
                if tally in (CALLS, RETRIED) and not one.facet and end != ends[-1]:
                    stand_ins.add(stand_in := without_answers(one)._replace(spread=None))
                    move(cell_id(stand_in), tally, ends[-1], end, n, 0)
        CELLS.insert(connection, sorted(map(cell_row, stand_ins)))
        COUNTS.insert(connection, [(*key, *n) for key, n in sorted(moves.items()) if any(n)])
        connection.execute(delete(count).where(counted, count.c.n == 0, count.c.cost_micros == 0))


def _is_change(one: Cell) -> bool:
    return one.changed or one.differences is not None


def _ends_of_runs(counted: Collection[tuple[Cell, int, bool]]) -> Sequence[int]:
    """An hour with a changed record is a run of its own, and the hours between two such are one."""
    apart = {hour for one, hour, has_record in counted if has_record and _is_change(one)}
    # Release 0.1.0 stored no chance. Its records are weighted in the hours that were sampled.
    if any(
        one.mode == Mode.SHADOW and one.chance is None and one.reason not in SKIPS
        for one, *_ in counted
    ):
        apart |= {hour for one, hour, _ in counted if one.reason == Reason.SAMPLED_OUT}
    hours = sorted({hour for _, hour, _ in counted})
    return [
        hour
        for hour, following in zip(hours, [*hours[1:], None], strict=True)
        if following is None or hour in apart or following in apart
    ]
