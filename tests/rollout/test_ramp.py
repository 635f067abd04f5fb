"""A rollout that climbs by itself."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from decision import ConfigError, InputError
from decision.core.clock import Clock
from decision.rollout import commands
from decision.rollout.audit import trail
from decision.rollout.commands import RolloutRefusedError
from decision.rollout.guardrails import enforce
from decision.rollout.lineup import Lineup
from decision.rollout.ramp import Climb
from decision.rollout.status import status
from decision.runtime.process import upkeep
from decision.store import catalog
from decision.store.control import read_controls
from tests.support.hosts import on
from tests.support.needs import eventually
from tests.support.trials import NAME, Desk

QUICK = {"steps": [25, 50], "hold-seconds": 0, "min-calls": 5}


@pytest.fixture(autouse=True)
def quick_looks(monkeypatch):
    monkeypatch.setattr(upkeep, "LOOK_S", 0.05)


@pytest.fixture
def by_hand(monkeypatch):
    """No worker looks at a ramp or a guardrail, so that a test can say what one look does."""
    monkeypatch.setattr(upkeep, "LOOK_S", 3600)
    monkeypatch.setattr(upkeep, "_GUARDRAILS_S", 3600)


def control(desk):
    return read_controls(desk.db)[NAME]


def climb(desk):
    controls, lineup = read_controls(desk.db), Lineup(catalog.declarations(desk.db, NAME))
    return Climb(desk.db, lineup, controls[NAME].ramp, controls)


def look(desk):
    desk.flush()
    climb(desk).advance()
    desk.layer._supervisor.running().control.refresh()
    return control(desk).percent


def waits_for(desk):
    return "; ".join(status(desk.db, NAME).scenarios[0].ramp.waits_for)


def steps(desk):
    entries = reversed(trail(desk.db))
    return [one.percent for one in entries if (one.who, one.action) == ("autopilot", "rollout")]


def serve(desk, n):
    """Traffic like that which earned the PASS, until `n` calls were served."""
    while n > 0:
        n -= sum(one.mode == "ACTIVE" for one in [*desk.send(4), *desk.send(1, "tech")])


def started(make_layer, **settings):
    desk = Desk(make_layer, **{"ramp": QUICK} | settings)
    desk.earn_a_pass()
    desk.scenario.rollout(100, auto=True, reason="go")
    return desk


def test_it_waits_for_a_pass_then_for_calls_and_stops_at_the_top(make_layer, by_hand):
    desk = Desk(make_layer, ramp=QUICK)
    told = desk.cli("rollout", NAME, "--percent", 100, "--auto").stdout
    assert "to 25%, then 50%, then 100%" in told and "5 served calls" in told
    assert look(desk) == 0 and "a PASS (ROUTING is INSUFFICIENT)" in desk.cli("status").stdout
    desk.earn_a_pass()
    assert [look(desk), look(desk)] == [25, 25]
    assert waits_for(desk) == "5 served calls (0 so far)"
    assert "Leave it to the ramp. The step to 50% waits for 5 served" in desk.report().next_step
    serve(desk, 5)
    assert [look(desk), look(desk)] == [50, 50]
    serve(desk, 5)
    assert look(desk) == 100 and control(desk).ramp is None
    assert steps(desk) == [25, 50, 100] and len(trail(desk.db)) == 4
    last = trail(desk.db)[0]
    assert last.reason.startswith("Step 3 of 3: PASS") and last.evidence["verdict"] == "PASS"


def test_it_goes_on_from_what_is_served_and_stops_where_it_is_told_to(make_layer, by_hand):
    desk = Desk(make_layer)
    desk.earn_a_pass()
    desk.scenario.rollout(10, reason="")
    desk.scenario.rollout(75, auto=True, reason="")
    ramp = json.loads(desk.cli("status", "--json").stdout)["scenarios"][0]["ramp"]
    assert (ramp["steps"], ramp["hold_seconds"], ramp["min_calls"]) == (["50%", "75%"], 3600, 500)
    assert look(desk) == 10 and "more; 500 served calls (0 so far)" in waits_for(desk)


def test_a_verdict_that_turns_holds_it(make_layer, by_hand):
    desk = started(make_layer, guardrails={"enabled": False})
    assert look(desk) == 25
    desk.losses(200)
    assert look(desk) == 25 and "a PASS (ROUTING is FAIL)" in waits_for(desk)


def test_a_workspace_that_fails_holds_it(make_layer, by_hand):
    desk = Desk(make_layer, ramp=QUICK)
    desk.wins(300, workspace="acme")
    desk.losses(40, workspace="globex")
    desk.scenario.rollout(100, auto=True, reason="")
    assert look(desk) == 0 and "'globex' is FAIL" in waits_for(desk)
    desk.scenario.rollout(100, auto=True, reason="", workspaces=["acme"])
    assert look(desk) == 25 and control(desk).workspaces == {"acme"}


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        (lambda desk: desk.send(6, "raise"), "Faults: 6 of the last"),
        (lambda desk: desk.losses(8), "New labels lean against it"),
        (lambda desk: desk.wins(55), "The share of changes moved"),
    ],
)
def test_a_guardrail_in_doubt_holds_it_until_the_doubt_has_passed(
    make_layer, by_hand, trouble, words
):
    desk = Desk(make_layer, ramp=QUICK | {"steps": [99.99]})
    for _ in range(3):
        desk.earn_a_pass()
    desk.scenario.rollout(100, auto=True, reason="")
    assert look(desk) == 99.99
    desk.send(30)
    trouble(desk)
    assert desk.report().verdict == "PASS"
    assert not enforce(desk.db, catalog.current(desk.db, NAME), control(desk))
    assert look(desk) == 99.99 and f"a guardrail that is in doubt ({words}" in waits_for(desk)
    desk.send(80)
    desk.wins(15)
    assert look(desk) == 100


ENDINGS = {
    "rollback": lambda desk: desk.scenario.rollback(reason=""),
    "rollout": lambda desk: desk.scenario.rollout(5, reason=""),
    "rollout to 0": lambda desk: desk.scenario.rollout(0, reason=""),
    "kill": lambda desk: [desk.cli(word, NAME) for word in ("kill", "resume")],
    "kill of the fleet": lambda desk: [desk.cli(word) for word in ("kill", "resume")],
}


@pytest.mark.parametrize("climbing", [False, True])
@pytest.mark.parametrize("ending", ENDINGS)
def test_any_other_change_ends_it_even_for_a_worker_in_mid_step(
    make_layer, by_hand, ending, climbing
):
    desk = started(make_layer)
    if climbing:
        look(desk)
        serve(desk, 5)
    late = climb(desk)
    ENDINGS[ending](desk)
    assert late.advance()
    assert control(desk).ramp is None and steps(desk) == [25] * climbing


def test_a_guardrail_ends_it(make_layer):
    desk = started(make_layer, ramp={"steps": [99], "hold-seconds": 3600})
    eventually(lambda: desk.send(1)[0].mode == "ACTIVE")
    desk.send(40, "raise")
    eventually(lambda: trail(desk.db)[0].who == "guardrail")
    assert control(desk).ramp is None and "The ramp has ended" in trail(desk.db)[0].summary


def test_a_kill_file_ends_it(make_layer, tmp_path):
    desk = started(make_layer, kill_file=tmp_path / "kill")
    eventually(lambda: steps(desk))
    (tmp_path / "kill").touch()
    eventually(lambda: control(desk).ramp is None)
    assert "kill file" in trail(desk.db)[0].reason and control(desk).percent == 25


@pytest.mark.parametrize("skew_s", [0, -86_400])
def test_a_new_version_ends_it_for_good(make_layer, skew_s):
    desk = started(make_layer)
    eventually(lambda: steps(desk))
    Desk(make_layer, version="next", clock=Clock(lambda: time.time() + skew_s)).layer.close()
    eventually(lambda: control(desk).ramp is None)
    assert [one.action for one in trail(desk.db)] == ["ramp-ended", "rollout", "ramp"]
    assert "A new version" in desk.cli("status").stdout


def test_it_is_refused_for_a_version_that_has_been_replaced(make_layer):
    desk = Desk(make_layer)
    Desk(make_layer, version="next")
    with pytest.raises(RolloutRefusedError, match="a new version ends a ramp"):
        desk.scenario.rollout(100, auto=True, reason="")


@on("sqlite", "postgresql", "mariadb")
def test_of_many_workers_that_see_a_step_due_one_takes_it(make_layer, database_url, by_hand):
    desk = started(make_layer, database_url=database_url)
    looks = [climb(desk) for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(Climb.advance, looks))
    assert steps(desk) == [25]


@on("sqlite", "postgresql", "mariadb")
def test_each_step_happens_once_and_lasts_through_restarts_and_skewed_clocks(
    make_layer, database_url
):
    settings = {"database_url": database_url, "ramp": QUICK | {"hold-seconds": 1}}

    def worker(skew_s):
        return Desk(make_layer, clock=Clock(lambda: time.time() + skew_s), **settings)

    workers = [worker(skew_s) for skew_s in (-7200, 7200)]
    desk = started(make_layer, **settings)
    for taken, skew_s in enumerate((86_400, -86_400), 1):
        eventually(lambda: len(steps(desk)) == taken, 60)  # noqa: B023
        workers.pop(0).layer.close()
        workers.append(worker(skew_s))
        serve(workers[-1], 5)
    eventually(lambda: control(desk).ramp is None, 60)
    assert steps(desk) == [25, 50, 100] and len(trail(desk.db)) == 4
    third, second, first, _ = (one.at.timestamp() for one in trail(desk.db))
    assert min(third - second, second - first) > 0.999 and abs(third - time.time()) < 3600


def test_it_never_forces_and_only_goes_up(make_layer):
    desk = Desk(make_layer)
    desk.send(1, workspace="acme")
    with pytest.raises(InputError, match="never forces"):
        desk.scenario.rollout(100, auto=True, force=True, reason="")
    desk.scenario.rollout(50, force=True, reason="", workspaces=["acme"])
    desk.flush()
    with pytest.raises(InputError, match="in the same workspaces"):
        desk.scenario.rollout(100, auto=True, reason="")
    with pytest.raises(InputError, match="only goes up"):
        desk.scenario.rollout(50, auto=True, reason="", workspaces=["acme"])
    commands.kill(desk.db)
    with pytest.raises(RolloutRefusedError, match="killed"):
        desk.scenario.rollout(100, auto=True, reason="")


@pytest.mark.parametrize(
    "ramp",
    [{"steps": []}, {"steps": [50, 10]}, {"steps": [0.001]}, {"steps": [101]}, {"min-calls": 0}],
)
def test_a_plan_that_cannot_work_is_refused(make_layer, ramp):
    with pytest.raises(ConfigError, match=r"ramp\.(steps|min-calls)"):
        make_layer(ramp=ramp)


def test_to_skip_the_legacy_function_is_a_last_step_of_its_own(make_layer):
    layer = make_layer(ramp=QUICK | {"steps": [100]}, margin=0.2)
    double = layer.compare(lambda n: n + n, name=NAME, subject="n")(lambda n: 2 * n)
    double.scenario.rollout(100, auto=True, skip_legacy=True, reason="")
    calls = iter(range(10**6))

    def skips():
        for _ in range(10):
            double(next(calls))
        return any(one.skip_legacy for one in read_controls(layer.database)[NAME].rollouts)

    eventually(skips, 60)
    last, before, _ = trail(layer.database)
    assert (before.percent, last.percent) == (100, 100) and "skip_legacy" not in before.evidence
