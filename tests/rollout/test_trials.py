"""A trial through a real layer: who is served, what is compared, and what it allows."""

import asyncio
import logging
import re
from decimal import Decimal

import pytest
from prometheus_client import CollectorRegistry

from decision import Boolean, ConfigError, InputError, Mode
from decision.core import threads
from decision.evidence.model import Cause, Verdict
from decision.rollout.buckets import bucketer
from decision.rollout.commands import RolloutRefusedError
from decision.rollout.guardrails import enforce
from decision.store import catalog
from decision.store.control import read_controls
from tests.support.dashboards import client_of
from tests.support.layers import metric
from tests.support.needs import eventually
from tests.support.shops import CONVERTED, NAME, Shop, offers
from tests.support.trials import cli

BUCKET = bucketer(NAME)


def on_trial(make_layer, percent=50, **settings):
    shop = Shop(make_layer, **settings)
    shop.scenario.trial(percent, reason="test")
    return shop


def watch(shop):
    assert shop.layer.flush()
    enforce(shop.db, catalog.current(shop.db, NAME), read_controls(shop.db)[NAME])
    return shop.report().state


def test_a_lift_among_the_touched_units_opens_the_gate_with_no_label(make_layer, database_url):
    shop = Shop(make_layer, database_url=database_url)
    shop.visitors(20)
    assert shop.report().cause is Cause.NO_TRIAL
    with pytest.raises(RolloutRefusedError, match="Start a trial: decision trial OFFER"):
        shop.scenario.rollout(10, reason="too early")
    shop.scenario.trial(50, reason="test")
    shown = shop.visitors(200)
    buyers = shop.converting(shown, 0.7, 0.2)
    # These buy whatever they are shown, and would drown the lift.
    for unit in [*buyers, *shop.visitors(200, offer=False)]:
        shop.scenario.track("converted", 1, unit=unit)

    report = shop.report()
    kpi, served = report.kpis["converted"], [unit for unit in shown if shown[unit]]
    rate = len({*buyers} & {*served}) / len(served)
    other = len({*buyers} - {*served}) / (200 - len(served))
    assert (kpi.touched, kpi.served, kpi.control) == (
        200,
        pytest.approx(rate),
        pytest.approx(other),
    )
    assert 0 < kpi.lift.low < kpi.lift.estimate == pytest.approx(rate - other)
    assert kpi.overall.estimate == pytest.approx(kpi.lift.estimate / 2)
    assert (report.verdict, report.cause, report.labelled) == (Verdict.PASS, Cause.KPI_BETTER, 0)
    assert f"{100 * (rate - other):+.1f} points of converted among the 200 units" in report.why[0]
    assert kpi.sentence in shop.cli("report", NAME).output
    assert shop.cli("gate", NAME).exit_code == 0
    shop.scenario.rollout(100, reason="it converts")
    assert not shop.report().state.trial


def test_the_control_group_is_as_large_and_is_evaluated_whatever_the_sample_rate(make_layer):
    shop = on_trial(make_layer, 20, sample_rate=0)
    shown = shop.visitors(400)
    assert {unit for unit in shown if shown[unit]} == {u for u in shown if BUCKET(str(u)) < 2000}
    touched = shop.report().groups.touched
    assert touched.served == sum(shown.values())
    assert touched.control == sum(BUCKET(str(unit)) >= 8000 for unit in shown) > 50


def test_a_slow_candidate_does_not_delay_the_control_group(make_layer):
    release = threads.Event()
    shop = on_trial(make_layer, rule=lambda request: release.wait(30))
    unit = next(n for n in range(99) if BUCKET(str(n)) >= 5000)
    assert (shop.visit(unit).mode, release.is_set()) == (Mode.SHADOW, False)
    release.set()
    assert shop.report().groups.touched.control == 1


def test_calls_with_no_unit_fall_into_equal_groups_and_the_advice_asks_for_one(make_layer):
    shop = on_trial(make_layer, 25, sample_rate=0)
    for _ in range(800):
        shop.visit(None)
    report = shop.report()
    assert 120 < report.served_changes < 280 and 120 < report.changed - report.served_changes < 280
    assert "needs each to have a unit or a subject" in report.next_step


def test_a_unit_counts_once_with_its_sum_in_the_window_after_its_first_change(make_layer):
    kpis = {"spent": {"low": -10, "high": 100, "within-days": 7}}
    shop = on_trial(make_layer, kpis=kpis, days_ago=20)
    steady, big, idle = [n for n in range(99) if BUCKET(str(n)) < 5000][:3]
    refunded = next(n for n in range(99) if BUCKET(str(n)) >= 5000)
    shop.visit(steady, offer=False)
    shop.scenario.track("spent", 50, unit=steady)
    shop.skip(days=1)
    for unit in (steady, big, idle, refunded):
        shop.visit(unit)
    for unit, value in ((steady, 5), (steady, Decimal("2.5")), (big, 900), (refunded, -40)):
        shop.scenario.track("spent", value, unit=str(unit))
    shop.skip(days=6)
    shop.visit(steady)
    shop.scenario.track("spent", 0.5, unit=steady)
    waiting = shop.report()
    assert (waiting.kpis["spent"].touched, waiting.kpis["spent"].waiting) == (0, 4)
    assert "4 touched units are still within their 7 days" in waiting.next_step
    shop.skip(days=2)
    shop.scenario.track("spent", 30, unit=steady)
    kpi = shop.kpi("spent")
    assert (kpi.touched, kpi.with_events) == (4, 3)
    assert (kpi.served, kpi.control) == pytest.approx(((8 + 100 + 0) / 3, -10), abs=1e-3)
    assert "+46.0 spent for each of the 4 units it touched" in kpi.sentence


def test_buying_sooner_is_no_lift_while_windows_are_open(make_layer):
    shop = on_trial(make_layer, within_days=7, days_ago=20)
    shown = shop.visitors(200)
    for served in (True, False):
        for unit in shop.converting(shown, 0.6 * served, 0.6 * (not served)):
            shop.scenario.track("converted", unit=unit)
        shop.skip(days=3)
        assert shop.report().verdict is Verdict.INSUFFICIENT
    shop.skip(days=2)
    assert (shop.kpi().touched, shop.report().verdict) == (200, Verdict.INSUFFICIENT)


def test_a_few_customers_who_come_again_and_again_are_a_few_units(make_layer):
    shop = on_trial(make_layer)
    for unit in [*range(6)] * 60:
        if shop.visit(unit).value:
            shop.scenario.track("converted", unit=unit)
    assert (shop.kpi().touched, shop.kpi().lift.estimate) == (6, 1)
    assert shop.report().verdict is Verdict.INSUFFICIENT


def test_widening_a_trial_keeps_its_units_and_its_groups_equal(make_layer):
    shop = on_trial(make_layer, 10)
    shop.sell(300, 0.1, 0.1)
    early = shop.kpi().touched
    assert shop.report().next_step.endswith("widen it: decision trial OFFER --percent 25")
    shop.scenario.trial(50, reason="wider")
    shop.sell(300, 0.7, 0.7)
    report = shop.report()
    assert (report.kpis["converted"].touched, report.groups.unequal) == (early + 300, None)
    assert report.cause is Cause.TRIAL_OPEN
    assert "on trial: served to 50% of units" in shop.cli("status", NAME).output


def test_a_kpi_that_is_clearly_worse_is_rolled_back_and_gets_no_second_trial(make_layer):
    kpis = {"converted": CONVERTED, "complained": CONVERTED | {"better": "lower"}}
    shop = on_trial(make_layer, kpis=kpis)
    shown = shop.visitors(200)
    for name in kpis:
        for unit in shop.converting(shown, 0.8, 0.1):
            shop.scenario.track(name, True, unit=unit)
    state = watch(shop)
    assert state.mode is Mode.SHADOW and "complained is clearly worse" in state.warning
    report = shop.report()
    assert (report.cause, report.kpis["converted"].verdict) == (Cause.KPI_WORSE, Verdict.PASS)
    with pytest.raises(RolloutRefusedError, match="In the trial the new logic is worse"):
        shop.scenario.trial(10, reason="again")
    shop.scenario.rollout(10, reason="we accept the complaints", force=True)
    assert watch(shop).mode is Mode.ACTIVE


def test_harm_that_shows_after_the_rollout_is_rolled_back_too(make_layer):
    refunds = CONVERTED | {"better": "lower", "within-days": 30}
    shop = on_trial(make_layer, kpis={"converted": CONVERTED, "refunded": refunds}, days_ago=40)
    for unit in shop.converting(shop.visitors(200), 0.8, 0.1):
        shop.scenario.track("converted", unit=unit)
        shop.scenario.track("refunded", unit=unit)
    assert "Nothing is known of refunded yet" in " ".join(shop.report().why)
    shop.scenario.rollout(50, reason="it converts")
    assert watch(shop).mode is Mode.ACTIVE
    shop.skip(days=31)
    assert watch(shop).mode is Mode.SHADOW


def test_units_whose_window_reaches_into_a_full_rollout_are_left_out(make_layer):
    shop = on_trial(make_layer, within_days=7, days_ago=30)
    shop.sell(200, 0.8, 0.1)
    shop.skip(days=8)
    late = shop.visitors(100)
    shop.scenario.rollout(100, reason="it converts")
    for unit in late:
        shop.scenario.track("converted", unit=unit)
    shop.skip(days=8)
    assert (shop.kpi().touched, shop.kpi().waiting, shop.report().verdict) == (200, 0, Verdict.PASS)


def test_labels_that_fail_it_beat_a_lift_and_rule_out_a_trial(make_layer):
    shop = on_trial(make_layer, guardrails={"enabled": False})
    shop.sell(150, 0.8, 0.1)
    assert shop.report().verdict is Verdict.PASS
    for record in list(shop.layer.records(NAME)):
        shop.scenario.label(False, id=record.id)
    assert (shop.report().cause, shop.kpi().verdict) == (Cause.WORSE, Verdict.PASS)
    shop.scenario.rollback(reason="it is wrong")
    with pytest.raises(RolloutRefusedError, match="cannot have a trial"):
        shop.scenario.trial(10, reason="again")


def test_too_many_lost_calls_rule_out_a_trial(make_layer):
    shop = Shop(make_layer)
    shop.visitors(30)
    shop.visitors(10, fail=True)
    assert shop.layer.flush()
    with pytest.raises(RolloutRefusedError, match="lost or failed"):
        shop.scenario.trial(10, reason="test")


@pytest.mark.parametrize("percent", [0, 50.01, -1, float("nan"), "10"])
def test_a_trial_is_of_at_most_half(make_layer, percent):
    with pytest.raises(InputError, match="at most 50"):
        Shop(make_layer).scenario.trial(percent, reason="test")


def test_a_trial_cannot_be_turned_into_a_rollout_without_a_pass(make_layer):
    shop = on_trial(make_layer, 20)
    shop.scenario.rollout(10, reason="fewer")
    assert (shop.report().state.trial, shop.report().state.percent) == (True, 10)
    with pytest.raises(RolloutRefusedError):
        shop.scenario.rollout(20, reason="more")


def test_calls_that_fail_in_one_group_give_no_pass_and_are_named_as_the_cause(make_layer):
    shop = on_trial(make_layer, guardrails={"enabled": False})
    for unit in range(240):
        buys = unit % 2 == 0
        shop.visit(unit, fail=buys and BUCKET(str(unit)) >= 5000)
        if buys:
            shop.scenario.track("converted", unit=unit)
    assert shop.kpi().lift.estimate > 0.4 and shop.kpi().verdict is Verdict.INSUFFICIENT
    shop.visitors(1500, offer=False)
    for unit in range(2000, 2100):
        shop.visit(unit, fail=BUCKET(str(unit)) >= 8000)
    for unit in range(3000, 3300):
        shop.visit(unit, offer=BUCKET(str(unit)) < 5000)
    report = shop.report()
    assert (report.verdict, report.cause) == (Verdict.INSUFFICIENT, Cause.UNEQUAL_GROUPS)
    assert "Calls were lost or failed unevenly, for 0 other units where it is" in report.why[0]


def test_each_workspace_has_its_own_lift(make_layer):
    shop = on_trial(make_layer)
    shop.sell(120, 0.9, 0.1, workspace="north")
    shop.sell(80, 0.5, 0.5)
    touched = [shop.kpi(workspace=name).touched for name in ("north", "default", None, "south")]
    assert touched == [120, 80, 200, 0]


def test_a_challenger_has_a_trial_of_its_own_but_none_beside_a_champion(make_layer):
    layer = make_layer(kpis={"converted": CONVERTED})
    scenario = layer.scenario(
        NAME, Boolean("Offer?"), rule=lambda request: False, challengers={"keen": offers}
    )
    assert layer.ready()
    scenario.trial(50, reason="test", candidate="keen")
    for unit in range(100):
        if scenario.decide(False, facts={"offer": True}, unit=unit).value:
            scenario.track("converted", unit=unit)
    assert layer.flush()
    version = catalog.named(layer.database, NAME, "keen").version
    keen, main = layer.report(NAME, version=version), layer.report(NAME)
    assert (keen.kpis["converted"].touched, keen.verdict) == (100, Verdict.PASS)
    assert (main.kpis["converted"].touched, main.evidence.observations) == (0, 100)
    scenario.rollout(100, reason="it converts", candidate="keen")
    with pytest.raises(RolloutRefusedError, match="Another candidate is served"):
        scenario.trial(10, reason="test")


def test_track_never_raises_and_logs_none_of_what_it_was_given(make_layer, caplog):
    registry = CollectorRegistry()
    shop = Shop(make_layer, registry=registry)
    bad = [("converted", "secret", 1), ("converted", float("inf"), 1), ("converted", 10**400, 1)]
    bad += [("converted", 1, None), ("converted", 1, ["secret"]), ("a secret", 1, 1), ([], 1, 1)]
    with caplog.at_level(logging.WARNING, "decision"):
        for kpi, value, unit in [*bad, ("secret", 1, 1)]:
            shop.scenario.track(kpi, value, unit=unit)
        shop.layer.close()
        shop.scenario.track("converted", unit=1)
    assert metric(registry, "decision_failure_total", stage="event") == len(bad)
    assert "known: converted" in caplog.text and "the layer is closed" in caplog.text
    assert "secret" not in caplog.text


def test_events_are_stored_when_the_layer_closes_and_may_come_from_another_process(make_layer):
    shop = on_trial(make_layer)
    shown = shop.visitors(20)
    billing = make_layer()
    scenario = billing.scenario(NAME, Boolean("Show the offer?"), rule=offers)
    for unit in shown:
        scenario.track("converted", unit=unit)
    billing.close()
    assert shop.kpi().with_events == 20


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"kpis": {"sales": {"low": 1, "high": 1}}}, "low should be less than high"),
        ({"kpis": {"sales": {"low": 0}}}, "kpis.sales.high"),
        ({"kpis": {"net sales": {"high": 1}}}, "should be one word"),
        ({"kpis": {"sales": {"high": 1, "within": 7}}}, "did you mean 'within-days'"),
        ({"labelled-when": "approve"}, "labelled-when should be one of the answers"),
    ],
)
def test_a_mistake_in_the_policy_is_named(make_layer, policy, message):
    with pytest.raises(ConfigError, match=message):
        make_layer(policy).scenario(NAME, Boolean("Offer?"), rule=offers)


def test_the_command_starts_a_trial_that_other_processes_follow(make_layer):
    shop = Shop(make_layer)
    assert shop.cli("trial", NAME, "--percent", 60).exit_code == 2
    assert "30% more are its control group" in shop.cli("trial", NAME, "--percent", 30).output
    eventually(lambda: shop.scenario.mode is Mode.ACTIVE)
    shop.visitors(50)
    assert shop.report().groups.touched.control


def test_a_ramp_waits_for_the_trial_and_then_takes_over(make_layer):
    shop = on_trial(make_layer, 10, ramp={"steps": [25, 100], "hold-seconds": 0, "min-calls": 1})
    shop.scenario.rollout(100, reason="once it converts", auto=True)
    shop.sell(30, 0.5, 0.5)
    assert (shop.report().state.trial, shop.report().state.percent) == (True, 10)
    shop.sell(600, 0.95, 0.05)
    assert shop.layer.flush()
    eventually(lambda: shop.report().state.percent > 10)
    assert not shop.report().state.trial


def test_what_follows_from_an_earlier_trial_is_not_put_down_to_the_next(make_layer):
    first = on_trial(make_layer, within_days=7, days_ago=30)
    shown = first.visitors(120)
    first.layer.close()
    second = on_trial(make_layer, within_days=7, days_ago=29, rule=lambda request: True)
    second.visitors(130)
    for unit in second.converting(shown, 0.9, 0):
        second.scenario.track("converted", unit=unit)
    second.skip(days=8)
    assert (second.kpi().touched, second.kpi().with_events) == (10, 0)
    for unit in shown:
        second.visit(unit)
    assert second.kpi().waiting == 120


def always(request):
    return True


def old_offer(user):
    return False


def new_offer(user):
    return True


@pytest.mark.parametrize("way", ["sync", "async", "candidate", "capture"])
def test_both_groups_are_counted_however_the_calls_are_made(make_layer, way):
    layer = make_layer({"capture": True} if way == "capture" else {}, kpis={"converted": CONVERTED})
    logic = {"candidate": new_offer} if way == "candidate" else {"rule": always}
    scenario = layer.scenario(NAME, Boolean("Offer?"), **logic)

    async def later(user):
        return False

    wrapped = scenario.wrap(unit="user")(later if way == "async" else old_offer)
    assert layer.ready()
    scenario.trial(50, reason="test")
    for user in range(60):
        if asyncio.run(wrapped(user)) if way == "async" else wrapped(user):
            scenario.track("converted", unit=user)
    assert layer.flush()
    kpi = layer.report(NAME).kpis["converted"]
    assert (kpi.touched, kpi.served, kpi.control, kpi.verdict) == (60, 1, 0, Verdict.PASS)


def test_a_kill_ends_the_trial_and_its_control_group(make_layer):
    shop = on_trial(make_layer)
    shop.visitors(20)
    assert shop.layer.flush()
    shop.scenario.kill(reason="test")
    shop.scenario.resume(reason="test")
    assert not any(shop.visitors(20).values())
    assert shop.kpi().touched == 20
    shop.scenario.track("converted", unit=0)
    assert "Go on with the trial, which needs more units" in shop.report().next_step


def test_tables_show_the_lift_that_earned_a_pass_and_no_second_trial_is_advised(make_layer):
    layer = make_layer(kpis={"converted": CONVERTED})
    others = {"v2": lambda request: True}
    scenario = layer.scenario(NAME, Boolean("Offer?"), rule=offers, challengers=others)
    assert layer.ready()
    scenario.trial(50, candidate="v2", reason="test")
    for unit in range(200):
        shown = scenario.decide(False, facts={"offer": True}, unit=unit).value
        scenario.track("converted", int(shown), unit=unit)
    assert layer.flush()

    report = layer.report(NAME)

    best, other = report.candidates
    assert (best.name, best.verdict, best.kpi.lift.estimate, other.kpi) == ("v2", "PASS", 1, None)
    assert report.next_step.startswith("Another candidate is served")
    printed = cli("report", NAME, "--database-url", layer.settings.database_url).output
    assert re.search(r"v2 +\+100\.0 \(.+\).+PASS", printed)
    page = client_of(layer).get(f"/scenarios/{NAME}?candidate=v2").text
    assert page.count("<b>+100.0</b> <bdi>converted</bdi>") == 2
