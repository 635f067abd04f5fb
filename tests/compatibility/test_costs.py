"""Costs judge what release 0.1.0 stored, and that release still reads stakes and a judge."""

import json
import sys
from pathlib import Path
from subprocess import run

import pytest

from tests.support.hosts import environment
from tests.support.needs import ROOT
from tests.support.releases import first_release

HOST = """
import json, sys
from decision import Boolean, DecisionLayer

settings, calls = map(json.loads, sys.argv[1:])
settings |= {"timeout-ms": 30_000, "store-timeout-ms": 30_000}
layer = DecisionLayer(settings, providers={"wise": lambda request: False})
scenario = layer.scenario("S", Boolean("Approve?"), rule=lambda request: True)
assert layer.ready()
for n, old, truth in calls:
    for _ in range(n):
        scenario.label(truth, id=scenario.decide(old, facts={"amount": 70}).id)
assert layer.flush(60)
print(layer.report("S").model_dump_json())
"""
NEVER_BLOCK = [(300, True, True), (140, False, True), (60, False, False)]


def report(release, calls=(), **settings):
    Path("host.py").write_text(HOST)
    variables = environment("sqlite:///decision.db", PYTHONPATH=str(release))
    command = [sys.executable, "host.py", json.dumps(settings), json.dumps(calls)]
    done = run(command, env=variables, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_evidence_of_the_first_release_is_judged_again_with_no_new_version(tmp_path):
    first = first_release(tmp_path / "first")
    old = report(first, NEVER_BLOCK)
    new = report(ROOT, costs={"false": {"true": 5}})
    assert (old["verdict"], new["verdict"], new["version"]) == ("PASS", "FAIL", old["version"])
    assert new["gain"]["estimate"] == pytest.approx((140 - 5 * 60) / 500)
    assert new["accuracy"]["estimate"] == pytest.approx(old["gain"]["estimate"])

    report(ROOT, NEVER_BLOCK, stake={"fact": "amount", "max": 1000}, margin=30, judge="wise")
    again = report(first)
    assert (again["outcomes"], again["labelled"], again["wins"]) == ({"PENDING": 1000}, 1000, 280)
    assert again["evidence"]["unanswered"] == 0
    after = report(ROOT)
    assert (after["margin"], after["judge"]["compared"]) == (30, 200)
    assert after["gain"]["estimate"] == pytest.approx(70 * new["gain"]["estimate"])
