"""A worker's part in the ramps of its scenarios."""

from collections.abc import Iterator
from time import monotonic
from typing import NamedTuple

from decision.core.vocabulary import Mode
from decision.runtime.serving.control import ControlPoller
from decision.runtime.setup.resolved import Setup
from decision.store import catalog

LOOK_S = 1
_LONGEST_PAUSE_S = 300


class _Rest(NamedTuple):
    revision: int
    first_seen: float
    until: float


class Autopilot:
    def __init__(self, setup: Setup, control: ControlPoller) -> None:
        self._setup, self._control = setup, control
        self._resting: dict[str, _Rest] = {}

    def drive(self) -> Iterator[None]:
        setup, controls = self._setup, self._control.controls
        for name, state in controls.items():
            plan = setup.plans.get(name)
            if not (state.ramp and plan) or plan.forced.mode or plan.main.mode is Mode.OFF:
                continue
            from decision.rollout import ramp
            from decision.rollout.lineup import Lineup

            started = monotonic()
            rest = self._resting.get(name)
            if rest is None or rest.revision != state.revision:
                rest = _Rest(state.revision, started, 0)
            if self._control.has_kill_file:
                ramp.end(setup.db, name, controls, "A worker found its kill file.")
            elif started >= rest.until:
                lineup = Lineup(catalog.declarations(setup.db, name))
                if ramp.Climb(setup.db, lineup, state.ramp, controls, setup.clock).advance():
                    self._control.refresh()
                took = monotonic() - started
                workers = catalog.workers(setup.db, name, now_us=setup.clock.micros())
                pause = _pause_s(took, len(workers), started - rest.first_seen)
                self._resting[name] = rest._replace(until=started + pause)
            yield


def _pause_s(took_s: float, workers: int, waited_s: float) -> float:
    """A long wait takes 2% of one worker's time, and a fifth of a connection over the fleet."""
    return min(took_s * max(50, 5 * workers), waited_s / 4, _LONGEST_PAUSE_S)
