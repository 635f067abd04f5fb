import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import datetime

import pytest
from sqlalchemy import create_engine, event, select, text, update
from starlette.testclient import TestClient

from decision import Outcome
from decision.agents import goal, router, routing, worker
from decision.agents.worker import Attempt
from decision.dashboard import create_app
from examples.agent_backend.backend import Backend
from examples.agent_backend.simulated import simulated_models
from examples.agent_backend.tables import AgentRow, Base, GoalRow, PlanRow, TaskRow
from examples.agent_backend.traffic import run_traffic
from tests.support.databases import SERVERS, empty_database
from tests.support.needs import ROOT, eventually
from tests.support.scenarios import layer_answering, stored

SCENARIOS = [goal.SCENARIO, worker.SCENARIO, routing.SCENARIO, router.SCENARIO]
ATTEMPT = Attempt(1, 1, "c")
WAITING_FOR_A_LOCK = {
    "postgresql": "SELECT count(*) FROM pg_stat_activity"
    " WHERE wait_event_type = 'Lock' AND datname = current_database()",
    # A read by primary key that is still running is one that waits.
    "mysql": "SELECT count(*) FROM information_schema.processlist"
    " WHERE db = database() AND info LIKE 'SELECT %%' AND id <> connection_id() AND time_ms > 200",
}


def disagree(request):
    if request.scenario == worker.SCENARIO:
        return not request.baseline
    return next(code for code in request.question.options if code != request.baseline)


@pytest.fixture
def make_backend(make_layer):
    with ExitStack() as stack:
        routes = stack.enter_context(simulated_models())

        def make(url, answer, mode, **settings):
            engine = create_engine(url)
            stack.callback(engine.dispose)
            Base.metadata.create_all(engine)
            layer, _ = layer_answering(make_layer, answer, mode, **settings)
            backend = Backend(engine, layer, routes)
            stack.enter_context(backend.router)
            backend.engine, backend.layer = engine, layer
            return backend

        yield make


def business_rows(backend):
    with backend.engine.connect() as connection:
        return {
            name: connection.execute(select(table).order_by(table.c.id)).all()
            for name, table in Base.metadata.tables.items()
        }


def test_shadow_leaves_the_business_tables_as_off_does_under_a_contrary_provider(make_backend):
    rows, layers = {}, {}
    for mode in ("OFF", "SHADOW", "ACTIVE"):
        store = f"sqlite:///decision-{mode}.db"
        backend = make_backend(f"sqlite:///{mode}.db", disagree, mode, database_url=store)
        run_traffic(backend, plans=6)
        rows[mode], layers[mode] = business_rows(backend), backend.layer
    assert rows["SHADOW"] == rows["OFF"]
    for scenario in SCENARIOS:
        asked = [r for r in stored(layers["SHADOW"], scenario) if r.proposed is not None]
        assert asked
        assert all(record.effective != record.baseline for record in asked)
    # The same provider does change every one of them when it is served.
    for table in ("goal", "followup", "task", "model_call"):
        assert rows["ACTIVE"][table] != rows["OFF"][table]


@pytest.fixture(params=SERVERS)
def empty_url(request, tmp_path):
    with empty_database(request.param, tmp_path) as url:
        yield url


@pytest.fixture(params=[True, False], ids=["shared", "apart"])
def backend(request, database_url, make_backend):
    """ACTIVE on a server: one agent to prefer, one plan, one running task and one goal."""
    answers = {goal.SCENARIO: "CONTINUE", worker.SCENARIO: True, routing.SCENARIO: "AGENT:2"}
    built = make_backend(
        database_url,
        lambda asked: answers[asked.scenario],
        "ACTIVE",
        database_url=database_url,
        shared_database=request.param,
    )
    with built.sessions.begin() as session:
        session.add_all([PlanRow(goal="Close the month"), GoalRow()])
        session.add_all(AgentRow(name=n, description="", tags=[n]) for n in ("old", "new"))
        session.flush()
        session.add(TaskRow(plan_id=1, text="Sum it", owner_id=1, conversation="c"))
    return built


def racing(backend, change, action):
    """Runs `action`, which decides while `change` is uncommitted and then waits for its lock."""
    waiting = text(WAITING_FOR_A_LOCK[backend.engine.dialect.name])

    def blocked():
        with backend.engine.connect() as connection:
            return connection.scalar(waiting)

    with ThreadPoolExecutor() as pool:
        with backend.engine.begin() as rival:
            rival.execute(change)
            acting = pool.submit(action)
            eventually(lambda: acting.done() or blocked())
            assert not acting.done(), acting.exception()
        return acting.result(timeout=60)


def outcomes(backend, scenario):
    return [(r.effective, r.outcome, r.outcome_value) for r in stored(backend.layer, scenario)]


def test_a_task_reassigned_between_decision_and_commit_is_left_alone(backend):
    reassign = update(TaskRow).values(owner_id=2, dispatch_count=2)
    racing(backend, reassign, lambda: backend.hand_in(1, ATTEMPT, "42"))
    with backend.sessions() as session:
        task = session.get_one(TaskRow, 1)
    assert (task.owner_id, task.status, task.result) == (2, "RUNNING", None)
    assert outcomes(backend, worker.SCENARIO) == [(True, Outcome.NOT_APPLIED, "STALE_ATTEMPT")]


def test_an_agent_disabled_between_decision_and_commit_is_never_assigned(backend):
    disable = update(AgentRow).where(AgentRow.id == 2).values(enabled=False)
    ids = racing(backend, disable, lambda: backend.assign(1, ["the old way", "any way"]))
    with backend.sessions() as session:
        assert [session.get_one(TaskRow, each).owner_id for each in ids] == [1, None]
    assert outcomes(backend, routing.SCENARIO) == [
        ("AGENT:2", Outcome.NOT_APPLIED, "AGENT:1"),
        ("AGENT:2", Outcome.NOT_APPLIED, "LOCAL"),
    ]


def test_an_outcome_commits_or_rolls_back_with_the_hosts_write(backend):
    actions = {
        goal.SCENARIO: lambda: backend.follow_up(1, None, datetime(2030, 1, 1)),
        worker.SCENARIO: lambda: backend.hand_in(1, ATTEMPT, "42"),
        routing.SCENARIO: lambda: backend.assign(1, ["any way"]),
    }

    def refuse(session, *_):
        raise OSError("the host's write failed")

    for scenario, action in actions.items():
        before = business_rows(backend)
        event.listen(backend.sessions, "after_flush", refuse)
        with pytest.raises(OSError, match="write failed"):
            action()
        event.remove(backend.sessions, "after_flush", refuse)
        assert business_rows(backend) == before
        action()
        assert business_rows(backend) != before
        stored_outcomes = [outcome for _, outcome, _ in outcomes(backend, scenario)]
        assert stored_outcomes == [Outcome.PENDING, Outcome.APPLIED]


def python(*arguments):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", *arguments]
    return subprocess.run(
        command, env=environment, check=True, capture_output=True, text=True
    ).stdout


def test_the_staged_configuration_watches_goals_alone_and_shows_in_report_and_dashboard(make_layer):
    lines = python("examples.agent_backend", "--plans", "10").splitlines()
    modes = dict(line.split()[:2] for line in lines[1:5])
    assert modes == dict.fromkeys(SCENARIOS, "OFF") | {goal.SCENARIO: "SHADOW"}
    report = json.loads(python("decision", "report", goal.SCENARIO, "--json"))
    assert report["recorded"] == report["outcomes"]["OBSERVED"] > 20
    assert report["changed"] == report["wins"] > 0
    app = create_app(make_layer(), authorize=lambda request: True)
    with TestClient(app, base_url="http://127.0.0.1") as browser:
        assert goal.SCENARIO in browser.get("/").text
        assert "RETRY" in browser.get(f"/scenarios/{goal.SCENARIO}/records").text
