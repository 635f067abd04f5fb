"""Follows the fleet's control state and the kill file, so that calls read only memory."""

from collections.abc import Callable
from functools import partial
from os.path import exists

from decision.core import gil, threads
from decision.core.vocabulary import Mode
from decision.rollout.state import Serving, serving
from decision.runtime.logs import Warnings, cause, log
from decision.runtime.setup.plan import Candidate, Plan
from decision.runtime.setup.resolved import Setup
from decision.runtime.threads.waiting import Pending
from decision.store.control import Control, expected_rollouts, read_controls, total_revision

POLL_S = 0.5
STALE_S = 60


class ControlPoller:
    """`changed` is called, on any thread, whenever `servings` may have another answer."""

    def __init__(self, setup: Setup, warnings: Warnings, changed: Callable[[], None]) -> None:
        self._db, self._kill_file, self._now = setup.db, setup.kill_file, setup.clock.time
        self._warnings, self._changed = warnings, changed
        self._lock = threads.Lock()
        self._first_callers: list[Pending] | None = []
        self._plans, self._versions = setup.plans, setup.versions
        self._names = setup.versions.names
        self._cold, self._warm_up = setup.cold, setup.warm_up
        self._warming: dict[tuple[str, str], threads.Event] = {}
        self._revision = -1
        self._read_at: float | None = None
        self.has_kill_file = setup.kill_file is not None and exists(setup.kill_file)
        self._was_fresh = False
        self._stopping = threads.Event()
        self.controls: dict[str, Control] = {}
        self.expects = expected_rollouts(self._db)
        """The version that a scenario's first calls do well to wait for. Other calls never wait."""

    def stop(self) -> None:
        self._stopping.set()

    @property
    def untried(self) -> bool:
        """True until the first read has worked or failed."""
        return self._first_callers is not None

    def is_fresh(self) -> bool:
        return self._read_at is not None and abs(self._now() - self._read_at) <= STALE_S

    def is_ready(self) -> bool:
        """Whether it can serve what is rolled out, as far as that will ever be so."""
        return self.is_fresh() and all(done.is_set() for done in self._start_warming())

    def servings(self, plan: Plan) -> list[Serving]:
        """For each of its candidates."""
        return [self._serving(plan, one) for one in plan.candidates]

    def _serving(self, plan: Plan, candidate: Candidate, *, if_warm: bool = False) -> Serving:
        declared = self._versions.stored(own := candidate.declaration)
        if plan.forced.mode is not None:
            return serving(declared.scenario, declared.mode, declared.version, {})
        told = serving(declared.scenario, declared.mode, declared.version, self.controls)
        if self.has_kill_file:
            return Serving(Mode.OFF, revision=told.revision)
        is_cold = not if_warm and (own.scenario, own.version) in self._cold
        if told.mode is Mode.ACTIVE and (is_cold or not self.is_fresh()):
            return Serving(Mode.SHADOW, revision=told.revision)
        return told

    def _start_warming(self) -> list[threads.Event]:
        """A model that is rolled out loads on a thread of its own: a kill must not wait for it."""
        for plan in self._plans.copy().values() if self._cold else ():
            for one in plan.candidates:
                key = (one.declaration.scenario, one.declaration.version)
                if (
                    key in self._cold
                    and self._serving(plan, one, if_warm=True).mode is Mode.ACTIVE
                    and self._warming.setdefault(key, done := threads.Event()) is done
                ):
                    threads.Thread("loader", partial(self._load, one, done))
        return [*self._warming.values()]

    def _load(self, candidate: Candidate, done: threads.Event) -> None:
        try:
            self._warm_up(candidate)
            self._changed()
        except Exception as error:
            log.error("%s is not served here: %s", candidate.declaration.title, cause(error))
        finally:
            done.set()

    def first_read(self, deadline: float) -> Pending:
        """Delivered once the first read has worked or failed."""
        pending = Pending(deadline)
        with self._lock:
            if self._first_callers is None:
                pending.deliver(None)
            else:
                self._first_callers.append(pending)
        return pending

    def look_around(self) -> None:
        """The checks that must go on while the database hangs."""
        state = (self._kill_file is not None and exists(self._kill_file), self.is_fresh())
        if state != (self.has_kill_file, self._was_fresh):
            self.has_kill_file, self._was_fresh = state
            self._changed()

    def refresh(self) -> None:
        """Reads the control state now. Raises `StoreError`."""
        asked_at = self._now()
        controls = None if total_revision(self._db) == self._revision else read_controls(self._db)
        self._claim_rollouts(self.controls if controls is None else controls)
        names = self._versions.names
        with self._lock:
            # A slow read must not undo one that began later.
            if self._read_at is not None and 0 < self._read_at - asked_at <= STALE_S:
                return
            changed = controls is not None or not self.is_fresh()
            changed, self._names = changed or self._names != names, names
            if controls is not None:
                self.controls = controls
                self._revision = sum(control.revision for control in controls.values())
            self._read_at = asked_at
        if changed:
            self._changed()

    def _claim_rollouts(self, controls: dict[str, Control]) -> None:
        """One that release 0.1.0 made names another hash. Asking now serves the first call too."""
        plans = [self._plans[name] for name in controls if name in self._plans]
        self._versions.look_up(
            plan
            for plan in plans
            if plan.main.narrow_version
            and plan.main.narrow_version == controls[plan.main.scenario].version
            and not self._versions.is_placed(plan.main)
        )

    def run(self) -> None:
        while not self._stopping.is_set():
            gil.be_patient(not self.untried)
            try:
                self.refresh()
                self._start_warming()
            except Exception as error:
                self._warnings.warn("control", "cannot read the control state: %s", cause(error))
            with self._lock:
                callers, self._first_callers = self._first_callers or [], None
            for pending in callers:
                pending.deliver(None)
            self._stopping.wait(POLL_S)
