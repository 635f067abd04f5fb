"""How often a trial is wrong, in seeded simulations that look at the result again and again."""

from contextlib import closing
from random import Random

import pytest

from decision import Boolean, Mode
from decision.core.clock import DAY_US, Clock
from decision.core.record import Declaration
from decision.core.settings import Kpi, Policy
from decision.evidence.kpis import Known, results_of, trial_results
from decision.evidence.model import Verdict
from decision.store.read.trials import LOST, SEEN, STEPS, TOUCHED, Sum, no_sums
from decision.store.rows import EventRow, TrialCall, wide_unit_key
from decision.store.schema import open_store
from decision.store.write.records import Receipt
from decision.store.write.trials import count_kpis, note_export, store_calls, store_exported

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


def passes_in_a_store(db, seed, visit, export_is_days_old):
    """`visit` gives the days of a unit's calls and of its purchases, counted from its first."""
    random, name = Random(seed), f"S{seed}"
    policy = Policy(kpis={"converted": Kpi(high=1, within_days=5)})
    declared = Declaration(name, "abc", Boolean("?"), policy, Mode.SHADOW, None)
    calls, events = [], []
    for unit in map(str, range(300)):
        served, start_us = random.random() < 0.5, round((1 + random.uniform(0, 6)) * DAY_US)
        called, bought = ([start_us + d * DAY_US for d in own] for own in visit(random, served))
        calls += [TrialCall(name, "abc", unit, "default", served, at, 0, True) for at in called]
        key = wide_unit_key(unit)
        events += [EventRow(name, key, "converted", at, True, 0, 1, at) for at in bought]
    list(count_kpis(db, declared))
    store_calls(db, calls, Receipt(name, 0, 0))
    until_us = 0
    for day in range(7, 18, 2):
        since_us, until_us = until_us, (day - export_is_days_old) * DAY_US
        if rows := [one for one in events if since_us <= one.at_us < until_us]:
            store_exported(db, rows)
        note_export(db, name, ["converted"], until_us)
        db.clock = Clock(lambda day=day: day * 86_400)
        result = trial_results(db, declared, None)[1]["converted"]
        if result.verdict is Verdict.PASS:
            return True
    assert result.touched == 300
    return False


def buying_sooner_where_served(random, served):
    return [0], [0 if served else 4] * (random.random() < 0.5)


def coming_again_and_buying_each_time(random, served):
    days = [n // 8 for n in range(min(int(random.paretovariate(0.8)), 40))]
    return days, days * (random.random() < 0.3)


@pytest.mark.parametrize("visit", [buying_sooner_where_served, coming_again_and_buying_each_time])
def test_late_events_and_repeated_customers_seldom_pass(tmp_path, visit):
    with closing(open_store(f"sqlite:///{tmp_path}/trials.db", create=True)) as db:
        assert sum(passes_in_a_store(db, seed, visit, 4) for seed in range(40)) <= 1
