import csv
import json
import os
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from decision import Proposal, Request
from decision.cli.main import main
from examples import credit_approval, ticket_router
from tests.support.needs import ROOT, data_file
from tests.support.openai_mock import MockServer

HOST = """
from __future__ import annotations
import asyncio
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from decision import Boolean, DecisionLayer

print("starting up")
layer = DecisionLayer(CONFIG)
large = layer.scenario("LARGE", Boolean("Large?"), rule=lambda request: True)

@large.wrap(subject="id")
def judge(amount: Decimal, id: str | None = None) -> bool:
    if amount == 13:
        raise ValueError(f"s3cret {amount}")
    return amount > 10

@large.wrap
async def later(amount: Decimal) -> bool:
    await asyncio.sleep(0)
    return amount > 10

@dataclass
class Order:
    amount: int
    day: date = date(2024, 1, 1)

@large.wrap
def of_order(order: Order) -> bool:
    return order.amount > 10 and order.day.year == 2024

@large.wrap
def of_any_order(order: Order | None = None, rush: bool = False) -> bool:
    return order is not None and order.amount > 10

@large.wrap
def untyped(amount, /, **rest):
    return amount > 10 and rest == {"id": "a"}

class Service:
    @large.wrap
    def judge(self, amount: int) -> bool:
        return amount > 10

service = Service()

def plain(amount): ...
"""
ROWS = "id,amount,label\na,5,true\na,20,true\n,1,false\n,2,\n"
COUNTS = {"recorded": 4, "changed": 3, "labelled": 3, "wins": 1, "losses": 1}


@pytest.fixture
def replay(monkeypatch):
    """Replays rows through a function of HOST, in this process."""
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setenv("DECISION_TIMEOUT_MS", "60000")

    def run(target="host:judge", *options, rows=ROWS, config=None, status=0):
        Path("host.py").write_text(HOST.replace("CONFIG", repr(config)))
        Path("rows.csv").write_text(rows, newline="")
        result = CliRunner().invoke(main, ["replay", target, "rows.csv", *options])
        if host := sys.modules.pop("host", None):
            host.layer.close()
        assert result.exit_code == status, result.output or result.exception
        assert "s3cret" not in result.output
        return result

    return run


def counts(result):
    report = json.loads(result.stdout)
    assert report["eligible"] == report["recorded"] == report["replay"]["replayed"]
    return {name: report[name] for name in COUNTS}


def recount(decisions):
    """From each row's baseline, effective value and label."""
    changes = [(old, new, label) for old, new, label in decisions if old != new]
    return {
        "recorded": len(decisions),
        "changed": len(changes),
        "labelled": len(decisions),
        "wins": sum(new == label for _, new, label in changes),
        "losses": sum(old == label for old, _, label in changes),
    }


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_the_ticket_routers_counts_equal_a_recount(shell):
    path, decisions = data_file("clinc150/test.csv"), []
    for row in rows_of(path):
        old = ticket_router.route.__wrapped__(row["text"])
        proposal = ticket_router.by_whole_words(Request("", None, old, evidence=row["text"]))
        decisions.append((old, (proposal or Proposal(old, 1)).value, row["label"]))
    done = shell(
        "replay", "examples.ticket_router:route", path, "--json", DECISION_TIMEOUT_MS="60000"
    )
    assert len(decisions) == 5500
    assert counts(done) == recount(decisions)


def test_the_credit_rules_counts_equal_a_recount(shell):
    path, decisions = data_file("german_credit/test.csv"), []
    for row in rows_of(path):
        months, amount = int(row["duration_months"]), int(row["credit_amount"])
        score = credit_approval.scorecard(
            Request("", None, None, row | {"duration_months": months})
        )
        old = amount <= 5000 and months <= 30
        decisions.append((old, amount <= 15_000 and score, row["label"] == "true"))
    done = shell(
        "replay", "examples.credit_approval:approve", path, "--json", DECISION_TIMEOUT_MS="60000"
    )
    assert len(decisions) == 300
    assert counts(done) == recount(decisions)


@pytest.mark.parametrize(
    "target",
    [
        "host:judge",
        "host.py:judge",
        "host:later",
        "host:of_order",
        "host:untyped",
        "host:service.judge",
    ],
)
def test_each_row_gets_its_own_label_through_any_kind_of_function(replay, target):
    assert counts(replay(target, "--json")) == COUNTS


@pytest.mark.parametrize(
    "rows",
    [
        "\ufeffOrders;;\r\n\r\nID; Amount;LABEL\r\n"
        "a;5,0;TRUE\r\n;;\r\na;20;Yes\r\n;1;no\r\n;2;\r\n",
        '{"id":"a","amount":5,"label":true}\n{"id":"a","amount":20.5,"label":"true"}\n'
        '{"amount":1,"label":false}\n{"id":null,"amount":2,"label":null}\n',
    ],
    ids=["spreadsheet", "json-lines"],
)
def test_another_spelling_gives_the_clean_files_counts(replay, rows):
    assert counts(replay("host:judge", "--json", rows=rows)) == COUNTS


def test_bad_rows_are_reported_by_line_and_counted(replay):
    rows = ROWS + "b,s3cret,true\nc,13,true\nd,1\ne,30,s3cret\n"
    result = replay("host:judge", "--json", rows=rows)
    tally = json.loads(result.stdout)["replay"]
    problems = tally.pop("problems")
    assert tally == {"rows": 8, "replayed": 5, "unconvertible": 2, "raised": 1, "bad_labels": 1}
    assert [problem[:16] for problem in problems] == [f"rows.csv, line {n}" for n in (6, 7, 8, 9)]
    assert all(problem in result.stderr for problem in problems)
    assert "Replayed 5 of 8 rows; 2 could not be converted" in replay(rows=rows).stdout


@pytest.mark.parametrize("target", ["host:judge", "host:later"])
def test_nothing_live_turns_a_replay_off_or_is_touched_by_it(replay, monkeypatch, target):
    monkeypatch.setenv("DECISION_MODE", "OFF")
    monkeypatch.setenv("DECISION_DATABASE_URL", "sqlite:///live.db")
    policy = {"sample-rate": 0, "queue-capacity": 2}
    config = {
        "kill-file": "host.py",
        "scenarios": {"LARGE": "OFF"},
        "scenario-policies": {"LARGE": policy},
    }
    result = replay(target, "--json", config=config, rows="amount\n" + "1\n" * 300)
    assert counts(result)["recorded"] == 300
    assert not list(Path().glob("*.db*"))


def test_a_named_store_keeps_the_records_even_if_it_was_killed(replay, empty_url):
    store = ["--database-url", empty_url]
    replay("host:judge", *store)
    assert CliRunner().invoke(main, ["kill", "LARGE", "--reason", "test", *store]).exit_code == 0
    assert json.loads(replay("host:judge", "--json", *store).stdout)["recorded"] == 8


def test_a_configuration_on_the_command_line_replaces_the_hosts(replay):
    Path("try.yaml").write_text(
        "scenario-policies: {LARGE: {provider: small}}\n"
        "providers: {small: {type: rule, rules: [{when: amount < 2, then: true}]}}"
    )
    result = replay("host:judge", "--json", "--config", "try.yaml", config={"provider": "other"})
    assert counts(result)["changed"] == 1


@pytest.mark.parametrize(
    ("target", "rows", "message"),
    [
        ("host", ROWS, "expected MODULE:FUNCTION"),
        ("absent:judge", ROWS, "No module named 'absent'"),
        ("host:jugde", ROWS, "did you mean 'judge'"),
        ("host:plain", ROWS, "is not wrapped"),
        ("host:Service.judge", ROWS, "name it on an instance"),
        ("host:judge", "id,label\n1,true\n", "no column named amount"),
        ("host:judge", "amount\n", "has no rows"),
        ("host:judge", "amount\nmany\n", "none of its 1 rows"),
    ],
)
def test_a_mistake_is_named(replay, target, rows, message):
    assert message in replay(target, rows=rows, status=2).stderr.splitlines()[-1]


def test_a_row_that_the_layer_skips_is_named(replay):
    result = replay("host:judge", "--json", rows=ROWS + "x" * 200 + ",1,true\n")
    assert json.loads(result.stdout)["skipped"] == {"INVALID_REQUEST": 1}
    assert "line 6: skipped as INVALID_REQUEST: an id" in result.stderr


def test_a_word_among_numbers_of_no_stated_type_is_named(replay):
    result = replay("host:untyped", rows="amount,id\n1,1\n1,2\n1,s3cret\n1,4\n")
    assert "line 4: id: is no plain number" in result.stderr


def test_a_json_key_that_first_appears_late_fills_its_parameter(replay):
    rows = '{"amount": 20}\n' * 1500 + '{"amount": 20, "day": "2023-01-01"}\n'
    assert counts(replay("host:of_order", "--json", rows=rows))["changed"] == 1


def test_a_paid_provider_needs_a_limit_and_stays_under_it(replay):
    with MockServer() as server:
        paid = {"type": "llm", "base-url": server.base_url, "model": "m", "send": ["amount"]}
        paid |= {"price": {"input": 100, "output": 100}, "budget": {"usd": 1000, "per": "day"}}
        config = {"provider": "paid", "timeout-ms": 60_000, "providers": {"paid": paid}}
        assert "--max-usd" in replay(config=config, status=2).stderr
        assert not server.requests
        rows = "amount\n" + "1\n" * 100
        result = replay("host:judge", "--json", "--max-usd", "0.3", config=config, rows=rows)
    report = json.loads(result.stdout)
    assert 0 < report["cost"]["total"] <= 0.3
    assert report["reasons"]["BUDGET_DENIED"] == 100 - len(server.requests)


def test_standard_input_can_be_replayed(shell):
    rows = (ROOT / "examples/applications.csv").read_text()
    done = shell(
        "replay",
        "examples.credit_approval:approve",
        "-",
        "--config",
        ROOT / "config/rules.yaml",
        stdin=rows,
    )
    assert "Replayed 7 of 7 rows." in done.stdout


@pytest.mark.timeout(1200)
def test_memory_does_not_grow_with_the_file():
    def peak(rows):
        Path("rows.csv").write_text(
            "id,amount,label\n" + "".join(f"{n},5,true\n" for n in range(rows))
        )
        command = [sys.executable, "-m", "decision", "replay", "host:judge", "rows.csv"]
        pid = os.posix_spawn(sys.executable, command, os.environ | {"PYTHONPATH": str(ROOT)})
        _, status, usage = os.wait4(pid, 0)
        assert status == 0
        return usage.ru_maxrss

    Path("host.py").write_text(HOST.replace("CONFIG", "None"))
    assert peak(1_000_000 if os.environ.get("CI") else 60_000) < 1.25 * peak(12_000)


@pytest.mark.parametrize("own", ["absent.yaml", {"providers": {"m": {"type": "nonesuch"}}}])
def test_config_replaces_a_configuration_that_only_works_in_production(replay, own):
    Path("here.yaml").write_text("mode: SHADOW")
    assert counts(replay("host:judge", "--config", "here.yaml", "--json", config=own)) == COUNTS


def test_an_optional_model_is_built_and_a_parameter_with_no_column_is_named(replay):
    result = replay("host:of_any_order", "--json")
    assert counts(result) == COUNTS
    assert "no column named rush, so its default is used" in result.stderr


def test_a_module_outside_the_current_folder_is_refused_in_plain_words(replay):
    assert "run this from a folder that holds it" in replay("../host.py:judge", status=2).stderr
