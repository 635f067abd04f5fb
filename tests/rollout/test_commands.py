import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from decision import InputError
from decision.rollout import commands
from decision.rollout.audit import trail
from decision.rollout.commands import RolloutRefusedError
from decision.rollout.status import status
from decision.store.control import read_controls
from decision.store.schema import open_store
from tests.support.needs import eventually
from tests.support.trials import NAME, Desk, cli


def state(desk):
    (one,) = status(desk.db, desk.name).scenarios
    return one.mode, one.percent


def test_going_up_needs_a_pass_and_keeps_who_why_and_the_evidence(make_layer, database_url):
    desk = Desk(make_layer, database_url=database_url)
    refused = desk.cli("rollout", NAME, "--percent", 10)
    assert refused.exit_code == 2 and "INSUFFICIENT" in refused.stderr
    assert trail(desk.db) == []
    desk.earn_a_pass()
    done = desk.cli("rollout", NAME, "--percent", 10, "--reason", "ticket 7")
    assert "ACTIVE at 10%" in done.stdout and desk.db.shown_url in done.stdout
    desk.scenario.rollback(reason="just in case")
    back, out = trail(desk.db, NAME)
    assert (out.action, out.reason, out.version) == ("rollout", "ticket 7", desk.scenario.version)
    assert (back.action, back.mode, back.evidence["verdict"]) == ("rollback", "SHADOW", "PASS")
    assert out.evidence["evidence"]["ordinary"]["wins"] == 40
    assert "@" in out.who and out.at <= back.at
    assert "just in case" in desk.cli("status").stdout


def test_only_reaching_someone_new_needs_the_pass(make_layer):
    desk = Desk(make_layer)
    desk.send(1, workspace="a")
    desk.send(1, workspace="b")
    desk.flush()
    desk.scenario.rollout(50, reason="", force=True)
    desk.scenario.rollout(20, reason="", workspaces=["a"])
    for percent, workspaces in [(21, ["a"]), (10, ["a", "b"]), (10, None)]:
        with pytest.raises(RolloutRefusedError, match="needs a PASS"):
            desk.scenario.rollout(percent, reason="", workspaces=workspaces)
    desk.scenario.rollout(0, reason="")
    assert [entry.action for entry in trail(desk.db)] == ["rollout", "rollout", "forced-rollout"]
    assert state(desk) == ("SHADOW", 0)


def test_named_workspaces_are_served_alone_and_a_misspelt_one_is_refused(make_layer):
    desk = Desk(make_layer)
    desk.earn_a_pass(workspace="acme")
    misspelt = desk.cli("rollout", NAME, "--percent", 100, "--only-workspace", "acne")
    assert misspelt.exit_code == 2 and "did you mean 'acme'" in misspelt.stderr
    desk.cli("rollout", NAME, "--percent", 100, "--only-workspace", "acme")
    eventually(lambda: desk.send(1, "tech", workspace="acme")[0].value == "tech")
    assert desk.send(1, "tech")[0].value == "billing"


def test_a_rollout_is_for_the_version_that_passed(make_layer):
    old = Desk(make_layer)
    old.earn_a_pass()
    old.scenario.rollout(100, reason="")
    new = Desk(make_layer, version=2)
    assert (old.send(1, "tech")[0].value, new.send(1, "tech")[0].value) == ("tech", "billing")
    with pytest.raises(RolloutRefusedError):
        new.scenario.rollout(10, reason="")


@pytest.mark.parametrize("killed", [[NAME], []], ids=["scenario", "fleet"])
def test_nothing_but_resume_ends_a_kill_and_it_ends_in_shadow(make_layer, killed):
    desk = Desk(make_layer)
    desk.scenario.rollout(100, reason="", force=True)
    desk.cli("kill", *killed)
    refused = desk.cli("rollout", NAME, "--percent", 5, "--force")
    assert refused.exit_code == 2 and "decision resume" in refused.stderr
    assert "stays killed" in desk.cli("rollback", NAME).stdout
    desk.cli("rollout", NAME, "--percent", 0)
    desk.cli("resume", *({NAME} - set(killed)))
    assert state(desk) == ("OFF", 0)
    desk.cli("resume", *killed)
    assert state(desk) == ("SHADOW", 0)


def test_resuming_the_fleet_serves_nothing_that_was_served_before(make_layer):
    rolled_out, configured = Desk(make_layer), Desk(make_layer, name="OTHER", mode="ACTIVE")
    rolled_out.scenario.rollout(100, reason="", force=True)
    for name in ([], ["OTHER"]):
        assert "is not killed" in rolled_out.cli("resume", *name).stdout
    rolled_out.scenario.resume(reason="just in case")
    assert len(trail(rolled_out.db)) == 1
    assert state(rolled_out) == state(configured) == ("ACTIVE", 100)
    commands.kill(rolled_out.db)
    commands.resume(rolled_out.db)
    assert state(rolled_out) == state(configured) == ("SHADOW", 0)


def test_concurrent_changes_lose_none(make_layer, database_url):
    desk = Desk(make_layer, database_url=database_url)

    def change(number):
        with closing(open_store(database_url)) as db:
            commands.rollout(db, NAME, number, reason=str(number), force=True)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(change, range(12)))
    entries, control = trail(desk.db), read_controls(desk.db)[NAME]
    assert sorted(int(entry.reason) for entry in entries) == list(range(12))
    assert (control.revision, control.percent) == (12, entries[0].percent)


@pytest.mark.parametrize("percent", [-1, 101, float("nan"), 0.001, True, "10"])
def test_an_illegal_percent_is_refused(make_layer, percent):
    with pytest.raises(InputError, match="from 0 to 100"):
        Desk(make_layer).scenario.rollout(percent, reason="", force=True)


@pytest.mark.parametrize("command", ["kill", "resume", "rollback", "status"])
def test_a_missing_store_or_an_unknown_scenario_fails(make_layer, command):
    assert cli(command, NAME).exit_code == cli(command).exit_code == 2
    assert list(Path().iterdir()) == []
    desk = Desk(make_layer)
    for name in ("ROUTNG", ""):
        result = desk.cli(command, name)
        assert result.exit_code == 2 and "unknown scenario" in result.stderr
    assert read_controls(desk.db) == {}


def test_status_leads_from_the_first_record_to_deleting_the_legacy_code(make_layer):
    desk = Desk(make_layer)

    def next_step():
        return json.loads(desk.cli("status", "--json").stdout)["scenarios"][0]["next_step"]

    assert "traffic" in next_step()
    desk.earn_a_pass()
    assert next_step().endswith("--percent 10")
    desk.scenario.rollout(10, reason="")
    assert next_step().endswith("--percent 25")
    desk.scenario.rollout(100, reason="")
    assert "delete the legacy code" in next_step()
    desk.scenario.kill(reason="")
    assert next_step().endswith(f"decision resume {NAME}")
