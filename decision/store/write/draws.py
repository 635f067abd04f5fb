"""Draws changed records at random, for labels that speak for the rest."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import inf
from random import Random
from typing import Any

from sqlalchemy import Connection, case, func, select

from decision.core.clock import HOUR_US
from decision.core.record import Declaration
from decision.core.stakes import class_of, pull_of, stake_in
from decision.store import tables
from decision.store.db.bulk import fetch
from decision.store.db.database import Database
from decision.store.db.statements import lock_scenarios
from decision.store.read.calls import ids_of_calls
from decision.store.read.counts import matching_cells, with_stake
from decision.store.rows import LabelRow
from decision.store.tables import RETRIED_RECORD, count, record
from decision.store.tallies import CALLS, RETRIED, LabelTally, Result
from decision.store.write.counts import DRAWS
from decision.store.write.labels import put_labels
from decision.store.write.targets import TARGET

_TAKEN = [RETRIED, *(LabelTally(result, sampled=True, retried=False).name for result in Result)]


class Pile:
    """One version's changes from `since_us` on that were not drawn before. It takes `most` draws.

    A record that has an ordinary label is among them: leaving those out would bias the sample.
    """

    def __init__(
        self,
        db: Database,
        declared: Declaration,
        workspace: str | None,
        since_us: int = 0,
        most: float = inf,
    ) -> None:
        self.scenario, self.version, self.workspace = declared.scenario, declared.version, workspace
        self._db, self._since_us, self._most = db, since_us, most
        stake = stake_in(declared)
        cells = matching_cells(
            self.scenario, workspace=workspace, version=self.version, changed=True
        ).where(*with_stake(stake.fact if stake else None))
        self._sizes = _undrawn_by(db, "cell_id", cells, since_us)
        self._at_most: dict[tuple[int, int], int] = {}
        """Where retention has removed records that a cell's hour still counts."""
        chance, band = tables.cell.c.chance, tables.cell.c.stake_band
        uneven = db.rows(cells.add_columns(chance, band).where((chance > 0) | (band >= 0)))
        self._chances = {row.id: row.chance for row in uneven if row.chance}
        self._pulls = {id_: pull_of(top and class_of(top), stake) for id_, _, top in uneven}

    def __bool__(self) -> bool:
        return bool(self._sizes) and self._most > 0

    def weights(self, by_chance: bool) -> dict[int, float]:
        """`by_chance`, a record that was kept from a sample counts for each call it stands for."""
        chances = self._chances if by_chance else {}
        return {
            cell: n * self._pulls.get(cell, 1) / chances.get(cell, 1)
            for cell, n in self._sizes.items()
        }

    def pick(self, cell: int, random: Random) -> str | None:
        """`None` if the cell turns out to hold fewer than was thought."""
        hours = {
            hour: min(n, self._at_most.get((cell, hour), n))
            for hour, n in sorted(_undrawn_by(self._db, "hour", [cell], self._since_us).items())
        }
        position = random.randrange(max(self._sizes[cell], size := sum(hours.values())))
        self._resize(cell, size)
        for hour, n in hours.items():
            if position < n:
                return self._record_at(cell, hour, position, n)
            position -= n
        return None

    def holds(self, row: Any) -> bool:
        is_free = not (row.sampled or row.retried) and row.created_us >= self._since_us
        return is_free and row.cell_id in self._sizes

    def remove(self, row: Any) -> None:
        self._resize(row.cell_id, self._sizes[row.cell_id] - 1)
        self._most -= 1

    def _record_at(self, cell: int, hour: int, position: int, size: int) -> str | None:
        undrawn = select(record.c.id).where(
            record.c.cell_id == cell, *_undrawn(max(self._since_us, hour * HOUR_US))
        )
        ids = self._db.column(undrawn.order_by(record.c.created_us).offset(position).limit(1))
        if not ids:
            self._at_most[cell, hour] = position
            self._resize(cell, self._sizes[cell] - size + position)
        return next(iter(ids), None)

    def _resize(self, cell: int, size: int) -> None:
        self._sizes[cell] = size
        if not size:
            del self._sizes[cell]


def draw_changes(
    db: Database, piles: Sequence[Pile], *, who: str | None, now_us: int, random: Random
) -> Iterator[str]:
    """The id of one record for each call that is drawn, from the piles of one scenario.

    Every call that is in any pile has the same chance, or one that goes by its stake, so each pile
    gets an even sample. Its records there are marked as drawn as it is taken, and count as skipped
    until they have a label.
    """
    alone = len(piles) == 1
    while piles := [pile for pile in piles if pile]:
        weights = {(pile, at): n for pile in piles for at, n in pile.weights(alone).items()}
        [(pile, cell)] = random.choices(list(weights), list(weights.values()))
        if (id_ := pile.pick(cell, random)) is None:
            continue
        with db.write() as connection:
            lock_scenarios(connection, [pile.scenario])
            own = record.c.id.in_([id_] if alone else ids_of_calls([id_]))
            rows = fetch(connection, select(*TARGET).where(own))
            hits = [(one, row) for one in piles for row in rows if one.holds(row)]
            # A call that is in three piles comes up three times as often.
            if not hits or (hits[1:] and random.randrange(len(hits))):
                continue
            _mark(connection, hits, who, now_us)
        yield id_


def _mark(
    connection: Connection, hits: Sequence[tuple[Pile, Any]], who: str | None, now_us: int
) -> None:
    marks = [
        LabelRow(pile.scenario, row.workspace, None, row.id, None, True, who, now_us)
        for pile, row in hits
    ]
    put_labels(connection, marks)
    for pile, row in hits:
        pile.remove(row)
        if pile.workspace is not None:
            DRAWS.insert(connection, [(pile.scenario, pile.version, pile.workspace, 0, 1)])


def _undrawn(since_us: int) -> list[Any]:
    """From then to the end of that hour."""
    during = record.c.created_us.between(since_us, (since_us // HOUR_US + 1) * HOUR_US - 1)
    return [during, record.c.sampled.is_(None), ~RETRIED_RECORD]


def _undrawn_by(db: Database, key: str, cells: Any, since_us: int) -> Counter[int]:
    """By `cell_id` or by `hour`."""
    left = func.sum(case((count.c.tally == CALLS, count.c.n), else_=-count.c.n))
    found = db.rows(
        select(count.c[key], left)
        .where(count.c.cell_id.in_(cells), count.c.tally.in_([CALLS, *_TAKEN]))
        .where(count.c.hour >= -(-since_us // HOUR_US))
        .group_by(count.c[key])
    )
    sizes = Counter({one: int(size) for one, size in found})
    if since_us % HOUR_US:
        part = select(record.c.cell_id, func.count()).group_by(record.c.cell_id)
        for cell, size in db.rows(part.where(record.c.cell_id.in_(cells), *_undrawn(since_us))):
            sizes[since_us // HOUR_US if key == "hour" else cell] += size
    return +sizes
