import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from decision.core.settings import Policy
from decision.rollout import commands, guardrails
from decision.rollout.audit import trail
from decision.rollout.guardrails import enforce
from decision.store import catalog
from decision.store.control import read_controls
from tests.support.needs import eventually
from tests.support.trials import NAME, Desk


def rolled_out(make_layer, percent=100, **settings):
    """It has passed with a fifth of its records changed."""
    desk = Desk(make_layer, **settings)
    desk.earn_a_pass(model="m-1")
    desk.scenario.rollout(percent, reason="passed")
    return desk


def rollbacks(desk):
    """The reasons of automatic rollbacks, after one more check."""
    desk.flush()
    enforce(desk.db, catalog.current(desk.db, NAME), read_controls(desk.db).get(NAME))
    return [entry.reason for entry in trail(desk.db) if entry.who == "guardrail"]


def changes_among_others(desk, changes, **given):
    return [desk.send(4) and desk.send(1, "tech", **given)[0] for _ in range(changes)]


def label(desk, decisions, truth, sampled=False):
    for decision in decisions:
        desk.scenario.label(truth, id=decision.id, sampled=sampled)


def test_a_provider_that_starts_to_fail_is_rolled_back_with_no_person(make_layer, database_url):
    desk = rolled_out(make_layer, database_url=database_url)
    desk.send(30, "raise")
    eventually(lambda: desk.scenario.mode == "SHADOW")
    (reason,) = rollbacks(desk)
    assert reason.startswith("Faults: ")
    assert "A guardrail rolled it back" in desk.cli("status").stdout


def test_of_many_workers_that_notice_exactly_one_rolls_back(make_layer, database_url):
    desk = rolled_out(make_layer, database_url=database_url, guardrails={"enabled": False})
    desk.send(30, "raise")
    assert rollbacks(desk) == []
    declared = replace(catalog.current(desk.db, NAME), policy=Policy())
    control = read_controls(desk.db)[NAME]
    with ThreadPoolExecutor(4) as pool:
        acted = list(pool.map(lambda _: enforce(desk.db, declared, control), range(8)))
    assert (sum(acted), len(rollbacks(desk))) == (1, 1)


def test_a_late_check_does_not_undo_what_a_person_did_since(make_layer):
    desk = rolled_out(make_layer, guardrails={"enabled": False})
    desk.send(30, "raise")
    declared = replace(catalog.current(desk.db, NAME), policy=Policy())
    control = read_controls(desk.db)[NAME]
    commands.kill(desk.db, NAME)
    assert not enforce(desk.db, declared, control)
    assert read_controls(desk.db)[NAME].mode == "OFF"


def test_confident_wrong_answers_show_in_the_share_of_changes(make_layer):
    desk = rolled_out(make_layer)
    desk.send(60, "sales")
    (reason,) = rollbacks(desk)
    assert "share of changes" in reason and "20.0% before" in reason


def test_a_candidate_that_no_longer_changes_anything_shows_too(make_layer):
    desk = rolled_out(make_layer)
    desk.send(500)
    (reason,) = rollbacks(desk)
    assert "share of changes" in reason


@pytest.mark.parametrize("sampled", [False, True])
def test_wrong_answers_at_the_usual_share_show_in_new_labels(make_layer, database_url, sampled):
    desk = rolled_out(make_layer, database_url=database_url)
    changes = changes_among_others(desk, 40)
    label(desk, changes[::2] if sampled else changes[20:], "billing", sampled)
    (reason,) = rollbacks(desk)
    assert "20 losses" in reason


def test_complaints_about_a_good_candidate_raise_no_alarm(make_layer):
    desk = rolled_out(make_layer)
    label(desk, changes_among_others(desk, 120)[::3], "billing")
    assert rollbacks(desk) == []


@pytest.mark.parametrize("percent", [0.01, 100])
def test_another_model_behind_the_same_name_is_rolled_back(make_layer, percent):
    desk = rolled_out(make_layer, percent)
    desk.send(5, model="m-1")
    assert rollbacks(desk) == []
    desk.send(1, model="m-2")
    assert rollbacks(desk) == ["The vendor's model changed from m-1 to m-2."]


def test_faults_of_one_served_tenant_are_not_lost_among_the_others(make_layer):
    desk = Desk(make_layer, guardrails={"window": 100})
    desk.scenario.rollout(100, reason="", force=True, workspaces=["acme"])
    for _ in range(15):
        desk.send(1, "raise", workspace="acme")
        desk.send(40)
        desk.flush()
    assert len(rollbacks(desk)) == 1


def test_a_small_rollout_is_held_to_the_same_fault_limit(make_layer):
    desk = rolled_out(make_layer, 2)
    for _ in range(500):
        desk.send(1, "raise")
        desk.send(7)
        desk.send(2, "tech")
    (reason,) = rollbacks(desk)
    assert reason.startswith("Faults: ")


def test_where_no_gate_saw_anything_its_own_past_is_expected(make_layer):
    desk = Desk(make_layer, mode="ACTIVE", guardrails={"window": 100})
    changes_among_others(desk, 200)
    guardrails._history.cache_clear()
    assert rollbacks(desk) == []
    desk.send(100, "sales")
    (reason,) = rollbacks(desk)
    assert "share of changes" in reason


def test_evidence_from_before_the_latest_rollout_trips_nothing(make_layer):
    desk = Desk(make_layer)
    old = desk.send(30, "tech", model="m-1")
    desk.send(30, model="m-2")
    desk.flush()
    desk.send(40, "raise")
    desk.flush()
    desk.scenario.rollout(100, reason="", force=True)
    label(desk, old, "billing", sampled=True)
    assert rollbacks(desk) == []


@pytest.mark.parametrize(
    ("answer", "model", "cause"), [("raise", None, "Faults"), ("billing", "m-2", "model changed")]
)
def test_active_by_configuration_alone_is_protected_and_stays_back(
    make_layer, answer, model, cause
):
    desk = Desk(make_layer, mode="ACTIVE")
    desk.send(5, model="m-1")
    assert rollbacks(desk) == []
    desk.send(30, answer, model=model)
    (reason,) = rollbacks(desk)
    assert cause in reason
    assert Desk(make_layer, mode="ACTIVE").send(1, "tech")[0].value == "billing"


def test_a_healthy_provider_is_left_alone_over_a_long_run(make_layer):
    """1.5% faults, a mix that drifts, and a third of its changes lost, checked 100 times."""
    desk, rng = rolled_out(make_layer, 10), random.Random(1)
    for step in range(100):
        share = 0.14 + 0.012 * (step % 12)
        for _ in range(200):
            draw = rng.random()
            answer = "raise" if draw < 0.015 else "tech" if draw < share else "billing"
            decisions = desk.send(1, answer, model="m-1")
            if answer == "tech":
                truth = "billing" if rng.random() < 1 / 3 else "tech"
                label(desk, decisions, truth, sampled=rng.random() < 0.5)
        assert rollbacks(desk) == []
