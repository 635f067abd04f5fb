"""Reads a bounded number of the latest records and labels, for the guardrails."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import Select, Subquery, case, func, select

from decision.core.call import call_id
from decision.core.record import Declaration
from decision.core.settings import MAIN
from decision.core.vocabulary import SKIPS, Mode
from decision.store import catalog
from decision.store.control import Rollout
from decision.store.db.database import Database
from decision.store.db.statements import chunks, unindexed
from decision.store.read.calls import ids_of_calls
from decision.store.read.counts import HAS_BASELINE, counting_cells
from decision.store.tables import RETRIED_RECORD, cell, count, label, record
from decision.store.tallies import CALLS, result_of

_LATEST_LABELS = 2000
_RECORDS_AROUND_LABELS = 20_000
_SEARCHED_SAMPLES = 5
_CALL = cell.c["mode", "reason", "changed", "model", "baseline", "effective", "workspace"]
_SCORED = ("result", "baseline", "effective", "label", "stake")
_OWN = (RETRIED_RECORD.label("retried"), record.c.unit_key, record.c.subject)


class Call(NamedTuple):
    """A plain tuple, since a row's columns are slow to read by name. The answers are bands."""

    mode: str
    reason: str
    changed: bool
    model: str | None
    baseline: str
    effective: str
    workspace: str
    retried: bool
    created_us: int
    unit_key: int | None
    subject: str | None


class Swap(NamedTuple):
    """A labelled change, with a champion's answer for its baseline."""

    created_us: int
    result: str
    baseline: str
    effective: str
    label: str
    stake: float | None
    stake_band: float | None


def calls_before(
    db: Database,
    declared: Declaration,
    workspaces: Collection[str] | None,
    since_us: int,
    until_us: int,
    most: int,
) -> list[Call]:
    """The version's latest calls in a time range, the latest first, without retries."""
    records = Recent(db, declared, None).records(_SEARCHED_SAMPLES * most, *_OWN)
    records = records.where(record.c.created_us >= since_us, record.c.created_us < until_us)
    query = _calls(records, declared).where(HAS_BASELINE)
    if workspaces is not None:
        query = query.where(cell.c.workspace.in_(sorted(workspaces)))
    return [call for call in map(Call._make, db.rows(query.limit(most))) if not call.retried]


def changes_by_hour(
    db: Database, declared: Declaration, workspaces: Collection[str] | None, before_hour: int
) -> list[tuple[int, int]]:
    """Records and changes in each hour that had any, in order."""
    cells = counting_cells(declared.scenario, workspace=workspaces, version=declared.version)
    query = (
        select(func.sum(count.c.n), func.sum(case((cell.c.changed, count.c.n), else_=0)))
        .join_from(count, cell, cell.c.id == count.c.cell_id)
        .where(cells.whereclause, cell.c.reason.not_in(SKIPS))  # type: ignore[arg-type]
        .where(count.c.tally == CALLS, count.c.hour < before_hour, HAS_BASELINE)
        .group_by(count.c.hour)
        .order_by(count.c.hour)
    )
    return [(int(calls), int(changes)) for calls, changes in db.rows(query)]


def _calls(records: Select[Any], declared: Declaration) -> Select[Any]:
    recent = records.subquery()
    return (
        select(*_CALL, *recent.c["retried", "created_us", "unit_key", "subject"])
        .join_from(recent, cell, cell.c.id == recent.c.cell_id)
        .where(cell.c.version == declared.version)
        .order_by(recent.c.created_us.desc())
    )


@dataclass
class Recent:
    """What a version has done since its rollout. `rollout` is `None` if there was none."""

    db: Database
    declared: Declaration
    rollout: Rollout | None

    def calls(self, most: int, searched: int, *, served: bool) -> Sequence[Call]:
        query = _calls(self.records(searched, *_OWN), self.declared)
        if served:
            query = query.where(cell.c.mode == Mode.ACTIVE)
        return list(map(Call._make, self.db.rows(query.limit(most))))

    def compared_calls(self, most: int) -> Sequence[Call]:
        """Those of which the legacy function was not skipped."""
        cells = select(cell.c.id).where(cell.c.scenario == self.declared.scenario, HAS_BASELINE)
        records = self.records(most, *_OWN).where(unindexed(record.c.cell_id).in_(cells))
        return list(map(Call._make, self.db.rows(_calls(records, self.declared).limit(most))))

    def labelled_changes(self) -> list[Any]:
        """In the order of their first labels."""
        latest = self._latest_labels
        is_new = latest.c.created_us >= self._since_us
        changes = (
            select(*record.c["id", "created_us", "sampled", *_SCORED], cell.c.stake_band)
            .join_from(record, cell, cell.c.id == record.c.cell_id)
            .where(record.c.created_us >= self._since_us, ~RETRIED_RECORD)
            .where(*self._changed())
        )
        if self._candidates == 1:
            own = changes.join(latest, record.c.id == latest.c.record_id).order_by(latest.c.id)
            return list({row.id: row for row in self.db.rows(own.where(is_new))}.values())
        ids = self._labelled_calls
        found = {
            row.id: row
            for some in chunks(ids)
            for row in self.db.rows(changes.where(record.c.id.in_(some)))
        }
        return [found[id_] for id_ in ids if id_ in found]

    def labelled_against(self, version: str) -> list[Swap]:
        """The calls that the other version answered otherwise, in the order of their labels."""
        own, ids = self.declared.version, self._labelled_calls
        query = (
            select(*record.c["id", "version", "created_us", *_SCORED], cell.c.stake_band)
            .join_from(record, cell, cell.c.id == record.c.cell_id)
            .where(unindexed(record.c.version).in_([own, version]), record.c.label.is_not(None))
            .where(unindexed(record.c.created_us) >= self._since_us, ~RETRIED_RECORD, HAS_BASELINE)
        )
        rows = {
            (call_id(row.id), row.version): row
            for some in chunks(ids)
            for row in self.db.rows(query.where(record.c.id.in_(some)))
        }
        swaps = []
        for call in dict.fromkeys(map(call_id, ids)):
            ours, theirs = rows.get((call, own)), rows.get((call, version))
            if ours and theirs and ours.effective != theirs.effective:
                codes = (theirs.effective, ours.effective, ours.label)
                result = result_of(self.declared.question, *codes)
                stake = (ours.stake, ours.stake_band or theirs.stake_band)
                swaps.append(Swap(ours.created_us, result, *codes, *stake))
        return swaps

    def changes_between(self, first_us: int, last_us: int) -> Sequence[Any]:
        records = self.records(_RECORDS_AROUND_LABELS, *record.c[_SCORED]).where(
            record.c.created_us.between(first_us, last_us), ~RETRIED_RECORD
        )
        recent = records.subquery()
        query = (
            select(*recent.c[_SCORED], cell.c.stake_band)
            .join_from(recent, cell, cell.c.id == recent.c.cell_id)
            .where(*self._changed())
            .order_by(recent.c.created_us)
        )
        return self.db.rows(query)

    def _changed(self) -> list[Any]:
        conditions = [cell.c.changed, cell.c.version == self.declared.version]
        # With no rollout to count from, what came before is known by its mode.
        return conditions if self.rollout else [*conditions, cell.c.mode == Mode.ACTIVE]

    def records(self, calls: int, *columns: Any) -> Select[Any]:
        """Those of the scenario's latest calls, whichever candidate made them."""
        return (
            select(record.c.created_us, record.c.cell_id, *columns)
            .where(record.c.scenario == self.declared.scenario)
            .where(record.c.created_us >= self._since_us)
            .order_by(record.c.created_us.desc())
            .limit(calls * self._candidates)
        )

    @cached_property
    def _latest_labels(self) -> Subquery:
        given = select(label.c.id, label.c.record_id, label.c.created_us)
        given = given.where(label.c.scenario == self.declared.scenario)
        return given.order_by(label.c.id.desc()).limit(_LATEST_LABELS).subquery()

    @cached_property
    def _labelled_calls(self) -> list[str]:
        """A label names one record of its call, which may be another candidate's."""
        latest = self._latest_labels
        new = select(latest.c.record_id).where(latest.c.created_us >= self._since_us)
        named = self.db.column(new.order_by(latest.c.id))
        return ids_of_calls(filter(None, named), self._candidates)

    @cached_property
    def _candidates(self) -> int:
        if self.declared.candidate_name == MAIN:
            return 1 + len(self.declared.challengers)
        return len(catalog.beside(self.db, self.declared))

    @property
    def _since_us(self) -> int:
        return self.rollout.since_us if self.rollout else 0
