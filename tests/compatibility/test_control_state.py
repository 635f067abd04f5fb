"""Release 0.1.0 knows one rollout for each scenario, and no ramp."""

from contextlib import closing

from decision.store.control import read_controls
from decision.store.db.database import Database
from tests.compatibility.test_side_by_side import run
from tests.support.hosts import finish, on, write_host
from tests.support.needs import ROOT
from tests.support.releases import first_release

HOST = """
layer = DecisionLayer({"timeout-ms": 30_000, "store-timeout-ms": 30_000})
others = {"challengers": {"v2": lambda request: "old"}} if sys.argv[1:] else {}
scenario = layer.scenario("S", scenario.question, rule=provider, **others)
assert layer.ready()
if others:
    scenario.rollout(10, reason="", force=True, candidate="v2")
    scenario.rollout(100, reason="", auto=True, candidate="v2")
for line in sys.stdin:
    exec(line)
    print(scenario.decide("old", subject=1).value, flush=True)
"""


@on("sqlite", "postgresql", "mariadb")
def test_its_workers_go_on_serving_the_champion_and_its_rollback_ends_everything(
    empty_url, tmp_path
):
    first = first_release(tmp_path / "first")
    finish(run(ROOT, empty_url, "-m", "decision", "db", "upgrade"))
    worker = run(first, empty_url, write_host(HOST))

    def served(command):
        print(command, file=worker.stdin, flush=True)
        return worker.stdout.readline().strip()

    try:
        assert served("scenario.rollout(100, reason='', force=True)") == "new"
        finish(run(ROOT, empty_url, "host.py", "with a challenger"))
        with closing(Database(empty_url)) as db:
            [state] = read_controls(db).values()
            assert [one.percent for one in state.rollouts] == [10, 100] and state.ramp
            assert served("layer._refresh_control()") == "new"
            assert served("scenario.rollback(reason='')") == "old"
            assert served("scenario.rollout(100, reason='', force=True)") == "new"
            [state] = read_controls(db).values()
            assert [one.percent for one in state.rollouts] == [100] and state.ramp is None
    finally:
        worker.kill()
        worker.communicate()
