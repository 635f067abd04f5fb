"""Reads what a verdict needs beyond a version's totals: when, where and for whom."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    Select,
    String,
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

_SCENARIO, _VERSION = bindparam("scenario", type_=String), bindparam("version", type_=String)
_FIRST_US, _LAST_US = (bindparam(name, type_=BigInteger) for name in ("first_us", "last_us"))
_DURING = record.c.created_us.between(_FIRST_US, _LAST_US)
_REST_OF_HOUR = _DURING & ((record.c.created_us > _FIRST_US) | (record.c.id > bindparam("after")))

_IN_ORDER = attrgetter("created_us", "id")

_KINDS_AT_ONCE = 16
# The records of so few changes are read sooner than the draws of all the scenario's versions.
_FEW_CHANGES = 1000

# Building a statement takes longer than running it on a small scenario.
_built_once = lru_cache(maxsize=256)

Answers = tuple[str, str]


class Alike(NamedTuple):
    """Records that count alike. A `mode` of `None` stands for any."""

    changed: bool
    chance: float | None
    mode: str | None


class _Place(NamedTuple):
    """All that shapes a statement. The scenario and the version are given when it is run."""

    workspaces: tuple[str, ...] | None
    only_trial: bool
    staked: str | None

    def cells(self, find: Any = matching_cells, **wanted: object) -> Select[int]:
        wanted = {"workspace": self.workspaces, "version": _VERSION} | wanted
        cells: Select[int] = find(_SCENARIO, trial=self.only_trial or None, **wanted)
        return cells.correlate(None).where(HAS_BASELINE, *with_stake(self.staked))

    def rows_of(self, table: Any) -> list[Any]:
        own = [table.c.scenario == _SCENARIO, table.c.version == _VERSION]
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
            for row in self._rows(_hours(place, tuple(some), by_worth, apart is not None))
        ]

    def sampled_hours(self) -> set[int]:
        """The hours in which calls were sampled out."""
        cells = self._cells(counting_cells, reason=Reason.SAMPLED_OUT.value)
        return {
            hour for [hour] in self._rows(select(count.c.hour).where(count.c.cell_id.in_(cells)))
        }

    def changes_in(self, hour: int) -> list[Any]:
        """In order, without those that a retry replaced."""
        rows = self._fetch(_changes_during(self._place), **_rest_of_hour(hour * HOUR_US))
        return sorted(rows, key=_IN_ORDER)

    def neithers(self) -> list[Any]:
        """The changes at which a third answer was right. The counts say in which hours they are."""
        return self._fetch(_neithers(self._place))

    def labelled_changes(self) -> list[Any]:
        """In the order of their decisions."""
        return sorted(self._fetch(_labelled_changes(self._place)), key=_IN_ORDER)

    def unchanged_after(self, alike: Alike, position: Position) -> int:
        """To the end of that hour."""
        query = _records_after(self._place, alike)
        return int(self._rows(query, **_rest_of_hour(*position))[0][0])

    def answers_around(self, position: Position) -> tuple[Counter[Answers], Counter[Answers]]:
        """The changes up to there, and those after it, by the bands of their two answers."""
        hours, part = _answers_around(self._place)
        rows = self._rows(hours, hour=position[0] // HOUR_US)
        later = Counter({(old, new): int(n) for old, new, _, n in rows})
        later.update(
            {(old, new): n for old, new, n in self._rows(part, **_rest_of_hour(*position))}
        )
        return Counter({(old, new): int(n) for old, new, n, _ in rows}) - later, later

    def latest_draws(self, most: int | None = None, changes: float = math.inf) -> list[Any]:
        """The drawn ones of about so many `changes`, in the order in which they were drawn.

        A trial draws as it decides. Its marks are in no fair order: the served group's come first.
        """
        query = _latest_draws(self._place, most is not None, changes <= _FEW_CHANGES)
        rows = self._fetch(query, most=most)
        return [*{row.id: row for row in sorted(rows, key=attrgetter("draw", "id"))}.values()]

    def first_draw_us(self) -> int | None:
        query = _draws(self._place, label.c.created_us).order_by(label.c.id).limit(1)
        return next((time_us for [time_us] in self._rows(query)), None)

    def draws_by_workspace(self) -> Sequence[Any]:
        """Each as a workspace, its draws, and whether it was drawn from on its own."""
        return self._rows(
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
        return {name: int(n) for name, n in self._rows(query)}

    def repeated_units(self) -> Sequence[Any]:
        """Units with several labelled changes: labels, net, drawn, drawn net, and how many."""
        return self._rows(_repeated_units(self._place))

    def oldest_agreements(self, most: int) -> Sequence[Any]:
        """The baseline and the effective value of some records that count as unchanged."""
        cells = self._cells(changed=False, agreed=True)
        answers = select(record.c.baseline, record.c.effective).where(record.c.cell_id.in_(cells))
        return self._rows(answers.order_by(record.c.cell_id, record.c.created_us).limit(most))

    def _rows(self, query: Any, **values: object) -> Sequence[Any]:
        return self.db.rows(query, self._values | values)

    def _fetch(self, query: Any, **values: object) -> list[Any]:
        with self.db.read() as connection:
            return fetch(connection, query, self._values | values)

    @property
    def _values(self) -> dict[str, object]:
        return {"scenario": self.declared.scenario, "version": self.declared.version}

    def _cells(self, find: Any = matching_cells, **wanted: object) -> Select[int]:
        return self._place.cells(find, **wanted)

    @cached_property
    def _place(self) -> _Place:
        names, stake = self.workspace, stake_in(self.declared)
        listed = None if names is None else (names,) if isinstance(names, str) else tuple(names)
        return _Place(listed, self.only_trial, stake.fact if stake else None)


@_built_once
def _hours(place: _Place, kinds: tuple[Alike, ...], by_worth: bool, apart: bool) -> Any:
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


@_built_once
def _repeated_units(place: _Place) -> Select[Any]:
    figures = unit.c["labels", "net", "drawn", "drawn_net"]
    query = select(*figures, func.count()).where(*place.rows_of(unit), unit.c.labels > 1)
    return query.group_by(*figures)


def _changes(place: _Place, *columns: Any) -> Any:
    query = select(*columns).join_from(record, cell, cell.c.id == record.c.cell_id)
    return query.where(record.c.cell_id.in_(place.cells(changed=True)))


@_built_once
def _changes_during(place: _Place) -> Any:
    return _changes(place, *_CHANGE).where(~RETRIED_RECORD, _DURING)


@_built_once
def _labelled_changes(place: _Place) -> Any:
    return _changes(place, *_CHANGE, *_OWN).where(~RETRIED_RECORD, record.c.label.is_not(None))


@_built_once
def _neithers(place: _Place) -> Any:
    tallies = [LabelTally(Result.NEITHER, drawn, False).name for drawn in (False, True)]
    hours = (
        select(count.c.cell_id, (cast(count.c.hour, BigInteger) * HOUR_US).label("start_us"))
        .where(count.c.cell_id.in_(place.cells(changed=True)), count.c.tally.in_(tallies))
        .where(count.c.n > 0)
        .distinct()
        .subquery()
    )
    during = record.c.created_us.between(hours.c.start_us, hours.c.start_us + (HOUR_US - 1))
    return (
        select(*_CHANGE, *cell.c["reason", "agreed"], SEGMENTS)
        .join_from(hours, record, (record.c.cell_id == hours.c.cell_id) & during)
        .join(cell, cell.c.id == record.c.cell_id)
        .where(record.c.result == Result.NEITHER.value, ~RETRIED_RECORD)
    )


@_built_once
def _records_after(place: _Place, alike: Alike) -> Any:
    cells = record.c.cell_id.in_(_of(place.cells(), alike))
    return select(func.count()).where(cells, _REST_OF_HOUR, ~RETRIED_RECORD)


@_built_once
def _answers_around(place: _Place) -> tuple[Any, Any]:
    answers, is_later = cell.c["baseline", "effective"], count.c.hour > bindparam("hour")
    hours = (
        select(*answers, func.sum(count.c.n), func.sum(case((is_later, count.c.n), else_=0)))
        .join_from(count, cell, cell.c.id == count.c.cell_id)
        .where(count.c.cell_id.in_(place.cells(counting_cells, changed=True)))
        .where(count.c.tally == CALLS)
    )
    part = _changes(place, *answers, func.count()).where(_REST_OF_HOUR)
    return hours.group_by(*answers), part.group_by(*answers)


@_built_once
def _latest_draws(place: _Place, is_limited: bool, by_cell: bool) -> Any:
    order = record.c.created_us if place.only_trial else label.c.id
    query = _draws(place, *_CHANGE, *_OWN, order.label("draw"), by_cell=by_cell)
    return query.order_by(order.desc()).limit(bindparam("most") if is_limited else None)


def _draws(place: _Place, *columns: Any, by_cell: bool = False) -> Any:
    """Found through the scenario's labels, or else through the version's cells."""
    cells = place.cells(changed=True)
    query = (
        select(*columns)
        .join_from(label, record, record.c.id == label.c.record_id)
        .join(cell, cell.c.id == record.c.cell_id)
        .where(label.c.sampled, record.c.sampled.is_not(None), ~RETRIED_RECORD)
    )
    if by_cell:
        return query.where(record.c.cell_id.in_(cells))
    return query.where(label.c.scenario == _SCENARIO, unindexed(record.c.cell_id).in_(cells))


def _rest_of_hour(first_us: int, after: str = "") -> dict[str, object]:
    last_us = (first_us // HOUR_US + 1) * HOUR_US - 1
    return {"first_us": first_us, "last_us": last_us, "after": after}


def _of(cells: Select[int], alike: Alike) -> Any:
    cells = cells.where(cell.c.changed == alike.changed, cell.c.chance == alike.chance)
    cells = cells.where(cell.c.reason.not_in(SKIPS))
    return cells if alike.mode is None else cells.where(cell.c.mode == alike.mode)
