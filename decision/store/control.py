"""The fleet's control state, and the audit trail of its changes."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import Connection, func, select, update

from decision.core.record import candidate_of
from decision.core.vocabulary import Mode, stored_mode
from decision.store.db import hints
from decision.store.db.database import Database
from decision.store.db.statements import lock_scenarios, upsert
from decision.store.rows import compact
from decision.store.tables import audit, control, version

FLEET = ""
"""The scenario name of the row that speaks for all scenarios."""

_TOTAL_REVISION = select(func.sum(control.c.revision))
_DOCUMENTS = ("workspaces", "expectation")


@dataclass(frozen=True, slots=True)
class Rollout:
    """`version` is served to `percent` of the units of `workspaces` (`None` is all).

    The guardrails look at the calls from `since_us` on, and compare them with `expectation`.
    """

    version: str
    percent: float
    workspaces: frozenset[str] | None = None
    since_us: int = 0
    expectation: Mapping[str, Any] | None = None
    skip_legacy: bool = False
    trial: bool = False


@dataclass(frozen=True, slots=True)
class Ramp:
    """A plan to take `version` through the percents in `steps`, of which `taken` are behind it.

    The present step began at `since_us` by the database's clock, with `calls` served until then.
    """

    version: str
    steps: Sequence[float]
    hold_seconds: float
    min_calls: int
    who: str
    workspaces: frozenset[str] | None = None
    skip_legacy: bool = False
    since_us: int = 0
    calls: int = 0
    taken: int = 0
    known: Sequence[str] = ()
    """The candidates that had been declared when it began."""


@dataclass(frozen=True, slots=True)
class Control:
    """A row of `decision_control`. Every change adds one to `revision`, and no row is deleted.

    OFF is a kill, SHADOW a rollback or a resume, and ACTIVE has `rollouts`, the latest first. A
    unit gets the first that covers it. The fleet's row matters only while it is OFF.
    """

    scenario: str
    mode: Mode = Mode.SHADOW
    revision: int = 0
    version: str | None = None
    """That of the latest rollout, even if it has ended."""
    rollouts: tuple[Rollout, ...] = ()
    ramp: Ramp | None = None

    @property
    def percent(self) -> float:
        return self.rollouts[0].percent if self.rollouts else 0.0

    @property
    def workspaces(self) -> frozenset[str] | None:
        return self.rollouts[0].workspaces if self.rollouts else None

    def rollout_of(self, version: str | None) -> Rollout | None:
        wanted = version and candidate_of(version)
        return next((one for one in self.rollouts if one.version == wanted), None)


_Part = TypeVar("_Part", Rollout, Ramp)


def total_revision(db: Database) -> int:
    """Grows with every change, so a poll that finds it the same need read nothing else."""
    return int(db.column(_TOTAL_REVISION)[0] or 0)


def read_controls(db: Database) -> dict[str, Control]:
    controls = _controls(db.rows(select(control)))
    _leave_hints(db, controls.values())
    return controls


def expected_rollouts(db: Database) -> Callable[[str], str | None]:
    """From a scenario to its served versions, with commas, as far as is known without a wait."""
    if db.file is None:
        return partial(hints.read_hint, db)
    served = f"FROM {control.name} WHERE mode = 'ACTIVE' AND percent > 0"
    # A store that 0.1.0 wrote has no `state` until this release has opened it.
    rows = hints.peek(db, f"SELECT scenario, version, state {served}") or hints.peek(
        db, f"SELECT scenario, version, NULL {served}"
    )
    expected = {}
    for name, champion, state in rows:
        listed = [one["version"] for one in json.loads(state or "{}").get("rollouts", ())]
        expected[name] = ",".join(sorted({champion, *listed}))
    return expected.get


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
        """Release 0.1.0 reads the other columns. They hold the champion, which it goes on serving.

        It also writes them and leaves `state` alone, so that counts only at its own revision.
        """
        fleet = self.controls.get(FLEET)
        document = {
            "revision": state.revision + 1,
            "fleet_revision": fleet.revision if fleet else 0,
            "version": state.version,
            "rollouts": list(map(_plain, state.rollouts)),
            "ramp": state.ramp and _plain(state.ramp),
        }
        champion = state.rollouts[-1] if state.rollouts else None
        row = _columns(state, champion.version if champion else state.version) | {
            "revision": state.revision + 1,
            "changed_us": now_us,
            "expectation": champion and champion.expectation and compact(champion.expectation),
            "state": compact(document),
        }
        replace = row.keys() - {"scenario"}
        self.connection.execute(upsert(self.connection, control, replace=replace), row)

    def log(
        self, state: Control, version: str | None, evidence: object, **columns: object
    ) -> dict[str, Any]:
        """Appends to the audit trail what `version` is left with, and gives the row."""
        row = _columns(state, version) | columns | {"evidence": evidence and compact(evidence)}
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
        served = ",".join(rollout.version for rollout in one.rollouts)
        hints.leave_hint(db, one.scenario, served or None)


def _columns(state: Control, version: str | None) -> dict[str, Any]:
    """What the control table and the trail both keep."""
    own = state.rollout_of(version)
    return {
        "scenario": state.scenario,
        "mode": (Mode.SHADOW if state.mode is Mode.ACTIVE and not own else state.mode).value,
        "percent": own.percent if own else 0.0,
        "version": version,
        "workspaces": compact(sorted(own.workspaces)) if own and own.workspaces else None,
    }


def _controls(rows: Iterable[Any]) -> dict[str, Control]:
    named = {row.scenario: row for row in rows}
    fleet_revision = named[FLEET].revision if FLEET in named else 0
    return {name: _control(row, fleet_revision) for name, row in named.items()}


def _control(row: Any, fleet_revision: int) -> Control:
    mode, state = stored_mode(row.mode), json.loads(row.state or "{}")
    if state.get("revision") != row.revision:
        documents = {key: json.loads(getattr(row, key) or "null") for key in _DOCUMENTS}
        only = {"version": row.version, "percent": row.percent, "since_us": row.changed_us}
        state = {"version": row.version, "rollouts": [only | documents] if row.percent > 0 else []}
    rollouts = [_part(Rollout, one) for one in state["rollouts"] if mode is Mode.ACTIVE]
    # A kill of the fleet ends every ramp, and writes no row but its own.
    ramp = state["ramp"] if state.get("fleet_revision") == fleet_revision else None
    return Control(
        row.scenario,
        mode,
        row.revision,
        state["version"],
        tuple(rollouts),
        ramp and _part(Ramp, ramp),
    )


def _plain(part: Rollout | Ramp) -> dict[str, Any]:
    return asdict(part) | {"workspaces": part.workspaces and sorted(part.workspaces)}


def _part(kind: type[_Part], stored: Mapping[str, Any]) -> _Part:
    known = {field.name: stored[field.name] for field in fields(kind) if field.name in stored}
    known["workspaces"] = stored["workspaces"] and frozenset(stored["workspaces"])
    return kind(**known)
