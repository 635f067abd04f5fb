"""A running process's periodic work: declarations, heartbeats, guardrails and retention."""

import os
import socket
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING

from decision.core.vocabulary import Mode
from decision.runtime.logs import cause, log
from decision.runtime.serving.control import POLL_S
from decision.store import catalog
from decision.store.catalog import HEARTBEAT_S
from decision.store.db.database import read_limit_s
from decision.store.db.statements import chunks
from decision.store.write import retention
from decision.store.write.outcomes import count_outcomes

if TYPE_CHECKING:
    from decision.runtime.process.process import Process
    from decision.runtime.setup.resolved import Setup

_GUARDRAILS_S = 2
_RENEW_S = 3600
_FIRST_PURGE_S = 30
_RETRY_S = 1
# Retention may have to pass over many records that are kept.
_READ_LIMIT_S = 60


@dataclass(slots=True)
class _Chore:
    """`work` is a generator, and the other chores get a turn between its steps."""

    name: str
    work: Callable[[], Iterator[object]]
    every_s: float
    due: float
    steps: Iterator[object] | None = None


class Chores:
    def __init__(self, process: "Process") -> None:
        self._process = process
        self._setup = setup = process.setup
        now = monotonic()
        purge_s = setup.settings.retention_interval_ms / 1000
        # The first reading of the control state brings it forward.
        self._beat = _Chore("report to the store", self._heartbeat, HEARTBEAT_S, now + POLL_S)
        self._chores = [
            self._beat,
            _Chore("check guardrails", self._guardrails, _GUARDRAILS_S, now + _GUARDRAILS_S),
            _Chore("apply retention", self._retention, purge_s, now + min(purge_s, _FIRST_PURGE_S)),
            _Chore("renew declarations", self._renew, _RENEW_S, now + _RENEW_S),
        ]
        self._bell = threading.Event()
        self._beat_asked = False
        self._stopped = False

    def announce(self) -> None:
        """Has the next heartbeat go out now."""
        self._beat_asked = True
        self._bell.set()

    def stop(self) -> None:
        """Has the thread sign off and end."""
        self._stopped = True
        self._bell.set()

    def run(self) -> None:
        read_limit_s.set(_READ_LIMIT_S)
        while not self._stopped:
            self._bell.clear()
            if self._beat_asked:
                self._beat_asked, self._beat.due, self._beat.steps = False, 0, None
            for chore in self._chores:
                if chore.due <= monotonic() and not self._stopped:
                    self._step(chore)
            self._bell.wait(min(chore.due for chore in self._chores) - monotonic())
        try:
            catalog.sign_off(self._setup.db, self._process.ids.prefix)
        except Exception as error:
            log.debug("could not sign off: %s", cause(error))

    def _step(self, chore: _Chore) -> None:
        started = monotonic()
        try:
            chore.steps = chore.steps or chore.work()
            next(chore.steps)
            # As long a pause as the step took leaves the database to live traffic half the time.
            chore.due = 2 * monotonic() - started
        except StopIteration:
            chore.steps, chore.due = None, monotonic() + chore.every_s
        except Exception as error:
            chore.steps, chore.due = None, monotonic() + max(_RETRY_S, chore.every_s / 60)
            self._process.warnings.warn("chores", "cannot %s: %s", chore.name, cause(error))

    def _heartbeat(self) -> Iterator[None]:
        process, db = self._process, self._setup.db
        process.register()
        if process.follower.untried:
            return
        host, pid = socket.gethostname()[:255], os.getpid()
        now_us = self._setup.clock.micros()
        views = []
        for name, plan in self._setup.plans.copy().items():
            told = process.serving(plan)
            state = (plan.declaration.version, told.mode.value, told.percent, told.revision)
            views.append(catalog.Worker(process.ids.prefix, name, host, pid, *state, now_us))
        for part in chunks(views):
            catalog.announce(db, part)
            # Outcomes that came before their records, or from a process that has died since.
            count_outcomes(db, [view.scenario for view in part])
            yield
        db.prepare_again()

    def _guardrails(self) -> Iterator[None]:
        process, setup = self._process, self._setup
        for name, plan in setup.plans.copy().items():
            if setup.forced.mode is None and process.serving(plan).mode is Mode.ACTIVE:
                from decision.rollout import guardrails

                control = process.follower.controls.get(name)
                if guardrails.enforce(setup.db, plan.declaration, control, clock=setup.clock):
                    log.warning(
                        "%s was rolled back by a guardrail; `decision status` says why", name
                    )
                    process.follower.refresh()
                yield

    def _retention(self) -> Iterator[int]:
        self._process.register()
        self._setup.warn_of_undeclared()
        return purge_all(self._setup)

    def _renew(self) -> Iterator[None]:
        self._process.register(again=True)
        yield


def purge_all(setup: "Setup") -> Iterator[int]:
    """Applies retention to the scenarios declared here, and yields each batch's size."""
    now_us, size = setup.clock.micros(), setup.settings.retention_batch_size
    for name in list(setup.plans):
        yield from retention.purge(setup.db, name, now_us=now_us, batch_size=size)
    retention.tidy(setup.db, now_us=now_us)
    while setup.ledger.purge(size):
        yield 0
