"""Where each scenario stands, and which workers have obeyed."""

import shlex
from collections import defaultdict
from datetime import datetime

from decision.core.clock import SYSTEM_CLOCK, Clock, from_micros
from decision.core.record import Declaration
from decision.core.vocabulary import Mode
from decision.evidence.model import Figures, Gain, Judgment, Verdict
from decision.evidence.verdict import FIRST_PERCENT, judgment_of
from decision.rollout.audit import AuditEntry, StoredMode, trail
from decision.rollout.commands import GUARDRAIL
from decision.rollout.state import Serving, serving
from decision.store import catalog
from decision.store.control import FLEET, read_controls
from decision.store.db.database import Database

_STEPS = (1, FIRST_PERCENT, 25, 50, 100)


class WorkerStatus(Figures):
    id: str
    host: str
    pid: int
    version: str
    mode: StoredMode
    percent: float
    seen_at: datetime
    obeyed: bool
    """Whether it has applied the latest change. On another version that means SHADOW."""


class ScenarioStatus(Figures):
    """What a version is told to do, and what a person should do next."""

    scenario: str
    version: str
    mode: Mode
    percent: float
    workspaces: list[str] | None
    killed: bool
    next_step: str
    next_percent: float | None
    """The rollout that `next_step` suggests, if it suggests one."""
    last_change: AuditEntry | None
    verdict: Verdict
    gain: Gain
    workers: list[WorkerStatus]


class Status(Figures):
    database: str
    killed: bool
    """Whether the whole fleet is."""
    scenarios: list[ScenarioStatus]


def status(db: Database, scenario: str | None = None, *, clock: Clock = SYSTEM_CLOCK) -> Status:
    """One scenario, or all. Verdicts are over all workspaces."""
    fleet = Fleet(db, scenario, clock=clock)
    versions = map(fleet.declared, catalog.scenarios(db) if scenario is None else [scenario])
    return Status(
        database=db.shown_url,
        killed=fleet.killed,
        scenarios=[fleet.status(one, judgment_of(db, one)) for one in versions],
    )


class Fleet:
    """The control state and the running workers, of one scenario or all, read once."""

    def __init__(
        self, db: Database, scenario: str | None = None, *, clock: Clock = SYSTEM_CLOCK
    ) -> None:
        self._db, self._controls = db, read_controls(db)
        self._workers: defaultdict[str, list[catalog.Worker]] = defaultdict(list)
        for worker in catalog.workers(db, scenario, now_us=clock.micros()):
            self._workers[worker.scenario].append(worker)
        self.killed = self._is_killed(FLEET)

    def declared(self, name: str) -> Declaration:
        """The version that is rolled out if a worker runs it, else the current one."""
        own, running = self._controls.get(name), {one.version for one in self._workers[name]}
        served = own.version if own and own.mode is Mode.ACTIVE else None
        return catalog.current(self._db, name, served if served in running else None)

    def status(self, declared: Declaration, judgment: Judgment) -> ScenarioStatus:
        name = declared.scenario
        told = serving(name, declared.mode, declared.version, self._controls)
        last = next(iter(trail(self._db, name, limit=1)), None) if told.revision else None
        obstacle = self._obstacle(declared, last)
        next_step, next_percent = (obstacle, None) if obstacle else _going_on(judgment, told)
        return ScenarioStatus(
            scenario=name,
            version=declared.version,
            mode=told.mode,
            percent=told.percent,
            workspaces=None if told.workspaces is None else sorted(told.workspaces),
            killed=self.killed or self._is_killed(name),
            next_step=next_step,
            next_percent=next_percent,
            last_change=last,
            verdict=judgment.verdict,
            gain=judgment.gain,
            workers=[
                WorkerStatus(
                    **worker._asdict(),
                    seen_at=from_micros(worker.seen_us),
                    obeyed=worker.revision >= told.revision,
                )
                for worker in self._workers[name]
            ],
        )

    def _is_killed(self, name: str) -> bool:
        return name in self._controls and self._controls[name].mode is Mode.OFF

    def _obstacle(self, declared: Declaration, last: AuditEntry | None) -> str | None:
        if self.killed:
            return "The whole fleet is killed. When it is safe: decision resume"
        if self._is_killed(declared.scenario):
            return (
                f"It is killed. When it is safe: decision resume {shlex.quote(declared.scenario)}"
            )
        if declared.mode is Mode.OFF:
            return "It is OFF in the configuration: set it to SHADOW to gather evidence."
        if last and last.action == "rollback" and last.version in (None, declared.version):
            by = "A guardrail" if last.who == GUARDRAIL else last.who
            advice = f"{by} rolled it back: remove the cause before another rollout."
            return f"{advice} {last.reason}".strip()
        return None


def _going_on(judgment: Judgment, told: Serving) -> tuple[str, float | None]:
    name, passed = shlex.quote(judgment.scenario), judgment.verdict is Verdict.PASS
    if told.mode is not Mode.ACTIVE or judgment.verdict is Verdict.INSUFFICIENT:
        return judgment.next_step, FIRST_PERCENT if passed else None
    if not passed:
        return f"It is served although it fails: decision rollback {name}", None
    if told.workspaces is not None:
        step = min(told.percent, FIRST_PERCENT)
        return f"Open it to all workspaces: decision rollout {name} --percent {step:g}", step
    if higher := [step for step in _STEPS if step > told.percent]:
        return f"Go further: decision rollout {name} --percent {higher[0]}", higher[0]
    return "It is fully rolled out. Once it has held, delete the legacy code.", None
