"""Release 0.1.0 hashed neither a rule's other modules nor the legacy function."""

import json
import sys
from pathlib import Path
from subprocess import run

from tests.support.hosts import environment, on
from tests.support.needs import ROOT
from tests.support.releases import first_release

HOST = """
import json, sys
from decision import Choice, DecisionLayer
import limits

def rule(request):
    return "new" if limits.is_large(request.facts["n"]) else "old"

layer = DecisionLayer({"timeout-ms": 30_000, "store-timeout-ms": 30_000})
scenario = layer.scenario("S", Choice("Which?", ["old", "new"]), rule=rule)

@scenario.wrap
def route(n):
    return "old"

assert layer.ready()
if "prove" in sys.argv:
    for n in range(40):
        scenario.label("new", id=route.decide(100).id)
    assert layer.flush()
if "rollout" in sys.argv:
    scenario.rollout(100, reason="test")
served = route(100)
assert layer.flush()
report = layer.report("S")
print(json.dumps([scenario.version, served, report.verdict, report.evidence.observations]))
if "rollback" in sys.argv:
    scenario.rollback(reason="test")
"""


def deploy(release, url, *steps, limit="9", legacy='"old"'):
    Path("limits.py").write_text(f"def is_large(n):\n    return n > {limit}\n")
    Path("host.py").write_text(HOST.replace('    return "old"', f"    return {legacy}"))
    variables = environment(url, PYTHONPATH=str(release), PYTHONDONTWRITEBYTECODE="1")
    done = run([sys.executable, "host.py", *steps], env=variables, text=True, capture_output=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def upgrade(release, url):
    variables = environment(url, PYTHONPATH=str(release))
    run([sys.executable, "-m", "decision", "db", "upgrade"], env=variables, check=True)


@on("sqlite", "postgresql", "mariadb")
def test_a_rollout_and_its_evidence_outlast_the_upgrade_but_not_an_edit(empty_url, tmp_path):
    first, url = first_release(tmp_path / "first"), empty_url
    upgrade(first, url)
    version, *seen = deploy(first, url, "prove", "rollout")
    assert seen == ["new", "PASS", 41]

    upgrade(ROOT, url)
    assert deploy(ROOT, url, "rollback") == [version, "new", "PASS", 42]
    assert deploy(ROOT, url, "rollout") == [version, "new", "PASS", 43]
    assert deploy(first, url) == [version, "new", "PASS", 44]

    edited, *seen = deploy(ROOT, url, limit="8")
    assert edited != version and seen == ["old", "INSUFFICIENT", 1]
    assert deploy(ROOT, url, legacy='"OLD".lower()') == [version, "new", "INSUFFICIENT", 1]
    assert deploy(ROOT, url) == [version, "new", "PASS", 45]
