"""Weak spot, back-test and training, on the cases that a running layer captured."""

import csv
import json
import sys
from importlib import import_module
from pathlib import Path
from textwrap import dedent

import pytest
from click.testing import CliRunner

from decision.cli.main import main
from decision.evidence.weak_spots import weak_spots
from decision.store.catalog import current
from tests.support.needs import module
from tests.support.openai_mock import MockServer

HEAD = """
import asyncio
from dataclasses import dataclass
from prometheus_client import CollectorRegistry
from decision import *

def layer_with(providers=None, tables=None, **settings):
    settings["providers"] = tables
    config = {{"database_url": {url!r}, "timeout_ms": 10_000, "capture": {{"rest": 1}}}}
    return DecisionLayer(config | settings, providers=providers, registry=CollectorRegistry())

TEAM = Choice("Which team?", ["billing", "tech", "sales"])
legacy_calls = []
"""
DESK = """
def rule(request):
    text = request.evidence
    return {rule}

layer = layer_with({settings})
desk = layer.scenario("DESK", TEAM, rule=rule, {more})

@desk.wrap(evidence="text", subject="id")
def route(id, text, plan="free"):
    legacy_calls.append(id)
    return "tech"
"""
FIRST = "'billing' if 'charge' in text else None"
FIXED = "'billing' if 'charge' in text and 'battery' not in text else None"
TICKETS = [
    ("I was charged twice", "billing"),
    ("my battery will not charge", "tech"),
    ("why this extra charge", "billing"),
    ("it crashes", "tech"),
    ("send me a quote", None),
]


def decision(*arguments, status=0):
    done = CliRunner().invoke(main, list(arguments), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def backtest(target, *options, status=0):
    return json.loads(decision("backtest", target, "--json", *options, status=status).stdout)


def counts(result):
    return [result[name] for name in ("cases", "fixed", "broken", "unlabelled")]


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path / 'decision.db'}"


@pytest.fixture
def write(url, tmp_path, monkeypatch):
    """Writes the host's module anew, as an edit does. With `run`, imports it."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        if host := sys.modules.pop("host", None):
            host.layer.close()

    def edit(source, run=False):
        forget()
        Path("host.py").write_text(HEAD.format(url=url) + dedent(source))
        return import_module("host") if run else None

    yield edit
    forget()


def desk(rule, settings="", more=""):
    return DESK.format(rule=rule, settings=settings, more=more)


def send(host, times=40, first=0):
    for number, (text, truth) in enumerate(TICKETS * times, first):
        made = host.route.decide(number, text)
        if truth:
            host.desk.label(truth, id=made.id)
    assert host.layer.flush()


@pytest.fixture
def recorded(write):
    send(write(desk(FIRST), run=True))


def test_the_weak_spot_pasted_into_a_rule_fixes_the_losses(write, database_url):
    module("sklearn")
    store = f"database_url={database_url!r}"
    send(write(desk(FIRST, store), run=True))
    found = decision("weak-spots", "DESK", "--json", "--database-url", database_url)
    [spot] = json.loads(found.stdout)
    assert spot == {"when": "contains_any(lower(evidence), ['battery'])", "wins": 0, "losses": 40}
    rules = [
        {"when": spot["when"], "then": "tech"},
        {"when": "'charge' in evidence", "then": "billing"},
    ]
    write(desk("None", f"{store}, tables={{'rule': {{'type': 'rule', 'rules': {rules!r}}}}}"))
    result = backtest("host:route")
    assert counts(result) == [200, 40, 0, 0]
    assert result["gain"] == pytest.approx(0.2)
    assert sys.modules["host"].legacy_calls == []


def test_a_back_test_stores_nothing_and_grants_no_pass(write, recorded):
    write(desk(FIXED))
    before = decision("export", "DESK").stdout, decision("gate", "DESK", "--json").stdout
    assert "A PASS takes fresh traffic" in decision("backtest", "host:desk").stdout
    assert (decision("export", "DESK").stdout, decision("gate", "DESK", "--json").stdout) == before


def test_it_exits_1_when_it_breaks_more_than_it_fixes(write, recorded):
    write(desk("None"))
    result = backtest("host:route", status=1)
    assert counts(result) == [200, 40, 80, 0]
    assert result["examples"]["broken"][0]["subject"] == "0"


def test_a_failure_fixes_nothing_and_is_named_by_its_place(write, recorded):
    write(desk(f"1 / 0 if 'battery' in text else {FIRST}"))
    result = backtest("host:route", status=1)
    assert (result["fixed"], result["failed"]) == (0, 40)
    assert ["ZeroDivisionError" in error for error in result["errors"]] == [True]


def test_new_differences_go_to_a_file_whose_labels_count_the_next_time(write, recorded):
    write(desk(f"'sales' if 'quote' in text else {FIRST}"))
    result = backtest("host:route", "--review", "new.csv")
    assert counts(result) == [200, 0, 0, 40]
    assert (result["gain_low"], result["gain_high"]) == pytest.approx((-0.2, 0.2))
    assert "new file" in decision("backtest", "host:route", "--review", "new.csv", status=2).stderr
    rows = list(csv.DictReader(Path("new.csv").read_text("utf-8-sig").splitlines()))
    assert {(r["evidence"], r["one"], r["other"]) for r in rows} == {
        ("send me a quote", "sales", "tech")
    }
    Path("new.csv").write_text("id,label\n" + "".join(f"{row['id']},sales\n" for row in rows))
    decision("label", "DESK", "new.csv")
    assert counts(backtest("host:route")) == [200, 40, 0, 0]


def test_an_unchanged_case_weighs_as_many_calls_as_it_stands_for(write):
    send(write(desk(FIRST, "capture={'rest': 0.5}"), run=True), 100)
    write(desk("'sales' if 'crash' in text else " + FIXED))
    done = CliRunner().invoke(main, ["backtest", "host:route", "--json"])
    result = json.loads(done.stdout)
    calls = 300 + 2 * (result["cases"] - 300)
    assert result["gain"] == pytest.approx((100 - 2 * result["broken"]) / calls)
    assert done.exit_code == (2 * result["broken"] > 100)


def test_beating_an_old_version_does_not_excuse_being_worse_than_the_last(write, recorded):
    send(write(desk(FIXED), run=True), 4, first=1000)
    write(desk(f"({FIRST}) if len(request.subject) > 3 else {FIXED}"))
    result = backtest("host:route", status=1)
    assert [(one["fixed"], one["broken"]) for one in result["recorded"]] == [(0, 4), (40, 0)]
    assert backtest("host:route", "--version", result["recorded"][1]["version"])["cases"] == 200


def test_a_challenger_has_weak_spots_and_a_back_test_of_its_own(write):
    module("sklearn")
    rival = "challengers={{'rival': lambda request: (lambda text: {})(request.evidence)}}".format
    send(write(desk(FIXED, more=rival(FIRST)), run=True))
    assert json.loads(decision("weak-spots", "DESK", "--json").stdout) == []
    assert "battery" in decision("weak-spots", "DESK", "--candidate", "rival").stdout
    write(desk(FIXED, more=rival(FIXED)))
    assert counts(backtest("host:route")) == [200, 0, 0, 0]
    assert counts(backtest("host:route", "--candidate", "rival")) == [200, 40, 0, 0]
    assert "'rival'" in decision("backtest", "host:route", "--candidate", "rivl", status=2).stderr


def test_an_async_provider_is_tested_with_its_guard(write, recorded):
    write(f"""
    async def model(request):
        await asyncio.sleep(0)
        text = request.evidence
        return {FIXED}

    layer = layer_with(provider="model", providers={{"model": model}})
    desk = layer.scenario("DESK", TEAM, guard=lambda r: "tech" if "twice" in r.evidence else None)
    """)
    assert counts(backtest("host:desk")) == [200, 40, 40, 0]


def test_a_paid_provider_needs_a_limit_and_stops_at_it(write, recorded):
    module("openai")
    with MockServer() as server:
        paid = {"type": "llm", "base-url": server.base_url, "model": "m", "send": ["evidence"]}
        paid |= {"price": {"input": 100, "output": 100}, "budget": {"usd": 1000, "per": "day"}}
        write(desk("None", f"provider='paid', tables={{'paid': {paid!r}}}"))
        assert "--max-usd" in decision("backtest", "host:route", status=2).stderr
        assert not server.requests
        done = CliRunner().invoke(main, ["backtest", "host:route", "--json", "--max-usd", "1"])
    result = json.loads(done.stdout)
    assert 0 < result["cases"] == len(server.requests) < 160
    assert (result["complete"], result["unlabelled"], result["failed"]) == (False, 0, 0)
    assert done.exit_code == (1 if result["worse"] else 3)


PRICES = """
@dataclass
class Quote:
    cents: int
    note: str = ""

{a}def new_price(order, count, /, *, rate=100):
    if count == 0:
        raise ValueError
    return {new}

layer = layer_with()

@layer.compare(new_price, subject="order", {more})
{a}def price(order, count, /, *, rate=100):
    legacy_calls.append(order)
    if count == 0:
        raise ValueError
    return Quote(count * rate)
"""


def prices(new, a="", more=""):
    return PRICES.format(new=new, a=a, more=more)


def order(host):
    made = []
    for number in range(200):
        try:
            one = host.price.decide(number, number % 10, rate=7)
            made.append(host.asyncio.run(one) if host.asyncio.iscoroutine(one) else one)
        except ValueError:
            pass
    assert host.layer.flush()
    return made


@pytest.mark.parametrize(("a", "more"), [("", ""), ("async ", ""), ("", "inline=True")])
def test_a_rewrite_is_tested_against_the_stored_legacy_results(write, a, more):
    order(write(prices("Quote(min(count, 7) * rate)", a, more), run=True))
    write(prices("Quote(count * rate)", a, more))
    assert counts(backtest("host:price")) == [200, 40, 0, 0]
    assert sys.modules["host"].legacy_calls == []
    write(prices("Quote(max(count, 6) * rate)", a, more))
    assert counts(backtest("host:price", status=1)) == [200, 40, 100, 0]


def test_a_rewrite_has_weak_spots_with_no_labels(write):
    module("sklearn")
    order(write(prices("Quote(min(count, 7) * rate)"), run=True))
    assert json.loads(decision("weak-spots", "PRICE", "--json").stdout) == [
        {"when": "count > 7", "wins": 0, "losses": 40}
    ]


def test_a_difference_that_was_labelled_right_or_accepted_is_not_to_be_fixed(write):
    first = "Quote(min(count, 8) * rate, 'one' if count == 1 else '')"
    host = write(prices(first), run=True)
    for made in order(host)[8::9]:
        host.price.scenario.label("candidate", id=made.id)
    assert host.layer.flush()
    decision("accept", "PRICE", "note", "--reason", "a new field")
    write(prices(first))
    same = backtest("host:price")
    assert (counts(same), same["still_wrong"]) == ([200, 0, 0, 0], 0)
    write(prices("Quote(count * rate)"))
    assert counts(backtest("host:price", status=1)) == [200, 0, 20, 0]


def test_a_compared_function_that_answers_a_question_is_judged_by_labels(write):
    source = """
    layer = layer_with()

    @layer.compare(lambda id, text: ({}) or "tech", name="DESK", question=TEAM, subject="id")
    def route(id, text):
        return "tech"

    desk = route.scenario
    """
    send(write(source.format(FIRST), run=True))
    write(source.format(FIXED))
    assert counts(backtest("host:route")) == [200, 40, 0, 0]


def test_without_capture_each_command_says_to_turn_it_on(write):
    module("sklearn")
    send(write(desk(FIRST, "capture=False"), run=True), 1)
    write(desk(FIXED))
    for command in ("weak-spots DESK", "backtest host:route", "train --scenario DESK --out m"):
        assert "capture: true" in decision(*command.split(), status=2).stderr


def local(write):
    write(desk("None", "provider='local', tables={'local': {'type': 'local', 'model': 'model'}}"))


def test_a_model_learns_from_the_labels_or_from_the_teacher(write, recorded):
    module("sklearn")
    learn = ["train", "--scenario", "DESK", "--out", "model", "--json"]
    trained = json.loads(decision(*learn).stdout)
    assert (trained["rows"], trained["unlabelled"]) == (160, 40)
    local(write)
    assert counts(backtest("host:route"))[:3] == [200, 40, 0]
    assert json.loads(decision(*learn, "--teacher").stdout)["rows"] == 200
    local(write)
    assert counts(backtest("host:route")) == [200, 0, 0, 0]


def test_a_model_follows_the_weights_of_its_cases(write):
    """Of the calls, two in three are for tech; of the cases, most are for billing."""
    module("sklearn")
    host = write(
        desk("'billing' if int(request.subject) % 3 == 0 else None", "capture={'rest': 0.2}"),
        run=True,
    )
    for number in range(1500):
        made = host.route.decide(number, "sorry" if number % 5 == 0 else "help me")
        host.desk.label(
            "sales" if number % 5 == 0 else "tech" if number % 3 else "billing", id=made.id
        )
    assert host.layer.flush()
    decision("train", "--scenario", "DESK", "--out", "model")
    write(
        """
    layer = layer_with(provider="local", tables={"local": {"type": "local", "model": "model"}})
    desk = layer.scenario("DESK", TEAM)
    """,
        run=True,
    )
    answer = sys.modules["host"].desk.provider(
        host.Request("DESK", host.TEAM, "sales", {}, "help me")
    )
    assert answer.value == "tech"
    assert answer.confidence == pytest.approx(2 / 3, abs=0.12)


def test_train_takes_a_file_or_a_scenario():
    for arguments in (["a.csv", "--scenario", "S"], [], ["a.csv", "--teacher"]):
        assert "--scenario" in decision("train", *arguments, "--out", "m", status=2).stderr


@pytest.mark.parametrize("capture", [True, False])
def test_the_advice_on_a_fail_leads_to_the_weak_spots(write, capture):
    module("sklearn")
    settings = "" if capture else "capture=False"
    send(write(desk("'billing' if 'battery' in text else None", settings), run=True))
    advice = json.loads(decision("gate", "DESK", "--json", status=1).stdout)["next_step"]
    if capture:
        assert "decision backtest" in advice
        assert "Losses" in decision(*advice.rpartition(": decision ")[2].split()).stdout
    else:
        assert advice.endswith("set capture: true.")


REFUNDS = """
layer = layer_with(costs={{False: {{True: 10}}}}, stake={{"fact": "amount", "max": 100}})
refunds = layer.scenario("REFUND", Boolean("Approve?"), rule=lambda request: {rule})
"""


def test_with_costs_a_slice_that_mostly_wins_may_be_the_one_to_fix(write):
    module("sklearn")
    host = write(REFUNDS.format(rule=True), run=True)
    for number in range(1200):
        facts = {"country": ("BR", "US")[number % 2], "amount": 5}
        made = host.refunds.decide(False, facts=facts, subject=number)
        host.refunds.label(number % 6 != 0, id=made.id)
    assert host.layer.flush()
    assert json.loads(decision("weak-spots", "REFUND", "--json").stdout) == [
        {"when": "country == 'BR'", "wins": 400, "losses": 200, "cost": 8000}
    ]
    write(REFUNDS.format(rule="request.facts['country'] != 'BR'"))
    result = backtest("host:refunds")
    assert (counts(result), result["in_cost"]) == ([1200, 200, 400, 0], True)
    assert result["gain"] == pytest.approx(8000 / 1200)


def test_a_rule_table_takes_the_time_of_the_case_as_now(write):
    source = """
    from decision.core.clock import Clock
    import time

    rules = [{{"when": "days_since(ordered) > 3", "then": False}}, {{"when": True, "then": True}}]
    config = dict(capture=True, provider="t", providers=dict(t=dict(type="rule", rules=rules)))
    clock = Clock(lambda: time.time() - {})
    layer = DecisionLayer(config, registry=CollectorRegistry(), clock=clock)
    refunds = layer.scenario("REFUND", Boolean("Approve?"))
    """
    host = write(source.format(10 * 86_400), run=True)
    made = host.refunds.decide(False, facts={"ordered": host.layer.services.clock.now()})
    host.refunds.label(True, id=made.id)
    assert host.layer.flush()
    write(source.format(0))
    assert counts(backtest("host:refunds")) == [1, 0, 0, 0]


def test_secrets_and_the_hosts_own_objects_stop_neither_the_search_nor_training(write):
    module("sklearn")
    host = write(
        desk(FIRST)
        + dedent("""
    from pydantic import SecretStr

    class Account:
        pass

    @dataclass(frozen=True)
    class Tag:
        name: str
    """),
        run=True,
    )
    facts = {
        "key": host.SecretStr("k"),
        "in": [host.Account()],
        "tags": {host.Tag("a")},
        "of": host.Account(),
    }
    for number, (text, truth) in enumerate(TICKETS[:4] * 40):
        made = host.desk.decide("tech", facts=facts, evidence=text, subject=number)
        host.desk.label(truth, id=made.id)
    assert host.layer.flush()
    write(desk(FIRST))
    assert "battery" in decision("weak-spots", "DESK").stdout
    assert (
        json.loads(decision("train", "--scenario", "DESK", "--out", "m", "--json").stdout)["facts"]
        == {}
    )


def test_a_bounded_search_holds_only_the_last_cases(write):
    module("sklearn")
    host = write(desk(FIRST), run=True)
    send(host)
    db = host.layer.database
    whole, part = (weak_spots(db, current(db, "DESK"), most=most) for most in (None, 50))
    assert (whole.losses, part.losses) == (40, 10)
    assert "the last" in part.summary and "the last" not in whole.summary
