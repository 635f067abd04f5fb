"""What a change scores under a version's terms: +1, 0 or -1, or the cost that it saved."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

from decision.core.costs import Costs
from decision.core.questions import NO_ANSWERS, Unknown
from decision.core.record import Declaration
from decision.core.stakes import class_of, pull_of, stake_in
from decision.core.value import Value
from decision.evidence.gain import PLAIN, Span
from decision.store.tallies import SCORES, Result, result_of

# Changes whose costs are this far apart get bets of their own size.
_TIER = 8
# So that a change with nothing at stake still has a size to divide by.
_LEAST_SIZE = 1e-9


class Worth(NamedTuple):
    """What one kind of change saves by its result, with a stake at the top of its band."""

    span: Span = PLAIN
    win: float = 1
    neither: float = 0
    loss: float = -1
    bottom: float = 1
    """The stake at the bottom of the band, as a part of that at its top."""
    needs_label: bool = False
    """Whether `neither` is only the least that it may be, as it depends on the right answer."""

    def of(self, result: str) -> float:
        if result == Result.WIN:
            return self.win
        return self.loss if result == Result.LOSS else self.neither * (result == Result.NEITHER)


class Scoring:
    """`limit` is the most that one decision can cost."""

    def __init__(self, declared: Declaration) -> None:
        policy, self._question = declared.policy, declared.question
        self.in_cost = policy.in_cost and not isinstance(self._question, Value | Unknown)
        self.stake = stake_in(declared) if self.in_cost else None
        self.costs = Costs(self._question, policy.cost_table if self.in_cost else {})
        self.limit = self.costs.largest * (self.stake.max if self.stake else 1)
        widest = Span(self.limit, self.limit, self.limit, in_cost=True)
        self.unchanged = Worth(widest) if self.in_cost else None
        self.worth = lru_cache(maxsize=None)(self._worth)

    def of(self, row: Any) -> Worth | None:
        """Of a count or a cell. `None` stands for the plain one."""
        return (
            self.worth(row.baseline, row.effective, row.stake_band)
            if row.changed
            else self.unchanged
        )

    def saved(self, old: str, new: str, truth: str, stake: float | None = None) -> float:
        """The score of one record, by its codes. With its stake missing, the worst it can be."""
        result = result_of(self._question, old, new, truth)
        if not self.costs.table or old.startswith(NO_ANSWERS):
            saved = float(SCORES[result])
        else:
            saved = self.costs.of(truth, old) - self.costs.of(truth, new)
        return min(saved * one for one in self._stakes(stake, stake))

    def differ(self, one: str, other: str) -> bool:
        """Whether these codes are of different answers."""
        if one == other or one.startswith(NO_ANSWERS) or other.startswith(NO_ANSWERS):
            return one != other
        return not self._question.same(self._question.decode(one), self._question.decode(other))

    def span(self, old: str, new: str, band: float | None = None) -> Span:
        return worth.span if (worth := self.worth(old, new, band)) else PLAIN

    def pull_of(self, span: Span) -> float:
        """How often the queue draws such a change, against the others."""
        return pull_of(span.group[0] if span.group else None, self.stake)

    def _worth(
        self, old: str, new: str, band: float | None, truth: str | None = None
    ) -> Worth | None:
        # Stakes decided how these were drawn, even if the terms no longer count them.
        stake_class = band and class_of(band)
        if not self.in_cost:
            return None if band is None else Worth(Span(group=(stake_class, 0)))
        costs, (bottom, top) = self.costs, self._stakes(band and band / 2, band)
        # Two scores in one band are a change too.
        win, loss = (1.0, -1.0) if old == new else (costs.of(new, old), -costs.of(old, new))
        others = {0.0} if old.startswith(NO_ANSWERS) else costs.savings_if_neither(old, new)
        worst, best = -min(loss, *others), max(win, *others)
        tier = int(math.log(costs.largest / max(worst, best, costs.largest * _LEAST_SIZE), _TIER))
        worst, best = max(worst * top, self.limit * _LEAST_SIZE), best * top
        span = Span(worst, best, self.limit, (stake_class, tier), in_cost=True)
        neither = min(others) if truth is None else costs.of(truth, old) - costs.of(truth, new)
        scores = [one * top for one in (win, neither, loss)]
        if self.stake and band is None:
            scores = [min(one, 0) for one in scores]
        return Worth(span, scores[0], scores[1], scores[2], bottom / (top or 1), len(others) > 1)

    def _stakes(self, least: float | None, most: float | None) -> tuple[float, float]:
        if self.stake is None:
            return 1, 1
        cap = self.stake.max
        return (0, cap) if least is None or most is None else (min(least, cap), min(most, cap))
