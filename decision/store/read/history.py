"""Reads what a verdict needs beyond a version's totals: when, where and for whom."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    Select,
    bindparam,
    case,
    cast,
    func,
    literal_column,
    null,
    select,
    union_all,
)

from decision.core.clock import HOUR_US
from decision.core.record import Declaration
from decision.core.stakes import stake_in
from decision.core.vocabulary import SKIPS, Reason
from decision.store.catalog import has_tenants
from decision.store.db.bulk import fetch
from decision.store.db.database import Database
from decision.store.db.statements import chunks, unindexed
from decision.store.read.counts import (
    HAS_BASELINE,
    NOT_AN_OUTCOME,
    counting_cells,
    matching_cells,
    with_stake,
)
from decision.store.read.records import Position
from decision.store.tables import RETRIED_RECORD, SEGMENTS, cell, count, draw, label, record, unit
from decision.store.tallies import CALLS, RETRIED, LabelTally, Result

_WORTH = cell.c["baseline", "effective", "stake_band"]
_CHANGE = (
    *record.c["created_us", "id", "workspace", "mode", "result", "sampled", "label", "stake"],
    record.c.model_result,
    cell.c.chance,
    *_WORTH,
)
# `old` and `new` are a record's own answers, and no bands.
_OWN = (
    *(record.c.baseline.label("old"), record.c.effective.label("new")),
    *record.c["unit_key", "subject"],
)

_KINDS_AT_ONCE = 16

Answers = tuple[str, str]


class Alike(NamedTuple):
    """Records that count alike. A `mode` of `None` stands for any."""

    changed: bool
    chance: float | None
    mode: str | None


class _Place(NamedTuple):
    scenario: str
    version: str
    workspaces: tuple[str, ...] | None
    only_trial: bool
    staked: str | None

    def cells(self, find: Any = matching_cells, **wanted: object) -> Select[int]:
        wanted = {"workspace": self.workspaces, "version": self.version} | wanted
        cells: Select[int] = find(self.scenario, trial=self.only_trial or None, **wanted)
        return cells.correlate(None).where(HAS_BASELINE, *with_stake(self.staked))

    def rows_of(self, table: Any) -> list[Any]:
        own = [table.c.scenario == self.scenario, table.c.version == self.version]
        return own if self.workspaces is None else [*own, table.c.workspace.in_(self.workspaces)]


@dataclass(frozen=True)
class HistoryReader:
    """One version, in some workspaces or (`None`) in all."""

    db: Database
    declared: Declaration
    workspace: str | Collection[str] | None
    only_trial: bool = False

    @cached_property
    def has_tenants(self) -> bool:
        return has_tenants(self.db, self.declared.scenario)

    def hours(
        self, kinds: Iterable[Alike], apart: Sequence[str] | None = None, *, by_worth: bool = False
    ) -> list[tuple[Alike, Any]]:
        """Each row as an hour, a tally, its count, and its workspace if it is one of those `apart`.

        Then come the two answers and the band of the stake, for changes and if `by_worth` is set.
        """
        places = [self._place]
        if apart is not None:
            places = [self._place._replace(workspaces=tuple(names)) for names in chunks(apart)]
        # Each kind repeats the workspaces among the statement's parameters.
        at_once = 1 if apart or (self._place.workspaces or ())[1:] else _KINDS_AT_ONCE
        return [
            (some[row[0]], row[1:])
            for some in chunks([*kinds], at_once)
            for place in places
            for row in self.db.rows(_hours(place, tuple(some), by_worth, apart is not None))
        ]

    def sampled_hours(self) -> set[int]:
        """The hours in which calls were sampled out."""
        cells = self._cells(counting_cells, reason=Reason.SAMPLED_OUT.value)
        return set(self.db.column(select(count.c.hour).where(count.c.cell_id.in_(cells))))

    def changes_in(self, hour: int) -> list[Any]:
        """In order, without those that a retry replaced."""
        during = {"first_us": hour * HOUR_US, "last_us": (hour + 1) * HOUR_US - 1}
        with self.db.read() as connection:
            rows = fetch(connection, _changes_during(self._place), during)
        return sorted(rows, key=lambda row: (row.created_us, row.id))

    def neithers(self) -> list[Any]:
        """The changes at which a third answer was right. The counts say in which hours they are."""
        tallies = [LabelTally(Result.NEITHER, drawn, False).name for drawn in (False, True)]
        hours = (
            select(count.c.cell_id, (cast(count.c.hour, BigInteger) * HOUR_US).label("start_us"))
            .where(count.c.cell_id.in_(self._cells(changed=True)), count.c.tally.in_(tallies))
            .where(count.c.n > 0)
            .distinct()
            .subquery()
        )
        during = record.c.created_us.between(hours.c.start_us, hours.c.start_us + (HOUR_US - 1))
        query = (
            select(*_CHANGE, *cell.c["reason", "agreed"], SEGMENTS)
            .join_from(hours, record, (record.c.cell_id == hours.c.cell_id) & during)
            .join(cell, cell.c.id == record.c.cell_id)
            .where(record.c.result == Result.NEITHER.value, ~RETRIED_RECORD)
        )
        with self.db.read() as connection:
            return fetch(connection, query)

    def labelled_changes(self) -> list[Any]:
        """In the order of their decisions."""
        query = (
            select(*_CHANGE, *_OWN)
            .join_from(record, cell, cell.c.id == record.c.cell_id)
            .where(record.c.cell_id.in_(self._cells(changed=True)), ~RETRIED_RECORD)
            .where(record.c.label.is_not(None))
        )
        with self.db.read() as connection:
            return sorted(fetch(connection, query), key=lambda row: (row.created_us, row.id))

    def unchanged_after(self, alike: Alike, position: Position) -> int:
        """To the end of that hour."""
        cells = record.c.cell_id.in_(_of(self._cells(), alike))
        query = select(func.count()).where(cells, *_rest_of_hour(position), ~RETRIED_RECORD)
        return int(self.db.column(query)[0])

    def answers_around(self, position: Position) -> tuple[Counter[Answers], Counter[Answers]]:
        """The changes up to there, and those after it, by the bands of their two answers."""
        answers, hour = cell.c["baseline", "effective"], position[0] // HOUR_US
        is_later = count.c.hour > hour
        hours = (
            select(*answers, func.sum(count.c.n), func.sum(case((is_later, count.c.n), else_=0)))
            .join_from(count, cell, cell.c.id == count.c.cell_id)
            .where(count.c.cell_id.in_(self._cells(counting_cells, changed=True)))
            .where(count.c.tally == CALLS)
        )
        part = (
            select(*answers, func.count())
            .join_from(record, cell, cell.c.id == record.c.cell_id)
            .where(record.c.cell_id.in_(self._cells(changed=True)), *_rest_of_hour(position))
        )
        rows = self.db.rows(hours.group_by(*answers))
        later = Counter({(old, new): int(n) for old, new, _, n in rows})
        later.update({(old, new): n for old, new, n in self.db.rows(part.group_by(*answers))})
        return Counter({(old, new): int(n) for old, new, n, _ in rows}) - later, later

    def latest_draws(self, most: int | None = None) -> list[Any]:
        """The changes, in the order in which they were drawn.

        A trial draws as it decides. Its marks are in no fair order: the served group's come first.
        """
        with self.db.read() as connection:
            rows = fetch(connection, _latest_draws(self._place, most), {})
        return [*{row.id: row for row in sorted(rows, key=lambda row: (row.draw, row.id))}.values()]

    def first_draw_us(self) -> int | None:
        query = _draws(self._place, label.c.created_us).order_by(label.c.id).limit(1)
        return next(iter(self.db.column(query)), None)

    def draws_by_workspace(self) -> Sequence[Any]:
        """Each as a workspace, its draws, and whether it was drawn from on its own."""
        return self.db.rows(
            select(*draw.c["workspace", "n", "alone"]).where(*self._place.rows_of(draw))
        )

    def changes_by_workspace(self, workspaces: Sequence[str]) -> dict[str, int]:
        query = (
            select(cell.c.workspace, func.sum(count.c.n))
            .join_from(cell, count, cell.c.id == count.c.cell_id)
            .where(self._cells(workspace=workspaces, changed=True).whereclause)  # type: ignore[arg-type]
            .where(count.c.tally == CALLS)
            .group_by(cell.c.workspace)
        )
        return {name: int(n) for name, n in self.db.rows(query)}

    def repeated_units(self) -> Sequence[Any]:
        """Units with several labelled changes: labels, net, drawn, drawn net, and how many."""
        return self.db.rows(_repeated_units(self._place))

    def oldest_agreements(self, most: int) -> Sequence[Any]:
        """The baseline and the effective value of some records that count as unchanged."""
        cells = self._cells(changed=False, agreed=True)
        answers = select(record.c.baseline, record.c.effective).where(record.c.cell_id.in_(cells))
        return self.db.rows(answers.order_by(record.c.cell_id, record.c.created_us).limit(most))

    def _cells(self, find: Any = matching_cells, **wanted: object) -> Select[int]:
        return self._place.cells(find, **wanted)

    @cached_property
    def _place(self) -> _Place:
        declared, names, stake = self.declared, self.workspace, stake_in(self.declared)
        listed = None if names is None else (names,) if isinstance(names, str) else tuple(names)
        fact = stake.fact if stake else None
        return _Place(declared.scenario, declared.version, listed, self.only_trial, fact)


@lru_cache(maxsize=1024)
def _hours(place: _Place, kinds: tuple[Alike, ...], by_worth: bool, apart: bool) -> Any:
    """Kept, since building it takes longer than running it on a small scenario."""
    # Changes come first, as PostgreSQL takes the types of the columns from there.
    numbered = sorted(enumerate(kinds), key=lambda pair: not pair[1].changed)
    return union_all(*(_hours_of(place, *pair, by_worth, apart) for pair in numbered))


def _hours_of(place: _Place, number: int, alike: Alike, by_worth: bool, apart: bool) -> Select[Any]:
    keys, worth = (count.c.hour, count.c.tally), [*_WORTH] * (by_worth and alike.changed)
    blanks = [null() for _ in _WORTH if by_worth and not worth]
    # A label on a record that was not changed says nothing of the gain.
    tallies = NOT_AN_OUTCOME if alike.changed else count.c.tally.in_([CALLS, RETRIED])
    figures = (func.sum(count.c.n), cell.c.workspace if apart else null(), *worth, *blanks)
    query = select(literal_column(str(number)), *keys, *figures)
    query = query.where(tallies).group_by(*keys, *worth)
    if apart:
        query = query.group_by(cell.c.workspace).join_from(
            cell, count, cell.c.id == count.c.cell_id
        )
        return query.where(_of(place.cells(), alike).whereclause)
    if worth:
        query = query.join_from(count, cell, cell.c.id == count.c.cell_id)
    return query.where(count.c.cell_id.in_(_of(place.cells(counting_cells), alike)))


@lru_cache(maxsize=512)
def _repeated_units(place: _Place) -> Select[Any]:
    figures = unit.c["labels", "net", "drawn", "drawn_net"]
    query = select(*figures, func.count()).where(*place.rows_of(unit), unit.c.labels > 1)
    return query.group_by(*figures)


@lru_cache(maxsize=128)
def _changes_during(place: _Place) -> Any:
    return (
        select(*_CHANGE)
        .join_from(record, cell, cell.c.id == record.c.cell_id)
        .where(record.c.cell_id.in_(place.cells(changed=True)), ~RETRIED_RECORD)
        .where(record.c.created_us.between(bindparam("first_us"), bindparam("last_us")))
    )


@lru_cache(maxsize=128)
def _latest_draws(place: _Place, most: int | None) -> Any:
    order = record.c.created_us if place.only_trial else label.c.id
    return _draws(place, *_CHANGE, *_OWN, order.label("draw")).order_by(order.desc()).limit(most)


def _draws(place: _Place, *columns: Any) -> Any:
    return (
        select(*columns)
        .join_from(label, record, record.c.id == label.c.record_id)
        .join(cell, cell.c.id == record.c.cell_id)
        .where(label.c.scenario == place.scenario, label.c.sampled, ~RETRIED_RECORD)
        .where(record.c.sampled.is_not(None))
        .where(unindexed(record.c.cell_id).in_(place.cells(changed=True)))
    )


def _rest_of_hour(position: Position) -> list[Any]:
    time, (since_us, id_) = record.c.created_us, position
    during = time.between(since_us, (since_us // HOUR_US + 1) * HOUR_US - 1)
    return [during, (time > since_us) | (record.c.id > id_)]


def _of(cells: Select[int], alike: Alike) -> Any:
    cells = cells.where(cell.c.changed == alike.changed, cell.c.chance == alike.chance)
    cells = cells.where(cell.c.reason.not_in(SKIPS))
    return cells if alike.mode is None else cells.where(cell.c.mode == alike.mode)
