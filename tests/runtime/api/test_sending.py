"""What could be pickled before it was wrapped can be pickled after."""

import copy
import inspect
import pickle
import threading
from functools import partial

import pytest

from decision import DecisionLayer
from tests.support.hosts import counted, on, run_host, stored
from tests.support.layers import TEAM
from tests.support.needs import module


def old(text, plan="free"):
    """Routes."""
    return "billing"


async def old_async(text):
    return "billing"


class Desk:
    def route(self, text):
        return "billing"


@pytest.mark.parametrize("mode", ["OFF", "ACTIVE"])
@pytest.mark.parametrize("packer", ["pickle", "cloudpickle"])
@pytest.mark.parametrize("legacy", [old, partial(old, plan="pro"), Desk().route])
def test_a_function_that_was_wrapped_under_another_name(make_layer, mode, packer, legacy):
    lock = threading.Lock()
    scenario = make_layer(mode=mode).scenario("S", TEAM, rule=lambda _: lock and "tech")
    new = scenario.wrap(legacy)
    sent = pickle.loads(module(packer).dumps(new))
    assert sent("x") == sent.decide("x").value == new("x")
    assert copy.deepcopy(new) is new


def test_such_a_wrapper_is_still_a_function_to_those_who_ask(make_layer):
    scenario = make_layer().scenario("S", TEAM)
    new = scenario.wrap(old)
    assert inspect.isfunction(new) and inspect.signature(new) == inspect.signature(old)
    assert (new.__name__, new.__doc__, new.__module__) == ("old", "Routes.", __name__)
    assert new.__wrapped__ is old and inspect.getsource(new) == inspect.getsource(old)
    assert inspect.iscoroutinefunction(scenario.wrap(old_async))
    holder = type("Holder", (), {"route": scenario.wrap(Desk.route)})()
    assert holder.route("x") == holder.route.decide("x").value == "billing"


def test_a_pickle_holds_no_password():
    module("psycopg")
    with DecisionLayer({"database-url": "postgresql://me:hunter2@/x?password=hunter2"}) as layer:
        assert b"hunter2" not in pickle.dumps(layer.scenario("S", TEAM).wrap(old))


SCRIPT = """
    from joblib import Parallel, delayed

    LIMIT = 1

    def provider(request):
        return "new" if request.facts["n"] >= LIMIT else route(0)

    @scenario.wrap(subject=lambda n: n)
    def route(n):
        return "old"

    def task(n):
        return scenario.decide("old", facts={"n": n}, subject=n).value, layer.flush()

    print(scenario.version)
    print(*Parallel(n_jobs=2)(delayed(route)(n) for n in range(3)))
    print(*Parallel(n_jobs=2)([delayed(task)(3)])[0])
"""


@on("sqlite")
@pytest.mark.parametrize("mode", ["OFF", "SHADOW", "ACTIVE"])
def test_a_scripts_function_goes_to_joblib_and_is_judged_there(db, database_url, mode):
    module("joblib")
    version, *words = run_host(SCRIPT, database_url, mode)[0].split()
    assert words == ["old", *["new" if mode == "ACTIVE" else "old"] * 3, "True"]
    assert stored(db) == ([] if mode == "OFF" else list("0123"))
    assert set(stored(db, "version")) <= {version}


@on("sqlite")
def test_new_logic_that_cannot_be_sent_leaves_the_legacy_function_and_a_log_line(db, database_url):
    module("joblib")
    code = SCRIPT.replace("LIMIT = 1", "LIMIT = threading.Lock()")
    output, log = run_host(code, database_url, "ACTIVE")
    assert output.split()[1:] == ["old"] * 4 + ["True"]
    assert "ROUTE is OFF in this process" in log and counted(db) == {}


@on("sqlite")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_pool_uses_its_own_scenario_with_no_cloudpickle(db, database_url, start):
    code = f"""
        import multiprocessing
        sys.modules["cloudpickle"] = None

        def old(n):
            return "old"

        new = scenario.wrap(subject=lambda n: n)(old)

        if __name__ == "__main__":
            with multiprocessing.get_context("{start}").Pool(1) as pool:
                print(*pool.map(new, range(2)))
    """
    assert run_host(code, database_url, "ACTIVE")[0] == "new new\n"
    assert stored(db) == ["0", "1"]
