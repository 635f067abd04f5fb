import json
import os
import re
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.needs import ROOT, module


def test_one_candidate_is_rolled_out_and_one_that_mostly_agrees_is_refused(shell):
    done = shell("demo", "--json", DECISION_MODE="OFF", DECISION_DATABASE_URL="sqlite:///live.db")
    routing, refunds, price = json.loads(done.stdout).values()
    assert (routing["verdict"], refunds["verdict"]) == ("PASS", "FAIL")
    assert routing["served_changes"] > 0 == refunds["served_changes"]
    assert round(refunds["agreement"], 2) == 0.97
    assert (price["verdict"], [d["path"] for d in price["differences"]]) == (
        "FAIL",
        ["lines.*.tax"],
    )
    fix = refunds["fix"]
    if find_spec("sklearn"):
        assert [spot["when"] for spot in fix["weak_spots"]] == ["recent_refunds > 2"]
    assert fix["backtest"]["fixed"] == refunds["losses"] > 10 * fix["backtest"]["broken"]
    assert fix["report"]["verdict"] == "PASS"
    assert [step["percent"] for step in fix["ramp"]] == [50, 75, 100]
    assert not list(Path().iterdir())


def test_without_scikit_learn_the_demo_says_what_it_leaves_out():
    program = (
        "import sys; sys.modules['sklearn'] = None; from decision.cli.main import main; main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, "demo"],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    assert re.search(r"Left out: decision weak-spots .* needs scikit-learn", done.stdout)
    assert re.search(r"decision backtest .*\n.*\n.*: PASS", done.stdout)


def test_the_demo_says_that_its_traffic_is_generated_and_keeps_out_of_a_store_in_use(shell):
    store = ["--database-url", "sqlite:///demo.db"]
    assert "generated" in shell("demo", *store).stdout.splitlines()[0]
    assert "needs an empty store" in shell("demo", *store, status=2).stderr


@pytest.mark.parametrize(
    "command",
    ["demo", f"replay examples.ticket_router:route {ROOT}/examples/tickets.csv"],
    ids=["demo", "replay"],
)
def test_serve_shows_the_result_until_ctrl_c_and_leaves_no_store(command, tmp_path):
    module("uvicorn")
    with subprocess.Popen(
        [sys.executable, "-m", "decision", *command.split(maxsplit=2), "--serve", "--port", "0"],
        env=os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(tmp_path)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as run:
        try:
            address = next(filter(None, map(re.compile(r"http://\S+").search, run.stderr)))[0]
            page = module("httpx").get(address, timeout=60, trust_env=False)
        finally:
            run.send_signal(signal.SIGINT)
        assert "Traceback" not in run.stderr.read()
    assert "TICKET_ROUTING" in page.text
    assert page.status_code == 200
    assert not list(tmp_path.iterdir())
