from collections import Counter
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import judge as simulated
from decision.evidence.gain import PLAIN, Part, Results, Trial, gain_of, sample_of
from decision.evidence.units import _with_judge
from decision.store.tallies import JudgeTally, LabelTally, Result, judge_tallies, judge_tally

WIN, LOSS = Result.WIN, Result.LOSS


@pytest.mark.parametrize(
    ("judge", "changes"),
    [(simulated.flattering, 3000), (simulated.blind_to_losses, 3000), (simulated.right(1), 400)],
    ids=["flattering", "missing the losses", "always right, of few changes"],
)
def test_whatever_the_judge_does_a_false_pass_comes_in_at_most_5_percent_of_runs(judge, changes):
    assert simulated.false_passes(200, judge, changes, most=400) <= 0.05


def test_a_good_judge_cuts_the_labels_and_a_useless_one_costs_few():
    alone, useless, good = (
        simulated.mean_labels(40, 0.6, judge, 5000)
        for judge in (None, simulated.right(0.5), simulated.right(0.9))
    )

    assert good < 0.65 * alone and useless < 1.25 * alone


def test_a_judge_alone_proves_nothing():
    judged = Trial(10_000, 1000, judged={JudgeTally(WIN): 1000})

    assert gain_of(judged) == gain_of(Trial(10_000, 1000))


def test_a_judge_that_finds_for_the_candidate_only_in_what_was_not_drawn_adds_nothing():
    drawn = Results(55, 0, 45)
    late = Trial(10_000, 1000, sampled=drawn, judged={JudgeTally(WIN): 500})

    assert gain_of(late).low <= gain_of(Trial(10_000, 1000, sampled=drawn)).low


def test_a_judge_that_is_right_about_a_few_repeated_customers_proves_nothing_of_units():
    passes = 0
    for seed in range(100):
        random = Random(seed)
        customers = [random.choice([WIN, LOSS]) for _ in range(150)]
        drawn = Counter(n % 150 for n in random.sample(range(6000), 200))
        results = Counter(customers[n] for n in drawn.elements())
        judged = {JudgeTally(one): 40 * n for one, n in Counter(customers).items()}
        judged |= {JudgeTally(one, LabelTally(one, True, False)): n for one, n in results.items()}
        trial = Trial(60_000, 6000, Results(), Results(results[WIN], 0, results[LOSS]), 0, judged)
        rows = [(0, 0, n, n if customers[one] is WIN else -n, 1) for one, n in drawn.items()]
        passes += _with_judge(rows, trial, {Part(): trial}, 0.016) > 0

    assert passes <= 2


@given(
    st.lists(st.tuples(st.sampled_from([None, WIN, LOSS, Result.BOTH]), st.sampled_from(Result)))
)
def test_when_all_changes_are_drawn_the_judge_takes_nothing_off_their_sum(changes):
    names = Counter(name for said, result in changes for name in judge_tallies(said, result, 1, 0))
    n = Counter(result for _, result in changes)
    drawn = Results(n[WIN], n[Result.BOTH] + n[Result.NEITHER], n[LOSS])
    judged = {judge_tally(name): count for name, count in names.items()}
    trial = Trial(len(changes), len(changes), Results(), drawn, n[Result.SKIPPED], judged)

    draws = [*sample_of(PLAIN, trial).draws()]

    assert sum(seen.n for seen, _ in draws) == pytest.approx(len(changes))
    assert sum(seen.n * luck for seen, luck in draws) == pytest.approx(0, abs=1e-6)
    assert all(len(name) <= 32 for name in names)


def test_a_single_draw_proves_nothing_of_units():
    judged = {JudgeTally(WIN): 50, JudgeTally(WIN, LabelTally(WIN, True, False)): 1}
    trial = Trial(500, 50, sampled=Results(1, 0, 0), judged=judged)

    assert _with_judge([(0, 0, 1, 1, 1)], trial, {Part(): trial}, 0.016) < 0
