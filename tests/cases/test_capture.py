import logging
import threading
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from sqlalchemy import func, select

from decision import Choice, ConfigError, Value
from decision.runtime.serving import capture
from decision.store import tables
from tests.support.cases import desk, stored_cases, tables_with
from tests.support.layers import TEAM, MovableClock, stored_records

ALL = {"rest": 1}


@dataclass
class Quote:
    total: Decimal


def test_by_default_no_input_is_stored_and_no_thread_is_started(make_layer):
    layer, route = desk(make_layer, False)
    route("t", "secret crash")
    assert stored_cases(layer) == []
    assert not tables_with(layer.database, "secret")
    assert "decision-cases" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize("mode", ["SHADOW", "ACTIVE"])
def test_a_case_comes_back_as_it_went_in_with_its_label(make_layer, database_url, mode):
    layer, route = desk(make_layer, database_url=database_url, mode=mode)
    assert layer.ready()
    amount = {"net": Decimal("1.10"), (1, 2): [date(2024, 1, 2), Quote(Decimal(3))]}
    made = route.decide("t", "crash \0 שלום 😀 %s \\", amount)
    route.scenario.label("tech", subject="t")
    [case] = stored_cases(layer)
    assert (case.id, case.subject, case.facts) == (made.id, "t", {"amount": amount})
    assert (case.baseline, case.effective, case.label) == ("billing", "tech", "tech")
    assert (case.evidence, case.weight, case.changed) == ("crash \0 שלום 😀 %s \\", 1, True)
    assert type(case.weight) is float


def test_every_change_is_stored_and_the_weights_add_up_to_the_traffic(make_layer):
    layer, route = desk(make_layer)
    for n in range(6000):
        route(n, "crash" if n % 20 == 0 else "bill")
    cases = stored_cases(layer)
    assert [one.weight for one in cases if one.changed] == [1] * 300
    assert {one.weight for one in cases if not one.changed} == {20}
    assert sum(one.weight for one in cases) == pytest.approx(6000, abs=2000)  # Six deviations.


def test_a_weight_allows_for_the_sample_rate(make_layer):
    layer, route = desk(make_layer, {"rest": 0.5}, sample_rate=0.25)
    for n in range(600):
        route(n, "crash" if n % 2 else "bill")
    assert {(one.changed, one.weight) for one in stored_cases(layer)} == {(True, 4), (False, 8)}


def test_a_call_that_any_candidate_changed_is_one_case_of_weight_one(make_layer, database_url):
    sales = {"v2": lambda request: "sales" if "buy" in request.evidence else None}
    layer, route = desk(
        make_layer, {"rest": 0.5}, scenario={"challengers": sales}, database_url=database_url
    )
    for n in range(150):
        route(n, ["crash", "buy", "bill"][n % 3])
    for name, changed in ((None, "crash"), ("main", "crash"), ("v2", "buy")):
        cases = stored_cases(layer, candidate=name)
        kinds = {(one.evidence, one.weight, one.changed) for one in cases}
        weights = {"crash": 1, "buy": 1, "bill": 2}
        assert kinds == {(text, weight, text == changed) for text, weight in weights.items()}
        assert len({one.subject for one in cases}) == len(cases)
        assert sum(one.weight == 1 for one in cases) == 100


def test_cases_and_records_are_of_the_same_candidate_after_a_newer_one_is_declared(make_layer):
    layer, route = desk(make_layer, ALL)
    route("t", "crash")
    assert layer.flush()
    newer, _ = desk(make_layer, ALL, scenario={"version": 2})
    assert newer.ready()
    for one, calls in ((layer, 1), (newer, 0)):
        assert len(stored_cases(one, candidate="main")) == calls
        assert len([*one.records("S", candidate="main")]) == calls


def test_when_cases_come_too_fast_the_weights_still_add_up(make_layer, monkeypatch):
    monkeypatch.setattr(capture, "_QUEUE_BYTES", 2_000_000)
    go = threading.Event()

    def redact(request):
        go.wait(60)
        return {}, ""

    layer, route = desk(make_layer, scenario={"redact": redact})
    for n in range(2000):
        route(n, "crash")
    while len(list(layer.records("S"))) < 2000:
        pass
    go.set()
    cases = stored_cases(layer)
    assert len(cases) < 1800
    assert sum(one.weight for one in cases) == pytest.approx(2000, rel=0.25)


def test_a_retry_is_one_case(make_layer):
    layer, route = desk(make_layer)
    last = [route.decide("t", "crash").id for _ in range(3)][-1]
    assert [one.id for one in stored_cases(layer)] == [last]


def test_only_the_listed_facts_are_stored(make_layer):
    layer = make_layer(capture=ALL | {"facts": ["plan", "absent"], "evidence": False})
    own = Choice("Secret prompt?", {"billing": "secret text", "other": ""})
    given = {"facts": {"plan": "pro", "name": "secret"}, "evidence": "secret", "unit": "secret"}
    layer.scenario("S", TEAM).decide("billing", question=own, **given)
    assert [(one.facts, one.evidence) for one in stored_cases(layer)] == [({"plan": "pro"}, "")]
    assert not tables_with(layer.database, "secret", "Secret")


def test_redact_chooses_what_is_stored_and_may_edit_its_copy(make_layer):
    def redact(request):
        request.facts["amount"].pop("card")
        return request.facts, f"{request.baseline} {request.subject}"

    layer, route = desk(make_layer, scenario={"redact": redact})
    given = {"card": "secret", "cents": 5}
    route("t", "secret crash", given)
    [case] = stored_cases(layer)
    assert (case.facts, case.evidence) == ({"amount": {"cents": 5}}, "billing t")
    assert "card" in given
    assert not tables_with(layer.database, "secret")


def test_redact_sees_the_chosen_variables_and_makes_no_new_calls(make_layer):
    region = ContextVar("region")
    scenario = {"redact": lambda request: ({}, f"{region.get()} {route('again', 'crash')}")}
    layer, route = desk(make_layer, scenario=scenario, context=[region])
    region.set("eu")
    route("t", "crash")
    assert [one.evidence for one in stored_cases(layer)] == ["eu billing"]
    assert len(stored_records(layer)) == 1


@pytest.mark.parametrize(
    ("redact", "said"),
    [
        (lambda request: request.facts[request.evidence], "redact raised KeyError"),
        (lambda request: request.evidence, "redact must return (facts, evidence)"),
        (lambda request: ({}, "x" * 5_000_000), "a case holds at most 4,000,000 bytes"),
    ],
)
def test_if_redact_fails_only_the_case_is_lost(make_layer, caplog, redact, said):
    registry = CollectorRegistry()
    layer, route = desk(make_layer, scenario={"redact": redact}, registry=registry)
    with caplog.at_level(logging.DEBUG):
        route("t", "secret crash")
        assert (stored_cases(layer), len(stored_records(layer))) == ([], 1)
    report = layer.report("S").model_dump_json()
    assert said in caplog.text
    assert said in report
    assert "secret" not in caplog.text + report + generate_latest(registry).decode()
    assert not tables_with(layer.database, "secret")


def test_a_redact_that_hangs_holds_up_no_active_caller_and_no_record(make_layer):
    go = threading.Event()
    layer, route = desk(
        make_layer, scenario={"redact": lambda _: go.wait(60) and ({}, "")}, mode="ACTIVE"
    )
    assert [route(n, "crash") for n in range(20)] == ["tech"] * 20
    assert (len(list(layer.records("S"))), list(layer.cases("S"))) == (20, [])
    go.set()
    assert len(stored_cases(layer)) == 20


@pytest.mark.parametrize(
    "harm",
    [
        "DROP TABLE decision_case",
        "CREATE TRIGGER no BEFORE INSERT ON decision_case BEGIN SELECT RAISE(ABORT, 'no'); END",
    ],
)
def test_a_table_that_refuses_cases_costs_no_record(make_layer, caplog, harm):
    layer, route = desk(make_layer, mode="ACTIVE")
    assert layer.ready()
    with layer.database.write() as connection:
        connection.exec_driver_sql(harm)
    for n in range(4):
        assert route(n, "crash") == "tech"
        assert len(stored_records(layer)) == n + 1
    assert "cases were not stored" in caplog.text


def test_a_value_keeps_both_results_of_each_candidate(make_layer, database_url):
    layer = make_layer(capture=ALL, database_url=database_url)
    question = Value(raises=KeyError)

    @layer.compare(
        lambda n: Quote(Decimal(n % 2)),
        name="S",
        question=question,
        challengers={"v2": lambda n: {1: Quote(Decimal(7))}[n]},
    )
    def quote(n):
        return Quote(Decimal(n))

    quote(1), quote(2)
    one, two, none, seven = (Quote(Decimal(n)) for n in (1, 2, 0, 7))
    for name, both in (
        ("main", [(one, one), (two, none)]),
        ("v2", [(one, seven), (two, KeyError)]),
    ):
        assert [(c.baseline, c.effective) for c in stored_cases(layer, candidate=name)] == both


def test_the_arguments_behind_chosen_facts_do_not_get_round_redact(make_layer):
    layer = make_layer(capture=ALL | {"results": False})
    options = {"facts": ["n"], "redact": lambda request: (request.facts, "")}
    layer.compare(lambda n, name: name, name="S", **options)(lambda n, name: name * 2)(1, "secret")
    assert [one.facts for one in stored_cases(layer)] == [{"n": 1}]
    assert not tables_with(layer.database, "secret")


def test_cases_expire_even_when_labelled_and_keep_their_records_until_then(
    make_layer, database_url
):
    time = MovableClock()
    settings = {"database_url": database_url, "clock": time.clock, "retention_days": 2}
    layer, route = desk(make_layer, ALL | {"days": 5}, **settings)
    route("a", "secret crash"), route("b", "secret bill")
    route.scenario.label("tech", subject="a")
    assert layer.flush()
    time.skip(days=4)
    assert (layer.purge(), len(stored_cases(layer))) == (0, 2)
    time.skip(days=2)
    assert stored_cases(layer) == []
    layer.close()
    other = make_layer(**settings)
    other.scenario("OTHER", TEAM)
    other.purge()
    assert not tables_with(other.database, "secret")


def test_fewer_days_apply_to_the_cases_that_are_stored(make_layer):
    time = MovableClock()
    layer, route = desk(make_layer, clock=time.clock)
    route("a", "secret crash")
    layer.close()
    time.skip(days=2)
    layer, _ = desk(make_layer, {"days": 1}, clock=time.clock)
    layer.purge()
    assert not tables_with(layer.database, "secret")


def test_past_the_size_cap_the_oldest_cases_go(make_layer, database_url):
    layer, route = desk(make_layer, {"megabytes": 0.1}, database_url=database_url)
    for n in range(700):
        route(n, "crash" + "x" * 800)
    kept = [int(one.subject) for one in stored_cases(layer)]
    assert kept == list(range(700 - len(kept), 700))
    assert 90_000 < layer.database.column(select(func.sum(tables.case.c.size)))[0] <= 103_200


def test_capture_changes_no_version_and_a_scenario_may_differ_from_the_top(make_layer):
    policies = {"A": {"capture": {"days": 3}}, "B": {"capture": False}}
    for top in (True, False):
        settings = make_layer(capture=top, scenario_policies=policies).settings
        assert (settings.policy_of("A").capture.days, settings.policy_of("B").capture) == (3, None)
    assert len({desk(make_layer, on)[1].scenario.version for on in (True, False)}) == 1


@pytest.mark.parametrize(
    ("written", "said"),
    [("all", "true, false, or a mapping"), ({"res": 1}, "'rest'"), ({"facts": "a"}, "a list")],
)
def test_a_mistake_in_capture_is_named(make_layer, written, said):
    with pytest.raises(ConfigError, match=said):
        make_layer(capture=written)
