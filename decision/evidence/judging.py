"""Lets a judge's answers take noise out of the random labels, without counting as labels.

The judge has scored many changes, so its mean score is known. Where a drawn change has a score
above that mean, the draw was lucky, and a part of the difference is taken off its label. Over
random draws those differences come to nothing, whatever the judge says and whichever changes it
missed: so it cannot move the mean, and a good one steadies it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from decision.evidence.bounds import Seen, lower_bound
from decision.store.tallies import SCORES, JudgeTally

JUDGE_PART = 0.4
"""Of the sample's risk. The rest stays with the labels alone, in case the judge is of no use."""

# How much of a difference is taken off. It suits a judge that is right 8 times in 10, or more.
TRUST = 0.7
_BETS = ((0.85, 0.12), (0.66, 0.55), (0.42, 0.2), (0.2, 0.08), (0.07, 0.05))

Judged = Mapping[JudgeTally, float]


def added(one: Judged | None, other: Judged, times: float = 1) -> Judged:
    total = dict(one or {})
    for tally, n in other.items():
        total[tally] = total.get(tally, 0) + n * times
    return total


class Sample(NamedTuple):
    """Changes that were drawn alike. Scores are from `loss` to `win`, within -1 and 1.

    `seen` has the drawn ones, those with no answer as losses. `results` counts them by who was
    right: +1, 0, -1, or `None` for no answer.
    """

    seen: Sequence[Seen]
    results: Mapping[int | None, float]
    judged: Judged
    win: float = 1
    loss: float = -1

    def population(self) -> tuple[float, float]:
        """How many changes the judge's mean score rests on, and that mean.

        A caller may have drawn from all changes, or from those with no label: the lower counts.
        """
        every = [(self.score(t), n) for t, n in self.judged.items() if t.label is None]
        taken = [(self.score(t), -n) for t, n in self.judged.items() if t.label and not t.is_drawn]
        found = [_mean(every), _mean(every + taken)]
        return min(n for n, _ in found), min((mean for n, mean in found if n > 0), default=0)

    def score(self, tally: JudgeTally) -> float:
        return {1: self.win, 0: 0, -1: self.loss}[SCORES[tally.said]]

    def draws(self) -> Iterator[tuple[Seen, float]]:
        """The drawn changes, each with how far the judge's score of it is above its mean.

        Counts do not say which stake went with which score of the judge's. Among those with one
        result, they are paired in the way that helps least.
        """
        size, mean = self.population()
        lucks: list[list[float]] = []
        for result in (None, -1, 0, 1):
            own: defaultdict[float, float] = defaultdict(float)
            for tally, n in self.judged.items() if size > 0 else ():
                if tally.label and tally.is_drawn and SCORES.get(tally.label.result) == result:
                    own[self.score(tally) - mean] += n
            total, known = self.results[result], sum(own.values())
            pairs = [[luck, n * min(total / known, 1)] for luck, n in own.items() if n > 0]
            lucks += sorted([*pairs, [0, max(total - known, 0)]], reverse=True)
        for one in sorted(self.seen):
            left = one.n
            while left > 1e-9:
                luck, n = lucks[0] if lucks else (0, left)
                if (taken := min(n, left)) > 0:
                    yield one._replace(n=taken), luck
                left -= taken
                lucks[:1] = [[luck, n - taken]] if n > taken else []

    def luck(self) -> float:
        """By how much the drawn scores' sum is likely above that of as many usual changes."""
        draws = [(one.score, luck, one.n) for one, luck in self.draws()]
        mean = _mean([(score, n) for score, _, n in draws])[1]
        spread = sum(luck * luck * n for _, luck, n in draws)
        slope = sum((score - mean) * luck * n for score, luck, n in draws) / (spread or 1)
        return min(max(slope, 0), 1) * sum(luck * n for _, luck, n in draws)

    def most_luck(self) -> float:
        scores = (self.score(tally) for tally, n in self.judged.items() if n > 0)
        return max(scores, default=0) - self.population()[1]


def steadied_low(
    samples: Sequence[Sample], risk: float, unseen: float = 0, crowding: float = 0
) -> float:
    """A lower bound on the drawn changes' weighted mean.

    `unseen` is a weight that may yet come. `crowding` is the chance that two changes are of one
    unit, if it is units that are taken to be independent.
    """
    scale = 1 + TRUST * max(0, *(one.most_luck() for one in samples))
    most = max(unseen, *(seen.weight for one in samples for seen in one.seen))
    steadied, doubt = [Seen(0, 0, most)], 0.0
    for one in samples:
        draws = [*one.draws()]
        steadied += [
            seen._replace(score=max((seen.score - TRUST * luck) / scale, -1))
            for seen, luck in draws
        ]
        # The judge's mean is of the changes so far, and is itself off by chance. Each bettor
        # pays, up front, what that could win it on average (Hoeffding's lemma).
        if leaning := sum(seen.n * seen.weight / most for seen, luck in draws if luck):
            variance = TRUST * (2 - TRUST) * (1 / one.population()[0] + crowding)
            doubt += (leaning / scale) ** 2 * variance / 2
    low = lower_bound(steadied, risk, _BETS, doubt)
    if -1 < low < 0:  # A bet against a mean under 0 is larger.
        low = lower_bound(steadied, risk, _BETS, doubt / (1 + low) ** 2)
    return max(low * scale, -1)


def best_draw(whole: Sample, draws: Iterable[Sample], claim: float) -> int:
    """After how many of these single draws a bet against that mean had won most."""
    mean, scale = whole.population()[1], 1 + TRUST * max(whole.most_luck(), 0)
    bet, stake, best = max(_BETS, key=lambda one: one[1])[0], 1.0, (1.0, 0)
    for place, one in enumerate(draws, 1):
        luck = sum(one.score(tally) - mean for tally in one.judged)
        score = sum(seen.score * seen.n for seen in one.seen) - TRUST * luck
        stake = min(stake * max(1 + bet * (score - claim) / (scale + abs(claim)), 1e-3), 1e200)
        best = max(best, (stake, place))
    return best[1]


def _mean(counted: Iterable[tuple[float, float]]) -> tuple[float, float]:
    """How many they are, and their mean."""
    total = count = 0.0
    for score, n in counted:
        total, count = total + score * n, count + n
    return count, total / count if count > 0 else 0
