"""The difference between a trial's groups, with bounds that hold however often one looks.

A fair coin gave each unit its group, whenever it came. So a value's distance from the mean, with
the sign of its group, has half the unit's own lift as its expectation, however the values drift.
The bounds bet against the sum of these, as in the empirical Bernstein bound of Howard, Ramdas,
McAuliffe and Sekhon (2021). Values are from 0 to 1.
"""

import math
from typing import NamedTuple

# Each bet suits a lift of its own size, and has the same part of the stake.
_BETS = [0.8 / 2**halvings for halvings in range(10)]
_PRICES = [-math.log1p(-bet) - bet for bet in _BETS]


class Group(NamedTuple):
    """`n` values, with their sum and the sum of their squares."""

    n: float = 0
    total: float = 0
    squares: float = 0

    @property
    def mean(self) -> float:
        return self.total / self.n if self.n else 0.0


def lift_margin(served: Group, control: Group, risk: float) -> float:
    """How far the lift may be from the difference of the means. Each side takes `risk`."""
    if not (served.n and control.n):
        return math.inf
    both = Group(*map(sum, zip(served, control, strict=True)))
    reach = max(both.mean, 1 - both.mean)
    spread = max(both.squares - both.total * both.mean, 0) / reach**2
    return _most_by_chance(spread, risk) * reach * both.n / (2 * served.n * control.n)


def _most_by_chance(spread: float, risk: float) -> float:
    """The sum at which the stake has grown `1 / risk`-fold, by Newton's method from above."""
    needed, pairs = math.log(len(_BETS) / risk), list(zip(_BETS, _PRICES, strict=True))
    total: float = min((needed + price * spread) / bet for bet, price in pairs)
    for _ in range(4):
        stakes = [math.exp(bet * total - price * spread - needed) for bet, price in pairs]
        slope = sum(bet * stake for bet, stake in zip(_BETS, stakes, strict=True)) / sum(stakes)
        total -= math.log(sum(stakes)) / slope
    return total
