"""Writes that are refused, delayed or left unconfirmed are each counted once."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from decision import Reason
from decision.store import schema, tables
from tests.support.hosts import counted, on, stored
from tests.support.needs import eventually


def commit_of(db, mark):
    """What the proxy sees up to the request that commits a write holding `mark`."""
    in_one_request = db.dialect == "postgresql" or db.engine.dialect.is_mariadb
    return [mark] if in_one_request else [mark, b"COMMIT"]


def refuse(db, table, condition):
    trigger = {
        "sqlite": f"CREATE TRIGGER refuse BEFORE INSERT ON {table} WHEN NEW.{condition} "
        "BEGIN SELECT RAISE(ABORT, 'no'); END",
        "postgresql": f"ALTER TABLE {table} ADD CHECK (NOT ({condition}))",
        "mysql": f"CREATE TRIGGER refuse_{table} BEFORE INSERT ON {table} FOR EACH ROW "
        f"IF NEW.{condition} THEN SIGNAL SQLSTATE '45000'; END IF",
    }
    with db.write() as connection:
        connection.exec_driver_sql(trigger[db.dialect])


def test_one_bad_row_never_loses_its_batch(db, database_url, host):
    refuse(db, "decision_record", "subject = '13'")
    started = host(database_url)
    for number in range(100):
        started.shadow.decide("old", subject=number)
    with ThreadPoolExecutor(16) as callers:
        values = callers.map(lambda n: started.active.decide("old", subject=n).value, range(32))
        assert list(values) == ["old" if number == 13 else "new" for number in range(32)]
    assert started.layer.flush(60)
    assert stored(db) == sorted(str(n) for n in [*range(100), *range(32)] if n != 13)
    assert counted(db) == {"PROPOSED": 130, "STORE_FAILED": 2}
    assert started.total("decision_total") == 132


@on("sqlite", "postgresql", "mariadb")
def test_calls_of_a_workspace_that_the_database_refuses_are_still_counted(db, database_url, host):
    refuse(db, "decision_cell", "workspace = 'bad'")
    started = host(database_url)
    for workspace in ("good", "bad"):
        started.shadow.decide("old", workspace=workspace)
        started.shadow.decide("illegal", workspace=workspace)
    assert started.layer.flush(60)
    assert counted(db) == {"PROPOSED": 1, "STORE_FAILED": 1, "INVALID_REQUEST": 2}


@on("postgresql", "mariadb", "mysql")
@pytest.mark.parametrize("name", ["shadow", "active"])
def test_a_commit_whose_reply_is_lost_is_stored_once(name, db, proxy, host):
    started = host(proxy.url)
    proxy.lose_reply(*commit_of(db, b"unconfirmed"))
    decision = getattr(started, name).decide("old", subject="unconfirmed")
    assert started.layer.flush(60) and proxy.trapped.is_set()
    assert decision.value == {"shadow": "old", "active": "new"}[name]
    assert (stored(db, "id"), counted(db)) == ([decision.id], {"PROPOSED": 1})


@on("postgresql", "mariadb", "mysql")
def test_skip_counts_whose_reply_is_lost_are_stored_once(db, proxy, host):
    started = host(proxy.url)
    proxy.lose_reply(*commit_of(db, b"INVALID_REQUEST"))
    started.shadow.decide("illegal")
    assert started.layer.flush(60) and proxy.trapped.is_set()
    assert counted(db) == {"INVALID_REQUEST": 1}


def assert_never_served(decision, started, db):
    assert (decision.value, decision.reason) == ("old", Reason.STORE_FAILED)
    decision.applied()
    assert started.layer.flush(60)
    assert (stored(db, "id"), counted(db)) == ([], {"STORE_FAILED": 1})
    assert started.total("decision_total") == 1
    assert started.total("decision_comparison_total") == 0


@on("sqlite")
def test_a_record_that_gets_the_lock_after_its_caller_gave_up_is_taken_back(db, database_url, host):
    started = host(database_url, store_timeout_ms=300)
    with closing(sqlite3.connect(db.file, timeout=30)) as other:
        other.execute("BEGIN EXCLUSIVE")
        decision = started.active.decide("old")
    assert_never_served(decision, started, db)


@on("postgresql", "mariadb", "mysql")
def test_so_is_one_that_the_network_delays(db, proxy, host):
    started = host(proxy.url, store_timeout_ms=300)
    proxy.hold_request(*commit_of(db, b"delayed"))
    decision = started.active.decide("old", subject="delayed")
    assert proxy.trapped.wait(30)
    proxy.release()
    assert_never_served(decision, started, db)


@on("postgresql", "mariadb", "mysql")
def test_so_is_one_that_arrives_long_after_its_connection_was_given_up(
    db, proxy, host, caplog, monkeypatch
):
    monkeypatch.setattr("decision.store.db.engines.WAIT_S", 2)
    started = host(proxy.url, store_timeout_ms=300)
    proxy.hold_request(*commit_of(db, b"delayed"))
    decision = started.active.decide("old", subject="delayed")
    eventually(lambda: "cannot store" in caplog.text)
    assert started.layer.flush(60) and proxy.trapped.is_set()
    proxy.release()

    def has_come_and_gone():
        with db.read() as connection:
            came = connection.exec_driver_sql("SELECT reason FROM decision_cell").scalars().all()
        return "PROPOSED" in came and not stored(db, "id")

    eventually(has_come_and_gone)
    assert_never_served(decision, started, db)


@on("sqlite", "postgresql", "mariadb")
def test_tables_that_vanish_are_named_and_recording_resumes_once_they_are_back(
    db, database_url, host, caplog
):
    started = host(database_url)
    assert started.active.decide("old").value == "new" and started.layer.flush(60)
    with db.write() as connection:
        for table in [tables.VERSION_TABLE, *tables.metadata.tables]:
            connection.exec_driver_sql(f"DROP TABLE {table}")
    if db.dialect != "sqlite":  # Which migrates itself.
        assert started.active.decide("old").value == "old"
        eventually(lambda: "run `decision db upgrade`" in caplog.text)
        schema.upgrade(db)
    served = eventually(lambda: (one := started.active.decide("old")).value == "new" and one)
    assert started.layer.flush(60)
    assert [record.id for record in started.layer.records("LIVE")] == [served.id]
    assert counted(db)["PROPOSED"] == 1


@on("sqlite", "postgresql")
def test_a_schema_that_becomes_too_new_stops_the_serving_of_proposals(
    db, database_url, host, caplog, monkeypatch
):
    monkeypatch.setattr("decision.runtime.process.upkeep.HEARTBEAT_S", 0.1)
    started = host(database_url)

    def set_revision(revision):
        with db.write() as connection:
            update = f"UPDATE {tables.VERSION_TABLE} SET version_num = '{revision}'"
            connection.exec_driver_sql(update)

    set_revision("9999")
    eventually(lambda: started.active.decide("old").value == "old")
    eventually(lambda: "upgrade the shadow-decision package" in caplog.text)
    set_revision(schema.REVISIONS[0])
    eventually(lambda: started.active.decide("old").value == "new")
