"""Where one caller's ACTIVE decision spends its time, and what several processes reach together."""

import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from itertools import count
from multiprocessing import get_context
from statistics import median
from typing import Any
from unittest import mock

from benchmarks.harness import Line, seconds, show
from benchmarks.workload import DATABASES, FACTS, new_store, running
from decision.store.write.records import Inserter

CALLS = 3000
PROCESSES = 4
_LOAD_S = 5


def run() -> Iterator[Line]:
    for kind, title in DATABASES.items():
        with new_store(kind) as url:
            whole, write, own = _parts(url)
        for part, micros in (
            ("the transaction: record, indexes, sync to disk", write),
            ("the caller's CPU: snapshot, rules, record", own),
            ("the rest: waking the committer and being woken", whole - write - own),
        ):
            yield Line(f"ACTIVE on {title}, {part}", micros, "µs")
    name = f"on PostgreSQL, {PROCESSES} processes with"
    yield Line(f"SHADOW {name} 1 calling in each", _rate("SHADOW", PROCESSES, 1), "/s")
    several, one = _rate("ACTIVE", PROCESSES, 8), _rate("ACTIVE", 1, 16)
    yield Line(f"ACTIVE {name} 8 calling in each", several, "/s", "one process with 16", one, 1)


def _rate(mode: str, processes: int, callers: int) -> float:
    with (
        new_store("postgresql") as url,
        ProcessPoolExecutor(processes, get_context("spawn")) as pool,
    ):
        return sum(pool.map(partial(_load, url, mode, callers), range(processes)))


def _parts(url: str) -> tuple[float, float, float]:
    """Microseconds for the whole call, for its write, and of the calling thread's CPU."""
    writes, insert = [], Inserter.commit

    def timed(*arguments: Any) -> None:
        writes.append(seconds(partial(insert, *arguments)))

    with mock.patch.object(Inserter, "commit", timed), running(url, mode="ACTIVE") as scenario:
        started = time.thread_time()
        calls = [
            seconds(partial(scenario.decide, "tech", facts=FACTS, subject=n)) for n in range(CALLS)
        ]
        own = (time.thread_time() - started) / CALLS
    return median(calls) * 1e6, median(writes) * 1e6, own * 1e6


def _load(url: str, mode: str, callers: int, process: int) -> float:
    """Records a second, all of one scenario and so of the same hourly count."""
    subjects = count(process * 10**9)
    with running(url, mode=mode) as scenario, ThreadPoolExecutor(callers) as threads:
        started = time.perf_counter()

        def call(_: int) -> int:
            stored = 0
            while time.perf_counter() < started + _LOAD_S:
                for _ in range(100 if mode == "ACTIVE" else 4000):
                    decision = scenario.decide("tech", facts=FACTS, subject=next(subjects))
                    stored += decision.reason in (None, "PROPOSED")
                if mode == "SHADOW":
                    scenario.layer.flush()
            return stored

        return sum(threads.map(call, range(callers))) / (time.perf_counter() - started)


if __name__ == "__main__":
    show(run())
