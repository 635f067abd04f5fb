"""Several candidates on one scenario's calls."""

import pickle
import time
from collections import Counter

import pytest
from prometheus_client import CollectorRegistry

from decision import ConfigError, Proposal
from decision.core import threads
from decision.rollout import commands
from decision.store import catalog
from decision.store.read.counts import read_counts
from tests.support.layers import TEAM, metric, raiser, stored_records
from tests.support.needs import eventually


def billing(request):
    return "billing"


def tech(request):
    return "tech"


def sales(request):
    return "sales"


def names(layer):
    known = catalog.declarations(layer.database, "S")
    return {one.version: name for name, one in catalog.candidates(known, known[0]).items()}


def counted(layer):
    """Each candidate's calls, by reason."""
    assert layer.flush()
    found, named = {}, names(layer)
    for row in read_counts(layer.database, "S", workspace=None, by=["version", "reason"]):
        if row.tally == "calls":
            found.setdefault(named[row.version], Counter())[row.reason] += row.n
    return found


def test_every_candidate_gets_each_call_and_the_legacy_function_runs_once(make_layer):
    layer, ran = make_layer({"challengers": ["model"]}, providers={"model": sales}), []

    @layer.scenario("S", TEAM, rule=billing, challengers={"v2": tech}).wrap
    def route(text):
        ran.append(text)
        return "billing"

    made = route.decide("hello")

    assert (made.value, ran) == ("billing", ["hello"])
    assert {one.id: one.effective for one in stored_records(layer)} == {
        made.id: "billing",
        f"{made.id}.1": "tech",
        f"{made.id}.2": "sales",
    }
    assert list(names(layer).values()) == ["main", "v2", "model"]


def test_compared_challengers_may_name_their_parameters_differently(make_layer):
    layer = make_layer()

    def doubled(amount):
        return {"total": amount * 2}

    @layer.compare(lambda cents: {"total": cents}, name="S", challengers={"v2": doubled})
    def price(cents):
        return {"total": cents}

    assert price(cents=3) == {"total": 3}
    assert [one.differences for one in stored_records(layer)] == [(), ("total",)]


@pytest.mark.parametrize("mode", ["SHADOW", "ACTIVE"])
def test_no_candidate_can_spoil_the_input_of_another(make_layer, mode):
    layer, seen = make_layer(mode=mode), []

    def spoiling(answer):
        def rule(request):
            seen.append(list(request.facts["items"]))
            request.facts["items"].clear()
            return answer

        return rule

    others = {"v2": spoiling("tech"), "v3": spoiling("sales")}
    scenario = layer.scenario("S", TEAM, rule=spoiling("billing"), challengers=others)
    layer.ready()
    scenario.decide("billing", facts={"items": [1, 2]})

    assert layer.flush()
    assert seen == [[1, 2]] * 3


def test_each_has_its_own_threshold_and_sample_rate_and_counts_every_call(make_layer):
    tuned = {"bold": {"confidence-threshold": 0.5}, "rare": {"sample-rate": 0.25}}
    layer = make_layer({"scenario-policies": {"S": {"challengers": tuned}}}, sample_rate=0.5)

    def unsure(request):
        return Proposal("tech", 0.6)

    scenario = layer.scenario("S", TEAM, rule=unsure, challengers={"bold": unsure, "rare": tech})
    for _ in range(2000):
        scenario.decide("billing")
    scenario.decide("no such team")

    found = counted(layer)
    assert {sum(reasons.values()) for reasons in found.values()} == {2001}
    assert found["main"]["LOW_CONFIDENCE"] == found["bold"]["PROPOSED"]
    assert 850 < found["bold"]["PROPOSED"] < 1150
    assert 380 < found["rare"]["PROPOSED"] < 620
    rows = read_counts(layer.database, "S", workspace=None, by=["chance"])
    assert {row.chance for row in rows} == {None, 0.5, 0.25}


@pytest.mark.parametrize("mode", ["SHADOW", "ACTIVE"])
def test_a_stuck_challenger_holds_up_neither_the_caller_nor_the_others(make_layer, mode):
    layer = make_layer({"challengers": {"stuck": {"queue-capacity": 5}}}, mode=mode)
    release, done, calls = threads.Event(), threads.Event(), []

    def stuck(request):
        release.wait(60)

    def counting(request):
        calls.append(1)
        if len(calls) == 50:
            done.set()

    scenario = layer.scenario("S", TEAM, rule=tech, challengers={"stuck": stuck, "v3": counting})
    layer.ready()
    values = {scenario.decide("billing").value for _ in range(50)}

    assert done.wait(30)
    release.set()
    assert values == {"tech" if mode == "ACTIVE" else "billing"}
    found = counted(layer)
    assert (found["main"], found["v3"]) == ({"PROPOSED": 50}, {"BASELINE": 50})
    assert found["stuck"]["DROPPED"] >= 41
    assert found["stuck"].total() == 50


def test_a_version_outlasts_adding_removing_renaming_and_promoting(make_layer):
    def declared(rule, **challengers):
        layer = make_layer()
        layer.scenario("S", TEAM, rule=rule, challengers=challengers)
        layer.ready()
        return {name: version for version, name in names(layer).items()}

    alone = declared(billing)
    both = declared(billing, v2=tech, v3=sales)

    assert both["main"] == alone["main"]
    assert declared(billing, next=sales) == {"main": both["main"], "next": both["v3"]}
    assert declared(tech, old=billing) == {"main": both["v2"], "old": both["main"]}
    assert declared(sales) == {"main": both["v3"]}


def test_a_process_from_before_a_promotion_does_not_undo_it(make_layer):
    old, new = make_layer(), make_layer()
    old.scenario("S", TEAM, rule=billing, challengers={"v2": tech})
    old.ready()
    promoted = new.scenario("S", TEAM, rule=tech, challengers={"old": billing})
    new.ready()
    old.purge()  # It renews its declarations.

    assert catalog.current(new.database, "S").version == promoted.version
    assert list(names(new).values()) == ["main", "old"]


def test_challengers_that_a_hash_cannot_tell_apart_share_no_version(make_layer):
    layer = make_layer()
    layer.scenario("S", TEAM, rule=tech, challengers={"a": tech, "b": tech})
    layer.ready()

    assert list(names(layer).values()) == ["main", "a", "b"]


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        ({}, {"challengers": [tech]}, "must map names to functions"),
        ({}, {"challengers": {"main": tech}}, "the scenario's own candidate"),
        ({}, {"challengers": {"v 2": tech}}, "no name for a challenger"),
        ({}, {"challengers": {"v2": "tech"}}, "the challenger v2 must be a function"),
        ({}, {"challengers": {f"v{n}": tech for n in range(9)}}, "the most is 8"),
        ({"challengers": ["rul"]}, {}, "unknown provider 'rul'"),
        ({"challengers": ["a", "a"]}, {}, "listed twice"),
        ({"challengers": "llm"}, {}, "should be a list"),
        ({"challengers": {"a": {"sample-rat": 1}}}, {}, "did you mean 'sample-rate'"),
        ({}, {"candidate": tech, "inline": True, "challengers": {"v2": tech}}, "inline=True"),
        (
            {"scenario-policies": {"S": {"challengers": ["a"]}}},
            {"candidate": tech},
            "no challenger",
        ),
    ],
)
def test_a_mistake_in_the_challengers_is_named(make_layer, config, options, message):
    with pytest.raises(ConfigError, match=message):
        make_layer(config).scenario("S", TEAM, **options)


def test_the_candidate_that_serves_a_call_has_its_id_and_the_others_still_see_it(make_layer):
    layer = make_layer()
    scenario = layer.scenario("S", TEAM, rule=tech, challengers={"v2": sales})
    layer.ready()
    version = catalog.named(layer.database, "S", "v2").version
    commands.rollout(layer.database, "S", percent=100, force=True, version=version, reason="try")
    eventually(lambda: scenario.mode == "ACTIVE")

    made = scenario.decide("billing")

    assert made.value == "sales"
    assert {(one.id, one.mode, one.effective) for one in stored_records(layer)} == {
        (made.id, "ACTIVE", "sales"),
        (f"{made.id}.0", "SHADOW", "tech"),
    }


def test_a_challenger_that_always_computes_leaves_the_others_their_turns(make_layer):
    layer, stop, seen = make_layer(shadow_cpu_share=1), threads.Event(), Counter()

    def computing(name, seconds):
        def rule(request):
            end = time.thread_time() + seconds
            while time.thread_time() < end and not stop.is_set():
                pass
            seen[name] += 1

        return rule

    others = {"heavy": computing("heavy", 0.03), "light": computing("light", 0.002)}
    scenario = layer.scenario("S", TEAM, rule=tech, challengers=others)
    for _ in range(200):
        scenario.decide("billing")

    eventually(lambda: seen["heavy"] >= 30, timeout=60)
    light = seen["light"]
    stop.set()
    assert light >= 20


def test_metrics_count_a_call_once_and_each_challenger_apart(make_layer):
    registry = CollectorRegistry()
    layer = make_layer({"challengers": {"rare": {"sample-rate": 0}}}, registry=registry)
    others = {"broken": raiser(KeyError()), "rare": sales}
    layer.scenario("S", TEAM, rule=tech, challengers=others).decide("billing")
    assert layer.flush()

    assert (metric(registry, "decision_total"), metric(registry, "decision_failure_total")) == (
        1,
        0,
    )
    for name, reason in (("broken", "PROVIDER_ERROR"), ("rare", "SAMPLED_OUT")):
        assert metric(registry, "decision_challenger_total", candidate=name, reason=reason) == 1


def test_a_call_that_a_challenger_served_counts_once_although_main_left_it_out(make_layer):
    registry = CollectorRegistry()
    own = {"sample-rate": 0, "challengers": {"v2": {"sample-rate": 1}}}
    layer = make_layer(own, registry=registry)
    scenario = layer.scenario("S", TEAM, rule=tech, challengers={"v2": sales})
    assert layer.ready()
    scenario.rollout(100, candidate="v2", force=True, reason="test")
    assert scenario.decide("billing").value == "sales" and layer.flush()

    assert metric(registry, "decision_total") == 1
    assert metric(registry, "decision_challenger_total", candidate="main") == 1


def test_a_killed_scenario_runs_no_challenger_and_an_off_one_builds_none(make_layer):
    layer, asked = make_layer(), []
    scenario = layer.scenario("S", TEAM, rule=tech, challengers={"v2": asked.append})
    layer.ready()
    scenario.kill(reason="incident")
    off = make_layer({"challengers": ["unknown"]}, mode="OFF").scenario("S", TEAM)

    assert {scenario.decide("billing").mode, off.decide("billing").mode} == {"OFF"}
    assert layer.flush() and asked == []


def test_a_pickled_scenario_brings_its_challengers(make_layer):
    layer = make_layer()
    scenario = layer.scenario("S", TEAM, rule=tech, challengers={"v2": sales})
    sent, versions = pickle.dumps(scenario), layer.report("S").candidates
    layer.close()

    arrived = pickle.loads(sent)
    arrived.decide("billing")
    with arrived.layer:
        assert {one.version for one in stored_records(arrived.layer)} == {
            one.version for one in versions
        }
