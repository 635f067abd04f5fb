"""What is served to whom, why, and what comes next: the one account that everything shows."""

from collections import defaultdict
from datetime import datetime
from functools import cached_property

from decision.core.clock import SYSTEM_CLOCK, Clock, from_micros, to_micros
from decision.core.record import Declaration, candidate_of
from decision.core.settings import MAIN
from decision.core.vocabulary import Mode
from decision.evidence.model import Figures, Gain, Judgment, Verdict
from decision.evidence.scope import current_pair
from decision.evidence.verdict import judgment_of
from decision.rollout.admission import Admission, Objection
from decision.rollout.advice import OPERATOR, Action, Audience, Situation, next_percent
from decision.rollout.audit import AuditEntry, StoredMode, entry_of, trail
from decision.rollout.lineup import Lineup, share_of
from decision.rollout.ramp import Climb, RampStatus
from decision.rollout.state import Serving, is_killed, serving
from decision.rollout.stopping import GUARDRAIL
from decision.store import catalog
from decision.store.control import FLEET, Control, Rollout, read_controls, rollbacks_since_rollout
from decision.store.db.database import Database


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
    kill_file: bool
    """Whether a kill file keeps it OFF, whatever it is told."""


class Share(Figures):
    """One rollout. A unit gets the latest of those that cover it."""

    candidate: str
    version: str
    percent: float
    workspaces: list[str] | None
    skip_legacy: bool


class State(Figures):
    """What the callers in view get from one version, and what a person should do next."""

    scenario: str
    version: str
    candidate: str
    mode: Mode
    percent: float
    workspaces: list[str] | None
    trial: bool
    """Whether it is served as a trial, beside a control group."""
    killed: bool
    served: str
    """The same in words, with the reason where nothing is served."""
    warning: str | None
    """Who rolled it back, and why. It stays until the next rollout."""
    alarming: bool
    """Served although it fails, or rolled back by a guardrail."""
    next_step: str
    next_action: Action | None
    next_percent: float | None
    """The rollout that `next_step` suggests, if it suggests one."""


class ScenarioStatus(State):
    revision: int | None
    """Send it with a rollout or a resume, which is then refused if the state has changed."""
    last_change: AuditEntry | None
    verdict: Verdict
    """Over all workspaces, for those who see them all."""
    gain: Gain
    workers: list[WorkerStatus]
    rollouts: list[Share]
    """Of this version and those that run beside it, the latest first."""
    ramp: RampStatus | None
    """The scenario's, whichever version it is of."""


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
        database=db.shown_url, killed=fleet.killed, scenarios=list(map(fleet.status, versions))
    )


class Fleet:
    """The control state and the running workers, of one scenario or all, read once."""

    def __init__(
        self, db: Database, scenario: str | None = None, *, clock: Clock = SYSTEM_CLOCK
    ) -> None:
        self._db, self._clock, self.controls = db, clock, read_controls(db)
        self._workers: defaultdict[str, list[catalog.Worker]] = defaultdict(list)
        for worker in catalog.workers(db, scenario, now_us=clock.micros()):
            self._workers[worker.scenario].append(worker)
        self._versions = catalog.all_declarations(db) if scenario is None else {}
        self.killed = is_killed(FLEET, self.controls)

    def versions(self, name: str) -> list[Declaration]:
        """The one last declared first."""
        if name not in self._versions:
            self._versions[name] = catalog.declarations(self._db, name)
        return self._versions[name]

    def declared(self, name: str) -> Declaration:
        """The version last rolled out of those that a worker runs, else the current one."""
        own, running = self.controls.get(name), {one.version for one in self._workers[name]}
        versions, runs = self.versions(name), set(map(candidate_of, running))
        runs = runs or set(Lineup(versions).deployed)
        served = [one.version for one in (own.rollouts if own else ()) if one.version in runs]
        return current_pair(versions, served[0] if served else versions[0].candidate, running)

    def status(
        self, declared: Declaration, seen: Judgment | None = None, audience: Audience = OPERATOR
    ) -> ScenarioStatus:
        """`seen` is the verdict on the audience's workspace, if the caller has it already."""
        name = declared.scenario
        judgment = seen or judgment_of(self._db, declared, audience.workspace)
        whole = judgment
        if audience.sees_fleet and audience.workspace is not None:
            alone = catalog.workspaces(self._db, name) == [audience.workspace]
            whole = judgment if alone else judgment_of(self._db, declared)
        workers = self._workers[name]
        lineup = Lineup(self.versions(name))
        version = _Version(self._db, declared, lineup, self.controls, workers, self._clock)
        return version.status(whole, judgment.verdict, audience)


class _Version:
    def __init__(
        self,
        db: Database,
        declared: Declaration,
        lineup: Lineup,
        controls: dict[str, Control],
        workers: list[catalog.Worker],
        clock: Clock,
    ) -> None:
        self._db, self._declared, self._controls = db, declared, controls
        self._name, self._lineup, self._clock = declared.scenario, lineup, clock
        self._control = controls.get(self._name, Control(self._name))
        self._beside = lineup.beside(db, declared, workers)
        self._role = self._beside[declared.candidate].candidate_name
        self._rollouts = [one for one in lineup.rollouts(controls) if one.version in self._beside]
        self._told = serving(self._name, declared.mode, declared.version, controls)
        self._fleet_killed = is_killed(FLEET, controls)
        self._killed = self._fleet_killed or is_killed(self._name, controls)
        off = {one.version for one in lineup.known if one.mode is Mode.OFF}
        # A process reports each of its candidates. One that lacks this one is shown by its main.
        mains = {one.candidate for one in lineup.known if one.candidate_name == MAIN}
        shown = mains.difference(self._beside) | {declared.candidate}
        workers = [one for one in workers if candidate_of(one.version) in shown]
        self._workers = [self._worker(one, one.version in off) for one in workers]
        self._running = {candidate_of(one.version) for one in workers if one.version not in off}
        self._own = [
            one for one in self._workers if candidate_of(one.version) == declared.candidate
        ]

    def status(self, judgment: Judgment, in_view: Verdict, audience: Audience) -> ScenarioStatus:
        rollback = self._rollback() if audience.sees_fleet else None
        climb = self._climb(judgment) if audience.sees_fleet else None
        ramp = climb.status() if climb else None
        step = self._situation(judgment, rollback, climb, ramp, audience).step_for(audience)
        overall = f"Over all workspaces it is {judgment.verdict}. "
        got, served = self._served(audience)
        failing = self._told.mode is Mode.ACTIVE and judgment.verdict is Verdict.FAIL
        changed = audience.sees_fleet and self._told.revision
        return ScenarioStatus(
            scenario=self._name,
            version=self._declared.version,
            candidate=self._role,
            mode=got.mode,
            percent=got.percent,
            workspaces=sorted(got.workspaces) if got.workspaces else None,
            trial=got.mode is Mode.ACTIVE and self._told.trial,
            killed=self._killed,
            served=served,
            warning=rollback and _warning(rollback),
            alarming=(failing and (audience.sees_fleet or got.mode is Mode.ACTIVE))
            or (rollback is not None and rollback.who == GUARDRAIL),
            next_step=("" if in_view is judgment.verdict else overall) + step.sentence,
            next_action=step.action,
            next_percent=step.percent,
            revision=self._told.revision if audience.sees_fleet else None,
            last_change=trail(self._db, self._name, limit=1)[0] if changed else None,
            verdict=judgment.verdict,
            gain=judgment.gain,
            workers=self._workers if audience.sees_fleet else [],
            rollouts=list(map(self._share, self._rollouts)) if audience.sees_fleet else [],
            ramp=ramp,
        )

    def _share(self, rollout: Rollout) -> Share:
        return Share(
            candidate=self._beside[rollout.version].candidate_name,
            version=rollout.version,
            percent=rollout.percent,
            workspaces=sorted(rollout.workspaces) if rollout.workspaces else None,
            skip_legacy=rollout.skip_legacy,
        )

    def _climb(self, judgment: Judgment) -> Climb | None:
        if (ramp := self._control.ramp) is None:
            return None
        return Climb(self._db, self._lineup, ramp, self._controls, self._clock, judgment)

    def _objection(self, judgment: Judgment) -> Objection | None:
        """To the next step up, from a champion that it would displace."""
        told, declared = self._told, self._declared
        higher = next_percent(told)
        if not (higher and self._others) or judgment.verdict is not Verdict.PASS:
            return None
        wanted = Rollout(declared.candidate, higher, told.workspaces)
        parts = (self._lineup, declared, wanted, self._controls, self._clock, judgment)
        return Admission(self._db, *parts).objection(self._controls)

    @property
    def _others(self) -> list[Rollout]:
        return [one for one in self._rollouts if one.version != self._declared.candidate]

    def _worker(self, worker: catalog.Worker, off_in_configuration: bool) -> WorkerStatus:
        obeyed = worker.revision >= self._told.revision
        turned_off = self._killed or off_in_configuration
        return WorkerStatus(
            **worker._asdict(),
            seen_at=from_micros(worker.seen_us),
            obeyed=obeyed,
            # Nothing else turns a worker OFF that knows the latest change.
            kill_file=worker.mode == Mode.OFF and obeyed and not turned_off,
        )

    @cached_property
    def _kill_files(self) -> int:
        return sum(one.kill_file for one in self._own)

    @property
    def _replaced(self) -> bool:
        return bool(self._running) and not self._own

    def _situation(
        self,
        judgment: Judgment,
        rollback: AuditEntry | None,
        climb: Climb | None,
        ramp: RampStatus | None,
        audience: Audience,
    ) -> Situation:
        latest = self._share(self._rollouts[0]) if self._others else None
        overtaken = latest and self._told.mode is Mode.ACTIVE and latest.candidate != self._role
        own_ramp = ramp and ramp.version == self._declared.candidate
        objection = None
        if audience.sees_fleet and not overtaken:
            objection = climb.objection if climb and own_ramp else self._objection(judgment)
        return Situation(
            judgment=judgment,
            candidate=self._role if self._role != MAIN or self._others else None,
            successor=latest.candidate if latest and overtaken else None,
            others_served=bool(self._others),
            objection=objection,
            ramp=ramp.waiting if ramp and own_ramp else None,
            told=self._told,
            fleet_killed=self._fleet_killed,
            killed=self._killed,
            off_in_configuration=self._declared.mode is Mode.OFF,
            kill_files=self._kill_files > 0,
            replaced=self._replaced,
            rolled_back=rollback is not None,
            ambiguous=self._declared.candidate not in self._lineup.deployed
            or len(self._running) > 1,
            captures=self._declared.policy.capture is not None,
        )

    def _served(self, audience: Audience) -> tuple[Serving, str]:
        """What the audience's workspace gets, which is not always what the fleet was told."""
        told, nothing = self._told, "Nothing is served or recorded"
        if told.mode is Mode.OFF:
            why = "it is killed" if self._killed else "it is OFF in the configuration"
            return told, f"{nothing}: {'the whole fleet is killed' if self._fleet_killed else why}."
        if self._own and self._kill_files == len(self._own):
            return Serving(Mode.OFF), f"{nothing}: the kill file is present on every worker."
        got, sentence = self._told_in(audience)
        if self._kill_files and audience.sees_fleet:
            sentence += f" The kill file keeps {self._kill_files} of {len(self._own)} workers OFF."
        return got, sentence

    def _told_in(self, audience: Audience) -> tuple[Serving, str]:
        told, shadow = self._told, Serving(Mode.SHADOW)
        left_out = told.workspaces and audience.workspace not in {None, *told.workspaces}
        if told.mode is Mode.SHADOW or (left_out and not audience.sees_fleet):
            sentence = "Callers get the baseline. The new logic runs beside it."
            if self._replaced:
                sentence = "This version is not served: no worker runs it."
            own = self._control
            if self._others:
                sentence = "This version is not served."
                if audience.sees_fleet:
                    sentence += f" {self._lineup.describe(self._rollouts)}"
            elif audience.sees_fleet and own.mode is Mode.ACTIVE:
                sentence += f" The rollout to {own.percent:g}% is of version {own.version}."
            return shadow, sentence
        if not audience.sees_fleet:
            told = Serving(Mode.ACTIVE, told.percent)
        share = share_of(told.percent, told.workspaces)
        if self._replaced:
            return shadow, f"This version is rolled out to {share}, but no worker runs it."
        if left_out:
            return shadow, f"It is not served here. It is served to {share}."
        skipped = " The legacy function runs only as the fallback, and in 1% of calls."
        sentence = f"It is served to {share}."
        if self._told.trial:
            sentence = f"It is on trial: served to {share}, with as many in a control group."
        if self._others and audience.sees_fleet:
            sentence = self._lineup.describe(self._rollouts)
        return told, sentence + skipped * self._told.skip_legacy

    def _rollback(self) -> AuditEntry | None:
        """This version's, since its last rollout. A person's does not hide a guardrail's."""
        if not self._told.revision or self._told.mode is Mode.ACTIVE:
            return None
        declared = self._declared
        rows = rollbacks_since_rollout(self._db, self._name, declared.candidate)
        entries = [
            entry
            for entry in map(entry_of, rows)
            # One that names no version was of those that existed then.
            if entry.version or to_micros(entry.at) >= declared.first_declared_us
        ]
        return min(entries, key=lambda entry: entry.who != GUARDRAIL, default=None)


def _warning(rollback: AuditEntry) -> str:
    by = "A guardrail" if rollback.who == GUARDRAIL else rollback.who
    reason = f": {rollback.reason}" if rollback.reason else "."
    return f"{by} rolled it back on {rollback.at:%Y-%m-%d at %H:%M} UTC{reason}"
