"""How a gain reads: in points of accuracy, or in cost saved."""

import math

from decision.evidence.model import Gain


def describe(gain: Gain) -> str:
    """With its unit and its bounds."""
    estimate, low, high = (
        amount(one, gain.in_cost) for one in (gain.estimate, gain.low, gain.high)
    )
    return f"{estimate} {unit(gain.in_cost)} ({low} to {high})"


def unit(in_cost: bool) -> str:
    return "per decision" if in_cost else "points"


def amount(gain: float, in_cost: bool) -> str:
    """With its sign, and without its unit."""
    return f"{'-' if gain < 0 else '+'}{cost(abs(gain))}" if in_cost else points(gain)


def points(fraction: float) -> str:
    """With its sign, and with enough digits that a small figure does not read as zero."""
    return f"{fraction * 100:+.{_decimals(fraction * 100, 1)}f}"


def cost(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else _decimals(value, 1 if value >= 10 else 2)}f}"


def about(value: float) -> str:
    """In two digits."""
    rounded = float(f"{value:.2g}")
    return f"{rounded:,.0f}" if rounded >= 10 else f"{rounded:.{_decimals(rounded, 1)}f}"


def many(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def _decimals(value: float, least: int) -> int:
    return min(6, max(least, 1 - math.floor(math.log10(abs(value))))) if value else least
