"""`decision doctor MODULE` says what a deploy would do to the rollouts."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from decision.store import catalog
from decision.store.schema import open_store
from tests.support.needs import ROOT
from tests.support.trials import cli

URL = "sqlite:///shop.db"
APP = """
from decision import Choice, DecisionLayer

def one(request):
    return "tech"

def two(request):
    return "sales"

layer = DecisionLayer({{"database-url": "sqlite:///shop.db"}})
routing = layer.scenario("ROUTING", Choice("Team?", ["billing", "tech", "sales"]), {candidates})
print("starting")
assert layer.ready()
"""
BOTH = 'rule=one, challengers={"v2": two}'


def python(candidates, *arguments):
    Path("shop.py").write_text(APP.format(candidates=candidates))
    variables = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)


def doctor(candidates):
    done = python(candidates, "-m", "decision", "doctor", "shop")
    return done.returncode, " ".join(done.stdout.split())


def roll_out(*options):
    assert cli("rollout", "ROUTING", *options, "--database-url", URL).exit_code == 0


def test_it_fails_if_the_code_would_end_a_rollout_and_passes_once_that_is_a_challenger():
    assert python("rule=one", "shop.py").returncode == 0
    roll_out("--percent", 50, "--force")
    status, told = doctor("rule=two")
    assert status == 1 and "would end its rollout to 50% of units" in told
    assert "add the change as a challenger" in told and "starting" not in told
    status, told = doctor(BOTH)
    assert status == 0 and "keeps its rollout to 50% of units" in told
    db = open_store(URL)
    assert len(catalog.declarations(db, "ROUTING")) == 1
    db.close()


def test_a_champion_that_serves_nobody_may_go_but_a_version_with_a_ramp_may_not():
    assert python(BOTH, "shop.py").returncode == 0
    roll_out("--percent", 100, "--force")
    roll_out("--percent", 100, "--auto", "--candidate", "v2")
    status, told = doctor("rule=one")
    assert status == 1 and "would end its ramp" in told
    roll_out("--percent", 100, "--force", "--candidate", "v2")
    status, told = doctor("rule=two")
    assert status == 0 and "no rollback can return to it" in told


@pytest.mark.parametrize(
    ("module", "words"), [("no_such_shop", "cannot import"), ("json", "declares no scenario")]
)
def test_code_that_cannot_be_checked_fails(module, words):
    done = python("", "-m", "decision", "doctor", module)
    assert done.returncode == 1 and words in done.stdout
