import logging
import sqlite3
import threading
from contextlib import closing
from enum import Enum
from time import monotonic

import pytest

from decision import ConfigError, InputError
from decision.core.clock import SYSTEM_CLOCK
from decision.evidence.scope import meant_version
from decision.runtime.recording import recorder
from decision.store import catalog
from tests.support.layers import TEAM, stored_reasons, stored_records
from tests.support.needs import eventually


def test_a_kill_does_not_break_code_that_labels_by_id(make_layer):
    scenario = make_layer().scenario("S", TEAM)
    assert scenario.layer.ready()
    scenario.decide("tech", subject=1)
    assert scenario.layer.flush()
    scenario.kill(reason="test")
    scenario.label("tech", id=scenario.decide("tech").id)
    scenario.label("billing", subject=1)
    assert [record.label for record in stored_records(scenario.layer)] == ["billing"]
    with pytest.raises(InputError, match="either subject= or id="):
        scenario.label("tech")


def test_a_label_in_off_starts_no_thread_and_makes_no_file(make_layer, tmp_path, caplog):
    threads = set(threading.enumerate())
    scenario = make_layer(mode="OFF").scenario("S", TEAM)
    with caplog.at_level(logging.WARNING):
        for subject in range(3):
            scenario.label("tech", subject=subject)
    assert scenario.layer.flush()
    assert set(threading.enumerate()) <= threads
    assert list(tmp_path.iterdir()) == []
    assert caplog.text.count("labels are not stored") == 1


@pytest.mark.parametrize("workspace", ["", None])
def test_a_label_finds_a_decision_that_had_no_workspace(make_layer, workspace):
    scenario = make_layer().scenario("S", TEAM)
    scenario.decide("tech", subject=1, workspace=workspace)
    scenario.label("billing", subject=1, workspace=workspace)
    assert [record.label for record in stored_records(scenario.layer)] == ["billing"]


def test_labels_do_not_wait_for_a_database_that_is_locked(make_layer, monkeypatch):
    monkeypatch.setattr(recorder, "HELD", 100)
    scenario = make_layer().scenario("S", TEAM)
    for subject in range(300):
        scenario.decide("tech", subject=subject)
    assert scenario.layer.flush()
    with closing(sqlite3.connect(scenario.layer.database.file, timeout=60)) as other:
        other.execute("BEGIN IMMEDIATE")
        started = monotonic()
        for subject in range(300):
            scenario.label("tech", subject=subject)
        assert monotonic() - started < 9  # The writer itself waits 10 s for the lock.
    assert {record.label for record in stored_records(scenario.layer)} == {"tech"}


def test_a_process_that_has_a_scenario_off_does_not_hide_its_evidence(make_layer):
    live = make_layer().scenario("S", TEAM, rule=lambda request: "tech")
    off = make_layer(scenarios={"S": "OFF"}).scenario("S", TEAM, rule=lambda request: "tech")
    assert live.layer.ready() and off.layer.ready()
    db = live.layer.database
    eventually(lambda: len(catalog.workers(db, "S", now_us=SYSTEM_CLOCK.micros())) == 2)
    assert meant_version(db, "S", None, SYSTEM_CLOCK).version == live.version
    off.rollout(100, reason="test", force=True)
    eventually(lambda: live.decide("billing").value == "tech")


def test_two_providers_of_one_class_do_not_share_their_evidence(make_layer):
    class Model:
        def __init__(self, answer):
            self.answer = answer

        def __call__(self, request):
            return self.answer

    models = {"small": Model("tech"), "large": Model("billing")}
    small, large = (make_layer(providers=models, provider=n).scenario("S", TEAM) for n in models)
    assert small.version != large.version


def test_new_logic_with_the_legacy_functions_parameters_is_refused_at_once(make_layer):
    def candidate(text, plan):
        return "tech"

    with pytest.raises(ConfigError, match=r"candidate\(text, plan\) cannot be called as rule\("):
        make_layer().scenario("S", TEAM, rule=candidate)
    with pytest.raises(ConfigError, match=r"cannot be called as provider\(request\)"):
        make_layer(providers={"new": candidate})


@pytest.mark.parametrize("mode", ["SHADOW", "ACTIVE"])
@pytest.mark.parametrize("hook", ["rule", "guard"])
def test_new_logic_that_falls_back_on_the_wrapped_function_makes_no_new_call(
    make_layer, mode, hook
):
    layer = make_layer(mode=mode)
    scenario = layer.scenario("S", TEAM, **{hook: lambda request: route(**request.facts)})
    route = scenario.wrap(lambda text: "billing")
    assert route("hello") == "billing"
    assert layer.flush()
    assert list(stored_reasons(layer).values()) == [1]


def test_a_kill_drops_the_calls_that_are_waiting(make_layer):
    asked, go_on = [], threading.Event()
    layer = make_layer(provider_threads=1)
    scenario = layer.scenario("S", TEAM, rule=lambda r: asked.append(go_on.wait(20)))
    assert layer.ready()
    for _ in range(50):
        scenario.decide("tech")
    scenario.kill(reason="test")
    go_on.set()
    reasons = stored_reasons(layer)
    assert len(asked) <= 1
    assert (reasons["DROPPED"], reasons.total()) == (50 - len(asked), 50)


def test_records_and_reports_take_a_workspace_as_decide_does(make_layer):
    tenant = Enum("Tenant", {"ACME": "acme"}).ACME
    layer = make_layer()
    layer.scenario("S", TEAM).decide("tech", workspace=tenant)
    assert len(stored_records(layer, workspace=tenant)) == 1
    assert layer.report("S", workspace=tenant).recorded == 1
