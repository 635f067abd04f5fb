"""ACTIVE records that are committed without their count are each counted once, whatever happens."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest
from click.testing import CliRunner
from sqlalchemy import func, select, update

from decision.cli.main import main
from decision.core.clock import DAY_US, SYSTEM_CLOCK
from decision.runtime.recording import tails
from decision.store import tables
from decision.store.read.counts import read_counts
from decision.store.rows import LabelRow
from decision.store.write import retention
from decision.store.write.counts import catch_up
from decision.store.write.labels import store_early_labels
from tests.production.test_unsure_writes import commit_of
from tests.support.hosts import counted, on, stored
from tests.support.layers import TEAM, MovableClock
from tests.support.needs import eventually

everywhere = on("sqlite", "postgresql", "mariadb")

KILLED = """
import os, signal, sys
from decision import Choice, DecisionLayer
from decision.runtime.recording import tails, writer
tails._RUN_US, writer.Writer.run = 10**9, lambda self: None
config = {"database_url": sys.argv[1], "mode": "ACTIVE", "store_timeout_ms": 30_000}
live = DecisionLayer(config | {"timeout_ms": 30_000}).scenario(
    "LIVE", Choice("Which way?", ["old", "new"]), rule=lambda request: "new"
)
for number in range(40):
    assert live.decide("old", subject=number, workspace=f"shop{number % 2}").value == "new"
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(autouse=True)
def _one_run(monkeypatch):
    """However slow the machine, the calls follow each other closely."""
    monkeypatch.setattr(tails, "_RUN_US", 10**9)


@pytest.fixture
def uncounted(database_url, db, host, monkeypatch):
    """A host with 10 records, of which it counts only the first."""
    monkeypatch.setattr(tails.Tails, "count", lambda _: None)
    monkeypatch.setattr("decision.runtime.process.upkeep.OVERDUE_S", 10**6)
    started = host(database_url)
    started.ids = [started.active.decide("old", subject=number).id for number in range(10)]
    assert counted(db) == {"PROPOSED": 1}
    return started


def tallies(db):
    return {one.tally: one.n for one in read_counts(db, "LIVE", workspace=None, by=[])}


def open_tails(db):
    return db.column(select(func.count()).select_from(tables.tail))[0]


@everywhere
def test_a_report_after_kill_9_has_every_call_that_was_served(db, database_url):
    ended = subprocess.run([sys.executable, "-c", KILLED, database_url], timeout=100, check=False)
    assert ended.returncode == -signal.SIGKILL
    assert len(stored(db)) == 40 > counted(db)["PROPOSED"]
    for scope, calls in (["--all-workspaces"], 40), (["--workspace", "shop1"], 20):
        command = ["report", "LIVE", "--json", "--database-url", database_url, *scope]
        assert json.loads(CliRunner().invoke(main, command).output)["funnel"][0]["count"] == calls


@everywhere
def test_another_worker_counts_them_unasked(db, database_url, host, uncounted, monkeypatch):
    monkeypatch.setattr("decision.runtime.process.upkeep.OVERDUE_S", 0)
    host(database_url)
    eventually(lambda: counted(db) == {"PROPOSED": 10})


@everywhere
def test_a_label_or_an_outcome_is_never_counted_before_its_call(db, uncounted):
    now_us = SYSTEM_CLOCK.micros()
    label = LabelRow("LIVE", "default", None, uncounted.ids[5], "new", False, None, now_us)
    store_early_labels(db, [label])
    assert tallies(db) == {"calls": 10, "win": 1}
    uncounted.active.decide("old").applied()
    assert uncounted.layer.flush(60)
    assert tallies(db) == {"calls": 11, "win": 1, "APPLIED": 1}


@everywhere
def test_a_record_of_a_new_hour_is_found_before_any_count_follows(
    database_url, make_layer, monkeypatch
):
    monkeypatch.setattr(tails.Tails, "count", lambda _: None)
    time_ = MovableClock()
    layer = make_layer(database_url=database_url, clock=time_.clock, mode="ACTIVE")
    live = layer.scenario("LIVE", TEAM, rule=lambda request: "tech")
    ids = []
    for _ in range(3):
        ids += [live.decide("tech").id for _ in range(3)]
        time_.skip(seconds=3600)
        assert layer.ready(60)
    assert [record.id for record in layer.records("LIVE")] == ids


@everywhere
def test_retention_counts_a_record_before_it_removes_it(db, uncounted):
    with db.write() as connection:
        connection.execute(update(tables.version).values(seen_us=0))
        connection.execute(update(tables.retention).values(declared_us=2**62))
    later_us = SYSTEM_CLOCK.micros() + 400 * DAY_US
    assert sum(retention.purge(db, "LIVE", now_us=later_us, batch_size=4)) == 10
    assert (stored(db), counted(db)) == ([], {"PROPOSED": 10})


@everywhere
def test_the_tail_of_a_dead_process_is_counted_and_forgotten_after_a_day(db, uncounted):
    retention.tidy(db, now_us=SYSTEM_CLOCK.micros() + 9 * DAY_US)
    assert open_tails(db) == 1
    with db.write() as connection:
        connection.execute(update(tables.tail).values(opened_us=tables.tail.c.opened_us - DAY_US))
    retention.tidy(db, now_us=SYSTEM_CLOCK.micros())
    assert (open_tails(db), counted(db)) == (0, {"PROPOSED": 10})


@everywhere
def test_calls_that_overtake_each_other_are_counted_once_while_others_count_too(
    db, database_url, host, monkeypatch
):
    monkeypatch.setattr(tails, "_SHARED_CHARS", 24)  # A new range for every 16 calls.
    hosts, random = [host(database_url, mode="ACTIVE") for _ in range(2)], Random(22)

    def call(number):
        picks[number].decide("old", workspace=f"shop{number % 3}")
        if number % 50 == 0:
            hosts[0].layer.flush(60)
        elif number % 10 == 0:
            catch_up(db)

    picks = random.choices([s for one in hosts for s in (one.active, one.shadow)], k=400)
    with ThreadPoolExecutor(8) as callers:
        list(callers.map(call, range(400)))
    assert all(one.layer.flush(60) for one in hosts)
    for name in ("LIVE", "TRIAL"):
        counts = read_counts(db, name, workspace=None, by=["mode"])
        expected = sum(pick.name == name for pick in picks)
        assert [(one.mode, one.n) for one in counts] == [("ACTIVE", expected)]
    assert open_tails(db) == 0


@on("postgresql", "mariadb")
def test_a_commit_whose_reply_is_lost_is_counted_once(db, proxy, host):
    started = host(proxy.url)
    proxy.lose_reply(*commit_of(db, b"unconfirmed"))
    for subject in ("a", "b", "unconfirmed", "c", "d"):
        assert started.active.decide("old", subject=subject).value == "new"
    assert started.layer.flush(60) and proxy.trapped.is_set()
    assert counted(db) == {"PROPOSED": 5}


@on("postgresql", "mariadb")
def test_a_commit_that_arrives_after_later_ones_is_taken_back_with_no_trace(
    db, proxy, host, caplog, monkeypatch
):
    monkeypatch.setattr("decision.store.db.engines.WAIT_S", 2)
    started = host(proxy.url, store_timeout_ms=1000)

    def serve():
        eventually(lambda: started.active.decide("old").value == "new")

    serve(), serve()
    proxy.hold_request(*commit_of(db, b"delayed"))
    assert started.active.decide("old", subject="delayed").value == "old"
    eventually(lambda: "cannot store" in caplog.text)
    serve(), serve()
    assert started.layer.flush(60)
    [held] = [link for link in proxy.links if not link.flowing.is_set()]
    proxy.release()
    eventually(lambda: not held.is_open)  # The server has run it.
    assert started.layer.flush(60)
    catch_up(db)
    assert (len(stored(db, "id")), counted(db)["PROPOSED"]) == (4, 4)
