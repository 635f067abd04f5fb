"""What the search for weak spots gives."""

from typing import NamedTuple

from decision.core.request import Request
from decision.evidence.model import Figures

_ENOUGH_UNITS = 30


class Scored(NamedTuple):
    """A call that the candidate won (1), lost (-1), or that made no difference (0)."""

    request: Request
    unit: str
    score: float


class WeakSpot(Figures):
    """`when` is a condition in the rule language. The counts are of the cases that it matches."""

    when: str
    wins: int
    losses: int


class WeakSpots(Figures):
    """The spots, worst first, and the counts of all the cases that were searched."""

    spots: list[WeakSpot]
    cases: int
    wins: int
    losses: int
    losing_units: int

    @property
    def summary(self) -> str:
        seen = f"{self.wins:,} wins and {self.losses:,} losses"
        if self.spots:
            return f"Of {seen}, these slices lose. Each was confirmed on other cases."
        if not self.losses:
            return f"No stored case is a loss, and {self.wins:,} are wins. Labels tell which are."
        if self.losing_units < _ENOUGH_UNITS:
            return (
                f"No slice is certain among {seen}. That takes losses in about {_ENOUGH_UNITS} "
                f"units, and these are in {self.losing_units:,}: label more changes."
            )
        return f"No slice stands out among {seen}: the losses are spread evenly, or too few."
