"""Finds where a sample is thinner than elsewhere, so that each part speaks only for itself.

A draw can only hit what exists, so early changes have had more chances than late ones. The draws
themselves show where, whoever made them.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

CLEARLY = 5.0
"""The log of a likelihood ratio that an even sample seldom reaches."""


class Drawn(NamedTuple):
    """The changes of one period, and how many of them were drawn."""

    period: int
    changes: float
    draws: float


class Cut(NamedTuple):
    """The sample is thinner after the period at `place`, by so many draws."""

    evidence: float
    place: int
    shortfall: float


def unevenness(draws: float, changes: float, all_draws: float, all_changes: float) -> float:
    """The log of how much likelier the part's draws are at a rate of its own."""
    sides = ((draws, changes), (all_draws - draws, all_changes - changes))
    return sum(d * math.log(d / c * all_changes / all_draws) for d, c in sides if d > 0 and c > 0)


def cuts(periods: Sequence[Drawn]) -> Iterator[Cut]:
    all_draws, all_changes = sum(p.draws for p in periods), sum(p.changes for p in periods)
    draws = changes = 0.0
    for place, one in enumerate(periods[:-1]):
        draws += one.draws
        changes += one.changes
        if one.draws > 0 and changes > 0:
            shortfall = draws / changes * all_changes - all_draws
            if shortfall > 0:
                yield Cut(unevenness(draws, changes, all_draws, all_changes), place, shortfall)


def last_periods(periods: Sequence[Drawn]) -> list[int]:
    """Where each stratum ends but the last, in order."""
    best = max(cuts(periods), default=None)
    if best is None or best.evidence < CLEARLY:
        return []
    early, late = periods[: best.place + 1], periods[best.place + 1 :]
    return [*last_periods(early), early[-1].period, *last_periods(late)]
