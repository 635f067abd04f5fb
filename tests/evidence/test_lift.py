"""How often a trial is wrong, in seeded simulations that look at the result again and again."""

from random import Random

import pytest

from decision.core.settings import Kpi
from decision.evidence.kpis import Known, results_of
from decision.evidence.model import Verdict
from decision.store.read.trials import LOST, SEEN, STEPS, TOUCHED, Sum, no_sums

RUNS, LOOKS = 120, 12
KPIS = {"converted": Kpi(high=1, within_days=0)}


def looks(seed, unit, sizes=(100,) * LOOKS, kpis=KPIS):
    """`unit` gives a value from a group and a period, or `None` if it is lost."""
    random, sums = Random(seed), no_sums()
    for hour, size in enumerate(sizes):
        values = [[], []]
        for _ in range(size):
            served = random.random() < 0.5
            values[served].append(unit(random, served, hour))
        steps = [[round(one * STEPS) for one in own if one is not None] for own in values]
        sums[SEEN][hour] = [Sum(len(own)) for own in values]
        sums[LOST][hour] = [Sum(own.count(None)) for own in values]
        sums[TOUCHED][hour] = [Sum(len(own)) for own in steps]
        sums["converted"][hour] = [Sum(0, sum(own), sum(n * n for n in own)) for own in steps]
        yield results_of(kpis, sums, Known(0))[1]["converted"]


def rate_of(verdict, *arguments, runs=RUNS, **options):
    found = (looks(seed, *arguments, **options) for seed in range(runs))
    return sum(any(one.verdict is verdict for one in run) for run in found) / runs


def steady(random, served, hour):
    return random.random() < 0.1


def drifting(random, served, hour):
    return random.random() < 0.05 + 0.07 * hour


def rare_and_large_in_the_control_group(random, served, hour):
    return 0.01 if served else random.random() < 0.01


def losing_buyers_of_the_control_group(random, served, hour):
    converted = random.random() < 0.1
    return None if converted and not served and random.random() < 0.7 else converted


def losing_served_units_that_do_not_buy(random, served, hour):
    converted = random.random() < 0.5
    return None if served and not converted and random.random() < 0.4 else converted


RAMP = [20] * 4 + [80] * 4 + [250] * 4


@pytest.mark.parametrize(
    ("unit", "sizes"),
    [
        pytest.param(steady, [100] * LOOKS, id="peeking"),
        pytest.param(drifting, [100] * LOOKS, id="drift"),
        pytest.param(drifting, RAMP, id="drift under a ramp"),
        pytest.param(rare_and_large_in_the_control_group, [30] * LOOKS, id="rare large values"),
        pytest.param(losing_buyers_of_the_control_group, [150] * LOOKS, id="lost in control"),
        pytest.param(losing_served_units_that_do_not_buy, [100] * LOOKS, id="lost where served"),
    ],
)
def test_new_logic_that_changes_nothing_seldom_passes(unit, sizes):
    assert rate_of(Verdict.PASS, unit, sizes) <= 0.025


def test_it_is_as_seldom_found_worse():
    assert rate_of(Verdict.FAIL, drifting, RAMP) <= 0.025


def better_by_ten_points(random, served, hour):
    return random.random() < 0.1 + 0.1 * served


def test_a_real_lift_passes_and_stays_within_its_bounds():
    runs = [[*looks(seed, better_by_ten_points, [200] * 10)] for seed in range(40)]
    assert sum(run[-1].verdict is Verdict.PASS for run in runs) >= 38
    assert sum(all(one.lift.low <= 0.1 <= one.lift.high for one in run) for run in runs) >= 38


def test_the_same_lift_fails_where_lower_is_better():
    kpis = {"converted": Kpi(high=1, within_days=0, better="lower")}
    *_, last = looks(0, better_by_ten_points, [3000], kpis)
    assert (last.verdict, last.lift.low > 0) == (Verdict.FAIL, True)


def test_a_few_lost_calls_do_not_hold_up_a_real_lift():
    def unit(random, served, hour):
        lost = served and random.random() < 0.01
        return None if lost else better_by_ten_points(random, served, hour)

    assert rate_of(Verdict.PASS, unit, [3000], runs=10) == 1
