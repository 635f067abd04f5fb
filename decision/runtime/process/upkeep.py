"""A running process's periodic jobs: heartbeats, guardrails, ramps, retention and declarations."""

import os
import socket
from collections.abc import Iterator
from time import monotonic

from decision.core.settings import MAX_CHALLENGERS
from decision.core.vocabulary import Mode
from decision.runtime.logs import cause, log
from decision.runtime.process.autopilot import LOOK_S, Autopilot
from decision.runtime.process.periodic import Job, Periodic
from decision.runtime.recording.recorder import Recorder
from decision.runtime.recording.sent import drop_overdue
from decision.runtime.serving.control import POLL_S, ControlPoller
from decision.runtime.setup.resolved import Setup
from decision.store import catalog
from decision.store.catalog import HEARTBEAT_S
from decision.store.db.database import read_limit_s
from decision.store.db.statements import chunks
from decision.store.read.vanished import worker_id
from decision.store.write import cases, retention
from decision.store.write.counts import OVERDUE_S, catch_up
from decision.store.write.outcomes import count_outcomes
from decision.store.write.trials import count_kpis

_GUARDRAILS_S = 2
_RENEW_S = 3600
_FIRST_PURGE_S = 30
# Retention may have to pass over many records that are kept.
_READ_LIMIT_S = 60


class Upkeep(Periodic):
    def __init__(self, recorder: Recorder, control: ControlPoller) -> None:
        self._setup, self._recorder, self._control = recorder.setup, recorder, control
        now, purge_s = monotonic(), recorder.setup.settings.retention_interval_ms / 1000
        # The first reading of the control state brings it forward.
        self._beat = Job("report to the store", self._heartbeat, HEARTBEAT_S, now + POLL_S)
        jobs = [
            self._beat,
            Job("check guardrails", self._guardrails, _GUARDRAILS_S, now + _GUARDRAILS_S),
            Job("count KPIs", self._count_kpis, HEARTBEAT_S, now + _GUARDRAILS_S),
            Job("drive ramps", Autopilot(self._setup, control).drive, LOOK_S, now + LOOK_S),
            Job("apply retention", self._retention, purge_s, now + min(purge_s, _FIRST_PURGE_S)),
            Job("renew declarations", self._renew, _RENEW_S, now + _RENEW_S),
        ]
        super().__init__(jobs, recorder.warnings)

    def announce(self) -> None:
        self.hurry(self._beat)

    def run(self) -> None:
        read_limit_s.set(_READ_LIMIT_S)
        super().run()
        try:
            catalog.sign_off(self._setup.db, self._worker_ids())
        except Exception as error:
            log.debug("could not sign off: %s", cause(error))

    def _worker_ids(self) -> list[str]:
        """One for each place that a candidate can have."""
        places = ["", *range(1, MAX_CHALLENGERS + 1)]
        own = worker_id(self._recorder.ids.prefix)
        return [f"{place}{own}" for place in places]

    def _heartbeat(self) -> Iterator[None]:
        self._recorder.register()
        if self._control.untried:
            return
        db, ids = self._setup.db, self._worker_ids()
        host, pid, now_us = socket.gethostname()[:255], os.getpid(), self._setup.clock.micros()
        views, plans, versions = [], self._setup.plans.copy(), self._setup.versions
        # A process that wraps other functions, or none, may have brought newer legacy code.
        versions.look_up(plans.values())
        for name, plan in plans.items():
            servings = self._control.servings(plan)
            for me, one, told in zip(ids, plan.candidates, servings, strict=False):
                version = versions.stored(one.declaration).version
                state = (version, told.mode.value, told.percent, told.revision)
                views.append(catalog.Worker(me, name, host, pid, *state, now_us))
        for part in chunks(views):
            catalog.announce(db, part)
            # Outcomes that came before their records, or from a process that has died since.
            count_outcomes(db, [view.scenario for view in part])
            yield
        catch_up(db, OVERDUE_S)
        if all(view.mode != Mode.ACTIVE for view in views):
            db.release_reserved()
        yield from drop_overdue(self._recorder)
        db.prepare_again()

    def _guardrails(self) -> Iterator[None]:
        setup, control = self._setup, self._control
        for name, plan in setup.plans.copy().items():
            for one, told in zip(plan.candidates, control.servings(plan), strict=True):
                if plan.forced.mode is None and told.mode is Mode.ACTIVE:
                    from decision.rollout.guardrails import enforce

                    declared = setup.versions.stored(one.declaration)
                    if enforce(setup.db, declared, control.controls.get(name), clock=setup.clock):
                        message = "%s was rolled back by a guardrail; `decision status` says why"
                        log.warning(message, declared.title)
                        control.refresh()
                    yield

    def _count_kpis(self) -> Iterator[None]:
        setup = self._setup
        for plan in setup.plans.copy().values():
            for one in plan.candidates:
                if (declared := setup.versions.stored(one.declaration)).policy.kpis:
                    yield from count_kpis(setup.db, declared)

    def _retention(self) -> Iterator[int]:
        self._recorder.register()
        self._setup.warn_of_undeclared()
        return purge_all(self._setup)

    def _renew(self) -> Iterator[None]:
        self._recorder.register(again=True)
        yield


def purge_all(setup: Setup) -> Iterator[int]:
    """Applies retention to the scenarios declared here, and yields each batch's size."""
    now_us, size = setup.clock.micros(), setup.settings.retention_batch_size
    # Cases expire even where their scenario is gone from the code, or no longer captures.
    for name in catalog.scenarios(setup.db):
        plan = setup.plans.get(name)
        for _ in cases.expire(setup.db, name, plan.main.policy.capture if plan else None, now_us):
            yield 0
    for name in list(setup.plans):
        yield from retention.purge(setup.db, name, now_us=now_us, batch_size=size)
    retention.tidy(setup.db, now_us=now_us)
    while setup.ledger.purge(size):
        yield 0
