"""What the search for weak spots gives."""

from typing import NamedTuple

from decision.core.request import Request
from decision.evidence.model import Figures

_ENOUGH_UNITS = 30


class Scored(NamedTuple):
    """A call that the candidate won (1), lost (-1), or that made no difference (0).

    Under costs, the score is the cost that it saved.
    """

    request: Request
    unit: str
    score: float


class WeakSpot(Figures):
    """`when` is a condition in the rule language. The counts are of the cases that it matches.

    `cost` is what the candidate added in them, if the policy has costs.
    """

    when: str
    wins: int
    losses: int
    cost: float | None = None


class WeakSpots(Figures):
    """The spots, worst first, and the counts of all the cases that were searched."""

    spots: list[WeakSpot]
    cases: int
    wins: int
    losses: int
    losing_units: int
    is_cut: bool

    @property
    def listed(self) -> list[dict[str, object]]:
        """As JSON has them."""
        return [spot.model_dump(exclude_none=True) for spot in self.spots]

    @property
    def summary(self) -> str:
        seen = f"{'the last ' * self.is_cut}{self.wins:,} wins and {self.losses:,} losses"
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
