"""Worker processes on PostgreSQL, steered from the command line."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from decision.rollout.audit import trail
from decision.store.schema import open_store
from tests.support.databases import empty_database
from tests.support.needs import eventually, free_port
from tests.support.trials import NAME, cli

WORKER = """
import json, sys
from decision import Boolean, DecisionLayer

layer = DecisionLayer(json.loads(sys.argv[1]))
scenario = layer.scenario("ROUTING", Boolean("Approve?"), rule=lambda request: request.facts["ok"])
for line in sys.stdin:
    decision = scenario.decide(False, facts={"ok": True} if line.strip() == "ok" else {})
    print(decision.mode, decision.value, flush=True)
"""
OBEY_S = 2


class Worker:
    def __init__(self, stack, **settings):
        settings = {"timeout_ms": 10_000, "store_timeout_ms": 20_000} | settings
        command = [sys.executable, "-c", WORKER, json.dumps(settings)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
        stack.callback(self.process.kill)

    def call(self, how="ok"):
        print(how, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def url(stack, tmp_path, monkeypatch):
    url = stack.enter_context(empty_database("postgresql", tmp_path))
    open_store(url, create=True).close()
    monkeypatch.setenv("DECISION_DATABASE_URL", url)
    return url


def reported():
    found = cli("status", "--json")
    return [w for one in json.loads(found.stdout)["scenarios"] for w in one["workers"]]


def four_workers(stack):
    workers = [Worker(stack) for _ in range(4)]
    assert [worker.call() for worker in workers] == ["SHADOW False"] * 4
    eventually(lambda: len(reported()) == 4)
    return workers


def test_four_workers_obey_within_two_seconds_and_status_says_which(stack, url):
    workers = four_workers(stack)
    for command, expected in [
        (["rollout", NAME, "--percent", 100, "--force"], "ACTIVE True"),
        (["rollback", NAME], "SHADOW False"),
        (["kill"], "OFF False"),
        (["resume"], "SHADOW False"),
    ]:
        assert cli(*command).exit_code == 0
        time.sleep(OBEY_S)
        assert [worker.call() for worker in workers] == [expected] * 4
        eventually(lambda: all(worker["obeyed"] for worker in reported()))
        assert {worker["mode"] for worker in reported()} == {expected.split()[0]}

    crashed = workers[0].process
    crashed.kill()
    crashed.wait()
    cli("kill", NAME)
    eventually(lambda: [w["pid"] for w in reported() if not w["obeyed"]] == [crashed.pid])
    assert f"pid {crashed.pid}: SHADOW, BEHIND" in cli("status").stdout


def test_a_failing_provider_is_rolled_back_once_across_the_fleet(stack, url):
    workers = four_workers(stack)
    cli("rollout", NAME, "--percent", 100, "--force")
    eventually(lambda: {worker.call() for worker in workers} == {"ACTIVE True"})
    eventually(lambda: {worker.call("fail") for worker in workers} == {"SHADOW False"})
    db = open_store(url)
    stack.callback(db.close)
    assert [(entry.action, entry.who == "guardrail") for entry in trail(db)] == [
        ("rollback", True),
        ("forced-rollout", False),
    ]


def test_a_worker_started_after_a_rollback_serves_no_proposal(stack, url):
    assert Worker(stack, mode="ACTIVE").call() == "ACTIVE True"
    eventually(lambda: cli("rollback", NAME).exit_code == 0)
    assert Worker(stack, mode="ACTIVE").call() == "SHADOW False"


def test_the_kill_file_works_with_the_database_down(stack):
    down = f"postgresql://nobody@127.0.0.1:{free_port()}/none"
    worker = Worker(stack, database_url=down, kill_file="stop")
    assert worker.call() == "SHADOW False"
    Path("stop").touch()
    time.sleep(OBEY_S)
    assert worker.call() == "OFF False"
    assert cli("kill", "--database-url", down).exit_code == 2
