"""The part that children and Celery's workers share, and the accounts of what was sent."""

import threading
import time
from collections import Counter
from functools import partial
from random import Random

import pytest
from prometheus_client import CollectorRegistry

from decision.core.call import Call
from decision.core.vocabulary import Reason
from decision.evidence.report import build_report
from decision.runtime.recording.sent import drop_overdue
from decision.runtime.workers import worker as module
from decision.runtime.workers.batches import read_call, write_call
from decision.store.write import sent
from tests.support.hosts import counted, stored
from tests.support.layers import TEAM, stored_records


@pytest.fixture
def worker_of(make_layer):
    """Gives a worker for a rule, the lines of some calls, and the notes that it leaves."""
    workers = []

    def make(rule, subjects, **settings):
        layer, told = make_layer(**settings), []
        plan = layer.scenario("S", TEAM, rule=rule)._handle.plan
        assert layer.ready(60)
        parts = layer._supervisor.running()._parts(plan, plan.candidates[0])
        read = partial(read_call, plan, ())
        workers.append(module.Worker(*parts, read, lambda *note: told.append(note)))
        calls = [
            Call(one, time.time(), "tech", {}, "", one, "default", None, TEAM, None, one)
            for one in subjects
        ]
        return workers[-1], [write_call(plan, call, 1) for call in calls], told

    yield make
    for worker in workers:
        worker.close()


def work(worker, lines, grace_s=0):
    return dict(one for some in worker.work(lines, bytearray(len(lines)), grace_s) for one in some)


def test_calls_that_hang_time_out_and_keep_their_slots(worker_of):
    released = threading.Event()
    worker, lines, _ = worker_of(
        lambda request: released.wait(60), "abc", timeout_ms=20, provider_threads=2
    )
    try:
        reasons = {place: one.row.reason for place, one in work(worker, lines).items()}
    finally:
        released.set()
    assert reasons == {0: "TIMEOUT", 1: "TIMEOUT", 2: "SATURATED"}


def test_waiting_for_a_core_is_no_timeout(worker_of, monkeypatch):
    monkeypatch.setattr(module, "starved_s", lambda _: time.monotonic())
    worker, lines, _ = worker_of(lambda request: time.sleep(0.6) or "sales", "a", timeout_ms=500)
    assert work(worker, lines, grace_s=60)[0].row.reason == "PROPOSED"


def test_a_call_that_cannot_be_read_costs_no_other(worker_of):
    worker, [good], told = worker_of(lambda request: "sales", "a")
    done = work(worker, ["a secret\t\t0", good], grace_s=60)
    assert done[0] is None and done[1].row.effective == "sales"
    assert told == [("", "not_read", "the text is not JSON")]


def test_each_call_counts_once_however_its_batch_is_repeated_or_given_up(
    worker_of, db, database_url
):
    random, subjects = Random(7), [f"call{n:02}" for n in range(60)]
    worker, lines, _ = worker_of(lambda request: "sales", subjects, database_url=database_url)
    records, tries, first = work(worker, lines, grace_s=60), [], {}
    for start in range(0, 60, 5):
        own = [records[start + place] for place in range(5)]
        calls = [("default", one.row.subject, one.row.created_us, False) for one in own]
        row = sent.Sent(own[0].row.id, "S", own[0].row.version, "rule", 2**62, 1, 0, calls)
        for _ in range(3):
            sent.add(db, row)
            tries.append((row.id, dict(random.sample([*enumerate(own)], random.choice([0, 3, 5])))))
    random.shuffle(tries)
    for id_, finished in tries:
        assert (sent.finish(db, id_, finished, Reason.DROPPED) is None) == (id_ in first)
        first.setdefault(id_, finished)
        if random.random() < 0.5:
            sent.remove(db, id_)
    kept = sorted(one.row.subject for finished in first.values() for one in finished.values())
    assert stored(db) == kept and 0 < len(kept) < 60
    assert counted(db) == Counter(PROPOSED=len(kept), DROPPED=60 - len(kept))


def test_dropped_calls_are_explained_though_the_writer_is_stuck(make_layer, db, database_url):
    layer = make_layer(database_url=database_url)
    scenario = layer.scenario("S", TEAM, rule=lambda request: "sales")
    scenario.decide("billing")
    [record] = stored_records(layer)
    calls = [("default", None, time.time_ns() // 1000, False)] * 3
    sent.add(db, sent.Sent("a", "S", record.version, "rule", 1, 1, 0, calls))
    recorder = scenario._handle._running().recorder
    recorder.writer.stop()
    list(drop_overdue(recorder))

    report = build_report(db, "S")
    assert report.skipped == {"DROPPED": 3}
    assert [(one.kind, one.count) for one in report.notes] == [("batch_expired", 3)]


def test_an_expired_call_that_another_candidate_counts_is_not_in_the_total_again(make_layer):
    registry = CollectorRegistry()
    layer = make_layer(registry=registry)
    scenario = layer.scenario("S", TEAM, rule=lambda request: "sales")
    scenario.decide("billing")
    assert layer.flush(60)
    [record] = layer.records(scenario)
    calls = [("default", None, 1, is_further) for is_further in (True, False, True)]
    sent.add(layer.database, sent.Sent("a", "S", record.version, "rule", 1, 1, 0, calls))
    list(drop_overdue(scenario._handle._running().recorder))

    dropped = Counter()
    for family in registry.collect():
        for one in family.samples:
            if one.name.endswith("_total") and one.labels.get("reason") == "DROPPED":
                dropped[one.name] += one.value
    assert dropped == {"decision_total": 1, "decision_challenger_total": 2}
