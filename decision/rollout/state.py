"""What the fleet's control state means for one process."""

from collections.abc import Mapping
from dataclasses import dataclass

from decision.core.vocabulary import Mode
from decision.store.control import FLEET, Control


@dataclass(frozen=True, slots=True)
class Serving:
    """What a process does with a scenario's calls. In ACTIVE, the units left out get SHADOW.

    `revision` is the sum of the scenario's and the fleet's revisions that it follows from. Where
    several versions cover a unit, that of the lowest `rank`, the latest rollout, serves it.
    """

    mode: Mode
    percent: float = 0.0
    workspaces: frozenset[str] | None = None
    revision: int = 0
    skip_legacy: bool = False
    rank: int = 0
    trial: bool = False


def revision_of(scenario: str, controls: Mapping[str, Control]) -> int:
    """Grows with every change to the scenario or to the fleet."""
    return sum(controls[name].revision for name in {scenario, FLEET} if name in controls)


def is_killed(name: str, controls: Mapping[str, Control]) -> bool:
    """Whether this scenario, or `FLEET`, has a kill of its own."""
    return name in controls and controls[name].mode is Mode.OFF


def serving(
    scenario: str, configured: Mode, version: str, controls: Mapping[str, Control]
) -> Serving:
    """OFF in the configuration beats a kill, which beats a rollout, which beats any other mode."""
    own, fleet = controls.get(scenario), controls.get(FLEET)
    rows = [row for row in (own, fleet) if row is not None]
    revision = revision_of(scenario, controls)
    if configured is Mode.OFF or any(row.mode is Mode.OFF for row in rows):
        return Serving(Mode.OFF, revision=revision)
    if own is None and configured is Mode.ACTIVE:
        return Serving(Mode.ACTIVE, 100.0, revision=revision)
    if own and (one := own.rollout_of(version)):
        rank = own.rollouts.index(one)
        return Serving(
            Mode.ACTIVE, one.percent, one.workspaces, revision, one.skip_legacy, rank, one.trial
        )
    return Serving(Mode.SHADOW, revision=revision)
