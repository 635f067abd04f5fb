import json
import os
import signal
import threading
import time
from datetime import UTC, datetime
from math import inf
from pathlib import Path

import pytest

from decision import ConfigError
from decision.core.clock import Clock
from decision.store import tables
from tests.support.hosts import counted, on, stored
from tests.support.layers import TEAM, stored_reasons, stored_records
from tests.support.needs import eventually, module
from tests.support.workers import lane_of, notes, one_batch

SHOP = """
def rule(request):
    with open("asked", "a") as file:
        print(request.subject, file=file)
    if request.subject == "waits":
        wait_for("go")
    if request.subject == "crashes":
        os.kill(os.getpid(), signal.SIGKILL)
    return "new"

layer = new_layer(provider_threads=1)
scenario = layer.scenario("S", WAY, rule=rule)

@scenario.wrap(subject="subject", evidence="text")
def route(subject, text=""):
    return "old"
"""

both_brokers = pytest.mark.parametrize("broker", ["redis", "rabbitmq"], indirect=True)


def send(shop, *subjects, text=""):
    """As one batch. It returns once that is sent, or dropped."""
    with one_batch(shop.layer):
        for subject in subjects:
            assert shop.route(subject, text) == "old"
    lane = lane_of(shop.layer)
    eventually(lambda: not len(lane) and lane._sending == inf, timeout=120)


def messages(broker, copies=0):
    """The bodies that wait in the broker. Each is put back `copies` times."""
    kombu, found = module("kombu"), []
    with kombu.Connection(broker.url) as connection:
        queue = kombu.Queue(broker.queue, kombu.Exchange(broker.queue), broker.queue)(connection)
        queue.declare()
        while message := queue.get(no_ack=True):
            found.append(message)
        for one in found * copies:
            kinds = {"content_type": one.content_type, "content_encoding": one.content_encoding}
            connection.Producer().publish(one.body, broker.queue, headers=one.headers, **kinds)
    return [json.loads(one.body) for one in found]


def waiting_worker():
    return int(eventually(lambda: "".join(p.read_text() for p in Path().glob("go.awaited")), 120))


@both_brokers
@on("postgresql")
def test_a_batch_whose_worker_is_killed_half_way_is_stored_once(
    in_celery, broker, db, database_url
):
    shop = in_celery(SHOP, database_url)
    broker.start_worker()
    send(shop, "a", "waits", "b")
    os.kill(waiting_worker(), signal.SIGKILL)
    assert not shop.layer.flush(0.1)
    Path("go").touch()
    assert shop.layer.flush(120)
    assert Path("asked").read_text().split() == ["a", "waits", "a", "waits", "b"]
    assert stored(db) == ["a", "b", "waits"] and counted(db) == {"PROPOSED": 3}


@pytest.mark.parametrize("broker", ["rabbitmq"], indirect=True)
def test_another_machine_takes_over_the_batch_of_one_that_died(in_celery, broker):
    shop, first = in_celery(SHOP), broker.start_worker()
    send(shop, "a", "waits")
    waiting_worker()
    os.killpg(first.process.pid, signal.SIGKILL)
    Path("go").touch()
    broker.start_worker()
    assert shop.layer.flush(120) and stored_reasons(shop.layer) == {"PROPOSED": 2}


@on("sqlite", "postgresql", "mariadb")
def test_a_batch_that_two_workers_have_at_once_is_stored_once(in_celery, broker, db, database_url):
    shop = in_celery(SHOP, database_url)
    send(shop, "a", "waits")
    eventually(lambda: messages(broker, copies=3))
    log = broker.start_worker("shop", "-c", 2, "--prefetch-multiplier", 1).log
    eventually(
        lambda: Path("asked").exists() and Path("asked").read_text().count("waits") == 2, 120
    )
    Path("go").touch()
    eventually(lambda: log.read_text().count("succeeded") == 3, timeout=120)
    assert Path("asked").read_text().count("waits") == 2  # The third found it done.
    assert stored(db) == ["a", "waits"] and counted(db) == {"PROPOSED": 2}


def test_a_batch_that_kills_each_worker_ends_as_the_candidates_fault(in_celery, broker):
    shop = in_celery(SHOP)
    send(shop, "crashes")
    with shop.layer.database.write() as connection:  # Each death takes Celery seconds to notice.
        connection.execute(tables.sent.update().values(tries=2))
    broker.start_worker()
    assert shop.layer.flush(200)
    assert [(r.reason, r.detail) for r in stored_records(shop.layer)] == [
        ("PROVIDER_ERROR", "CRASHED")
    ]
    assert Path("asked").read_text() == "crashes\n"


def test_a_worker_with_another_candidate_records_nothing(in_celery, broker, store_url):
    shop = in_celery(SHOP)
    broker.write(SHOP.replace('return "new"', "return None"), store_url, "edited")
    broker.start_worker("edited")
    shop.layer._supervisor.setup.clock = Clock(lambda: time.time() - 60)  # Past its grace.
    send(shop, "a", "b")
    assert shop.layer.flush(120) and not stored_records(shop.layer)
    assert shop.layer.report("S").skipped == {"DROPPED": 2}
    # The note bears the worker's time, which may be in the sender's next hour.
    assert notes(shop.layer, until=datetime.now(UTC)) == {("other_code", ""): 2}


def test_during_a_deploy_a_batch_is_passed_on_to_a_worker_with_its_code(
    in_celery, broker, store_url
):
    shop = in_celery(SHOP)
    broker.write(SHOP.replace('return "new"', "return None"), store_url, "edited")
    log = broker.start_worker("edited").log
    shop.layer._supervisor.setup.clock = Clock(lambda: time.time() + 600)  # However slow this is.
    send(shop, "a")
    eventually(lambda: "reject" in log.read_text(), timeout=120)
    broker.start_worker()
    assert shop.layer.flush(120) and [one.reason for one in everything(shop)] == ["PROPOSED"]


def everything(shop):
    return stored_records(shop.layer, since=datetime(2020, 1, 1, tzinfo=UTC))


def test_evidence_is_about_the_legacy_code_that_the_sender_ran(in_celery, broker, store_url):
    edited = SHOP.replace('return "old"', 'return "old" if subject else "new"')
    broker.write(edited + "layer.ready()", store_url, "edited")
    broker.start_worker("edited")
    shop = in_celery(SHOP)
    send(shop, "a")
    assert shop.layer.flush(120)
    [record] = stored_records(shop.layer)
    assert record.version == shop.scenario.evidence_version == f"{shop.scenario.version}.2"


def test_a_kill_stops_the_workers_too(in_celery, broker):
    shop = in_celery(SHOP)
    broker.start_worker()
    send(shop, "waits", "a")
    waiting_worker()
    shop.scenario.kill(reason="test")
    assert shop.layer.flush(120) and stored_reasons(shop.layer) == {"DROPPED": 2}
    assert Path("asked").read_text() == "waits\n"


def test_an_exit_leaves_its_calls_with_the_broker_and_none_is_logged(
    in_celery, broker, make_layer, store_url
):
    shop = in_celery(SHOP)
    send_task = shop.app.send_task
    shop.app.send_task = lambda *a, **k: time.sleep(1) or send_task(*a, **k)  # A slow broker.
    shop.route("a", "my card is 4111")
    shop.layer.close(120)
    [[[_, parcel], *_]] = messages(broker, copies=2)
    assert "my card is 4111" in parcel["lines"]
    log = broker.start_worker(level="DEBUG").log
    eventually(lambda: log.read_text().count("succeeded") == 2, timeout=120)
    assert stored_reasons(make_layer()) == {"PROPOSED": 1}
    assert "my card" not in log.read_text()


@both_brokers
def test_inputs_that_no_worker_takes_expire_and_are_counted(in_celery, broker):
    shop = in_celery(SHOP, celery_expiry_ms=1000)
    send(shop, "a", "b")
    assert shop.layer.flush(120)
    assert stored_reasons(shop.layer) == {"DROPPED": 2}
    assert notes(shop.layer) == {("batch_expired", "celery-expiry-ms"): 2}
    eventually(lambda: not queue_length(broker))
    assert not shop.layer.database.rows(tables.sent.select())


def queue_length(broker):
    with module("kombu").Connection(broker.url) as connection:
        return connection.default_channel.queue_declare(
            broker.queue, durable=True, auto_delete=False
        )[1]


def held(broker):
    with module("redis").from_url(broker.url) as client:
        return client.lrange(broker.queue, 0, -1)


def test_old_inputs_leave_redis_while_new_ones_keep_coming(in_celery, broker):
    shop = in_celery(SHOP, celery_expiry_ms=2500)
    first = eventually(lambda: shop.route("a") and held(broker))[-1]
    eventually(lambda: shop.route("b") and len(now := held(broker)) > 0 and first not in now)


def test_a_label_finds_the_call_that_still_waits_and_none_if_that_expires(in_celery, broker):
    shop, worker = in_celery(SHOP), broker.start_worker()
    send(shop, "a")
    assert shop.layer.flush(120)
    send(shop, "waits", "a", text="again")
    shop.scenario.label("old", subject="a")
    assert shop.layer.ready(120)
    Path("go").touch()
    assert [record.label for record in stored_records(shop.layer)] == [None, None, "old"]
    os.killpg(worker.process.pid, signal.SIGKILL)
    send(shop, "a", text="once more")
    shop.scenario.label("new", subject="a")
    with shop.layer.database.write() as connection:
        connection.execute(tables.sent.update().values(due_us=0))
    assert shop.layer.flush(120)
    assert [record.label for record in stored_records(shop.layer)] == [None, None, "old"]


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_broker_that_is_down_or_hangs_costs_counted_drops(in_celery, broker, fault, monkeypatch):
    shop = in_celery(SHOP)
    monkeypatch.setattr("decision.contrib.celery_broker._WAIT_S", 0.5)
    senders, send_task = set(), shop.app.send_task
    shop.app.send_task = lambda *a, **k: (
        senders.add(threading.current_thread()) or send_task(*a, **k)
    )
    eventually(lambda: send(shop, "first") or held(broker), timeout=120)
    before = shop.layer.report("S").skipped.get("DROPPED", 0)
    broker.server.send_signal(fault)
    for subject in "abc":
        assert shop.route(subject) == "old"
    eventually(lambda: shop.layer.report("S").skipped == {"DROPPED": before + 3}, timeout=120)
    eventually(lambda: {kind for kind, _ in notes(shop.layer)} == {"broker_failed"})
    assert threading.current_thread() not in senders
    broker.server.kill()
    broker.server.wait()
    broker.restart()
    eventually(lambda: shop.route("d") and held(broker), timeout=120)


def test_the_broker_holds_no_more_than_the_queue_may(in_celery, broker):
    shop = in_celery(SHOP, queue_megabytes=0.01)
    send(shop, "a", text="x" * 20_000)
    send(shop, "b")
    eventually(lambda: notes(shop.layer) == {("broker_full", "queue-megabytes"): 1})
    assert len(held(broker)) == 1


def test_mistakes_in_the_set_up_are_refused_with_the_fix(make_layer):
    with pytest.raises(ConfigError, match=r"use_celery\(layer, app\)"):
        make_layer(evaluate_in="celery").scenario("S", TEAM)
    with pytest.raises(ConfigError, match=r"celery-queue.*decision-shadow"):
        make_layer(celery_queue="celery")


def test_calls_are_sampled_while_the_workers_are_behind_and_none_is_lost(in_celery, broker):
    shop, calls = in_celery(SHOP, queue_megabytes=0.1), 500
    send(shop, "a", text="x" * 40_000)
    eventually(lambda: lane_of(shop.layer).pacer.kept < 1, timeout=120)
    for number in range(calls):
        shop.route(str(number))
    broker.start_worker()
    assert shop.layer.flush(120)
    report = shop.layer.report("S")
    assert report.eligible == 1 + calls and 1 < report.recorded < calls / 2
    assert report.skipped == {"SAMPLED_OUT": 1 + calls - report.recorded}
    eventually(lambda: notes(shop.layer) == {("workers_behind", ""): report.skipped["SAMPLED_OUT"]})
