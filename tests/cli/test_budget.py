import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from decision.cli.main import main
from decision.core.pricing import Price
from decision.store.ledger import Ledger
from decision.store.ledger.entries import Budget, Claim
from decision.store.schema import open_store

TRIAGE = Budget("triage", 5_000_000)


@pytest.fixture
def ledger():
    db = open_store("sqlite:///decision.db", create=True)
    yield Ledger(db)
    db.close()


@pytest.fixture
def call(ledger):
    """A call that timed out, with $1.50 held."""
    made = ledger.reserve(TRIAGE, 1_500_000, model="m", price=Price(input=2, output=8))
    ledger.hold(made.id, "TIMEOUT", request_id="req_1")
    return made.id


def run(*arguments, status=0):
    result = CliRunner().invoke(main, ["budget", *arguments])
    assert result.exit_code == status, result.output
    return result.output


def reconcile(text, *, status=0, name="receipts.csv"):
    Path(name).write_text(text)
    return run("reconcile", name, status=status)


def sums():
    [balance] = json.loads(run("--json"))
    return balance["spent_micros"], balance["held_micros"]


def test_it_shows_what_is_spent_held_and_left(ledger, call):
    ledger.settle(ledger.reserve(TRIAGE, 500).id, 123)
    row = run().splitlines()[1].split()
    assert row == ["triage", "total", "2", "0.000123", "1.50", "3.499877", "5.00"]
    assert run("pending").splitlines()[1].split()[::5] == [call, "1.50"]
    assert json.loads(run("pending", "--json"))[0]["note"] == "TIMEOUT"


def test_many_task_budgets_do_not_hide_the_others(ledger):
    ledger.reserve(Budget("daily", 10, "day"), 1)
    for number in range(60):
        ledger.reserve(Budget(f"task:{number}", 10), 1)
    lines = run().splitlines()
    assert lines[1].startswith("daily")
    assert len(lines) < 55 < len(run("--all").splitlines())
    assert "task:7" in run("--name", "task:7")
    assert "And 11 more" in run("pending")


def test_the_pending_file_is_a_receipts_file_to_fill_in(ledger, call):
    ledger.reserve(TRIAGE, 7)
    run("pending", "--out", "open.csv")
    header, first, second = Path("open.csv").read_text().splitlines()
    output = reconcile(f"{header}\n{first}0.25\n{second}\n")
    assert "1 settled, 0 repeated, 1 blank, 0 refused, in sqlite:///" in output
    assert sums() == (250_000, 7)


def test_the_same_receipt_is_harmless_and_a_different_one_overwrites_nothing(call):
    assert "RECEIPT_REQUEST_MISMATCH" in reconcile(
        f"id,request_id,cost_usd\n{call},req_2,1", status=1
    )
    assert sums() == (0, 1_500_000)
    assert "1 settled, 1 repeated" in reconcile(f"id,cost_usd\n{call},0.5\n{call},0.50")
    output = reconcile(f"id,cost_usd\n{call},0.6\nr123,1", status=1)
    assert "line 2: SETTLEMENT_CONFLICT" in output
    assert "line 3: UNKNOWN_RESERVATION" in output
    assert sums() == (500_000, 0)


def test_tokens_are_priced_as_the_call_was(ledger, call):
    unpriced = ledger.reserve(TRIAGE, 7).id
    rows = [{"id": id_, "input_tokens": 1000, "output_tokens": 10} for id_ in (call, unpriced)]
    assert "line 2: NO_PRICE" in reconcile(
        "\n".join(map(json.dumps, rows)), status=1, name="r.jsonl"
    )
    assert sums() == (2080, 7)


def test_a_file_from_a_european_spreadsheet_reads_the_same(call):
    reconcile(f"\ufeffReceipts for May\n\nID;Cost USD\n{call.upper()};0,25\n;\n")
    assert sums() == (250_000, 0)


def test_a_long_file_is_settled_whole(ledger):
    calls = ledger.reserve_many(TRIAGE, [Claim(5)] * 1200)
    assert "1,200 settled" in reconcile("id,cost_usd\n" + "".join(f"{c.id},2e-6\n" for c in calls))
    assert sums() == (2400, 0)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("r1,-1,,", "cost_usd"),
        ("r1,1e99,,", "cost_usd"),
        ("r1,lots,,", "cost_usd"),
        ("r1,,5,", "input_tokens and output_tokens"),
        ("r1,,5,-1", "INVALID_USAGE"),
        (",1,,", "id"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_changed(call, row, message):
    output = reconcile(f"id,cost_usd,input_tokens,output_tokens\n{call},1,,\n{row}\n", status=2)
    assert f"line 3: {message}" in output
    assert sums() == (0, 1_500_000)


def test_a_file_with_no_charge_column_says_which_it_needs(call):
    assert "cost_usd, or input_tokens" in reconcile(f"id,amount\n{call},1", status=2)


def test_an_overrun_is_shown_and_can_be_unblocked(ledger, call):
    assert "no budget is blocked" in run("unblock", status=2)
    reconcile(f"id,cost_usd\n{call},2")
    assert "triage is blocked (BUDGET_OVERRUN)" in run()
    assert "no budget named 'traige'" in run("unblock", "traige", status=2)
    assert "triage is unblocked in sqlite:///" in run("unblock")
    assert "was not blocked" in run("unblock", "triage")
    assert ledger.reserve(TRIAGE, 1)


def test_an_option_before_the_subcommand_is_not_silently_ignored(ledger):
    assert "after `pending`" in run("--database-url", "sqlite:///other.db", "pending", status=2)


def test_it_creates_no_store():
    run(status=2)
    assert not Path("decision.db").exists()
