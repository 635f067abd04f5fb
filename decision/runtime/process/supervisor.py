"""Gives a layer one running `Process` in each process that calls it, and ends it."""

import os
from collections.abc import Callable
from importlib import import_module
from time import monotonic
from typing import TYPE_CHECKING

from decision.core import threads
from decision.core.errors import ConfigError, DecisionError
from decision.core.loading import few_collections
from decision.runtime.process import shutdown, sigterm
from decision.runtime.process.handle import Handle
from decision.runtime.setup.forced import open_layers
from decision.runtime.setup.plan import Definition
from decision.runtime.setup.resolved import Setup

if TYPE_CHECKING:
    from decision.runtime.process.process import Process
    from decision.store.db.database import Database

_LONGEST_WAIT_S = 3600


class Supervisor:
    def __init__(self, layer: object, new_setup: Callable[[], Setup]) -> None:
        self.layer, self._new_setup = layer, new_setup
        self.setup = self._set_up()
        self.closed = False
        self._handles: list[Handle] = []
        self._process: Process | None = None
        self._locks: dict[int, threads.Lockable] = {}
        self._stopping: dict[int, threads.Lockable] = {}
        open_layers.add(self)

    @few_collections()
    def _set_up(self) -> Setup:
        setup = self._new_setup()
        if setup.records:  # Now, or the first call would wait for it.
            import_module("decision.runtime.process.process")
            sigterm.prepare()
        return setup

    def add(self, definition: Definition) -> Handle:
        with self._lock():
            if definition.name in self.setup.plans:
                raise ConfigError(
                    f"the scenario {definition.name!r} is declared twice on one layer"
                )
            handle = Handle(self.setup.add(definition), self.running, self._wrapped)
            handle.off |= self.closed
            self._handles.append(handle)
        plan = handle.plan
        if self.setup.records and set(map(plan.evaluates_in, plan.candidates)) != {"thread"}:
            for lane in ("broker_lane", "child_lane"):  # Now, or the first call would wait.
                import_module(f"decision.runtime.workers.{lane}")
        if process := self.started():
            process.upkeep.announce()
        return handle

    def _wrapped(self, name: str) -> None:
        self.setup.changes.append(name)
        if process := self.started():
            process.upkeep.announce()

    def started(self) -> "Process | None":
        process = self._process
        return process if process is not None and process.pid == os.getpid() else None

    def running(self) -> "Process":
        shutdown.hold_if_terminated()
        self.setup.hooks.starting()
        if process := self.started():
            return process
        from decision.runtime.process.process import Process
        from decision.runtime.recording.recorder import Recorder

        with self._lock():
            if self.closed:
                raise DecisionError("the layer is closed")
            if (process := self.started()) is None:
                process = Process(Recorder(self.setup, lambda: self.running().recorder))
                shutdown.watch(self)  # First: it is slow once busy threads compete for the GIL.
                process.start()
                self._process = process
            return process

    def ready(self, deadline: float) -> bool:
        if self.started() or not self.setup.hooks.may_be_idle:
            return self.running().ready(deadline)
        from decision.runtime.process.process import read_control

        self.setup.hooks.starting()
        return read_control(self.setup, deadline)

    def caught_up(self, name: str) -> "Database":
        """The store, holding what this process has handed to its writer, such as labels."""
        from decision.store import catalog

        plan = self.setup.plans.get(name)
        if process := self.started():
            process.recorder.register()
            process.recorder.sync(monotonic() + 10)
        elif plan is not None:
            db, versions = self.setup.db, self.setup.versions
            # Reading alone must not make this the version last declared.
            if not versions.look_up([plan]) and (
                plan.candidates[0].provider or name not in catalog.scenarios(db)
            ):
                versions.declare([plan])
        return self.setup.db

    def flush(self, timeout: float) -> bool:
        process = self.started()
        return process is None or process.flush(monotonic() + timeout)

    def close(self, timeout: float) -> None:
        self.closed = True
        open_layers.discard(self)
        if self.started():
            self.setup.warn_of_undeclared()
        self._stop(timeout, for_good=True)

    def pause(self, timeout: float) -> None:
        """Flushes and ends the threads. The next call starts new ones, as it does after a fork."""
        self._stop(timeout, for_good=False)

    def reroute(self) -> None:
        """Has each scenario's next call ask for the running process again."""
        for handle in self._handles:
            handle.intake = None

    def rebuild(self) -> None:
        """Takes on the settings that are `Forced` now, or no longer are."""
        self._stop(shutdown.EXIT_S, for_good=True)
        self.setup = self._set_up()
        for handle in self._handles:
            handle.use(self.setup.add(handle.plan.definition))

    def _stop(self, timeout: float, *, for_good: bool) -> None:
        """Waits for a stop that is under way, since the process may end when this one returns."""
        deadline = monotonic() + timeout
        stopping = self._stopping.setdefault(os.getpid(), threads.RLock())
        if stopping.acquire(timeout=min(max(timeout, 0), _LONGEST_WAIT_S)):
            try:
                self._stop_process(deadline, for_good=for_good)
            finally:
                stopping.release()
        if for_good:
            shutdown.forget(self)

    def _stop_process(self, deadline: float, *, for_good: bool) -> None:
        with self._lock():
            process, self._process = self.started(), None
            for handle in self._handles:
                if for_good:
                    handle.off = True
                else:
                    handle.intake = None
        if process is not None:
            process.close(deadline, providers=for_good)
            process.recorder.paused = not for_good
        self.setup.close()

    def _lock(self) -> threads.Lockable:
        """One for each process, since a fork may copy a lock that is held."""
        return self._locks.setdefault(os.getpid(), threads.RLock())
