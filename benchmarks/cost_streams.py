"""Seeded streams of decisions whose true saving is known, and a team that looks again and again."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from decision.core.questions import Boolean, Choice, Question
from decision.core.record import Declaration
from decision.core.settings import Policy
from decision.core.stakes import top_of
from decision.core.vocabulary import Mode
from decision.evidence.gain import gain_of
from decision.evidence.model import Gain
from decision.evidence.sums import Kind, study_of
from decision.evidence.worth import Scoring
from decision.store.tallies import CALLS, result_of, shortfall_of, standing_tallies


class Change(NamedTuple):
    share: float
    old: str
    new: str
    truth: str
    stake: float | None = None


@dataclass(frozen=True)
class Stream:
    question: Question[Any]
    terms: dict[str, Any]
    changes: Sequence[Change]

    @property
    def scoring(self) -> Scoring:
        policy = Policy.model_validate(self.terms)
        return Scoring(Declaration("S", "1", self.question, policy, Mode.SHADOW, None))

    @property
    def saving(self) -> float:
        scoring = self.scoring
        return sum(one.share * scoring.saved(*one[1:]) for one in self.changes)

    def looks(
        self, seed: int, batches: Sequence[int], drawn: float | None, *, by_stake: bool = False
    ) -> Iterator[tuple[int, Gain]]:
        """The labels and the gain after each batch of calls.

        That share of the changes is drawn at random. With `None`, all get an ordinary label.
        """
        rng, scoring, sums, labels = np.random.default_rng(seed), self.scoring, Counter[Kind](), 0
        shares, cap = [one.share for one in self.changes], scoring.stake and scoring.stake.max
        tops = [top_of(one.stake or 0, cap) if cap else None for one in self.changes]
        worths = [
            scoring.worth(one.old, one.new, t) for one, t in zip(self.changes, tops, strict=True)
        ]
        pulls = np.array([scoring.pull_of(w.span) if w and by_stake else 1 for w in worths])
        chances = np.minimum((drawn or 1) * pulls / np.average(pulls, weights=shares), 1)
        kind = Kind(CALLS, "SHADOW", "PROPOSED", False, True, None)
        for calls in batches:
            *counts, unchanged = rng.multinomial(calls, [*shares, max(1 - sum(shares), 0)]).tolist()
            sums[kind._replace(changed=False, worth=scoring.unchanged)] += unchanged
            given = rng.binomial(counts, chances).tolist()
            for one, top, n, known in zip(self.changes, tops, counts, given, strict=True):
                if n:
                    own = kind._replace(worth=scoring.worth(one.old, one.new, top, one.truth))
                    result = result_of(self.question, one.old, one.new, one.truth)
                    [tally] = standing_tallies(result, bool(drawn), False)
                    sums[own] += n
                    sums[own._replace(tally=tally)] += known
                    for name, amount in shortfall_of(result, bool(drawn), one.stake, top):
                        sums[own._replace(tally=name)] += amount * known
            labels += sum(given)
            yield labels, gain_of(study_of(sums))


def approvals(cost: float, wrong: float, share: float = 0.2) -> Stream:
    """It approves more, and is wrong in that share of them, each at that cost."""
    changes = [
        Change(share * (1 - wrong), "false", "true", "true"),
        Change(share * wrong, "false", "true", "false"),
    ]
    return Stream(Boolean("Approve?"), {"costs": {"false": {"true": cost}}}, changes)


def rare_disasters(cost: float = 200, share: float = 0.2) -> Stream:
    """It wins every common change, and gives all that back in a rare kind of change."""
    changes = [Change(share, "a", "b", "b"), Change(share / cost, "fraud", "a", "fraud")]
    return Stream(Choice("Which?", ["a", "b", "fraud"]), {"costs": {"fraud": {"a": cost}}}, changes)


def payments(wins: Any, share: float = 0.2, cap: float = 10_000) -> Stream:
    """Log-normal amounts with a median of 50. `wins(shares, stakes)` gives each one's win rate."""
    points = np.linspace(-2, 3.6, 15)
    stakes, shares = np.minimum(50 * np.exp(1.5 * points), cap), np.exp(-(points**2) / 2)
    shares *= share / shares.sum()
    rates = np.broadcast_to(wins(shares, stakes), stakes.shape)
    changes = [
        Change(float(n * part), "false", "true", truth, float(stake))
        for n, stake, rate in zip(shares, stakes, rates, strict=True)
        for truth, part in (("true", rate), ("false", 1 - rate))
        if part > 0
    ]
    return Stream(Boolean("Approve?"), {"stake": {"fact": "amount", "max": cap}}, changes)


def all_but_the_largest(shares: Any, stakes: Any) -> Any:
    """It wins every small payment, and loses just as much in the few large ones."""
    money = shares * stakes
    return np.clip((money.sum() / 2 - (np.cumsum(money) - money)) / money, 0, 1)


EVEN = {
    "costs of 5 to 1": approvals(5, 1 / 6),
    "costs of 100 to 1": approvals(100, 1 / 101),
    "a rare change that costs 200": rare_disasters(),
    "skewed stakes": payments(lambda *_: 0.5),
    "skewed stakes, losing only the largest": payments(all_but_the_largest),
}
"""Candidates that save exactly nothing."""
