from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from decision.store import schema
from decision.store.db.database import Database
from tests.support.hosts import counted, on, run_host, stored
from tests.support.needs import eventually

# Forked before any use of the store, so that each starts as a new process would, but sooner.
AT_ONCE = """
import multiprocessing

def at_once(works):
    context = multiprocessing.get_context("fork")
    start = context.Barrier(len(works))
    children = [context.Process(target=lambda w=w: (start.wait(), w())) for w in works]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * len(works)
"""

SHARING_A_FILE = """
from decision.core.clock import Clock

def work(clock=time.time):
    settings = {"provider": "own", "timeout-ms": 30_000, "store-timeout-ms": 30_000}
    settings |= {"scenarios": {"LIVE": "ACTIVE"}, "retention-batch-size": 20}
    layer = DecisionLayer(settings, providers={"own": provider}, clock=Clock(clock))
    return layer, *(layer.scenario(name, scenario.question) for name in ("ROUTE", "LIVE"))

def serve():
    layer, shadow, active = work()
    for n in range(400):
        shadow.decide("old", subject=f"{os.getpid()}-{n}").applied()
        if not n % 20:
            assert active.decide("old").value == "new"
    assert layer.flush(100)
    with finished.get_lock():
        finished.value += 1

def report():
    layer, *_ = work()
    while finished.value < 8:
        layer.report("ROUTE")

def purge():
    past, shadow, _ = work(lambda: time.time() - 40 * 86400)
    for _ in range(300):
        shadow.decide("new")
    assert past.flush(100)
    past.close()
    layer, *_ = work()
    removed = layer.purge()
    while finished.value < 8:
        time.sleep(0.05)
        removed += layer.purge()
    print(removed)

finished = multiprocessing.Value("i")
at_once([serve] * 8 + [report, purge])
"""


def test_eight_processes_share_a_new_sqlite_file_while_a_report_and_a_purge_run():
    removed, log = run_host(AT_ONCE + SHARING_A_FILE, "sqlite:///new.db")
    assert (int(removed), log) == (300, "")
    with closing(Database("sqlite:///new.db")) as db:
        assert len(set(stored(db, "id"))) == 8 * 420
        assert counted(db) == {"PROPOSED": 8 * 420 + 300}


UPGRADING = """
import alembic.command
from decision.cli.main import main

at_once([lambda: main(["db", "upgrade", "--json"])] * 8)
"""


def test_eight_upgrades_at_once_all_succeed(empty_url):
    output, _ = run_host(AT_ONCE + UPGRADING, empty_url)
    assert output.count('"database"') == 8
    with closing(Database(empty_url)) as db:
        schema.check(db)
        with db.read() as connection:
            versions = connection.exec_driver_sql("SELECT * FROM decision_alembic_version")
            assert versions.all() == [schema.REVISIONS[:1]]


@on("postgresql", "mariadb")
def test_a_busy_layer_needs_few_connections_and_close_gives_them_back(db, proxy, host):
    started = host(proxy.url)

    def call(number):
        started.shadow.decide("old", subject=number).applied()
        started.active.decide("old", subject=number).applied()
        return proxy.open_connections()

    with ThreadPoolExecutor(32) as callers:
        assert max(callers.map(call, range(1000))) <= 4
    assert started.layer.flush(60)
    assert len(proxy.links) < 10
    started.layer.close(30)
    eventually(lambda: not proxy.open_connections())
