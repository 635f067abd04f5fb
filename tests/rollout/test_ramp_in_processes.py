"""Real workers drive one ramp, and one of them is killed in the middle of a step."""

import signal
from pathlib import Path

import pytest

from decision.rollout.audit import trail
from tests.support.hosts import finish, on, start_host
from tests.support.needs import eventually
from tests.support.trials import NAME, Desk

RAMP = {"steps": [10, 25, 50], "hold-seconds": 0, "min-calls": 5}
WORKER = f"""
import os, signal, sys, threading
from sqlalchemy import Engine, event
from decision import DecisionLayer
from decision.runtime.process import upkeep
from tests.support.trials import Desk

@event.listens_for(Engine, "after_cursor_execute")
def die_before_the_commit(connection, cursor, statement, *_):
    if sys.argv[1] == "dies" and statement.startswith("INSERT INTO decision_audit"):
        os.kill(os.getpid(), signal.SIGKILL)

upkeep.LOOK_S = 0.05
patient = dict(ramp={RAMP}, timeout_ms=60_000, store_timeout_ms=60_000)
desk = Desk(lambda providers, **own: DecisionLayer(own, providers=providers), **patient)
while not os.path.exists("done"):
    desk.send(4), desk.send(1, "tech")
    threading.Event().wait(0.05)
"""


@pytest.mark.slow
@on("sqlite", "postgresql", "mariadb")
def test_a_step_that_a_killed_worker_began_is_taken_once_by_the_others(make_layer, database_url):
    desk = Desk(make_layer, database_url=database_url, ramp=RAMP)
    desk.earn_a_pass()
    desk.layer._supervisor.pause(60)  # This process takes no step.
    desk.scenario.rollout(100, auto=True, reason="go")
    desk.layer._supervisor.pause(60)
    Path("worker.py").write_text(WORKER)

    def steps():
        return [one.percent for one in reversed(trail(desk.db, NAME)) if one.who == "autopilot"]

    with start_host("worker.py", database_url, "SHADOW", "dies") as first:
        try:
            assert first.wait(120) == -signal.SIGKILL and not steps()
        finally:
            first.kill()
    others = [start_host("worker.py", database_url, "SHADOW", "lives") for _ in range(2)]
    try:
        eventually(lambda: 100 in steps(), 120)
    finally:
        Path("done").touch()
        for one in others:
            finish(one)
    assert steps() == [10, 25, 50, 100]
