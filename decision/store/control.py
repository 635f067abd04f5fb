"""The fleet's control state, and the audit trail of its changes."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from sqlalchemy import Connection, func, select, update

from decision.core.vocabulary import Mode, stored_mode
from decision.store.db import hints
from decision.store.db.database import Database
from decision.store.db.statements import lock_scenarios, upsert
from decision.store.rows import compact
from decision.store.tables import audit, control, version

FLEET = ""
"""The scenario name of the row that speaks for all scenarios."""

_TOTAL_REVISION = select(func.sum(control.c.revision))


@dataclass(frozen=True, slots=True)
class Control:
    """A row of `decision_control`. Every change adds one to `revision`, and no row is deleted.

    OFF is a kill, SHADOW a rollback or a resume, and ACTIVE a rollout of `version` to `percent`
    of the units of `workspaces` (`None` is all). The fleet's row matters only while it is OFF.
    """

    scenario: str
    mode: Mode
    percent: float
    version: str | None
    workspaces: frozenset[str] | None
    revision: int
    changed_us: int
    expectation: Mapping[str, Any] | None
    skip_legacy: bool = False


def total_revision(db: Database) -> int:
    """Grows with every change, so a poll that finds it the same need read nothing else."""
    return int(db.column(_TOTAL_REVISION)[0] or 0)


def read_controls(db: Database) -> dict[str, Control]:
    controls = _controls(db.rows(select(control)))
    _leave_hints(db, controls.values())
    return controls


def expected_rollouts(db: Database) -> Callable[[str], str | None]:
    """From a scenario to the version that is rolled out, as far as is known without a wait."""
    if db.file is None:
        return partial(hints.read_hint, db)
    query = f"SELECT scenario, version FROM {control.name} WHERE mode = 'ACTIVE' AND percent > 0"
    return dict(hints.peek(db, query)).get


def audit_rows(db: Database, scenario: str | None, limit: int) -> list[dict[str, Any]]:
    """The latest first. A scenario's include the changes to the whole fleet."""
    query = select(audit).order_by(audit.c.id.desc()).limit(limit)
    if scenario is not None:
        query = query.where(audit.c.scenario.in_([scenario, FLEET]))
    return [row._asdict() for row in db.rows(query)]


def rollbacks_since_rollout(db: Database, scenario: str, version: str) -> list[dict[str, Any]]:
    """A version's, and those that name none. The latest first."""
    own = (audit.c.scenario == scenario) & (func.coalesce(audit.c.version, version) == version)
    rollouts = select(func.coalesce(func.max(audit.c.id), 0)).where(
        own, audit.c.mode == Mode.ACTIVE.value, audit.c.action != "resume"
    )
    query = select(audit).where(
        own, audit.c.action == "rollback", audit.c.id > rollouts.correlate(None).scalar_subquery()
    )
    return [row._asdict() for row in db.rows(query.order_by(audit.c.id.desc()))]


def attach_evidence(db: Database, audit_id: int, evidence: object) -> None:
    with db.write() as connection:
        entry = update(audit).where(audit.c.id == audit_id)
        connection.execute(entry.values(evidence=compact(evidence)))


@dataclass(frozen=True, slots=True)
class Change:
    """One transaction on the control state. `controls` is the state that it found."""

    connection: Connection
    controls: dict[str, Control]

    def active_by_configuration(self) -> set[str]:
        active = select(version.c.scenario).where(version.c.mode == Mode.ACTIVE)
        return set(self.connection.scalars(active))

    def put(self, state: Control, now_us: int) -> None:
        row = _columns(state) | {
            "revision": state.revision + 1,
            "changed_us": now_us,
            "skip_legacy": state.skip_legacy,
            "expectation": state.expectation and compact(state.expectation),
        }
        replace = row.keys() - {"scenario"}
        self.connection.execute(upsert(self.connection, control, replace=replace), row)

    def log(self, state: Control, evidence: object, **columns: object) -> dict[str, Any]:
        """Appends to the audit trail, and gives the row."""
        row = _columns(state) | columns | {"evidence": evidence and compact(evidence)}
        key: Any = self.connection.execute(audit.insert(), row).inserted_primary_key
        return row | {"id": key[0]}


@contextmanager
def changing(db: Database) -> Iterator[Change]:
    """Changes take turns across the fleet, so each sees the one before it."""
    with db.write() as connection:
        lock_scenarios(connection, [FLEET])
        yield Change(connection, _controls(connection.execute(select(control))))
        changed = _controls(connection.execute(select(control)))
    _leave_hints(db, changed.values())


def _leave_hints(db: Database, controls: Iterable[Control]) -> None:
    for one in controls:
        is_served = one.mode is Mode.ACTIVE and one.percent > 0
        hints.leave_hint(db, one.scenario, one.version if is_served else None)


def _columns(state: Control) -> dict[str, Any]:
    """What the control table and the trail both keep."""
    return {
        "scenario": state.scenario,
        "mode": state.mode.value,
        "percent": state.percent,
        "version": state.version,
        "workspaces": None if state.workspaces is None else compact(sorted(state.workspaces)),
    }


def _controls(rows: Iterable[Any]) -> dict[str, Control]:
    return {
        row.scenario: Control(
            row.scenario,
            stored_mode(row.mode),
            row.percent,
            row.version,
            None if row.workspaces is None else frozenset(json.loads(row.workspaces)),
            row.revision,
            row.changed_us,
            None if row.expectation is None else json.loads(row.expectation),
            bool(row.skip_legacy) and row.percent >= 100,
        )
        for row in rows
    }
