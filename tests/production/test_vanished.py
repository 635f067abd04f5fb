import time

from decision.core.clock import DAY_US, SYSTEM_CLOCK, Clock
from decision.evidence.report import build_report
from decision.store import catalog
from decision.store.write.retention import tidy
from tests.support.hosts import on, run_host, start_host, write_host
from tests.support.needs import eventually

WAITING = "scenario.decide('old'); layer.flush(60); print(flush=True); time.sleep(100)"


def told(db, after_s=0):
    report = build_report(db, "ROUTE", clock=Clock(lambda: time.time() + after_s))
    return [(note.text, note.count) for note in report.notes]


def kill_a_worker(db, url):
    with start_host(write_host(WAITING), url) as host:
        host.stdout.readline()
        now_us = SYSTEM_CLOCK.micros()
        eventually(lambda: host.pid in [one.pid for one in catalog.workers(db, now_us=now_us)])
        before = told(db)
        host.kill()
    return before


@on("sqlite", "postgresql", "mariadb")
def test_after_kill_9_the_report_says_that_a_worker_vanished(db, database_url):
    text = "A worker vanished, and its last calls may be missing"
    assert kill_a_worker(db, database_url) == []
    assert told(db) == [(text, 1)]
    for _ in range(2):
        tidy(db, now_us=SYSTEM_CLOCK.micros() + 2 * DAY_US)
    assert kill_a_worker(db, database_url) == [(text, 1)]
    assert told(db) == [(text, 2)]


@on("sqlite")
def test_from_another_machine_it_takes_half_a_minute(db, database_url, monkeypatch):
    monkeypatch.setattr("decision.store.read.vanished._mark", lambda: ".elsewhere")
    run_host("scenario.decide('old')", database_url)
    assert told(db, 31) == []
    kill_a_worker(db, database_url)
    assert (len(told(db)), len(told(db, 31))) == (0, 1)
