"""Django under `gunicorn -k gevent`, where `threading` makes greenlets."""

import http.client
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from tests.support.hosts import counted, environment, on, run_host, stored
from tests.support.needs import eventually, free_port, module, program
from tests.support.openai_mock import MockServer
from tests.support.servers import running

APP = """
import os
if os.environ["START"] == "preload":
    from gevent import monkey
    monkey.patch_all()
import asyncio, json
from django.conf import settings

settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["*"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "host.db"}},
    DECISION={"timeout-ms": 60_000, "store-timeout-ms": 60_000, "provider-threads": 16}
    | json.loads(os.environ["SETTINGS"]),
)
from django.core.wsgi import get_wsgi_application
from django.db import connection, connections
from django.http import JsonResponse
from django.urls import path
from decision import Choice
from decision.contrib.django import layer_from_settings

async def own(request):
    while request.subject == "held" and not os.path.exists("release"):
        open("asked", "w").close()
        await asyncio.sleep(0.01)
    return "new"

def application(*arguments, first=[True], django=get_wsgi_application()):
    if first and first.pop():  # Django itself needs this where gevent patches after its import.
        connections.__init__()
    return django(*arguments)

layer = layer_from_settings(providers={"own": own})
scenario = layer.scenario("ROUTE", Choice("Which way?", ["new", "old"]))

def query(request):
    with connection.cursor() as cursor:
        cursor.execute("SELECT 1")
        return JsonResponse(cursor.fetchone()[0], safe=False)

def decide(request, subject):
    return JsonResponse(scenario.decide("old", evidence="x", subject=subject).value, safe=False)

def report(request):
    return JsonResponse(layer.flush(60) and len(list(layer.records(scenario))), safe=False)

urlpatterns = [path("query", query), path("decide/<subject>", decide), path("report", report)]
"""

STARTS = {"plain": [], "preload": ["--preload"], "preload-then-patch": ["--preload"]}


@contextmanager
def serving(url, mode, start, **settings):
    module("gevent"), module("django")
    Path("site_app.py").write_text(APP)
    port, written = free_port(), json.dumps({"provider": "own"} | settings)
    env = environment(url, mode, SETTINGS=written, START=start, XDG_RUNTIME_DIR=".")
    command = [program("gunicorn"), "-k", "gevent", "-t", "200", "-b", f"127.0.0.1:{port}"]

    def get(address, timeout=60):
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=timeout)) as client:
            client.request("GET", address)
            response = client.getresponse()
            assert response.status == 200, Path("server.log").read_text()
            return json.load(response)

    command += [*STARTS[start], "site_app:application"]
    with running(command, "server.log", port=port, env=env):
        yield get
    assert "Traceback" not in Path("server.log").read_text()


@pytest.mark.parametrize(
    ("empty_url", "mode", "start"),
    [
        ("sqlite", "SHADOW", "plain"),
        ("sqlite", "ACTIVE", "preload"),
        ("postgresql", "SHADOW", "preload-then-patch"),
        ("postgresql", "ACTIVE", "plain"),
        ("mariadb", "SHADOW", "plain"),
        ("mariadb", "ACTIVE", "preload-then-patch"),
    ],
    indirect=["empty_url"],
)
def test_queries_work_beside_a_paid_llm_and_every_call_is_stored(db, database_url, mode, start):
    with MockServer() as vendor:
        llm = {"type": "llm", "base-url": vendor.base_url, "model": "m", "send": ["evidence"]}
        llm |= {"price": {"input": 1, "output": 1}, "budget": {"usd": 5}}
        settings = {"provider": "llm", "providers": {"llm": llm}}
        with serving(database_url, mode, start, **settings) as get:
            addresses = [one for n in range(40) for one in (f"/decide/{n}", "/query", "/report")]
            with ThreadPoolExecutor(8) as clients:
                answers = list(clients.map(get, addresses))
            assert set(answers[::3]) == {"new" if mode == "ACTIVE" else "old"}
            assert set(answers[1::3]) == {1}
            assert get("/report") == 40
    assert counted(db) == {"PROPOSED": 40}


@on("sqlite")
@pytest.mark.parametrize("start", STARTS)
def test_requests_go_on_while_the_store_is_locked_and_active_callers_wait(db, database_url, start):
    with serving(database_url, "ACTIVE", start) as get, ThreadPoolExecutor(2) as clients:
        assert get("/decide/first") == "new"
        for_provider = clients.submit(get, "/decide/held")
        eventually(Path("asked").exists)
        with closing(sqlite3.connect(db.file, isolation_level=None, timeout=60)) as other:
            other.execute("BEGIN IMMEDIATE")
            for_store = clients.submit(get, "/decide/locked")
            # A worker that waited for the lock itself would answer none of these for 10 s.
            assert {get("/query", timeout=8) for _ in range(100)} == {1}
            assert not for_provider.done() and not for_store.done()
        Path("release").touch()
        assert for_provider.result() == for_store.result() == "new"
    assert stored(db) == ["first", "held", "locked"]


@on("sqlite")
def test_a_provider_and_the_host_can_share_a_connection(db, database_url):
    module("gevent")
    code = """
        from gevent import monkey, spawn, subprocess
        monkey.patch_all()
        import socket

        def echo():
            while word := far.recv(3):
                time.sleep(0.01)
                far.sendall(word)

        def ask(word):
            near.sendall(word)
            return near.recv(3).decode()

        def provider(request):
            global near, far
            if request.subject == "opens":
                near, far = socket.socketpair()
                return "new"
            return ask(b"new")

        scenario.decide("old", subject="opens")
        assert layer.flush()
        spawn(echo)
        print(ask(b"own"))
        near, far = socket.socketpair()
        spawn(echo)
        scenario.decide("old", subject="borrows")
        assert subprocess.call(["true"]) == 0
    """
    assert run_host(code, database_url)[0] == "own\n"
    assert counted(db) == {"PROPOSED": 2}


@on("sqlite")
def test_providers_and_greenlets_can_contend_for_a_lock(db, database_url):
    module("gevent")
    code = """
        from gevent import joinall, monkey, sleep, spawn
        real_sleep = time.sleep
        monkey.patch_all()
        lock, turns = threading.Condition(), [0]

        def provider(request):
            for _ in range(100):
                with lock:
                    before = turns[0]
                    real_sleep(0.0001)
                    turns[0] = before + 1
                    lock.notify_all()
                if request is None:
                    sleep(0.0001)
            return "new"

        for _ in range(4):
            scenario.decide("old")
        joinall([spawn(provider, None) for _ in range(3)], raise_error=True)
        with lock:
            assert lock.wait_for(lambda: turns == [700], 100)
        assert layer.flush()
    """
    run_host(code, database_url)
    assert counted(db) == {"PROPOSED": 4}
