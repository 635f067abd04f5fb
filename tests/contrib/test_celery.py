import pytest
from celery import Celery

from decision import ConfigError, Mode
from decision.contrib.celery import layer_from_app, task_refs, with_task_refs
from tests.support.layers import TEAM, stored_records


@pytest.fixture
def app():
    with Celery(broker="memory://", set_as_current=False) as app:
        yield app


def test_the_configuration_is_found_under_a_namespace(app, registry):
    class Config:
        CELERY_DECISION = "decision.yaml"

    with open("decision.yaml", "w") as file:
        file.write("mode: OFF")
    app.config_from_object(Config, namespace="CELERY")
    assert layer_from_app(app, registry=registry).settings.mode is Mode.OFF


def test_a_mistake_names_its_place(app):
    app.conf.decision = {"mod": "OFF"}
    with pytest.raises(ConfigError, match=r"app\.conf\.decision: unknown key 'mod'"):
        layer_from_app(app)


def test_a_call_gets_the_tasks_refs_unless_it_has_its_own(app, make_layer):
    scenario = with_task_refs(make_layer()).scenario("S", TEAM)

    @app.task(shared=False)
    def called_directly():
        scenario.decide("tech")

    @app.task(shared=False)
    def work():
        scenario.decide("tech")
        called_directly()
        scenario.decide("tech", refs={"run": "r"})
        scenario.decide("tech", refs={**task_refs(), "step": 2})

    work.apply(task_id="t", retries=3, throw=True)
    scenario.decide("tech")
    called_directly()
    of_task = {"task": "t", "attempt": "3"}
    expected = [of_task, of_task, {"run": "r"}, of_task | {"step": "2"}, {}, {}]
    assert [record.refs for record in stored_records(scenario.layer)] == expected


def test_a_long_task_id_costs_no_record(app, make_layer):
    scenario = with_task_refs(make_layer()).scenario("S", TEAM)

    @app.task(shared=False)
    def work():
        scenario.decide("tech")

    for last in "ab":
        work.apply(task_id="x" * 200 + last, throw=True)
    assert len({record.refs["task"] for record in stored_records(scenario.layer)}) == 2
