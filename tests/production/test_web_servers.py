import http.client
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from prometheus_client.multiprocess import MultiProcessCollector
from sqlalchemy import select

from decision.store import tables
from tests.support.hosts import counted, environment, on, stored, stretched, write_host
from tests.support.needs import eventually, free_port, program
from tests.support.proxy import Proxy
from tests.support.servers import running

APP = """
def provider(request):
    # Slower than the requests, so that a SHADOW worker ends with a backlog.
    time.sleep({"slow": 1, "hang": 600}.get(request.subject, 0.05))
    return "new"

scenario.decide("old", subject="import")
__import__("atexit").register(lambda: open("exit hook ran", "w").close())

def at_exit(subject):
    return lambda: scenario.decide("old", subject=subject)

def application(environ, start_response):
    decision = scenario.decide("old", subject=environ["PATH_INFO"][1:])
    time.sleep(0.005)  # So that every worker gets some.
    if environ["PATH_INFO"] == "/hooks":
        __import__("atexit").register(at_exit("Python's hook"))
        sys.modules["uwsgi"].atexit = at_exit("uWSGI's hook")
        time.sleep(0.6)
    if environ["PATH_INFO"] == "/endless":
        open("in a request", "w").close()
        time.sleep(600)
    start_response("200 OK", [])
    return [f"{os.getpid()} {decision.id} {decision.value}".encode()]
"""

SERVERS = {
    "gunicorn": "gunicorn --preload --workers {workers} --bind {address} host:application",
    "uwsgi": "uwsgi --master --processes {workers} --http-socket {address} --module host "
    "--enable-threads --die-on-term --need-app",
}
SERVERS["uvicorn"] = "uvicorn --workers {workers} --port {port} --interface wsgi host:application"
SERVERS["uwsgi-threads"] = SERVERS["uwsgi"].replace("--enable-threads", "--threads 2")
SERVERS["uwsgi-no-master"] = SERVERS["uwsgi"].replace("--master ", "")
GEVENT = "--gevent 4 --gevent-monkey-patch"
UWSGI_STATUS = {"uwsgi-no-master": 30}  # Its own, for a worker that was told to end.


@contextmanager
def serving(server, url, mode="SHADOW", workers=4, options=""):
    write_host(APP)
    metrics, port = Path("metrics").absolute(), free_port()
    metrics.mkdir()
    line = SERVERS[server].format(workers=workers, port=port, address=f"127.0.0.1:{port}")
    name, *arguments = f"{line} {options}".split()
    env = environment(url, mode, PROMETHEUS_MULTIPROC_DIR=str(metrics), XDG_RUNTIME_DIR=".")

    def get(subject):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
        try:
            connection.request("GET", f"/{subject}")
            return connection.getresponse().read().decode().split()
        finally:
            connection.close()

    with running([program(name), *arguments], "server.log", port=port, env=env) as process:
        yield process, get


def totals():
    """Each metric's sum over all processes and labels."""
    sums = Counter()
    for family in MultiProcessCollector(None, "metrics").collect():
        for sample in family.samples:
            sums[sample.name] += sample.value
    return sums


def stop(process):
    process.send_signal(signal.SIGTERM)
    process.wait(timeout=60)


@pytest.mark.parametrize(
    ("server", "empty_url", "mode"),
    [
        ("gunicorn", "sqlite", "SHADOW"),
        ("gunicorn", "postgresql", "ACTIVE"),
        ("uwsgi", "sqlite", "SHADOW"),
        ("uwsgi", "postgresql", "ACTIVE"),
        ("uwsgi-threads", "mariadb", "SHADOW"),
    ],
    indirect=["empty_url"],
)
def test_four_workers_forked_after_a_decision_record_and_count_every_request(
    server, mode, db, database_url
):
    with serving(server, database_url, mode) as (process, get):
        with ThreadPoolExecutor(8) as clients:
            pids, ids, values = zip(*clients.map(get, range(200)), strict=True)
        stop(process)
    assert len(set(pids)) > 1
    assert set(values) == {"new" if mode == "ACTIVE" else "old"}
    assert stored(db) == sorted(["import", *map(str, range(200))])
    assert len(set(ids)) == 200 and set(ids) < set(stored(db, "id"))
    assert counted(db) == {"PROPOSED": 201}
    sums = totals()
    assert sums["decision_total"] == sums["decision_duration_seconds_count"] == 201
    assert sums["decision_comparison_total"] == 402
    assert sums["decision_failure_total"] == sums["decision_queue_depth"] == 0


@on("sqlite")
@pytest.mark.parametrize(
    ("server", "options"),
    [("gunicorn", "--max-requests 1"), ("uwsgi", "--max-requests 1 --min-worker-lifetime 0")],
)
def test_workers_that_are_replaced_after_each_request_lose_nothing(
    server, options, db, database_url
):
    with serving(server, database_url, workers=1, options=options) as (process, get):
        pids = {get(number)[0] for number in range(3)}
        eventually(lambda: len(stored(db)) == 4)
        stop(process)
    assert len(pids) == 3


@on("sqlite")
def test_the_master_of_uwsgi_keeps_no_thread_that_a_fork_could_catch(db, database_url):
    with serving("uwsgi", database_url, workers=1) as (process, get):
        get("first")
        assert len(list(Path(f"/proc/{process.pid}/task").iterdir())) == 1
        assert "import" in stored(db)


@on("sqlite")
def test_uwsgi_without_a_master_records_in_the_process_that_loaded_the_app(db, database_url):
    with serving("uwsgi-no-master", database_url, workers=1) as (process, get):
        assert get("first")[0] == str(process.pid)
        stop(process)
    assert stored(db) == ["first", "import"]


@on("sqlite")
@pytest.mark.parametrize(
    ("server", "options"),
    [
        *(("uwsgi", options) for options in ("", "--lazy-apps", GEVENT)),
        ("uwsgi-threads", ""),
        ("uwsgi-no-master", ""),
    ],
)
def test_a_uwsgi_worker_that_is_stopped_in_a_request_stores_its_backlog(
    server, options, db, database_url
):
    with (
        ThreadPoolExecutor() as clients,
        serving(server, database_url, workers=1, options=options) as (process, get),
    ):
        get("first")
        eventually(lambda: "first" in stored(db))
        get("slow")
        endless = clients.submit(get, "endless")
        eventually(Path("in a request").exists)
        stop(process)
    assert endless.exception() and process.returncode == UWSGI_STATUS.get(server, 0)
    assert set(stored(db)) == {"endless", "first", "import", "slow"}


@on("sqlite")
@pytest.mark.parametrize("server", ["uwsgi", "uwsgi-no-master"])
def test_an_idle_uwsgi_worker_still_runs_the_hosts_exit_hooks(server, db, database_url):
    with serving(server, database_url, workers=1) as (process, get):
        get("hooks")
        stop(process)
    assert Path("exit hook ran").exists() and process.returncode == UWSGI_STATUS.get(server, 0)
    assert set(stored(db)) == {"import", "hooks", "uWSGI's hook", "Python's hook"}


@on("sqlite")
@pytest.mark.parametrize(
    ("options", "hooks"),
    [
        (GEVENT, {"uWSGI's hook"}),
        ("--skip-atexit-teardown", {"uWSGI's hook"}),
        ("--skip-atexit", set()),
        ("--async 4 --ugreen", set()),
    ],
)
def test_a_uwsgi_worker_that_never_runs_pythons_hooks_stores_its_backlog(
    options, hooks, db, database_url
):
    with serving("uwsgi", database_url, workers=1, options=options) as (process, get):
        get("hooks")
        get("slow")
        stop(process)
    assert process.returncode == 0 and set(stored(db)) == {"import", "hooks", "slow", *hooks}
    assert db.rows(select(tables.worker)) == []


@on("sqlite")
def test_a_uwsgi_worker_that_turns_busy_as_it_is_stopped_loses_no_answered_call(db, database_url):
    answered = []

    def keep_asking(get):
        with suppress(OSError, http.client.HTTPException):
            while get(subject := str(len(answered))):
                answered.append(subject)
                time.sleep(0.05)

    with (
        ThreadPoolExecutor() as clients,
        serving("uwsgi-threads", database_url, workers=1) as (process, get),
    ):
        get("first")
        eventually(lambda: "first" in stored(db))
        get("slow")
        clients.submit(keep_asking, get)
        eventually(lambda: answered)
        stop(process)
    assert {"slow", *answered} <= set(stored(db))


BESIDE_THE_WORKERS = """
import sys, time, uwsgi
from host import scenario

def work(_):
    scenario.decide("old", subject="slow")
    with open(__file__.replace("beside.py", "profilers"), "a") as file:
        print(sys.getprofile(), file=file)
    return uwsgi.SPOOL_OK

if uwsgi.mule_id():
    work(None)
    time.sleep(600)
uwsgi.spooler = work
uwsgi.spool({b"task": b"1"})
"""


@on("sqlite")
@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ("--mule=beside.py", {"import", "slow"}),
        ("--spooler spool --spooler-frequency 1 --import beside", {"import"}),  # It gets SIGKILL.
    ],
)
def test_a_mule_or_a_spooler_is_not_taken_for_the_master(options, kept, db, database_url):
    Path("beside.py").write_text(BESIDE_THE_WORKERS)
    Path("spool").mkdir()
    profilers = Path("profilers")
    with serving("uwsgi", database_url, workers=1, options=options) as (process, _):
        eventually(lambda: profilers.exists() and profilers.read_text())
        stop(process)
    assert profilers.read_text() == "None\n" and kept <= set(stored(db))


@on("sqlite")
@pytest.mark.parametrize("workers", [1, 2])
def test_uvicorn_stores_its_backlog_before_it_dies_of_sigterm(workers, db, database_url):
    with serving("uvicorn", database_url, workers=workers) as (process, get):
        get("slow")
        stop(process)
    assert "slow" in stored(db)


@on("postgresql")
def test_sigterm_ends_gunicorn_in_five_seconds_with_provider_and_store_hung(db, database_url):
    with Proxy(database_url) as proxy, serving("gunicorn", proxy.url, workers=1) as (process, get):
        pid = get("first")[0]
        eventually(lambda: len(stored(db)) == 2)
        proxy.hang()
        for _ in range(3):
            assert get("hang")[0] == pid
        started = time.monotonic()
        stop(process)
        assert time.monotonic() - started < stretched(5)
    said = [line for line in Path("server.log").read_text().splitlines() if "abandoned" in line]
    assert said == ["closed with unfinished work, and abandoned 3 calls"]
