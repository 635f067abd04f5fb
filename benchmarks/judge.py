"""How many random labels a PASS takes with a judge, and how often a false one comes. Seeded.

python -m benchmarks.judge [RUNS]
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from random import Random
from statistics import mean

from benchmarks.harness import Line, show
from decision.evidence.gain import Results, Trial, gain_of
from decision.store.tallies import JudgeTally, LabelTally, Result

Judge = Callable[[Random, bool], bool | None]
"""From whether the candidate won a change to whether the judge says so. `None` is a miss."""

RUNS = 500
CHANGES = 10_000
_RESULTS = {True: Result.WIN, False: Result.LOSS}


def right(share: float, answers: float = 1) -> Judge:
    def judge(random: Random, won: bool) -> bool | None:
        return won == (random.random() < share) if random.random() < answers else None

    return judge


def flattering(random: Random, won: bool) -> bool:
    """It sees every win, and calls half of the losses wins too."""
    return won or random.random() < 0.5


def blind_to_losses(random: Random, won: bool) -> bool | None:
    """It fails on most of the changes that the candidate loses."""
    return won if won or random.random() < 0.2 else None


def labels_to_pass(
    seed: int, win_rate: float, judge: Judge | None, changes: int = CHANGES, most: int = 3000
) -> int | None:
    """The verdict is looked at after every label. `None` if `most` labels bring no PASS."""
    random = Random(seed)
    won = [random.random() < win_rate for _ in range(changes)]
    said = [judge and judge(random, one) for one in won]
    counts = Counter(one for one in said if one is not None)
    judged: Counter[JudgeTally] = Counter({JudgeTally(_RESULTS[s]): n for s, n in counts.items()})
    usual = (counts[True] - counts[False]) / (counts.total() or 1)
    wins, steadied, squares = 0, 0.0, 0.0
    for n, (is_win, its) in enumerate(zip(won[:most], said, strict=False), 1):
        wins += is_win
        if its is not None:
            judged[JudgeTally(_RESULTS[its], LabelTally(_RESULTS[is_win], True, False))] += 1
        score = 2 * is_win - 1 - (0 if its is None else 0.7 * (2 * its - 1 - usual))
        steadied, squares = steadied + score, squares + score**2
        # Only saves time: no bound is met within two standard errors.
        if 2 * wins - n > 2 * n**0.5 or steadied > 2 * squares**0.5:
            trial = Trial(10 * changes, changes, Results(), Results(wins, 0, n - wins), 0, judged)
            if gain_of(trial).low > 0:
                return n
    return None


def mean_labels(runs: int, win_rate: float, judge: Judge | None, changes: int = CHANGES) -> float:
    return mean(labels_to_pass(seed, win_rate, judge, changes) or 3000 for seed in range(runs))


def false_passes(runs: int, judge: Judge | None, changes: int = CHANGES, most: int = 1000) -> float:
    """The share of runs in which a candidate that wins half of its changes ever passes."""
    return mean(bool(labels_to_pass(seed, 0.5, judge, changes, most)) for seed in range(runs))


def run(runs: int = RUNS) -> Iterator[Line]:
    alone = mean_labels(runs, 0.6, None)
    for name, judge, changes, target in (
        ("right 19 times in 20", right(0.95), CHANGES, None),
        ("right 9 times in 10", right(0.9), CHANGES, alone / 110),
        ("right 9 times in 10, of only 1,000 changes", right(0.9), 1000, None),
        ("right 9 times in 10, that misses half", right(0.9, 0.5), CHANGES, None),
        ("right 8 times in 10", right(0.8), CHANGES, None),
        ("of no use", right(0.5), CHANGES, 1 / 1.15),
    ):
        ours = mean_labels(runs, 0.6, judge, changes)
        yield Line(f"60% wins, a judge {name}", ours, "labels", "no judge", alone, target)
    for name, judge, changes in (
        ("that flatters", flattering, CHANGES),
        ("that misses losses", blind_to_losses, CHANGES),
        ("that is always right, of only 500 changes", right(1), 500),
    ):
        share = 100 * false_passes(runs, judge, changes)
        yield Line(f"False PASS, a judge {name}", share, "%", "the limit", 5, 1)


if __name__ == "__main__":
    show(run(*map(int, sys.argv[1:])))
