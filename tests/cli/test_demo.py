import json
from pathlib import Path


def test_one_candidate_is_rolled_out_and_one_that_mostly_agrees_is_refused(shell):
    done = shell("demo", "--json", DECISION_MODE="OFF", DECISION_DATABASE_URL="sqlite:///live.db")
    routing, refunds = json.loads(done.stdout).values()
    assert (routing["verdict"], refunds["verdict"]) == ("PASS", "FAIL")
    assert routing["served_changes"] > 0 == refunds["served_changes"]
    assert round(refunds["agreement"], 2) == 0.97
    assert not list(Path().iterdir())


def test_the_demo_says_that_its_traffic_is_generated_and_keeps_out_of_a_store_in_use(shell):
    store = ["--database-url", "sqlite:///demo.db"]
    assert "generated" in shell("demo", *store).stdout.splitlines()[0]
    assert "needs an empty store" in shell("demo", *store, status=2).stderr
