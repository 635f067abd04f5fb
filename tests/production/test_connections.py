"""A process holds few connections, and nothing that is slow on one holds up the control poll."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from decision import Choice, Mode
from decision.rollout import commands
from tests.support.hosts import on
from tests.support.needs import eventually

servers = on("postgresql", "mariadb")


@servers
def test_a_process_keeps_one_connection_in_shadow_and_two_in_active(
    db, proxy, make_layer, monkeypatch
):
    monkeypatch.setattr("decision.runtime.process.upkeep.HEARTBEAT_S", 0.2)
    layer = make_layer(database_url=proxy.url)
    routing = layer.scenario("S", Choice("Which?", ["old", "new"]), rule=lambda request: "new")
    assert layer.ready(60)

    def settles_at(connections):
        with ThreadPoolExecutor(4) as callers:
            list(callers.map(lambda n: routing.decide("old", subject=n), range(40)))
            list(callers.map(lambda _: layer.report(routing), range(4)))
        assert layer.flush(60)
        eventually(lambda: proxy.open_connections() == connections)

    settles_at(1)
    commands.rollout(db, "S", percent=100, force=True, reason="a test")
    eventually(lambda: routing.decide("old").mode is Mode.ACTIVE)
    settles_at(2)
    commands.rollback(db, "S", reason="a test")
    eventually(lambda: routing.decide("old").mode is Mode.SHADOW)
    settles_at(1)


@servers
def test_a_kill_arrives_and_calls_are_served_while_every_shared_connection_hangs(
    db, database_url, host
):
    started, ended = host(database_url), threading.Event()
    holding = threading.Semaphore(0)

    def slow_query():
        with started.layer.database.read():
            holding.release()
            ended.wait(60)

    with ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor(6))
        stack.callback(ended.set)
        for _ in range(6):
            threads.submit(slow_query)
        assert all(holding.acquire(timeout=30) for _ in range(3))
        assert started.active.decide("old").value == "new"
        commands.kill(db, "LIVE", reason="a test")
        eventually(lambda: started.active.decide("old").mode is Mode.OFF)
        assert not holding.acquire(blocking=False)
