"""A server with every background feature on, through an outage of its store and a SIGTERM."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import urlopen

import pytest
from sqlalchemy import text

from tests.support.cases import tables_with
from tests.support.hosts import environment, on
from tests.support.needs import eventually, free_port, module
from tests.support.proxy import Proxy
from tests.support.receivers import SECRET, webhook
from tests.support.servers import running
from tests.support.trials import cli
from tests.support.workers import evaluators, write_shop

SHOP = """
import logging
logging.basicConfig(level=logging.DEBUG)
layer = new_layer()
scenario = layer.scenario(
    "S", WAY, rule=lambda request: "new", challengers={"near": own_provider, "far": lambda _: "new"}
)

def app(environ, start):
    subject = environ["QUERY_STRING"]
    made = scenario.decide("old", subject=subject, evidence=f"words of {subject}")
    scenario.label("new", subject=subject)
    scenario.track("sold", unit=subject)
    start("200 OK", [])
    return [made.value.encode()]
"""


@pytest.mark.slow
@on("postgresql")
@pytest.mark.parametrize("server", ["gthread --threads 4 --preload", "gevent"])
def test_each_call_is_answered_and_counted_and_nothing_stays_or_leaks(
    make_layer, db, database_url, server
):
    module("gunicorn"), module("gevent"), module("apprise")
    port, sent = free_port(), []

    def call(calls, name="bob"):
        def get(number):
            with urlopen(f"http://127.0.0.1:{port}/?{name}-{number}", timeout=120) as reply:
                return reply.read().decode()

        with ThreadPoolExecutor(4) as pool:
            sent.extend(answers := [*pool.map(get, range(len(sent), len(sent) + calls))])
        return set(answers)

    def command(*words):
        result = cli(*words, "--reason", "test", "--database-url", database_url)
        assert result.exit_code == 0, result.output

    with Proxy(database_url) as proxy, webhook() as hook:
        write_shop(
            SHOP,
            proxy.url,
            capture=True,
            judge="own",
            costs="equal",
            notify=[hook.url],
            kpis={"sold": {"high": 1}},
            challengers=[{"name": "far", "evaluate-in": "process"}],
        )
        gunicorn = [sys.executable, "-m", "gunicorn", "-w", 2, "-b", f"127.0.0.1:{port}", "-t", 300]
        options = {"port": port, "env": environment(proxy.url)}
        with running([*gunicorn, "-k", *server.split(), "shop:app"], "log", **options) as host:
            assert call(40) == {"old"}
            reader = make_layer(database_url=database_url)
            eventually(lambda: db.rows(text("SELECT 1 FROM decision_case")), 120)
            eventually(lambda: reader.report("S", candidate="far").recorded, 120)
            command("rollout", "S", "--percent", 100, "--candidate", "near", "--force")
            eventually(lambda: call(8) == {"new"}, 120)

            proxy.stop()
            assert call(20, "alice") == {"old"}
            for number in range(len(sent) - 20, len(sent)):
                reader.erase(subject=f"alice-{number}")
            proxy.resume()

            command("rollback", "S", "--all")
            eventually(lambda: any("rollback" in one["title"] for one in hook.taken), 120)
            assert call(20) == {"old"}
            os.kill(host.pid, signal.SIGTERM)
            assert host.wait(120) == 0
        eventually(lambda: not evaluators() and not proxy.open_connections())

    for candidate in ("main", "near", "far"):
        report = reader.report("S", candidate=candidate)
        assert report.eligible == len(sent) == report.recorded + sum(report.skipped.values())
    assert not tables_with(db, "alice", SECRET)
    said = Path("log").read_text() + str(hook.taken)
    assert not [word for word in ("words of", "bob-", SECRET, "Traceback") if word in said], said
