"""The fleet's control state, and what it means for one process."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, func, select

from decision.core.vocabulary import Mode
from decision.store.database import Database
from decision.store.tables import control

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


@dataclass(frozen=True, slots=True)
class Serving:
    """What a process does with a scenario's calls. In ACTIVE, the units left out get SHADOW.

    `revision` is the sum of the scenario's and the fleet's revisions that it follows from.
    """

    mode: Mode
    percent: float = 0.0
    workspaces: frozenset[str] | None = None
    revision: int = 0


def serving(
    scenario: str, configured: Mode, version: str, controls: Mapping[str, Control]
) -> Serving:
    """OFF in the configuration beats a kill, which beats a rollout, which beats any other mode."""
    own, fleet = controls.get(scenario), controls.get(FLEET)
    rows = [row for row in (own, fleet) if row is not None]
    revision = sum(row.revision for row in rows)
    if configured is Mode.OFF or any(row.mode is Mode.OFF for row in rows):
        return Serving(Mode.OFF, revision=revision)
    if own is None and configured is Mode.ACTIVE:
        return Serving(Mode.ACTIVE, 100.0, revision=revision)
    if own and own.mode is Mode.ACTIVE and own.version == version and own.percent > 0:
        return Serving(Mode.ACTIVE, own.percent, own.workspaces, revision)
    return Serving(Mode.SHADOW, revision=revision)


def total_revision(db: Database) -> int:
    """Grows with every change, so a poll that finds it the same need read nothing else."""
    with db.read() as connection:
        return int(connection.scalar(_TOTAL_REVISION) or 0)


def read_controls(db: Database) -> dict[str, Control]:
    with db.read() as connection:
        return controls_on(connection)


def controls_on(connection: Connection) -> dict[str, Control]:
    return {
        row.scenario: Control(
            row.scenario,
            Mode(row.mode),
            row.percent,
            row.version,
            None if row.workspaces is None else frozenset(json.loads(row.workspaces)),
            row.revision,
            row.changed_us,
            None if row.expectation is None else json.loads(row.expectation),
        )
        for row in connection.execute(select(control))
    }
