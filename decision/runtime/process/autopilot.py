"""A worker's part in the ramps of its scenarios."""

from collections.abc import Iterator
from time import monotonic

from decision.core.vocabulary import Mode
from decision.runtime.serving.control import ControlPoller
from decision.runtime.setup.resolved import Setup
from decision.store import catalog

LOOK_S = 1
_IDLE_FACTOR = 5
"""All workers together spend at most one part in so many of one connection on a ramp."""
_LONGEST_PAUSE_S = 60


class Autopilot:
    def __init__(self, setup: Setup, control: ControlPoller) -> None:
        self._setup, self._control = setup, control
        self._resting: dict[str, tuple[int, float]] = {}
        """By scenario: the revision that was last looked at, and when to look at it again."""

    def drive(self) -> Iterator[None]:
        setup, controls = self._setup, self._control.controls
        for name, state in controls.items():
            plan = setup.plans.get(name)
            if not (state.ramp and plan) or plan.forced.mode or plan.main.mode is Mode.OFF:
                continue
            from decision.rollout import ramp
            from decision.rollout.lineup import Lineup

            started = monotonic()
            revision, until = self._resting.get(name, (None, 0))
            if self._control.has_kill_file:
                ramp.end(setup.db, name, controls, "A worker found its kill file.")
            elif revision != state.revision or started >= until:
                lineup = Lineup(catalog.declarations(setup.db, name))
                if ramp.Climb(setup.db, lineup, state.ramp, controls, setup.clock).advance():
                    self._control.refresh()
                took = monotonic() - started
                workers = catalog.workers(setup.db, name, now_us=setup.clock.micros())
                pause = min(took * _IDLE_FACTOR * len(workers), _LONGEST_PAUSE_S)
                self._resting[name] = state.revision, started + pause
            yield
