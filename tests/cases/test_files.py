"""Cases in the files that the command line writes and reads."""

import csv
import json
import sys
from decimal import Decimal
from importlib import import_module
from pathlib import Path

import pytest
from click.testing import CliRunner

from decision.cli.main import main
from tests.support.cases import desk, stored_cases
from tests.support.layers import stored_records

HOST = """
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from pydantic import BaseModel
from decision import Boolean, DecisionLayer

layer = DecisionLayer({"capture": {"rest": 1}, "timeout-ms": 10000})
large = layer.scenario("S", Boolean("Large?"), rule=lambda request: True)
seen = []

class Plan(Enum):
    PRO = 1

@dataclass(frozen=True)
class Order:
    total: Decimal
    plan: Plan

class User(BaseModel):
    since: date

def saw(*arguments):
    seen.append(repr(arguments))
    return False

@large.wrap(evidence="text", subject="id", workspace="shop", unit="who")
def by_name(id: int, text, order, *more, who: str, shop=None, label=None, **rest):
    return saw(id, text, order, more, who, shop, label, rest)

@large.wrap(facts="order", evidence="text")
def by_fields(order: Order, text):
    return saw(order, text)

@large.wrap(facts="user")
def by_model(user: User):
    return saw(user)

@layer.compare(lambda n, order: n, name="C", facts=["n"])
def compared(n, order):
    return saw(n, order)

ORDER = Order(Decimal("1.10"), Plan.PRO)
CALLS = {
    "by_name": lambda: [
        by_name(7, "007", ORDER, (1,), who="ann", label={1: b"x"}, weight="12"),
        by_name(8, '=1+1, "שלום"\\nbye', {"$": None}, who="8", shop="acme"),
    ],
    "by_fields": lambda: by_fields(ORDER, ""),
    "by_model": lambda: by_model(User(since=date(2024, 1, 2))),
    "compared": lambda: compared(Decimal(1), ORDER),
}
"""


def run(*arguments, status=0):
    done = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def rows_of(name):
    with open(name, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def save(name, rows):
    with open(name, "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


@pytest.fixture
def host(tmp_path, monkeypatch):
    Path("case_host.py").write_text(HOST, "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    module = import_module("case_host")
    yield module
    module.layer.close()
    del sys.modules["case_host"]


@pytest.mark.parametrize("file", ["cases.jsonl", "cases.csv"])
@pytest.mark.parametrize("function", ["by_name", "by_fields", "by_model", "compared"])
def test_a_replay_of_exported_cases_makes_the_same_calls(host, function, file):
    host.CALLS[function]()
    assert host.layer.flush()
    name, live = getattr(host, function).scenario.name, host.seen.copy()
    run("export", name, "--cases", "--all-workspaces", "-o", file)
    host.seen.clear()
    done = run("replay", f"case_host:{function}", file, "--json")
    assert json.loads(done.stdout)["replay"]["problems"] == []
    assert host.seen == live


def test_a_replay_takes_the_labels_and_names_a_case_that_it_cannot_use(host):
    for _ in range(3):
        host.large.label(True, id=host.by_fields.decide(host.ORDER, "hi").id)
    assert host.layer.flush()
    run("export", "S", "--cases", "-o", "cases.csv")
    rows = rows_of("cases.csv")
    rows[2]["facts"] = rows[2]["facts"].replace("case_host:", "gone:")
    save("cases.csv", rows)
    report = json.loads(run("replay", "case_host:by_fields", "cases.csv", "--json").stdout)
    assert report["replay"]["problems"] == [
        "cases.csv, line 4: facts: the class gone:Plan is not loaded"
    ]
    assert (report["evidence"]["changes"], report["evidence"]["unlabelled"]) == (2, 0)
    other = run("replay", "case_host:by_name", "cases.csv", status=2)
    assert "the case does not hold order" in other.stderr


def test_only_an_export_of_cases_holds_an_input(make_layer):
    layer, route = desk(make_layer)
    route("t", "secret crash \ud800", Decimal("1.5"))
    assert layer.flush()
    assert "secret" not in run("export", "S").output + run("report", "S", "--json").output
    row = json.loads(run("export", "S", "--cases", "--json").stdout)
    assert (row["evidence"], row["weight"]) == ("secret crash \ufffd", 1)
    assert row["facts"] == {"amount": {"$": "decimal", "v": "1.5"}}


def test_an_export_of_a_scenario_with_no_cases_says_how_to_get_some(make_layer):
    layer, _ = desk(make_layer, False)
    assert layer.ready()
    assert "capture: true" in run("export", "S", "--cases", status=2).stderr


def test_a_drawn_file_shows_the_inputs_as_text_and_is_read_back(make_layer):
    layer, route = desk(make_layer)
    texts = {"a": "=crash()", "b": 'crash, "שלום"\nbye', "c": "crash" + "!" * 40_000}
    for ticket, text in texts.items():
        route(ticket, text, Decimal("1.50"))
    assert len(stored_cases(layer)) == 3
    run("label", "S", "drawn.csv", "--draw", "3")
    rows = sorted(rows_of("drawn.csv"), key=lambda row: row["subject"])
    assert [row["evidence"] for row in rows[:2]] == ["'=crash()", texts["b"]]
    assert len(rows[2]["evidence"]) < 32_767
    assert {(r["facts"], r["one"], r["other"]) for r in rows} == {
        ('{"amount": "1.50"}', "billing", "tech")
    }
    save("drawn.csv", [row | {"label": "tech"} for row in rows])
    assert "3 stored" in run("label", "S", "drawn.csv").stdout


def test_a_drawn_file_shows_a_values_results_in_no_order_and_takes_a_column_for_a_label(make_layer):
    layer = make_layer(capture=True)
    price = layer.compare(lambda n: {"by": "new"}, name="S")(lambda n: {"by": "old"})
    for n in range(40):
        price(n)
    assert layer.flush()
    run("label", "S", "drawn.csv", "--draw", "40")
    rows = [r | {"label": "One" if "new" in r["one"] else "other"} for r in rows_of("drawn.csv")]
    assert {row["label"] for row in rows} == {"One", "other"}
    assert "candidate" not in Path("drawn.csv").read_text("utf-8")
    save("drawn.csv", rows)
    run("label", "S", "drawn.csv")
    assert [one.label for one in stored_records(layer)] == ["candidate"] * 40
