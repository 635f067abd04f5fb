import pytest

from decision.rollout.audit import trail
from decision.rollout.commands import RolloutRefusedError
from tests.support.trials import NAME, Desk


def with_a_loser(make_layer, loser="acme", **settings):
    """Its gain is -44 points, that of `big` +60, and `even` loses by chance."""
    desk = Desk(make_layer, **settings)
    for workspace, same, wins, losses in [
        (loser, 50, 3, 47),
        ("big", 120, 180, 0),
        ("even", 9, 3, 5),
    ]:
        desk.send(same, workspace=workspace)
        desk.wins(wins, workspace=workspace)
        desk.losses(losses, workspace=workspace)
    desk.flush()
    return desk


@pytest.mark.parametrize(("loser", "many"), [("acme", 1), ("acme", 5000), ("default", 5000)])
def test_the_verdict_on_the_whole_names_it(make_layer, database_url, loser, many, monkeypatch):
    monkeypatch.setattr("decision.store.read.losses._MANY_CELLS", many)
    desk = with_a_loser(make_layer, loser, database_url=database_url)
    own, whole = desk.report(workspace=loser), desk.report(workspace=None)
    assert (own.verdict, own.gain.estimate) == ("FAIL", pytest.approx(-0.44, abs=0.01))
    assert (whole.verdict, whole.failing_workspaces) == ("PASS", [loser])
    assert f"workspace {loser!r} is FAIL" in " ".join(whole.why)
    assert "--only-workspace" in whole.state.next_step and whole.state.next_percent is None
    assert loser in desk.cli("gate", NAME).stdout
    assert "acme" not in " ".join(desk.report(workspace="big").why)


@pytest.mark.parametrize("workspaces", [["acme"], ["acme", "big"], None])
def test_it_is_not_served_without_force(make_layer, workspaces):
    desk = with_a_loser(make_layer)
    desk.scenario.rollout(50, reason="", workspaces=["big", "even"])
    with pytest.raises(RolloutRefusedError, match="'acme' is FAIL"):
        desk.scenario.rollout(10, reason="", workspaces=workspaces)
    assert desk.send(1, "tech", workspace="acme")[0].value == "billing"

    desk.scenario.rollout(100, reason="", workspaces=workspaces, force=True)
    assert desk.send(1, "tech", workspace="acme")[0].value == "tech"
    desk.scenario.rollout(10, reason="going down takes nothing", workspaces=workspaces)
    assert [one.action for one in trail(desk.db)] == ["rollout", "forced-rollout", "rollout"]
