import json
import os
import subprocess
import sys
import time
from collections import Counter

import pytest
from click.testing import CliRunner

from decision import Reason, StoreError
from decision.cli.main import main
from decision.store.ledger import Ledger
from decision.store.ledger.entries import Budget
from tests.support.needs import ROOT, eventually
from tests.support.openai_mock import Hang, Reply, completion, usage
from tests.support.remote import config, money, records, serve

# The one token of an answer costs a cent, so every call costs just what is reserved for it.
CENT_A_CALL = {"input": 0, "output": 10_000}
CENT = 10_000

FLEET = """
import json, multiprocessing, sys, threading
import decision.providers.llm.provider  # Once, and not in each worker.
from decision import Choice, DecisionLayer

forking = multiprocessing.get_context("fork")
together, reasons = forking.Barrier(4), forking.SimpleQueue()

def work():
    with DecisionLayer(json.loads(sys.argv[1])) as layer:
        scenario = layer.scenario("ROUTING", Choice("Which?", ["billing", "tech"]))
        layer.ready(timeout=60)
        decide = lambda: reasons.put(str(scenario.decide("billing").reason))
        threads = [threading.Thread(target=decide) for _ in range(25)]
        together.wait(120)
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]

workers = [forking.Process(target=work) for _ in range(4)]
[worker.start() for worker in workers]
[worker.join() for worker in workers]
while not reasons.empty():
    print(reasons.get())
"""

FORKING = """
import json, os, sys
from decision import Choice, DecisionLayer

layer = DecisionLayer(json.loads(sys.argv[1]))
scenario = layer.scenario("ROUTING", Choice("Which?", ["billing", "tech"]))
print(scenario.decide("billing").reason, flush=True)
if child := os.fork():
    os.waitpid(child, 0)
print(scenario.decide("billing").reason, flush=True)
"""

EXITING = """
import json, sys
from decision import Choice, DecisionLayer

layer = DecisionLayer(json.loads(sys.argv[1]))
layer.scenario("ROUTING", Choice("Which?", ["billing", "tech"])).decide("billing")
"""


def start(script, server, url, *, layer=None, **settings):
    patient = {"database_url": url, "timeout_ms": 60_000, "store_timeout_ms": 60_000}
    written = config(server.base_url, layer=patient | (layer or {}), price=CENT_A_CALL, **settings)
    return subprocess.Popen(
        [sys.executable, "-c", script, json.dumps(written)],
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
    )


def test_with_money_for_10_calls_only_10_of_100_from_4_processes_reach_the_server(
    server, db, database_url
):
    settings = {"layer": {"provider_threads": 25}, "budget": {"usd": 0.10}}
    with start(FLEET, server, database_url, **settings) as fleet:
        reasons = Counter(fleet.stdout.read().split())
    assert reasons == {"PROPOSED": 10, "BUDGET_DENIED": 90}
    assert len(server.requests) == 10
    [balance] = Ledger(db).balances()
    assert (balance.spent_micros, balance.held_micros) == (10 * CENT, 0)


def test_timed_out_calls_keep_their_money_until_receipts_reconcile_them(
    make_layer, server, database_url, tmp_path
):
    server.queue(Hang(), Hang())
    settings = {"price": CENT_A_CALL, "budget": {"usd": 0.02}}
    hasty = {"database_url": database_url, "mode": "SHADOW", "timeout_ms": 3000}
    layer, scenario = serve(make_layer, server.base_url, layer=hasty, **settings)
    scenario.decide("billing"), scenario.decide("billing")
    assert [record.reason for record in records(layer)] == [Reason.TIMEOUT] * 2
    eventually(lambda: money(layer) == (0, ["TIMEOUT"] * 2))
    _, active = serve(make_layer, server.base_url, layer={"database_url": database_url}, **settings)
    assert active.decide("billing").reason is Reason.BUDGET_DENIED

    billed, free = (request.headers["x-client-request-id"] for request in server.requests)
    (tmp_path / "receipts.csv").write_text(f"id,cost_usd\n{billed},0.01\n{free},0\n")
    command = ["budget", "reconcile", "receipts.csv", "--database-url", database_url]
    assert CliRunner().invoke(main, command).exit_code == 0
    assert money(layer) == (CENT, [])
    reasons = [active.decide("billing").reason for _ in range(2)]
    assert reasons == [Reason.PROPOSED, Reason.BUDGET_DENIED]


def test_a_server_that_ignores_the_output_limit_blocks_the_budget(make_layer, server):
    server.reply = completion(top={"A": 1}, usage=usage(100, 3))
    layer, scenario = serve(make_layer, server.base_url, price=CENT_A_CALL)
    scenario.decide("billing"), scenario.decide("billing")
    assert [record.detail for record in records(layer)] == [None, "BUDGET_OVERRUN"]
    assert (len(server.requests), money(layer)) == (1, (3 * CENT, []))


def test_providers_share_a_budget_by_its_name(make_layer, server):
    settings = {"price": CENT_A_CALL, "budget": {"usd": 0.01, "name": "team"}}
    layer, scenario = serve(make_layer, server.base_url, **settings)
    layer.services.ledger.reserve(Budget("team", CENT), 1)
    assert scenario.decide("billing").reason is Reason.BUDGET_DENIED


def test_an_unlimited_budget_still_counts_what_is_spent(make_layer, server):
    layer, scenario = serve(make_layer, server.base_url, price=CENT_A_CALL, budget="unlimited")
    scenario.decide("billing")
    assert money(layer) == (CENT, [])


def test_a_free_server_on_this_machine_needs_no_price_and_no_ledger(make_layer, server):
    layer, scenario = serve(make_layer, server.base_url, price=None, budget="unlimited")
    layer.services.ledger.cap = Budget("replay", 0)
    assert scenario.decide("billing").reason is Reason.PROPOSED
    assert layer.services.ledger.balances(past=True) == []


def test_a_ledger_that_fails_denies_and_a_lost_settlement_is_written_later(
    make_layer, server, monkeypatch
):
    layer, scenario = serve(make_layer, server.base_url, price=CENT_A_CALL)
    ledger = layer.services.ledger

    def fail(*_):
        raise StoreError("down")

    with monkeypatch.context() as broken:
        broken.setattr(ledger, "record", fail)
        assert scenario.decide("billing").reason is Reason.PROPOSED
        assert money(layer) == (0, [None])
        broken.setattr(ledger, "reserve_many", fail)
        assert scenario.decide("billing").reason is Reason.BUDGET_DENIED
    eventually(lambda: money(layer) == (CENT, []))
    assert len(server.requests) == 1


def test_money_granted_after_the_deadline_is_given_back(make_layer, server, monkeypatch):
    layer, scenario = serve(make_layer, server.base_url, layer={"timeout_ms": 1000})
    ledger, decided = layer.services.ledger, []

    def slow(*arguments):
        eventually(lambda: decided)
        return Ledger.reserve_many(ledger, *arguments)

    monkeypatch.setattr(ledger, "reserve_many", slow)
    assert scenario.decide("billing").reason is Reason.TIMEOUT
    decided.append(True)
    eventually(lambda: ledger.balances() and ledger.balances()[0].calls and money(layer) == (0, []))
    assert server.requests == []


def test_closing_marks_calls_in_flight_and_keeps_their_money_held(make_layer, server):
    server.reply = Hang()
    layer, scenario = serve(make_layer, server.base_url, layer={"mode": "SHADOW"})
    scenario.decide("billing")
    eventually(lambda: server.requests)
    layer.close(timeout=3)
    reader, _ = serve(make_layer, server.base_url)
    eventually(lambda: money(reader) == (0, ["CANCELLED"]))


def test_a_forked_child_makes_its_own_client(server, tmp_path):
    with start(FORKING, server, f"sqlite:///{tmp_path / 'decision.db'}") as process:
        assert process.stdout.read().split() == ["PROPOSED"] * 3


def test_a_script_that_just_exits_still_makes_and_settles_its_call(make_layer, server, tmp_path):
    url = f"sqlite:///{tmp_path / 'decision.db'}"
    with start(EXITING, server, url, layer={"mode": "SHADOW"}) as process:
        assert process.wait() == 0
    layer, _ = serve(make_layer, server.base_url)
    assert ([each.reason for each in records(layer)], money(layer)) == (["PROPOSED"], (CENT, []))


@pytest.mark.slow
def test_shadow_keeps_up_with_100_decisions_a_second_at_500_ms_a_call(make_layer, server):
    server.reply = Reply(completion(top={"A": 1}).body, delay_s=0.5)
    # The queue holds a third of the calls, so a provider that falls behind loses some.
    shadow = {"mode": "SHADOW", "provider_threads": 64, "queue_capacity": 200}
    layer, scenario = serve(
        make_layer, server.base_url, layer=shadow, price=CENT_A_CALL, budget={"usd": 9}
    )
    started = time.monotonic()
    for number in range(600):
        time.sleep(max(0, started + number / 100 - time.monotonic()))
        scenario.decide("billing", evidence=f"ticket {number}")
    assert Counter(record.reason for record in records(layer)) == {Reason.PROPOSED: 600}
    assert money(layer) == (600 * CENT, [])
