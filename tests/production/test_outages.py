import gc
import sqlite3
import sys
import time
from collections import Counter
from contextlib import closing, contextmanager

import pytest

from decision import Reason
from decision.runtime.recording.writer import HELD
from decision.store.db.database import Database
from decision.store.db.errors import ConnectionLostError
from decision.store.db.statements import lock_scenarios
from tests.support.hosts import counted, on, run_host, stored
from tests.support.needs import eventually

SERVERS = ("postgresql", "pgbouncer", "mariadb", "mysql")
STORE_TIMEOUT_S = 0.3


def live_through(outage, host, db, caplog):
    """Traffic before, during and after an outage, and all that must hold of it."""
    served, calls = [], 0

    def traffic():
        nonlocal calls
        calls += 21
        for _ in range(20):
            assert host.shadow.decide("old").value == "old"
        decision = host.active.decide("old")
        assert (decision.value, decision.reason) in (
            ("new", Reason.PROPOSED),
            ("old", Reason.STORE_FAILED),
        )
        served.extend([decision.id] * (decision.value == "new"))
        return decision.value == "new"

    eventually(traffic)
    with outage:
        # Until the store has given up once, and so must recover from that.
        while "cannot store" not in caplog.text:
            started = time.monotonic()
            assert not traffic()
            assert time.monotonic() - started < STORE_TIMEOUT_S + 1.5
            time.sleep(0.05)
        assert not any(traffic() for _ in range(3))
        assert not host.layer.flush(0.2)
    eventually(lambda: time.sleep(0.1) or traffic(), timeout=60)
    assert host.layer.flush(60)

    assert [record.id for record in host.layer.records("LIVE")] == served
    assert Counter(stored(db, "mode"))["SHADOW"] == calls // 21 * 20
    failed = calls // 21 - len(served)
    assert counted(db) == {"PROPOSED": calls - failed, "STORE_FAILED": failed}
    assert host.total("decision_total") == calls
    assert len(caplog.records) <= 4


@contextmanager
def until_resumed(proxy, fault):
    fault()
    yield
    proxy.resume()


@on(*SERVERS)
@pytest.mark.parametrize("fault", ["stop", "hang"])
def test_a_server_that_stops_or_hangs_costs_callers_nothing_and_recording_resumes(
    fault, db, proxy, short_waits, host, caplog
):
    started = host(proxy.url, store_timeout_ms=round(STORE_TIMEOUT_S * 1000))
    live_through(until_resumed(proxy, getattr(proxy, fault)), started, db, caplog)


@contextmanager
def locked(file):
    with closing(sqlite3.connect(file, timeout=30)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        yield


@on("sqlite")
def test_so_does_a_locked_sqlite_file(db, database_url, short_waits, host, caplog):
    started = host(database_url, store_timeout_ms=round(STORE_TIMEOUT_S * 1000))
    live_through(locked(db.file), started, db, caplog)


@contextmanager
def locked_table(db):
    with db.write() as connection:
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
        connection.exec_driver_sql("LOCK TABLE decision_record")
        yield
        # A statement that was given up must not be left waiting, on a connection of its own.
        waiting = "SELECT COUNT(*) FROM pg_locks WHERE relation = 'decision_record'::regclass"
        for _ in range(10):
            time.sleep(0.5)
            assert connection.exec_driver_sql(f"{waiting} AND NOT granted").scalar() <= 3


@on("postgresql")
def test_so_does_a_locked_table(db, database_url, short_waits, host, caplog):
    started = host(database_url, store_timeout_ms=round(STORE_TIMEOUT_S * 1000))
    live_through(locked_table(db), started, db, caplog)


def test_so_does_a_disk_with_no_room():
    output, log = run_host(
        """
        import resource

        def limit_files_to(size):
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

        def traffic():
            decision = scenario.decide("old")
            decision.applied()
            print(decision.id, decision.value)
            return decision.value == "new"

        assert layer.ready(100) and traffic()
        limit_files_to(os.path.getsize("new.db-wal") + 200_000)
        while traffic():
            pass
        limit_files_to(0)
        assert not any(traffic() for _ in range(200))
        assert not layer.flush(0.5)
        limit_files_to(resource.RLIM_INFINITY)
        while not traffic():
            time.sleep(0.05)
        assert layer.flush(100)
        """,
        "sqlite:///new.db",
        "ACTIVE",
    )
    values = dict(line.split() for line in output.splitlines())
    served = sorted(id_ for id_, value in values.items() if value == "new")
    with closing(Database("sqlite:///new.db")) as db:
        assert stored(db, "id") == served
        assert counted(db) == {"PROPOSED": len(served), "STORE_FAILED": len(values) - len(served)}
        with db.read() as connection:
            assert connection.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"
            outcomes = connection.exec_driver_sql("SELECT COUNT(*) FROM decision_outcome")
            assert outcomes.scalar() == len(served)
    assert "cannot store" in log and len(log.splitlines()) <= 4


@on("postgresql")
def test_memory_levels_off_over_100_000_calls_while_the_server_is_away(db, proxy, host, caplog):
    started = host(proxy.url)

    def blocks_after(calls):
        for number in range(calls):
            started.shadow.decide("old", subject=number, evidence=f"ticket {number}")
            if number % 1000 == 999:  # No faster than they are evaluated, or they would be dropped.
                eventually(lambda: not len(started.shadow._handle.intake.lane))
        gc.collect()
        return sys.getallocatedblocks()

    proxy.stop()
    empty, full, later = blocks_after(0), blocks_after(50_000), blocks_after(50_000)
    assert later - full < (full - empty) / 10
    proxy.resume()
    assert started.layer.flush(200)
    counts = counted(db)
    assert counts.total() == started.total("decision_total") == 100_000
    assert HELD <= counts["PROPOSED"] == len(stored(db, "id")) < 2 * HELD
    assert len(caplog.records) <= 6


@on("postgresql")
def test_once_a_commit_is_stuck_later_callers_do_not_wait_for_it(db, proxy, host):
    started = host(proxy.url, store_timeout_ms=2000)
    proxy.hang()
    assert started.active.decide("old").reason is Reason.STORE_FAILED
    time.sleep(0.5)
    before = time.monotonic()
    assert {started.active.decide("old").reason for _ in range(20)} == {Reason.STORE_FAILED}
    assert time.monotonic() - before < 2


@on(*SERVERS)
def test_connections_that_a_restart_has_closed_are_replaced_unnoticed(db, proxy):
    with closing(Database(proxy.url)) as own:
        with own.read(), own.read():
            pass
        proxy.stop()
        time.sleep(0.2)
        proxy.resume()
        with own.write() as first, own.read() as second:
            assert [one.exec_driver_sql("SELECT 1").scalar() for one in (first, second)] == [1, 1]


@on(*SERVERS)
def test_a_transaction_whose_client_has_vanished_gives_up_its_locks(db, proxy, short_waits):
    with (
        closing(Database(proxy.url)) as own,
        pytest.raises(ConnectionLostError),
        own.write() as vanishing,
    ):
        lock_scenarios(vanishing, ["ROUTE"])
        proxy.hang()
        with db.write(patient=True) as other:
            lock_scenarios(other, ["ROUTE"])
        proxy.stop()


@on("postgresql", "mariadb")
def test_a_long_report_or_migration_is_not_cut_short(database_url, monkeypatch):
    monkeypatch.setattr("decision.store.db.engines.WAIT_S", 1)
    with closing(Database(database_url)) as db:
        slow = f"SELECT {'pg_sleep' if db.dialect == 'postgresql' else 'SLEEP'}(1.4)"
        for turn in (db.read(), db.write(patient=True)):
            with turn as connection:
                assert len(connection.exec_driver_sql(slow).all()) == 1
        with pytest.raises(ConnectionLostError), db.write() as connection:
            connection.exec_driver_sql(slow)
