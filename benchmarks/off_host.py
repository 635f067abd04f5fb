"""`evaluate-in: process` and `celery`: what the host notices, and how much the workers get done.

It starts a Redis and a Celery worker. The host keeps the first core, and all else gets the others.
"""

import logging
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.busy_candidate import HOSTS, Host
from benchmarks.harness import Line, seconds, show
from benchmarks.workload import FACTS, check_all_recorded, new_store

_RATE, _ROUNDS = 100, 3
_PLACES = ("process", "celery")
_BATCHED, _SINGLE = 20_000, 1500


def run() -> Iterator[Line]:
    logging.getLogger("decision").setLevel(logging.ERROR)
    cores = sorted(os.sched_getaffinity(0))
    own, others = cores[:1], cores[1:] or cores
    with new_store() as url, _services(url, others) as shop:
        os.sched_setaffinity(0, own)
        yield _throughput(shop)
        for title, host in HOSTS.items():
            rounds = [_round(shop, host, others) for _ in range(_ROUNDS)]
            off, floor, *ours = map(median, zip(*rounds, strict=True))
            for place, p99 in zip(_PLACES, ours, strict=True):
                name = f"Host's p99, {title}, a candidate of 50 ms at {_RATE}/s in {place}"
                yield Line(name, p99, "µs", "OFF", off, 1 / 1.1)
                yield Line(name, p99, "µs", "OFF beside any busy process", floor)
        shop.layer.close(0)


@contextmanager
def _services(url: str, cores: list[int]) -> Iterator[Any]:
    servers: Any = import_module("tests.support.servers")
    port = import_module("tests.support.needs").free_port()
    os.environ.update(BENCHMARK_STORE=url, BENCHMARK_BROKER=f"redis://127.0.0.1:{port}")
    os.environ["BENCHMARK_CORES"] = " ".join(map(str, cores))
    name = "benchmarks.off_host_app"
    redis = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
    worker = [sys.executable, "-m", "celery", "-A", name, "worker", "-c", 1, "--without-mingle"]
    os.sched_setaffinity(0, cores)
    with (
        TemporaryDirectory() as folder,
        servers.running(redis, Path(folder, "redis"), port=port),
        servers.running([*worker, "-Q", "celery,decision-shadow"], Path(folder, "worker")),
    ):
        yield import_module(name)


def _throughput(shop: Any) -> Line:
    def batched(calls: int) -> None:
        for number in range(calls):
            shop.quick.decide("tech", facts=FACTS, subject=number)
        shop.layer.flush(600)

    def singly(calls: int) -> None:
        for number in range(calls):
            shop.decide.delay(FACTS, number)
        shop.flush.delay().get(timeout=600)

    batched(10)
    singly(10)
    ours = _BATCHED / seconds(lambda: batched(_BATCHED))
    theirs = _SINGLE / seconds(lambda: singly(_SINGLE))
    check_all_recorded(shop.quick)
    shop.layer._supervisor.pause(5)
    assert shop.layer.report(shop.single).recorded == _SINGLE + 10
    return Line("Decisions stored by one Celery worker", ours, "/s", "a task a call", theirs, 10)


def _round(shop: Any, host: Host, others: list[int]) -> list[float]:
    """Two cores may share their caches or more, and then any work on one slows the other."""
    off = _p99_us(shop, "off", host)
    with subprocess.Popen([sys.executable, "-c", "while True: sum(range(500))"]) as busy:
        try:
            os.sched_setaffinity(busy.pid, others)
            floor = _p99_us(shop, "off", host)
        finally:
            busy.kill()
    return [off, floor, *(_p99_us(shop, place, host) for place in _PLACES)]


def _p99_us(shop: Any, place: str, host: Host) -> float:
    scenario = shop.heavy[place]
    if place != "off":
        scenario.resume(reason="its round")
        # Enough to start each child, which is on the host's core until it has imported its own.
        for _ in range(80 if place == "process" else 1):
            scenario.decide("tech", facts=FACTS)
        shop.layer.flush(60)
    taken = host(lambda: scenario.decide("tech", facts=FACTS), _RATE)
    if place != "off":
        scenario.kill(reason="the next round must not share the machine with its backlog")
        shop.layer.flush(60)
        shop.layer._supervisor.pause(5)  # OFF has no thread of ours.
    return quantiles(taken, n=100)[98] * 1e6


if __name__ == "__main__":
    show(run())
