"""Finds slices on one half of the units, and keeps those that the other half confirms."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from hashlib import blake2b
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from decision.core.request import Request
from decision.evidence.bounds import Seen, clearly_above, upper_bound
from decision.evidence.weak_spots.model import Scored, WeakSpot
from decision.evidence.weak_spots.search import Search, Slice, rows_of
from decision.evidence.weak_spots.terms import LEAST_ROWS, Floats, Mask, Tests
from decision.providers.rule.compiler import compile_table
from decision.providers.rule.conditions import Condition

RISK = 0.03
"""That anything is reported where all is noise."""

_MOST_SEARCHED = 25_000
_MOST_SPOTS = 8

Numbers = NDArray[np.intp]


def find(calls: Sequence[Scored], in_cost: bool = False) -> list[WeakSpot]:
    """Worst first. A unit counts once, since its calls tend to go the same way."""
    requests, spots = [call.request for call in calls], []
    scores = np.array([call.score for call in calls], float)
    units = _numbered([call.unit for call in calls])
    rows = _evenly_by_unit(units)[:_MOST_SEARCHED]
    size = np.abs(scores).max(initial=0) or 1
    loses = _costs_more if in_cost else _loses_more_often
    for terms in _confirmed(
        [requests[row] for row in rows], scores[rows] / size, units[rows], loses
    ):
        when = " and ".join(term.text for term in sorted(terms, key=lambda term: bool(term.sign)))
        inside = scores[_matching(when, requests)]
        if (cost := -float(inside.sum())) > 0:
            counts = {"wins": int((inside > 0).sum()), "losses": int((inside < 0).sum())}
            spots.append((cost, WeakSpot(when=when, cost=cost if in_cost else None, **counts)))
    return [spot for _, spot in sorted(spots, key=lambda pair: -pair[0])]


def _confirmed(
    requests: list[Request], scores: Floats, units: Numbers, loses: Callable[[Floats, float], bool]
) -> Iterator[Slice]:
    """Each half proposes, and the other judges. It ends with the first round that brings none."""
    tests, left = Tests(requests), np.ones(len(requests), bool)
    weights, first = 1 / np.bincount(units)[units], units % 2 == 0
    for _ in range(_MOST_SPOTS):
        confirmed = []
        for own, other in ((left & first, left & ~first), (left & ~first, left & first)):
            if (scores[own] < 0).sum() < LEAST_ROWS:
                continue
            for rank, terms in enumerate(Search(scores, weights * own).propose(tests), 1):
                inside = rows_of(terms)
                here, elsewhere = (_by_unit(units, scores, other & s) for s in (inside, ~inside))
                # Over both halves and all ranks, these shares add up to less than 1.
                risk = RISK / (2 * rank * (rank + 1))
                if loses(here, risk) and _stands_out(here, elsewhere, risk):
                    confirmed.append(terms)
        if not confirmed:
            return
        whole = Search(scores, weights * left)
        yield (best := max(map(whole.polished, confirmed), key=whole.worth))
        left &= ~rows_of(best)


def _evenly_by_unit(units: Numbers) -> Numbers:
    """The rows, with every unit's first before any unit's second."""
    order = np.argsort(units, kind="stable")
    turn = np.arange(len(order)) - np.searchsorted(units[order], units[order])
    return order[np.argsort(turn, kind="stable")]


def _numbered(units: list[str]) -> Numbers:
    """From 0, in an order that is random, and the same on every run."""
    order = sorted(set(units), key=lambda unit: blake2b(unit.encode(), digest_size=8).digest())
    numbers = {unit: number for number, unit in enumerate(order)}
    return np.array([numbers[unit] for unit in units], np.intp)


def _matching(when: str, requests: Sequence[Request]) -> Mask:
    """By the code that runs a rule table, so that the counts are those of the pasted condition."""
    matches = compile_table([(Condition(when), True)], False, datetime.now)
    return np.fromiter(map(matches, requests), bool, len(requests))


def _by_unit(units: Numbers, scores: Floats, rows: Mask) -> Floats:
    """The mean score of each unit that has some of these rows."""
    calls = np.bincount(units[rows])
    return np.bincount(units[rows], scores[rows])[calls > 0] / calls[calls > 0]


def _loses_more_often(scores: Floats, risk: float) -> bool:
    return clearly_above(int((scores < 0).sum()), int(np.count_nonzero(scores)), 0.5, risk)


def _costs_more(scores: Floats, risk: float) -> bool:
    """Many small losses may be outweighed by one large win, so counting them would not do."""
    if scores.sum() >= 0:
        return False
    steps = np.unique(np.round(scores[scores != 0] / np.abs(scores).max(), 2), return_counts=True)
    return upper_bound(list(map(Seen, *(one.tolist() for one in steps))), risk) < 0


def _stands_out(here: Floats, elsewhere: Floats, risk: float) -> bool:
    """Whether the candidate does worse here than it does anyway."""
    if not len(elsewhere):
        return False
    variance = max(here.var(), np.concatenate((here, elsewhere)).var())
    error = (variance * (1 / len(here) + 1 / len(elsewhere))) ** 0.5
    # Half a step less, as the normal curve flatters a small count.
    gap = elsewhere.mean() - here.mean() - np.abs(here).max() * (1 / len(here) + 1 / len(elsewhere))
    return bool(gap > NormalDist().inv_cdf(1 - risk) * error)
