"""Seeded simulations of teams that look after every batch and stop at the first PASS."""

import random
from collections import Counter
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from decision.evidence.bounds import lower_bound
from decision.evidence.forecast import labels_needed
from decision.evidence.gain import (
    SAMPLE_RISK,
    Part,
    Results,
    Span,
    Trial,
    gain_of,
    may_fail,
    pooled,
)
from decision.evidence.units import _from_counts

RUNS = 200


def results(scores):
    seen = Counter(scores)
    return Results(seen[1], seen[0], seen[-1])


def looks(rng, win, loss, labeller, batches=30, batch=100, share=0.3):
    """The gain after each batch. `labeller(rng, score)` says what becomes of a change."""
    kinds, changes = {"ordinary": [], "sampled": [], "skipped": [], None: []}, 0
    for number in range(1, batches + 1):
        for _ in range(sum(rng.random() < share for _ in range(batch))):
            draw = rng.random()
            score = 1 if draw < win else -1 if draw < win + loss else 0
            kinds[labeller(rng, score)].append(score)
            changes += 1
        ordinary, sampled = results(kinds["ordinary"]), results(kinds["sampled"])
        trial = Trial(number * batch, changes, ordinary, sampled, len(kinds["skipped"]))
        yield trial, gain_of(trial)


def everything(rng, score):
    return "ordinary"


def at_random(rng, score):
    return "sampled" if rng.random() < 0.3 else None


def only_wins(rng, score):
    return "ordinary" if score == 1 else None


def mostly_wins(rng, score):
    return at_random(rng, score) or ("ordinary" if score == 1 and rng.random() < 0.6 else None)


def skipping_losses(rng, score):
    drawn = at_random(rng, score)
    return "skipped" if drawn and score == -1 and rng.random() < 0.7 else drawn


def complaints_then_a_sample_of_the_rest(rng, score):
    return "ordinary" if score == -1 and rng.random() < 0.6 else at_random(rng, score)


LABELLERS = [
    everything,
    at_random,
    only_wins,
    mostly_wins,
    skipping_losses,
    complaints_then_a_sample_of_the_rest,
]


@pytest.mark.parametrize("labeller", LABELLERS)
def test_an_equal_candidate_passes_in_at_most_5_percent_of_runs(labeller):
    rng = random.Random(1)
    passes = sum(
        any(gain.low > 0 for _, gain in looks(rng, 0.45, 0.45, labeller)) for _ in range(RUNS)
    )
    assert passes <= 0.05 * RUNS


@pytest.mark.parametrize("labeller", [everything, at_random, mostly_wins])
def test_the_bounds_hold_the_true_gain_at_every_look_in_95_percent_of_runs(labeller):
    rng, truth = random.Random(2), 0.3 * (0.3 - 0.5)
    held = sum(
        all(gain.low <= truth <= gain.high for _, gain in looks(rng, 0.3, 0.5, labeller, 15))
        for _ in range(RUNS)
    )
    assert held >= 0.95 * RUNS


@pytest.mark.parametrize(("win", "side"), [(0.7, "low"), (0.3, "high")])
def test_70_percent_of_changes_one_way_is_settled_within_200_random_labels(win, side):
    rng = random.Random(3)
    settled = sum(
        any(
            trial.sampled.total <= 200 and getattr(gain, side) * (win - 0.5) > 0
            for trial, gain in looks(rng, win, 1 - win, at_random)
        )
        for _ in range(RUNS)
    )
    assert settled >= 0.9 * RUNS


def test_five_wins_of_five_prove_nothing():
    assert gain_of(Trial(5, 5, ordinary=Results(wins=5))).low < 0
    assert gain_of(Trial(5, 5, sampled=Results(wins=5))).low < 0


def test_a_pure_refactor_gets_within_a_small_margin_with_no_labels():
    assert gain_of(Trial(5)).low < -0.01
    assert -0.01 < gain_of(Trial(1000)).low < 0
    assert gain_of(Trial(10_000, changes=20)).low > -0.01


def test_complaints_do_not_move_the_estimate_of_a_sample():
    fair = Trial(10_000, 1000, sampled=Results(wins=50, losses=50))
    padded = Trial(10_000, 1000, Results(wins=60), fair.sampled)
    assert gain_of(padded).estimate == 0
    assert gain_of(padded).low == gain_of(fair).low


def test_a_sample_that_the_other_labels_contradict_is_ignored():
    claimed = Trial(10_000, 5000, Results(losses=4000), Results(wins=200))
    assert gain_of(claimed).high < 0


small = st.integers(0, 300)
some_results = st.builds(Results, small, small, small)


@given(some_results, some_results, small, small, small)
def test_the_estimate_lies_within_the_bounds(ordinary, sampled, skipped, unlabelled, unchanged):
    changes = ordinary.total + sampled.total + skipped + unlabelled
    gain = gain_of(Trial(changes + unchanged, changes, ordinary, sampled, skipped))
    assert -1 <= gain.low <= gain.estimate <= gain.high <= 1


@given(some_results, some_results, st.integers(1, 10_000))
def test_with_every_change_labelled_the_estimate_is_the_difference(ordinary, sampled, unchanged):
    changes = ordinary.total + sampled.total
    gain = gain_of(Trial(changes + unchanged, changes, ordinary, sampled))
    assert gain.estimate == pytest.approx((ordinary.net + sampled.net) / (changes + unchanged))


def test_the_forecast_of_labels_is_about_what_it_takes():
    so_far = Results(wins=14, losses=6)
    needed = labels_needed(Trial(10_000, 2000, sampled=so_far), 0, so_far)

    def low_after(labels):
        return gain_of(Trial(10_000, 2000, sampled=so_far.plus(so_far, labels / 20))).low

    assert low_after(needed * 0.8) < 0 < low_after(needed * 1.1)


def test_no_number_of_labels_is_forecast_for_an_equal_candidate():
    so_far = Results(wins=10, losses=10)
    assert labels_needed(Trial(10_000, 2000, sampled=so_far), 0, so_far) is None


@cache
def wins_needed(most):
    """For each number of random labels up to that, the fewest wins that pass."""
    needed, wins = [], 0
    for labels in range(1, most + 1):
        while wins <= labels:
            if gain_of(Trial(10**6, 10**5, sampled=Results(wins, 0, labels - wins))).low > 0:
                break
            wins += 1
        needed.append(wins)
    return needed


def still_undecided(win):
    """The exact chance of no PASS yet, before each label, with a look after every one."""
    chances = np.ones(1)
    for needed in wins_needed(2000):
        yield chances.sum()
        chances = np.convolve(chances, [1 - win, win])[:needed]


@pytest.mark.parametrize(("win", "most"), [(0.9, 13), (0.8, 23), (0.7, 48), (0.6, 220)])
def test_the_mean_number_of_random_labels_to_a_pass(win, most):
    chances = list(still_undecided(win))
    assert sum(chances) <= most and chances[-1] < 1e-6


def test_a_look_after_every_label_passes_an_equal_candidate_in_under_4_percent_of_runs():
    assert 0.02 < 1 - list(still_undecided(0.5))[-1] < 0.04


def test_customers_who_each_go_one_way_by_a_coin_pass_in_at_most_5_percent_of_runs():
    rng, busy, passes = random.Random(4), [1 / rank for rank in range(1, 101)], Counter()
    for _ in range(RUNS):
        coins, calls, passed = [rng.choice([1, -1]) for _ in busy], Counter(), set()
        for _ in range(10):
            calls.update(rng.choices(range(100), busy, k=100))
            labels = results(coins[unit] for unit in calls.elements())
            trial = Trial(calls.total(), calls.total(), labels)
            rows = [(n, n * coins[unit], 0, 0, 1) for unit, n in calls.items() if n > 1]
            if gain_of(trial).low > 0:
                low = lower_bound(_from_counts(rows, trial, drawn=False), SAMPLE_RISK)
                passed |= {"calls", "units"} if low > 0 else {"calls"}
        passes.update(passed)
    assert passes["calls"] > 0.2 * RUNS and passes["units"] <= 0.05 * RUNS


@pytest.mark.parametrize("risk", [0.05, 0.05 / 300])
def test_too_few_setbacks_never_give_an_upper_bound_under_zero(risk):
    rng, failed = random.Random(0), 0
    for _ in range(600):
        study = {}
        for stratum in range(rng.randint(1, 2)):
            cost, ties, losses = rng.choice([1, 0.1, 30]), rng.randrange(5), rng.randrange(25)
            labels = Results(0, ties, losses, {-cost: ties + losses})
            changes = labels.total + rng.choice([0, 0, 40])
            kind = {rng.choice(["ordinary", "sampled"]): labels}
            part = Part(stratum, rng.choice([1, 1, 50]), Span(cost, cost, 30, in_cost=True))
            study[part] = Trial(changes + rng.choice([1, 1000]), changes, **kind)
        if gain_of(study, risk).high < 0:
            failed += 1
            assert may_fail(pooled(study), risk)
    assert failed > 50
    assert not may_fail(Trial(1000, 100, sampled=Results(wins=94, losses=6)), risk)
