import json
import sys
from pathlib import Path

import pytest

from tests.support.django_projects import entry_for
from tests.support.examples import environment, run_module, serving
from tests.support.needs import eventually, free_port, program
from tests.support.servers import running

NAME = "TICKET_ROUTING"


def test_fastapi_serves_the_legacy_answer_and_learns_who_was_right(make_layer):
    with serving("uvicorn examples.fastapi_app:app --port {port}") as client:
        answer = client.post("/tickets", json={"id": 1, "text": "Please refund me"})
        assert answer.json() == {"team": "tech"}
        assert client.put("/tickets/1/team/billing").status_code == 204
        assert client.put("/tickets/1/team/nobody").status_code == 422
        eventually(lambda: 'reason="PROPOSED"' in client.get("/metrics").text)
    [record] = make_layer().records(NAME)
    assert (record.effective, record.outcome, record.label) == ("billing", "OBSERVED", "billing")


@pytest.mark.parametrize("empty_url", ["sqlite", "postgresql"], indirect=True)
def test_django_keeps_only_the_outcome_that_was_committed(empty_url):
    Path("own.py").write_text(
        "from examples.django_desk.settings import *\n"
        f"DATABASES = {{'default': {entry_for(empty_url)}}}"
    )
    variables = {"DJANGO_SETTINGS_MODULE": "own", "DECISION_MODE": "ACTIVE"}
    run_module("django", "migrate", "--run-syncdb", **variables)
    run_module("django", "decision", "db", "upgrade", **variables)
    with serving("django runserver --noreload {port}", **variables) as client:
        ticket = {"id": 1, "text": "Please refund me"}
        assert client.post("/tickets", data=ticket).json() == {"team": "billing"}
        assert client.post("/tickets", data=ticket).status_code == 409
        assert client.post("/tickets", data={"id": "x"}).status_code == 400

        def outcomes():
            lines = run_module("django", "decision", "export", NAME, "--json", **variables)
            return [json.loads(line)["outcome"] for line in lines.splitlines()]

        eventually(lambda: outcomes() == ["APPLIED", "NOT_APPLIED"], timeout=60)


def test_celery_counts_a_retried_task_once(make_layer):
    from celery import Celery

    port = free_port()
    broker = f"redis://127.0.0.1:{port}"
    redis = [program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    worker = [sys.executable, "-m", "celery", "-A", "examples.celery_app", "worker", "-c", 2]
    variables = environment(CELERY_BROKER_URL=broker)
    with (
        running(redis, "redis.log", port=port),
        running(
            [*worker, "--without-mingle", "-l", "INFO"], "worker.log", env=variables
        ) as process,
        Celery(broker=broker, set_as_current=False) as sender,
    ):
        tasks = [
            sender.send_task("route_ticket", [number, "refund me"], queue="decision-example")
            for number in (1, 2, 2)
        ]
        # From the log: with a result backend, each task object would reconnect when it is freed.
        eventually(lambda: Path("worker.log").read_text().count("s: 'tech'") == 3, timeout=120)
        process.terminate()
        process.wait(60)
    layer = make_layer()
    assert {(r.refs["task"], r.refs["attempt"], r.outcome) for r in layer.records(NAME)} == {
        (task.id, *attempt)
        for task in tasks
        for attempt in [("0", "NOT_APPLIED"), ("1", "OBSERVED")]
    }
    assert layer.report(NAME).retried == 3
