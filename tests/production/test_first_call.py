"""A new process that calls at once, with no `ready()`."""

import threading

import pytest

from decision.runtime.serving import control
from tests.support.hosts import counted, on, run_host, stored
from tests.support.layers import TEAM, stored_reasons

JOB = """
    def provider(request):
        print("asked")
        return "new"

    if "COMMAND" in os.environ:
        exec(os.environ["COMMAND"])
    else:
        print(*[scenario.decide("old").value for _ in range(3)])
"""


@pytest.fixture
def job(db, database_url, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    def run(command):
        with monkeypatch.context() as patch:
            patch.setenv("COMMAND", command)
            run_host(JOB, database_url)
        return run_host(JOB, database_url)[0].split()

    return run


@on("sqlite", "postgresql")
def test_a_kill_holds_from_the_first_call(db, job):
    assert job("scenario.kill(reason='test')") == ["old"] * 3
    assert counted(db) == {}


@on("sqlite", "postgresql", "mariadb")
def test_a_short_job_gets_its_rollout(job):
    assert job("scenario.rollout(100, reason='test', force=True)")[-3:] == ["new"] * 3


@on("sqlite", "postgresql")
@pytest.mark.parametrize("ended_by", ["rollback", "a new version"])
def test_shadow_does_not_wait_for_the_control_state(
    make_layer, database_url, monkeypatch, tmp_path, ended_by
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    asked, release, read = [], threading.Event(), control.total_revision

    def declare(version):
        layer = make_layer(database_url=database_url, store_timeout_ms=60_000)
        return layer.scenario("S", TEAM, rule=asked.append, version=version)

    earlier = declare(1)
    earlier.rollout(100, reason="test", force=True)
    if ended_by == "rollback":
        earlier.rollback(reason="test")
    monkeypatch.setattr(control, "total_revision", lambda db: release.wait(100) and read(db))
    scenario = declare(1 if ended_by == "rollback" else 2)
    assert scenario.mode == scenario.decide("billing").mode == "SHADOW"
    assert not scenario.layer.flush(0.1) and not asked
    release.set()
    assert stored_reasons(scenario.layer) == {"BASELINE": 1}


@on("sqlite")
def test_a_layer_works_in_a_folder_that_has_been_deleted(db, database_url):
    code = """
        sys.path.insert(0, "")
        os.mkdir("gone"), os.chdir("gone"), os.rmdir("../gone")
        again = DecisionLayer({"provider": "own"}, providers={"own": provider})
        print(again.scenario("AGAIN", scenario.question).wrap(lambda: "old")())
        """
    assert run_host(code, database_url) == ("old\n", "")
    assert len(stored(db)) == 1
