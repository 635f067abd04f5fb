"""Verdicts in cost saved per decision, through a real layer."""

import json
import math
import random
import time
from decimal import Decimal
from enum import Enum
from pathlib import Path

import pytest

from decision import Choice, ConfigError, DecisionError, DecisionLayer, Score
from decision.evidence.duel import judge_against
from decision.store import tables
from tests.support.dashboards import client_of
from tests.support.leagues import League
from tests.support.tills import APPROVE, COSTS, NAME, STAKE, Till

any_pace = pytest.mark.parametrize("tick", [0.001, 200])


def test_never_blocking_fraud_gets_no_pass_until_costs_are_stated(make_layer):
    till = Till(make_layer)
    till.never_block()
    report = till.report()
    assert (report.verdict, report.cause) == ("INSUFFICIENT", "NEEDS_COSTS") and report.gain.low > 0
    assert "gives up all of the cases in which the baseline rightly answers false" in report.why[0]
    assert "about 2.3 times" in report.why[0]
    assert "costs: {false: {true: 5}}, or set costs: equal" in report.next_step
    with pytest.raises(DecisionError, match="gives up"):
        till.scenario.rollout(10, reason="more accurate")

    till.restart(costs=COSTS)
    costly = till.report()
    assert (costly.version, costly.verdict) == (report.version, "INSUFFICIENT")
    assert costly.gain.in_cost and costly.gain.estimate == pytest.approx((70 - 150) / 1000)
    assert dict(costly.accuracy) == pytest.approx(dict(report.gain))
    till.never_block()
    assert till.report().verdict == "FAIL"

    till.restart(costs="equal")
    equal = till.report()
    assert (equal.version, equal.verdict, equal.gain.in_cost) == (report.version, "PASS", False)


def test_a_first_few_labels_that_miss_the_fraud_do_not_pass_never_blocking(make_layer):
    till = Till(make_layer)
    till.send(900, True, True)
    blocked = till.send(100, False, True)
    for id_ in blocked[::6]:
        till.scenario.label(True, id=id_, sampled=True)
    assert till.report().cause == "NEEDS_COSTS"


@pytest.mark.parametrize(
    ("kept", "found", "cause"),
    [(8, 0, "NEEDS_COSTS"), (60, 0, "GOOD_ENOUGH"), (0, 20, "GOOD_ENOUGH")],
)
def test_only_giving_up_most_of_an_answer_needs_costs(make_layer, kept, found, cause):
    till = Till(make_layer)
    till.never_block()
    till.send(kept, False, False)
    till.send(found, True, False, False)
    assert till.report().cause == cause


@any_pace
def test_the_gain_is_exactly_what_the_records_saved(make_layer, database_url, tick):
    costs = {"fraud": {"a": 20, "b": 7}, "a": {"fraud": 0.5}, "c": {"b": 3, "a": 0}}
    answers, rng = ["a", "b", "c", "fraud"], random.Random(0)
    terms = {"costs": costs, "stake": STAKE, "segments": ["plan"], "database_url": database_url}
    till = Till(make_layer, Choice("Which?", answers), tick=tick, **terms)
    calls = []
    for _ in range(300):
        (old, new, truth), plan = rng.choices(answers, k=3), rng.choice(["free", "pro"])
        amount = round(rng.lognormvariate(4, 2), 2)
        given = {"amount": rng.choice([Decimal(str(amount)), -amount]), "plan": plan}
        [id_] = till.send(1, old, new, rng.choice(answers), workspace=plan, **given)
        calls.append((id_, old, new, truth, amount, plan))
    till.flush()
    for id_, _, _, truth, _, _ in calls:  # Each corrects a first label.
        till.scenario.label(truth, id=id_)

    def saved(costs, cap, only=None):
        def cost(truth, answer):
            return costs.get(truth, {}).get(answer, 1) * (truth != answer)

        own = [call for call in calls if only in (None, call[5])]
        total = sum((cost(t, old) - cost(t, new)) * min(n, cap) for _, old, new, t, n, _ in own)
        return pytest.approx(total / len(own), rel=1e-6)

    report = till.report()
    assert report.gain.estimate == saved(costs, 1000)
    assert report.gain.low < report.gain.estimate < report.gain.high
    assert {s.value: s.gain.estimate for s in report.segments} == {
        plan: saved(costs, 1000, plan) for plan in ("free", "pro")
    }
    assert till.layer.report(NAME, workspace="pro").gain.estimate == saved(costs, 1000, "pro")
    assert report.calibration.thresholds[0].gain == saved(costs, 1000)
    assert report.outcomes == {"PENDING": 300} and report.labelled == 300

    other = {"b": {"c": 9}}
    till.restart(costs=other, stake=STAKE | {"max": 4000})
    assert till.report().gain.estimate == saved(other, 4000)


def test_a_week_of_savings_is_said_in_one_sentence(make_layer):
    till = Till(make_layer, tick=3 * 86_400 / 1000, costs=COSTS, now=time.time() - 4 * 86_400)
    for _ in range(50):
        till.send(18, True, True)
        till.send(1, True, False, False)
        till.send(1, True, False, True)
    report = till.report()
    assert report.verdict == "PASS" and report.accuracy.estimate == 0
    assert (
        report.result.startswith("It saves 0.20 per decision, about 4")
        and " a week; " in report.result
    )
    assert "+0.20 per decision (+0." in report.why[0] and report.timeline[-1].low == report.gain.low
    printed = till.cli("report", NAME).output
    assert report.result in printed and "█" in printed
    assert "Saved per decision" in (shown := till.cli("calibrate", NAME).output)
    assert "would have saved most: 0.20 per decision" in shown
    assert json.loads(till.cli("gate", NAME, "--json").output)["gain"]["in_cost"]


def test_a_script_that_writes_no_terms_changes_none(make_layer):
    till = Till(make_layer, costs=COSTS, stake=STAKE, margin=20)
    till.never_block(amount=100)
    before = till.report()
    till.restart(costs=..., stake=..., margin=...)
    after = till.report()
    assert (after.gain, after.margin) == (before.gain, 20) and after.gain.estimate == pytest.approx(
        -8
    )


def test_a_margin_in_cost_is_never_taken_for_one_in_accuracy(make_layer):
    till = Till(make_layer, costs=COSTS, margin=0.5)
    till.send(900, True, True)
    till.send(50, True, False, True)
    assert till.report().verdict == "PASS" and "margin of 0.5 per decision" in till.report().why[0]
    [stored] = till.layer.database.column(
        tables.version.select().with_only_columns(tables.version.c.policy)
    )
    assert json.loads(stored)["margin"] == 0
    till.restart(costs="equal", margin=...)
    assert (till.report().margin, till.report().verdict) == (0, "FAIL")


def test_records_from_before_the_stake_are_left_out_and_it_says_so(make_layer):
    till = Till(make_layer, costs=COSTS)
    till.send(40, True, False, False, amount=10)
    till.restart(stake=STAKE)
    assert till.report().cause == "NO_STAKE" and "None of its 40 records" in till.report().why[0]
    till.send(40, True, False, False, amount=1000)
    report = till.report()
    assert report.verdict == "PASS" and report.gain.estimate == pytest.approx(5000)
    assert any("Left out" in one and "40 records" in one for one in report.why)


@pytest.mark.parametrize(
    "facts", [{}, {"amount": "12"}, {"amount": float("nan")}, {"amount": True}]
)
def test_a_stake_that_is_no_number_is_named_and_never_helps(make_layer, facts):
    till = Till(make_layer, stake=STAKE)
    till.send(100, True, True, amount=5)
    till.send(20, False, True, True, **facts)
    till.send(1, False, True, False, **facts)
    report = till.report()
    assert report.cause == "NO_STAKE" and "21 of 21 changes the fact 'amount'" in report.why[0]
    assert report.gain.estimate == pytest.approx(-1000 / 121)


@any_pace
def test_the_queue_draws_where_the_money_is_and_a_pass_stands_through_new_calls(make_layer, tick):
    till, rng = Till(make_layer, tick=tick, stake=STAKE, costs="equal"), random.Random(1)
    amounts, net = {}, 0

    def traffic(calls):
        for _ in range(calls):
            amount, truth = min(rng.lognormvariate(3, 1.5), 1000), rng.random() < 0.9
            amounts[till.send(1, False, True, truth, label=False, amount=amount)[0]] = amount

    traffic(1500)
    assert till.report().labels_needed
    drawn = till.review(80)
    assert sum(map(amounts.get, drawn)) / 80 > 2.5 * sum(amounts.values()) / len(amounts)
    net = sum(amount * (2 * till.truth[id_] - 1) for id_, amount in amounts.items()) / 1500
    report = till.report()
    assert report.verdict == "PASS" and report.gain.low < net < report.gain.high
    traffic(1500)
    assert till.report().verdict == "PASS"
    for _ in range(600):
        till.send(1, False, True, amount=1000)
    report = till.report()
    assert report.cause == "STALE" and "its changes risked up to" in report.why[0]


def test_draws_by_stake_do_not_skew_accuracy_once_the_stake_is_gone(make_layer):
    till = Till(make_layer, stake=STAKE, costs="equal")
    for _ in range(100):
        till.send(1, False, True, True, label=False, amount=1000)
        till.send(9, False, True, False, label=False, amount=1)
    till.review(60)
    assert till.report().verdict == "PASS" and till.report().accuracy.low < -0.7
    till.restart(stake=None)
    report = till.report()
    assert (
        report.evidence.sampled.wins > 50 and report.verdict != "PASS" and not report.gain.in_cost
    )


@pytest.mark.parametrize(("customers", "cause"), [(3, "FEW_UNITS"), (60, "GOOD_ENOUGH")])
def test_a_few_busy_customers_cannot_buy_a_pass_in_cost(make_layer, database_url, customers, cause):
    till = Till(make_layer, costs=COSTS, database_url=database_url)
    for number in range(120):
        till.send(1, True, False, number % 4 == 0, unit=number % customers)
    assert till.report().cause == cause


def test_a_workspace_that_wins_more_often_and_loses_money_is_named(make_layer, database_url):
    till = Till(make_layer, costs={False: {True: 20}}, database_url=database_url)
    till.send(200, True, False, False, workspace="large")
    till.send(70, False, True, True, workspace="small")
    till.send(30, False, True, False, workspace="small")
    report = till.report()
    assert (report.verdict, report.failing_workspaces) == ("PASS", ["small"])


def test_a_score_has_stakes_and_no_costs(make_layer):
    till = Till(make_layer, Score("Price?", 0, 100, tolerance=1), stake=STAKE)
    till.send(30, 10, 13, 13, amount=600)
    till.send(10, 10, 50, 10, amount=30)
    till.send(10, 10, 50, 90, amount=900)
    assert till.report().gain.estimate == pytest.approx((30 * 600 - 10 * 30) / 50)
    with pytest.raises(ConfigError, match="a Score has no list of answers"):
        till.restart(costs={10: {13: 2}})


class Tier(Enum):
    LOW = 1
    HIGH = 2


@pytest.mark.parametrize(
    ("question", "written", "old", "new"),
    [
        (APPROVE, "{false: {true: 5}}", False, True),
        (APPROVE, '{"False": {yes: "5"}}', False, True),
        (Choice("Which?", [1, 2, None]), "{null: {2: 5}}", None, 2),
        (Choice("Which?", Tier), "{high: {LOW: 5, HIGH: 0}}", Tier.HIGH, Tier.LOW),
    ],
)
def test_answers_may_be_spelled_as_yaml_spells_them(question, written, old, new):
    policy = f"scenario-policies:\n  S:\n    timeout-ms: 20000\n    costs: {written}\n"
    Path("decision.yaml").write_text(f"costs: equal\n{policy}")
    with DecisionLayer("decision.yaml") as layer:
        scenario = layer.scenario("S", question, rule=lambda request: new)
        scenario.label(old, id=scenario.decide(old).id)
        assert layer.flush(60) and layer.report("S").gain.estimate == -5


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"costs": 5}, "costs: should be equal, or give"),
        ({"costs": {False: 5}}, "costs: should be equal, or give"),
        ({"costs": {}}, "costs: should be equal, or give"),
        ({"costs": {False: {True: -1}}}, "false.true should be a number from 0"),
        ({"costs": {False: {True: "nan"}}}, "false.true should be a number from 0"),
        (
            {"costs": {"fraud": {True: 5}}},
            "'fraud' is not an answer to its question; expected true",
        ),
        ({"costs": {False: {False: 5}}}, "is the right answer, which costs nothing"),
        ({"stake": {"fact": "amount"}}, "stake.max: Field required"),
        ({"stake": STAKE | {"max": 0}}, "stake.max: should be greater"),
        ({"margin": 5}, "with no costs it is a share of the decisions"),
    ],
)
def test_terms_that_make_no_sense_are_refused_with_their_cause(make_layer, terms, message):
    with pytest.raises(ConfigError, match=message):
        Till(make_layer, **terms)


def test_the_league_is_ranked_by_cost_saved_with_accuracy_beside_it(make_layer):
    league = League(make_layer, ["v2"], costs={"tech": {"billing": 10}}, stake=STAKE)
    league.send(100, "sales", main="sales", amount=500)
    league.send(60, "tech", v2="tech", amount=700)
    league.send(40, amount=1)
    league.label()
    report = league.report()
    figures = [(one.name, one.gain.estimate, one.accuracy.estimate) for one in report.candidates]
    assert figures == [("v2", pytest.approx(2100), 0.3), ("main", pytest.approx(250), 0.5)]
    assert "accuracy +30.0" in " ".join(league.cli("report", report.scenario).output.split())
    assert "accuracy +30.0 points" in client_of(league.layer).get("/scenarios/ROUTING").text
    duel = judge_against(league.db, league.declared("v2"), league.declared())
    assert duel.verdict == "PASS" and duel.gain.estimate == pytest.approx(2100 - 250)


def test_a_retry_takes_its_stake_out_of_the_sum(make_layer):
    till = Till(make_layer, stake=STAKE)
    for attempt, amount in enumerate((700, 90)):
        about = {"subject": "one", "refs": {"attempt": attempt}}
        decision = till.scenario.decide(False, facts={"new": True, "amount": amount}, **about)
        till.scenario.label(True, id=decision.id)
        till.flush()
    assert till.report().gain.estimate == pytest.approx(90)
    assert sorted(one.stake for one in till.layer.records(NAME)) == [90, 700]


@pytest.mark.parametrize("seed", range(6))
def test_any_terms_and_traffic_give_bounds_in_order(make_layer, seed):
    rng, answers = random.Random(seed), ["a", "b", "c", "d"]
    till = Till(make_layer, Choice("Which?", answers), tick=rng.choice([0.001, 900]), stake=STAKE)
    for _ in range(4):
        pairs = [rng.sample(answers, 2) for _ in range(3)]
        costs = {right: {given: rng.choice([0, 1e-3, 5, 1e9])} for right, given in pairs}
        stake = rng.choice([None, STAKE, STAKE | {"max": 0.5}])
        till.restart(
            costs=rng.choice([costs, costs, "equal"]), stake=stake, margin=rng.choice([0, 0.1])
        )
        for _ in range(60):
            old, new = rng.choices(answers, k=2)
            truth = new if rng.random() < 0.8 else rng.choice(answers)
            facts = {"amount": rng.choice([0, 1e-9, 3, 800, 1e300]), "unit": rng.randrange(40)}
            till.send(1, old, new, truth, label=rng.random() < 0.3, **facts)
        till.review(rng.choice([0, 25]), seed)
        report = till.report()
        for gain in filter(None, [report.gain, report.accuracy, *report.timeline]):
            assert -math.inf < gain.low <= gain.estimate <= gain.high < math.inf
