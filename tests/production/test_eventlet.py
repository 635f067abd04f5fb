"""Under eventlet the layer's threads are greenlets, so one blocking wait would stop the host."""

import json
from importlib.util import find_spec
from pathlib import Path
from signal import SIGTERM

import pytest

from tests.support.hosts import counted, finish, on, start_host
from tests.support.needs import lacking
from tests.support.openai_mock import MockServer

HOST = """
import json, sys, warnings
patched, settings = sys.argv[1], json.loads(sys.argv[2])
if patched == "late":
    import decision.runtime.process.process
with warnings.catch_warnings(record=True):
    import eventlet
eventlet.monkey_patch(**{"thread": True} if patched == "threads alone" else {})
import asyncio, time
from decision import Choice, DecisionLayer

def plain(request):
    time.sleep(0.005)
    return "new"

async def awaited(request):
    await asyncio.sleep(0.005)
    return "new"

limits = {"timeout-ms": 60_000, "store-timeout-ms": 60_000, "shadow-cpu-share": 1}
layer = DecisionLayer(limits | settings, providers={"plain": plain, "awaited": awaited})
scenario = layer.scenario("ROUTE", Choice("Which way?", ["new", "old"]))

def request(number):
    value = scenario.decide("old", evidence="x", subject=number).value
    time.sleep(0.01)
    assert asyncio._get_running_loop() is None  # Or Django would refuse the host's queries.
    return value

if __name__ == "__main__":
    print(*set(eventlet.GreenPool(10).imap(request, range(100))), flush=True)
    time.sleep(float(sys.argv[3]))
    assert layer.flush(50)
"""


def start(url, mode, patched, settings, lingers_s=0):
    if find_spec("eventlet") is None:  # To import it warns.
        lacking("the module eventlet")
    path = Path("host.py").absolute()
    path.write_text(HOST)
    return start_host(path, url, mode, patched, json.dumps(settings), lingers_s)


@pytest.mark.parametrize(
    ("empty_url", "mode", "patched", "settings"),
    [
        ("sqlite", "SHADOW", "first", {"provider": "plain"}),
        ("sqlite", "SHADOW", "threads alone", {"provider": "plain"}),
        ("sqlite", "ACTIVE", "late", {"provider": "awaited"}),
        ("sqlite", "SHADOW", "first", {"provider": "plain", "evaluate-in": "process"}),
        ("postgresql", "ACTIVE", "first", {"provider": "plain"}),
        ("postgresql", "SHADOW", "late", {"provider": "awaited"}),
        ("mariadb", "SHADOW", "late", {"provider": "plain"}),
        ("mariadb", "ACTIVE", "first", {"provider": "awaited"}),
    ],
    indirect=["empty_url"],
)
def test_every_call_is_answered_and_stored(db, database_url, mode, patched, settings):
    output, log = finish(start(database_url, mode, patched, settings), timeout=60)
    assert output == ("new\n" if mode == "ACTIVE" else "old\n") and "task failed" not in log
    assert counted(db) == {"PROPOSED": 100}


@on("sqlite")
def test_a_paid_llm_answers(db, database_url):
    with MockServer() as vendor:
        llm = {"type": "llm", "base-url": vendor.base_url, "model": "m", "send": ["evidence"]}
        llm |= {"price": {"input": 1, "output": 1}, "budget": {"usd": 5}}
        settings = {"provider": "llm", "providers": {"llm": llm}}
        assert finish(start(database_url, "ACTIVE", "first", settings), timeout=60)[0] == "new\n"
    assert counted(db) == {"PROPOSED": 100}


@on("sqlite")
@pytest.mark.parametrize("patched", ["first", "late"])
def test_sigterm_stores_everything_and_still_kills(db, database_url, patched):
    with start(database_url, "SHADOW", patched, {"provider": "plain"}, lingers_s=60) as host:
        host.stdout.readline()
        host.terminate()
    assert (host.returncode, counted(db)) == (-SIGTERM, {"PROPOSED": 100})
