"""What the background work does to the host: its tail latency, dropped calls, and cost at rest."""

import asyncio
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from random import Random
from statistics import median, quantiles

from benchmarks.harness import Line, show
from benchmarks.workload import (
    ARGUMENTS,
    DATABASES,
    FACTS,
    check_all_recorded,
    legacy,
    new_store,
    running,
)

Call = Callable[[], object]

_REQUEST_S = 0.0002
_BUSY_RATE = 5000
_BUSY_S = 5
_REST_S = 20


def run() -> Iterator[Line]:
    for kind, title in DATABASES.items():
        with new_store(kind) as url:
            yield _tail_latency(url, title)
            yield _drops(url, title)
    with new_store() as url:
        yield _tail_latency(url, "SQLite, random arrivals", _random_p99_ms)
        yield _tail_latency(url, "SQLite, asyncio", _asyncio_p99_ms)
        yield _steady_cpu(url)
        yield from _at_rest(url)


def _tail_latency(url: str, title: str, measure: Callable[[Call], float] | None = None) -> Line:
    with running(url) as scenario:
        subjects = count()
        wrapped = scenario.wrap(subject=lambda *_: next(subjects))(legacy)
        calls = (partial(legacy, *ARGUMENTS), partial(wrapped, *ARGUMENTS))
        rounds = []
        for _ in range(7):
            rounds.append([(measure or _p99_ms)(call) for call in calls])
            check_all_recorded(scenario)
    alone, ours = map(median, zip(*rounds, strict=True))
    name = f"Host's p99, 200 µs requests at 1,000/s, {title}"
    return Line(name, ours, "ms", "no layer", alone, 1 / 1.1)


def _p99_ms(call: Call, gap_s: Callable[[], float] = lambda: 0.001) -> float:
    """From the moment at which a request is due, so that a wait for the GIL counts."""
    latencies, due = [], time.perf_counter()
    for _ in range(1, 2000):
        due += gap_s()
        time.sleep(max(due - time.perf_counter(), 0))
        _spin_until(time.perf_counter() + _REQUEST_S)
        call()
        latencies.append(time.perf_counter() - due)
    return quantiles(latencies, n=100)[98] * 1000


def _random_p99_ms(call: Call) -> float:
    """Both sides get the same arrivals."""
    return _p99_ms(call, partial(Random(1).expovariate, 1000))


def _asyncio_p99_ms(call: Call) -> float:
    """An event loop's timers are late by up to a millisecond, so that counts on both sides."""

    async def serve() -> list[float]:
        latencies, start = [], time.perf_counter()
        for number in range(1, 2000):
            due = start + number / 1000
            await asyncio.sleep(due - time.perf_counter())
            _spin_until(time.perf_counter() + _REQUEST_S)
            call()
            latencies.append(time.perf_counter() - due)
        return latencies

    return quantiles(asyncio.run(serve()), n=100)[98] * 1000


def _steady_cpu(url: str) -> Line:
    """More than in a burst: the threads wake with cold caches, and share their commits less."""
    with running(url) as scenario:
        subjects = count()
        call = partial(scenario.wrap(subject=lambda *_: next(subjects))(legacy), *ARGUMENTS)
        started = time.process_time() - time.thread_time()
        for _ in range(3):
            _p99_ms(call)
        scenario.layer.flush()
        used = time.process_time() - time.thread_time() - started
        check_all_recorded(scenario)
        micros = used / next(subjects) * 1e6
    return Line("Background CPU for a call with a subject, at 1,000/s, SQLite", micros, "µs")


def _drops(url: str, title: str) -> Line:
    """The caller never sleeps, so background threads get the GIL only by taking it."""
    with running(url) as scenario:
        start = time.perf_counter()
        for number in range(_BUSY_RATE * _BUSY_S):
            _spin_until(start + number / _BUSY_RATE)
            scenario.decide("tech", facts=FACTS, subject=number)
        scenario.layer.flush()
        dropped = sum(scenario.layer.report(scenario).skipped.values())
    return Line(f"Drops, 5,000/s for 5 s from a busy caller, {title}", dropped, "calls")


def _at_rest(url: str) -> Iterator[Line]:
    tracemalloc.start()
    with running(url) as scenario:
        scenario.decide("tech", facts=FACTS)
        scenario.layer.flush()
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        started = time.process_time()
        time.sleep(_REST_S)
        share = (time.process_time() - started) / _REST_S
    yield Line("A running layer at rest, CPU", share * 100, "% of a core")
    yield Line("A running layer at rest, Python objects beyond imports", held / 1e6, "MB")


def _spin_until(moment: float) -> None:
    while time.perf_counter() < moment:
        pass


if __name__ == "__main__":
    show(run())
