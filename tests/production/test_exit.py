import json
import time
from contextlib import closing
from textwrap import dedent

from sqlalchemy import select

from decision.store import tables
from decision.store.db.database import Database
from tests.support.hosts import (
    counted,
    finish,
    on,
    run_host,
    start_host,
    stored,
    stretched,
    write_host,
)
from tests.support.needs import eventually
from tests.support.openai_mock import MockServer
from tests.support.proxy import Proxy
from tests.support.remote import config
from tests.support.trials import cli

SUBJECTS = sorted(map(str, range(500)))


def test_a_script_that_ends_without_close_loses_nothing_even_on_a_new_file():
    _, log = run_host(
        """
        for n in range(500):
            scenario.decide("old", subject=n).applied()
        scenario.label("new", subject=7)
        """,
        "sqlite:///new.db",
    )
    with closing(Database("sqlite:///new.db")) as db:
        assert stored(db) == SUBJECTS
        with db.read() as connection:
            run = connection.exec_driver_sql
            assert run("SELECT COUNT(*) FROM decision_outcome").scalar() == 500
            assert run("SELECT subject FROM decision_record WHERE label = 'new'").all() == [("7",)]
            assert run("SELECT COUNT(*) FROM decision_worker").scalar() == 0
    assert log == ""


@on("postgresql", "mariadb")
def test_a_script_that_dies_of_an_exception_loses_nothing(db, database_url):
    code = "for n in range(500): scenario.decide('old', subject=n)\n1 / 0"
    host = start_host(write_host(code), database_url)
    host.communicate(timeout=120)
    assert host.returncode == 1
    assert stored(db) == SUBJECTS


@on("sqlite")
def test_idle_layers_leave_their_share_of_the_exit_to_one_with_a_backlog(db, database_url):
    run_host(
        """
        provider = lambda request: time.sleep(1) or "new"
        for _ in range(5):
            assert DecisionLayer().ready(100)
        assert layer.ready(100)
        scenario.decide("old")
        """,
        database_url,
    )
    assert counted(db) == {"PROPOSED": 1}


@on("sqlite")
def test_the_flush_at_exit_starts_no_thread(db, database_url):
    # As on Python 3.12, which refuses to.
    _, log = run_host(
        """
        import asyncio, atexit

        def refuse(thread):
            raise RuntimeError("can't create new thread at interpreter shutdown")

        async def ask(request):
            await asyncio.to_thread(exiting.wait)
            return "new"

        def at_exit():
            threading.Thread.start = refuse
            exiting.set()
            scenario.decide("old", subject="last")

        exiting = threading.Event()
        layer = DecisionLayer({"provider": "own", "timeout-ms": 30_000}, providers={"own": ask})
        scenario = layer.scenario("ROUTE", Choice("Which way?", ["old", "new"]))
        atexit.register(at_exit)
        for n in range(20):
            scenario.decide("old", subject=n)
        """,
        database_url,
    )
    assert (counted(db), log) == ({"PROPOSED": 21}, "")


@on("sqlite")
def test_a_priced_provider_that_is_first_asked_at_exit_needs_no_new_thread(db, database_url):
    with MockServer() as server:
        settings = config(server.base_url, layer={"mode": "SHADOW", "timeout-ms": 30_000})
        code = f"""
            import atexit

            def refuse(thread):
                raise RuntimeError("can't create new thread at interpreter shutdown")

            def at_exit():
                threading.Thread.start = refuse
                exiting.set()

            exiting = threading.Event()
            layer = DecisionLayer({settings!r})
            question = Choice("Which?", ["billing", "tech"])
            scenario = layer.scenario("S", question, guard=lambda _: exiting.wait() and None)
            atexit.register(at_exit)
            scenario.decide("tech", evidence="first")
            scenario.decide("tech", evidence="second")
            decision.runtime.process.shutdown.EXIT_S = 60
            """
        _, log = run_host("import decision" + dedent(code), database_url)
    assert (counted(db), log) == ({"PROPOSED": 2}, "")
    assert db.column(select(tables.reservation.c.settled)) == [True, True]


@on("postgresql", "mariadb")
def test_with_provider_and_store_hung_the_exit_takes_under_five_seconds_and_says_what_was_lost(
    db, database_url
):
    code = """
        def provider(request):
            if request.subject == "hung":
                time.sleep(600)
            return "new"

        assert layer.ready(100)
        print(flush=True)
        input()
        for subject in ["answered"] * 2 + ["hung"] * 7:
            scenario.decide("old", subject=subject)
        print(time.monotonic(), flush=True)
        """
    with Proxy(database_url) as proxy:
        host = start_host(write_host(code), proxy.url)
        host.stdout.readline()
        proxy.hang()
        print(file=host.stdin, flush=True)
        ended_at, log = finish(host)
        assert time.monotonic() - float(ended_at) < stretched(5)
    assert log == "closed with unfinished work, and abandoned 7 calls, 2 records\n"


@on("sqlite")
def test_calls_that_a_hung_provider_leaves_unfinished_are_counted_as_dropped(db, database_url):
    _, log = run_host(
        """
        provider = lambda request: time.sleep(600)
        assert layer.ready(100)
        for n in range(9):
            scenario.decide("old")
        """,
        database_url,
    )
    assert counted(db) == {"DROPPED": 9}
    assert log == "closed with unfinished work, and abandoned 9 calls\n"


@on("sqlite", "postgresql", "pgbouncer", "mariadb", "mysql")
def test_after_kill_9_every_proposal_that_was_served_has_its_record(db, database_url):
    code = """
        def traffic():
            while True:
                decision = scenario.decide("old")
                os.write(1, f"{decision.id} {decision.value}\\n".encode())

        assert layer.ready(100)
        for _ in range(8):
            threading.Thread(target=traffic).start()
        """
    with start_host(write_host(code), database_url, "ACTIVE") as host:
        lines = [host.stdout.readline() for _ in range(150)]
        host.kill()
        served = dict(line.split() for line in lines + host.stdout.readlines())
    assert len(served) >= 150 and set(served.values()) == {"new"}
    assert set(served) <= set(stored(db, "id"))

    def reported():  # The killed process has left its last calls for the next reader to count.
        printed = cli("report", "ROUTE", "--json", "--database-url", database_url).stdout
        return json.loads(printed)["reasons"]

    eventually(lambda: reported() == counted(db) == {"PROPOSED": len(stored(db, "id"))})
