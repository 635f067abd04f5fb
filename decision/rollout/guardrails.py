"""Rolls a scenario back with no person. Every worker that serves it ACTIVE checks now and then.

A check reads a bounded number of the latest records and labels, all from after the rollout.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cachetools import TTLCache, cached
from sqlalchemy import Select, select

from decision.core.clock import SYSTEM_CLOCK, Clock
from decision.core.record import Declaration
from decision.core.vocabulary import FAULTS, Mode, Reason
from decision.evidence.bounds import cusum_fires, share_bounds
from decision.evidence.rollup import read_history
from decision.evidence.sums import models_of
from decision.rollout.commands import trip
from decision.rollout.expectation import Expectation, expectation_from
from decision.rollout.state import Control
from decision.store.adjustments import RETRIED_RECORD
from decision.store.database import Database
from decision.store.forks import no_fork
from decision.store.tables import cell, label, record
from decision.store.tallies import Result

SEARCHED_WINDOWS = 10
"""How many windows' worth of records are searched for those that were served."""

SHARE_ODDS_FACTOR = 2
"""The mix of traffic drifts by itself. The odds of a change may double or halve."""

_SHARE_RISK = 1e-6
_LATEST_LABELS = 2000
_RECORDS_AROUND_LABELS = 20_000

# A change with no answer counts as a win, so that complaints alone raise no alarm.
_SCORES = {Result.LOSS: -1, Result.BOTH: 0, Result.NEITHER: 0}


def enforce(
    db: Database, declared: Declaration, control: Control | None, *, clock: Clock = SYSTEM_CLOCK
) -> bool:
    """Whether this call rolled back. `control` is `None` if ACTIVE by configuration alone."""
    if not declared.policy.guardrails.enabled:
        return False
    if control and (control.mode is not Mode.ACTIVE or control.version != declared.version):
        return False
    watch = _Watch(db, declared, control)
    breach = next(filter(None, watch.checks()), None)
    return breach is not None and trip(db, declared, control, breach, clock)


@dataclass
class _Watch:
    """Each check gives the reason for a rollback, or `None`."""

    db: Database
    declared: Declaration
    control: Control | None

    def checks(self) -> Iterator[str | None]:
        for calls in self._windows():
            yield self._faults(calls)
            yield self._new_model(calls)
            yield self._share_of_changes(calls)
        yield self._labels()

    def _faults(self, calls: Sequence[Any]) -> str | None:
        limits = self.declared.policy.guardrails
        # A backlog in SHADOW says nothing about the calls that are served.
        faults = [
            call.reason
            for call in calls
            if call.reason in FAULTS and (call.mode, call.reason) != (Mode.SHADOW, Reason.SATURATED)
        ]
        if len(faults) <= limits.max_fault_rate * limits.window:
            return None
        return (
            f"Faults: {len(faults)} of the last {len(calls)} calls failed, mostly with "
            f"{max(set(faults), key=faults.count)}; the limit is "
            f"{limits.max_fault_rate * 100:g}% of {limits.window}."
        )

    def _new_model(self, calls: Sequence[Any]) -> str | None:
        known = self._expected.models
        seen = sorted({call.model for call in calls if call.model})
        if seen and not known:
            # Nothing answered before it was served, so any second model is a change.
            known = (_history(self.db, self.declared)[1] or seen)[:1]
        if new := [model for model in seen if model not in known]:
            return f"The vendor's model changed from {', '.join(known)} to {', '.join(new)}."
        return None

    def _share_of_changes(self, calls: Sequence[Any]) -> str | None:
        expected = self._expected
        limited = self.control is not None and self.control.workspaces is not None
        calls = [
            call for call in calls if not call.retried and (call.mode == Mode.ACTIVE or not limited)
        ]
        changes = sum(call.changed for call in calls)
        low, high = share_bounds(changes, len(calls), _SHARE_RISK)
        floor = _with_odds(expected.share_low, 1 / SHARE_ODDS_FACTOR)
        ceiling = _with_odds(expected.share_high, SHARE_ODDS_FACTOR)
        if expected.share is None or (floor <= high and low <= ceiling):
            return None
        return (
            f"The share of changes moved: {changes} of the last {len(calls)} calls "
            f"({changes / len(calls):.1%}) differed from the baseline, "
            f"against {expected.share:.1%} before."
        )

    def _labels(self) -> str | None:
        # The margin is on all records, and the detector looks at changes only.
        allowance = self.declared.policy.margin / (
            self._expected.share or self._expected.share_high
        )
        labelled = self._labelled_changes()
        drawn = [_SCORES.get(row.result, 1) for row in labelled if row.sampled]
        if cusum_fires(drawn, allowance):
            return _losing("changes drawn at random", drawn)
        labelled.sort(key=lambda row: row.created_us)
        # Unlabelled changes only lower the alarm, so they are read only when it would sound.
        if cusum_fires((_SCORES.get(row.result, 1) for row in labelled), allowance):
            every = self._changes_between(labelled[0].created_us, labelled[-1].created_us)
            if cusum_fires(every, allowance):
                return _losing("changes", every)
        return None

    @cached_property
    def _expected(self) -> Expectation:
        if self.control and self.control.expectation:
            seen_by_gate = Expectation.model_validate(self.control.expectation)
            if seen_by_gate.share is not None:
                return seen_by_gate
        return _history(self.db, self.declared)[0]

    def _windows(self) -> Iterator[Sequence[Any]]:
        """The latest served calls; and where a small rollout serves too few, the latest of all."""
        window = self.declared.policy.guardrails.window
        served = latest = self._latest_calls(window, window, served=False)
        if sum(call.mode == Mode.ACTIVE for call in latest) < window:
            served = self._latest_calls(window, SEARCHED_WINDOWS * window, served=True)
        yield served
        small = self.control and (self.control.percent < 100 or self.control.workspaces)
        if small and len(served) < window:
            yield latest

    def _latest_calls(self, most: int, searched: int, *, served: bool) -> Sequence[Any]:
        recent = self._records(RETRIED_RECORD.label("retried")).limit(searched).subquery()
        query = (
            select(*cell.c["mode", "reason", "changed", "model"], recent.c.retried)
            .join_from(recent, cell, cell.c.id == recent.c.cell_id)
            .where(cell.c.version == self.declared.version)
            .order_by(recent.c.created_us.desc())
        )
        if served:
            query = query.where(cell.c.mode == Mode.ACTIVE)
        return self._read(query.limit(most))

    def _labelled_changes(self) -> list[Any]:
        """In the order of their first labels."""
        given = select(label.c.id, label.c.record_id, label.c.created_us).where(
            label.c.scenario == self.declared.scenario
        )
        latest = given.order_by(label.c.id.desc()).limit(_LATEST_LABELS).subquery()
        query = (
            select(*record.c["id", "created_us", "result", "sampled"])
            .join_from(latest, record, record.c.id == latest.c.record_id)
            .join(cell, cell.c.id == record.c.cell_id)
            .where(latest.c.created_us >= self._since_us, record.c.created_us >= self._since_us)
            .where(~RETRIED_RECORD, *self._changed())
            .order_by(latest.c.id)
        )
        return list({row.id: row for row in self._read(query)}.values())

    def _changes_between(self, first_us: int, last_us: int) -> list[int]:
        records = self._records(record.c.result).where(
            record.c.created_us.between(first_us, last_us), ~RETRIED_RECORD
        )
        recent = records.limit(_RECORDS_AROUND_LABELS).subquery()
        query = (
            select(recent.c.result)
            .join_from(recent, cell, cell.c.id == recent.c.cell_id)
            .where(*self._changed())
            .order_by(recent.c.created_us)
        )
        return [_SCORES.get(result, 1) for (result,) in self._read(query)]

    def _changed(self) -> list[Any]:
        conditions = [cell.c.changed, cell.c.version == self.declared.version]
        # With no rollout to count from, what came before is known by its mode.
        return conditions if self.control else [*conditions, cell.c.mode == Mode.ACTIVE]

    def _records(self, column: Any) -> Select[Any, Any, Any]:
        return (
            select(record.c.created_us, record.c.cell_id, column)
            .where(record.c.scenario == self.declared.scenario)
            .where(record.c.created_us >= self._since_us)
            .order_by(record.c.created_us.desc())
        )

    @property
    def _since_us(self) -> int:
        return self.control.changed_us if self.control else 0

    def _read(self, query: Any) -> Sequence[Any]:
        with self.db.read() as connection:
            return connection.execute(query).all()


@cached(TTLCache(1024, 600), key=lambda db, one: (db, one.scenario, one.version), lock=no_fork)
def _history(db: Database, declared: Declaration) -> tuple[Expectation, list[str]]:
    """What to expect where no gate saw anything, and every model that has answered."""
    sums = read_history(db, declared).whole
    shadow = {kind: n for kind, n in sums.items() if kind.mode == Mode.SHADOW}
    expected = expectation_from(shadow or sums).model_copy(update={"models": models_of(shadow)})
    return expected, models_of(sums)


def _with_odds(share: float, factor: float) -> float:
    return share * factor / (1 - share + share * factor)


def _losing(what: str, scores: list[int]) -> str:
    return (
        "New labels show that it has turned worse than the baseline: the change detector fired, "
        f"with {scores.count(-1)} losses in {len(scores)} recent {what}."
    )
