"""A challenger is rolled out over the champion, and rolled back to it."""

import json
from random import Random

import pytest

from decision import InputError
from decision.rollout.audit import trail
from decision.rollout.commands import RolloutRefusedError
from decision.rollout.guardrails import enforce
from decision.rollout.lineup import displaced
from decision.runtime.process import upkeep
from decision.store import catalog
from decision.store.control import Rollout, read_controls
from tests.support.champions import Contest, first, second
from tests.support.hosts import on
from tests.support.needs import eventually
from tests.support.trials import NAME

# A look at who serves has the candidates differ in every call, which would trip them.
UNGUARDED = {"guardrails": {"enabled": False}}


def shares(desk):
    [status] = json.loads(desk.cli("status", NAME, "--json").stdout)["scenarios"]
    return [(one["candidate"], one["percent"]) for one in status["rollouts"]]


def stacked(make_layer, main=60, v2=20, **settings):
    desk = Contest(make_layer, **UNGUARDED | settings)
    desk.scenario.rollout(main, force=True, reason="")
    desk.scenario.rollout(v2, candidate="v2", force=True, reason="")
    return desk


@on("sqlite", "postgresql", "mariadb")
def test_the_others_keep_what_they_get_and_a_rollback_returns_to_the_champion(
    make_layer, database_url
):
    desk = Contest(make_layer, database_url=database_url, **UNGUARDED)
    desk.scenario.rollout(60, force=True, reason="")
    before = desk.served(60)
    desk.scenario.rollout(20, candidate="v2", force=True, reason="")
    moves = set(zip(before, desk.served(60), strict=True))
    assert moves == {("main", "v2"), ("main", "main"), ("legacy", "legacy")}
    desk.scenario.rollback(reason="")
    assert desk.served(60) == before
    desk.scenario.rollback(reason="")
    assert desk.servers() == {"legacy"}


def test_better_than_the_legacy_code_but_worse_than_the_champion_is_refused(make_layer):
    desk = Contest(make_layer)
    desk.both_pass(better="main")
    desk.scenario.rollout(50, reason="")
    assert desk.report(candidate="v2").verdict == "PASS"
    with pytest.raises(RolloutRefusedError, match="FAIL against main"):
        desk.scenario.rollout(10, candidate="v2", reason="")
    advice = desk.report(candidate="v2").next_step
    assert "FAIL against main" in advice and "--percent" not in advice
    desk.scenario.rollout(10, candidate="v2", force=True, reason="")
    assert trail(desk.db)[0].action == "forced-rollout"


def test_a_challenger_that_only_equals_the_champion_is_refused(make_layer):
    desk = Contest(make_layer)
    desk.play(60, "tech", "tech", truth="tech")
    desk.scenario.rollout(100, reason="")
    with pytest.raises(RolloutRefusedError, match="INSUFFICIENT against main"):
        desk.scenario.rollout(1, candidate="v2", reason="")


def test_it_takes_no_pass_against_a_champion_that_it_does_not_displace(make_layer):
    desk = Contest(make_layer, **UNGUARDED)
    desk.both_pass(better="main")
    for workspace in ("acme", "globex"):
        desk.play(1, "billing", "billing", workspace=workspace)
    desk.flush()
    desk.scenario.rollout(100, workspaces=["acme"], reason="")
    desk.scenario.rollout(100, workspaces=["globex"], candidate="v2", reason="")
    got = [desk.servers(workspace=name) for name in ("acme", "globex", "other")]
    assert got == [{"main"}, {"v2"}, {"legacy"}]


def test_the_better_one_is_advised_step_by_step_from_the_command_line(make_layer):
    desk = Contest(make_layer)
    desk.both_pass(better="v2")
    desk.scenario.rollout(50, reason="")
    advised = desk.report(candidate="v2").next_step.partition(": decision ")[2]
    assert advised == f"rollout {NAME} --percent 10 --candidate v2"
    told = desk.cli(*advised.split()).stdout
    assert "10% of units get v2" in told and "40% of units get main" in told
    assert [*trail(desk.db)[0].evidence["against"]] == [desk.scenario.version]
    status = desk.cli("status").stdout
    assert "v2, version" in status and "--percent 25 --candidate v2" in status
    assert "of 1 workers obey" in status and "on version" not in status
    assert "Keep it until v2 has held" in desk.report().next_step
    told = desk.cli("rollback", NAME, "--reason", "a drill").stdout
    assert "50% of units get main" in told and f"decision rollback {NAME} --all" in told
    assert "a drill" in desk.report(candidate="v2").state.warning
    assert desk.report().state.warning is None


@pytest.mark.parametrize("command", [["rollback", NAME, "--all"], ["kill", NAME], ["kill"]])
def test_all_and_kill_go_to_the_legacy_code_for_good(make_layer, command):
    desk = stacked(make_layer)
    assert desk.cli(*command).exit_code == 0
    desk.cli("resume", *command[1:2])
    assert shares(desk) == []
    eventually(lambda: desk.servers() == {"legacy"})


def test_going_down_needs_no_evidence_and_takes_no_unit_from_another(make_layer):
    desk = stacked(make_layer)
    desk.scenario.rollout(40, reason="")
    desk.scenario.rollout(10, candidate="v2", reason="")
    assert shares(desk) == [("v2", 10), ("main", 40)]
    with pytest.raises(RolloutRefusedError):
        desk.scenario.rollout(40, reason="")
    desk.scenario.rollout(0, reason="")
    assert shares(desk) == [("v2", 10)]


def test_a_named_candidate_is_rolled_back_alone(make_layer):
    desk = stacked(make_layer)
    assert "did you mean 'v2'" in desk.cli("rollback", NAME, "--candidate", "v22").output
    with pytest.raises(InputError, match="did you mean 'v2'"):
        desk.scenario.rollout(5, candidate="v22", reason="")
    desk.scenario.rollback(candidate="main", reason="")
    assert desk.servers() == {"v2", "legacy"}


def test_a_champion_that_is_active_by_configuration_stays(make_layer):
    desk = Contest(make_layer, mode="ACTIVE", **UNGUARDED)
    desk.scenario.rollout(50, candidate="v2", force=True, reason="")
    assert desk.servers() == {"v2", "main"}
    desk.scenario.rollback(reason="")
    assert desk.servers() == {"main"}


def test_moving_a_challenger_to_main_keeps_its_rollout(make_layer):
    stacked(make_layer, 100, 50).layer.close()
    desk = Contest(make_layer, rule=second, challengers={"old": first}, **UNGUARDED)
    assert shares(desk) == [("main", 50), ("old", 100)] and desk.servers() == {"v2", "main"}


def test_a_job_with_older_code_does_not_make_a_rollout_forget_the_champion(make_layer):
    desk = Contest(make_layer, **UNGUARDED)
    desk.scenario.rollout(100, force=True, reason="")
    Contest(make_layer, challengers={}, **UNGUARDED).layer.close()
    assert desk.cli("rollout", NAME, "--percent", 50, "--candidate", "v2", "--force").exit_code == 0
    eventually(lambda: desk.servers() == {"main", "v2"})


def test_a_rollback_passes_over_a_rollout_that_a_deploy_has_ended(make_layer):
    stacked(make_layer, 100, 50).layer.close()
    desk = Contest(make_layer, challengers={}, **UNGUARDED)
    assert desk.servers() == {"main"}
    desk.scenario.rollback(reason="")
    assert desk.servers() == {"legacy"}


@pytest.mark.parametrize(("faulty", "left"), [("v2", ("main", 100)), ("main", ("v2", 50))])
def test_a_guardrail_rolls_back_the_version_at_fault_alone(make_layer, monkeypatch, faulty, left):
    monkeypatch.setattr(upkeep, "_GUARDRAILS_S", 0.05)
    desk = stacked(make_layer, 100, 50, guardrails={"window": 20})
    desk.play(40, **{"main": "billing", "v2": "billing", faulty: "no such team"})
    eventually(lambda: trail(desk.db)[0].who == "guardrail")
    assert shares(desk) == [left]
    assert "A guardrail rolled it back" in desk.report(candidate=faulty).state.warning


@on("sqlite", "postgresql", "mariadb")
def test_a_guardrail_sees_labels_that_name_the_champions_records(
    make_layer, database_url, monkeypatch
):
    monkeypatch.setattr(upkeep, "_GUARDRAILS_S", 0.05)
    desk = stacked(make_layer, 100, 0.01, database_url=database_url, guardrails={"enabled": True})
    desk.play(60, "billing", "sales", truth="billing")
    eventually(lambda: trail(desk.db)[0].who == "guardrail")
    assert "New labels" in trail(desk.db)[0].reason and shares(desk) == [("main", 100)]


def test_the_legacy_function_is_skipped_only_for_the_candidate_that_may_skip_it(
    make_layer, monkeypatch
):
    monkeypatch.setattr("decision.runtime.serving.intake._STILL_COMPARED", 0)
    layer, ran = make_layer(**UNGUARDED), []
    others = {"v2": lambda n: "v2"}
    compare = layer.compare(lambda n: "main", name=NAME, challengers=others, subject="n")
    pick = compare(lambda n: ran.append(n) or "legacy")
    pick.scenario.rollout(100, skip_legacy=True, force=True, reason="")
    pick.scenario.rollout(50, candidate="v2", force=True, reason="")
    got = [pick(n) for n in range(40)]
    assert set(got) == {"main", "v2"} and ran == [n for n in range(40) if got[n] == "v2"]
    pick.scenario.rollback(reason="")
    ran.clear()
    assert {pick(n) for n in range(40)} == {"main"} and ran == []


def test_other_candidates_do_not_shorten_a_guardrails_window(make_layer, monkeypatch):
    monkeypatch.setattr(upkeep, "_GUARDRAILS_S", 0.05)
    others = dict.fromkeys("abcdefgh", second)
    desk = Contest(make_layer, challengers=others, guardrails={"window": 100})
    desk.scenario.rollout(0.01, candidate="a", force=True, reason="")
    for _ in range(10):
        desk.play(9, "billing", "billing")
        desk.play(1, "billing", "no such team")
    eventually(lambda: trail(desk.db)[0].who == "guardrail")


def test_a_ramp_waits_for_a_pass_against_the_champion(make_layer, monkeypatch):
    monkeypatch.setattr(upkeep, "LOOK_S", 0.05)
    ramp = {"steps": [50], "hold-seconds": 0, "min-calls": 3}
    desk = Contest(make_layer, ramp=ramp, **UNGUARDED)
    desk.play(60, "tech", "tech", truth="tech")
    desk.scenario.rollout(100, reason="")
    desk.scenario.rollout(100, candidate="v2", auto=True, reason="")
    assert (
        "waits for a PASS (ROUTING (v2) is INSUFFICIENT against main" in desk.cli("status").stdout
    )
    desk.scenario.rollback(reason="before its first step")
    assert shares(desk) == [("main", 100)] and read_controls(desk.db)[NAME].ramp is None

    desk.scenario.rollout(100, candidate="v2", auto=True, reason="")
    desk.both_pass(better="v2")
    eventually(lambda: desk.play(5, "billing", "billing") and shares(desk)[0] == ("v2", 100))
    assert "make it the main candidate" in desk.report(candidate="v2").next_step
    desk.scenario.rollback(reason="")
    assert desk.servers() == {"main"}


def test_a_ramp_that_waits_does_not_make_the_champion_the_one_to_roll_back(make_layer):
    desk = stacked(make_layer)
    desk.scenario.rollout(100, auto=True, reason="")
    desk.scenario.rollback(reason="")
    assert shares(desk) == [("main", 60)]


def test_a_new_challenger_does_not_end_a_ramp(make_layer):
    desk = Contest(make_layer, challengers={})
    desk.scenario.rollout(100, auto=True, reason="")
    Contest(make_layer)
    assert "The step to 1% waits for a PASS" in desk.cli("status").stdout


def test_what_a_rollout_displaces_is_who_serves_its_units_now():
    random = Random(1)

    def some(version):
        only = frozenset(random.sample("abc", random.randint(0, 2))) or None
        return Rollout(version, random.randint(1, 10) * 10, only)

    def covers(one, workspace, bucket):
        return bucket < one.percent and workspace in (one.workspaces or "abcd")

    for _ in range(300):
        stack, wanted = [some(name) for name in "xyz"[: random.randint(0, 3)]], some("y")
        units = [(w, b) for w in "abcd" for b in range(5, 100, 10) if covers(wanted, w, b)]
        servers = {next((r.version for r in stack if covers(r, *unit)), None) for unit in units}
        assert displaced(wanted, stack) == servers - {"y"}


@on("sqlite", "postgresql", "mariadb")
@pytest.mark.parametrize(("unlabelled", "left"), [(0, 1), (3, 2)], ids=["all", "complaints"])
def test_a_guardrail_returns_to_the_champion_from_one_that_beats_only_the_legacy_code(
    make_layer, database_url, monkeypatch, unlabelled, left
):
    monkeypatch.setattr(upkeep, "_GUARDRAILS_S", 3600)
    desk = stacked(make_layer, 100, 50, database_url=database_url, guardrails={"enabled": True})
    for _ in range(4):
        desk.play(10, "tech", "tech", truth="tech")
        desk.play(10, "sales", "billing", truth="sales")
        desk.play(10 * unlabelled, "sales", "billing")
    assert desk.report(candidate="v2").verdict == "PASS"

    enforce(desk.db, catalog.named(desk.db, NAME, "v2"), read_controls(desk.db)[NAME])

    assert shares(desk) == [("v2", 50), ("main", 100)][-left:]
    assert trail(desk.db)[0].reason.startswith("New labels show that v2 is worse") == (left == 1)


def test_a_ramp_that_waits_on_the_champion_says_what_would_move_it(make_layer):
    desk = Contest(make_layer, **UNGUARDED)
    desk.both_pass(better="main")
    desk.scenario.rollout(100, reason="")
    desk.scenario.rollout(100, candidate="v2", auto=True, reason="")
    step = desk.report(candidate="v2").next_step
    assert "FAIL against main" in step and "Fix the cases" in step
