"""Where each scenario stands, and which workers have obeyed."""

import shlex
from collections import defaultdict
from datetime import datetime

from decision.core.clock import SYSTEM_CLOCK, Clock, from_micros
from decision.core.record import Declaration
from decision.core.vocabulary import Mode
from decision.evidence.model import Figures, Gain, Judgment, Verdict
from decision.evidence.rollup import read_history
from decision.evidence.verdict import judge
from decision.rollout.audit import AuditEntry, trail
from decision.rollout.commands import GUARDRAIL
from decision.rollout.state import FLEET, Control, Serving, read_controls, serving
from decision.store import catalog
from decision.store.database import Database

_STEPS = (1, 10, 25, 50, 100)


class WorkerStatus(Figures):
    id: str
    host: str
    pid: int
    version: str
    mode: Mode
    percent: float
    seen_at: datetime
    obeyed: bool
    """Whether it has applied the latest change. On another version that means SHADOW."""


class Standing(Figures):
    """What a version is told to do, and what a person should do next."""

    mode: Mode
    percent: float
    workspaces: list[str] | None
    killed: bool
    next_step: str
    last_change: AuditEntry | None


class ScenarioStatus(Standing):
    scenario: str
    version: str
    """The one rolled out if a worker runs it, else the current one."""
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
    controls = read_controls(db)
    running = defaultdict(list)
    for worker in catalog.workers(db, scenario, now_us=clock.micros()):
        running[worker.scenario].append(worker)
    names = catalog.scenarios(db) if scenario is None else [scenario]
    return Status(
        database=db.shown_url,
        killed=_killed(controls, FLEET),
        scenarios=[_scenario_status(db, name, controls, running[name]) for name in names],
    )


def standing(
    db: Database, declared: Declaration, judgment: Judgment, controls: dict[str, Control]
) -> Standing:
    """For a caller that has a verdict already, and `read_controls(db)`."""
    name = declared.scenario
    told = serving(name, declared.mode, declared.version, controls)
    changed = name in controls or FLEET in controls
    last = next(iter(trail(db, name, limit=1)), None) if changed else None
    return Standing(
        mode=told.mode,
        percent=told.percent,
        workspaces=None if told.workspaces is None else sorted(told.workspaces),
        killed=_killed(controls, name) or _killed(controls, FLEET),
        next_step=_held_back(declared, controls, last) or _going_on(judgment, told),
        last_change=last,
    )


def _scenario_status(
    db: Database, name: str, controls: dict[str, Control], workers: list[catalog.Worker]
) -> ScenarioStatus:
    own = controls.get(name)
    served = own and own.mode is Mode.ACTIVE and any(w.version == own.version for w in workers)
    declared = catalog.current(db, name, own.version if own and served else None)
    judgment = judge(declared, read_history(db, declared))
    revision = serving(name, declared.mode, declared.version, controls).revision
    return ScenarioStatus(
        **dict(standing(db, declared, judgment, controls)),
        scenario=name,
        version=declared.version,
        verdict=judgment.verdict,
        gain=judgment.gain,
        workers=[
            WorkerStatus(
                **worker._asdict(),
                seen_at=from_micros(worker.seen_us),
                obeyed=worker.revision >= revision,
            )
            for worker in workers
        ],
    )


def _killed(controls: dict[str, Control], name: str) -> bool:
    return name in controls and controls[name].mode is Mode.OFF


def _held_back(
    declared: Declaration, controls: dict[str, Control], last: AuditEntry | None
) -> str | None:
    name = declared.scenario
    if _killed(controls, FLEET):
        return "The whole fleet is killed. When it is safe: decision resume"
    if _killed(controls, name):
        return f"It is killed. When it is safe: decision resume {shlex.quote(name)}"
    if declared.mode is Mode.OFF:
        return "It is OFF in the configuration: set it to SHADOW to gather evidence."
    if last and last.action == "rollback" and last.version in (None, declared.version):
        by = "A guardrail" if last.who == GUARDRAIL else last.who
        return (
            f"{by} rolled it back: remove the cause before another rollout. {last.reason}".strip()
        )
    return None


def _going_on(judgment: Judgment, told: Serving) -> str:
    name = shlex.quote(judgment.scenario)
    if told.mode is not Mode.ACTIVE or judgment.verdict is Verdict.INSUFFICIENT:
        return judgment.next_step
    if judgment.verdict is Verdict.FAIL:
        return f"It is served although it fails: decision rollback {name}"
    if told.workspaces is not None:
        return f"Open it to all workspaces: decision rollout {name} --percent {told.percent:g}"
    if higher := [step for step in _STEPS if step > told.percent]:
        return f"Go further: decision rollout {name} --percent {higher[0]}"
    return "It is fully rolled out. Once it has held, delete the legacy code."
