import math
import random
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from decision.evidence.bounds import (
    _BETS,
    CUSUM_LABELS_PER_FALSE_ALARM,
    clearly_above,
    cusum_fires,
    log_stakes,
    mean_bounds,
    mean_low,
    share_bounds,
)

counts = st.integers(0, 20) | st.integers(0, 10**9)


def test_the_bettors_share_exactly_one_stake():
    assert sum(part for _, part in _BETS) == pytest.approx(1)


@pytest.mark.parametrize("seen", [(1, 0, 0), (70, 0, 30), (3, 900, 8), (0, 400, 0), (1, 1, 60)])
def test_at_the_bound_the_stake_has_grown_by_one_over_the_risk(seen):
    mean = mean_low(*seen, 0.01)
    stake = sum(
        part
        * math.prod(
            (1 + bet * (score - mean) / (1 + mean)) ** times
            for score, times in zip((1, 0, -1), seen, strict=True)
        )
        for bet, part in _BETS
    )
    assert stake == pytest.approx(100, rel=1e-4)
    assert [*log_stakes([seen], mean)] == [pytest.approx(math.log(stake))]


@given(counts, counts, counts, counts)
def test_bounds_hold_the_observed_mean_whatever_the_unknown_are(wins, ties, losses, unknown):
    low, high = mean_bounds(wins, ties, losses, unknown, 0.01)
    total = max(1, wins + ties + losses + unknown)
    assert -1 <= low <= (wins - losses - unknown) / total
    assert (wins - losses + unknown) / total <= high <= 1


@given(counts, counts, counts)
def test_a_better_observation_never_lowers_the_bound(wins, ties, losses):
    with_loss = mean_low(wins, ties, losses + 1, 0.01)
    with_tie = mean_low(wins, ties + 1, losses, 0.01)
    with_win = mean_low(wins + 1, ties, losses, 0.01)
    assert with_loss - 1e-12 <= with_tie <= with_win + 1e-12


@pytest.mark.parametrize("share", [0.02, 0.5])
def test_a_share_stays_within_its_bounds_at_every_look(share):
    rng, escaped = random.Random(1), 0
    for _ in range(200):
        hits = 0
        for total in range(20, 1001, 20):
            hits += sum(rng.random() < share for _ in range(20))
            low, high = share_bounds(hits, total, 0.025)
            if not low <= share <= high:
                escaped += 1
                break
    assert escaped <= 10


def labels_until_alarm(rng, loss_rate, most):
    seen = 0

    def scores():
        nonlocal seen
        while seen < most:
            seen += 1
            yield -1 if rng.random() < loss_rate else 1

    return seen if cusum_fires(scores()) else None


def test_the_change_detector_keeps_its_false_alarm_rate_on_an_equal_candidate():
    rng = random.Random(2)
    runs = [labels_until_alarm(rng, 0.5, CUSUM_LABELS_PER_FALSE_ALARM) for _ in range(50)]
    labels = sum(run or CUSUM_LABELS_PER_FALSE_ALARM for run in runs)
    assert sum(run is not None for run in runs) <= labels / CUSUM_LABELS_PER_FALSE_ALARM


def test_the_change_detector_forgets_a_good_past():
    assert not cusum_fires([1] * 5000 + [-1] * 19)
    assert cusum_fires([1] * 5000 + [-1] * 20)
    rng = random.Random(3)
    assert sorted(labels_until_alarm(rng, 0.9, 1000) for _ in range(101))[50] <= 35


def test_the_change_detector_allows_what_the_margin_allows():
    assert not cusum_fires([-1] * 1000, allowance=1)


@given(st.integers(1, 300), st.integers(0, 30))
def test_the_binomial_test_equals_exact_arithmetic(right, wrong):
    total, rate = right + wrong, Fraction(9, 10)
    tail = sum(
        math.comb(total, k) * rate**k * (1 - rate) ** (total - k) for k in range(right, total + 1)
    )
    assert clearly_above(right, total, 0.9, 0.002) == (tail <= 0.002)
