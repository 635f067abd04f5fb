"""Whether ten times the input costs at most about ten times the time.

Each line is the time per item at the large size, beside the same at a tenth of it.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import quantiles

from prometheus_client import CollectorRegistry

from benchmarks.harness import Line, seconds, show
from benchmarks.workload import FACTS, QUESTION, check_all_recorded, new_store, running
from decision import DecisionLayer, Scenario
from decision.core.clock import Clock

ABOUT_LINEAR = 0.7


def run() -> Iterator[Line]:
    yield _grown("Declaring a scenario and storing 20 calls", "scenarios", _scenarios, 1000)
    yield _grown("Storing 10 calls of a workspace", "workspaces", _workspaces, 10_000)
    yield _grown("A call with an outcome, stored", "calls", _outcomes, 200_000)
    yield _grown("A call with a label, stored", "calls", _labels, 200_000)
    yield _grown("A retry of one of 100 subjects, stored", "calls", _retries, 200_000)
    yield _grown("Reading a record", "records", _reading, 200_000)
    yield from _retention(1_000_000)


def _grown(name: str, items: str, work: Callable[[str, int], float], size: int) -> Line:
    micros = []
    for count in (size, size // 10):
        with new_store() as url:
            micros.append(work(url, count) / count * 1e6)
    beside = f"with {size // 10:,}"
    return Line(f"{name}, with {size:,} {items}", micros[0], "µs", beside, micros[1], ABOUT_LINEAR)


def _scenarios(url: str, count: int) -> float:
    started = time.perf_counter()
    with DecisionLayer({"database_url": url}, registry=CollectorRegistry()) as layer:
        declared = [layer.scenario(f"S{n}", QUESTION, rule=lambda _: "tech") for n in range(count)]
        for subject in range(20):
            for scenario in declared:
                scenario.decide("tech", facts=FACTS, subject=subject)
        layer.flush(600)
        taken = time.perf_counter() - started
        check_all_recorded(declared[-1])
    return taken


def _traffic(scenario: Scenario[str], calls: int, call: Callable[[int], object]) -> float:
    started = time.perf_counter()
    for number in range(calls):
        call(number)
        if number % 4000 == 3999:
            scenario.layer.flush(600)
    scenario.layer.flush(600)
    taken = time.perf_counter() - started
    check_all_recorded(scenario)
    return taken


def _plain_traffic(scenario: Scenario[str], calls: int) -> None:
    _traffic(scenario, calls, lambda n: scenario.decide("tech", subject=n))


def _workspaces(url: str, count: int) -> float:
    with running(url) as scenario:
        decide = partial(scenario.decide, "tech", facts=FACTS)
        return _traffic(scenario, 10 * count, lambda n: decide(subject=n, workspace=n % count))


def _outcomes(url: str, count: int) -> float:
    with running(url) as scenario:
        return _traffic(scenario, count, lambda n: scenario.decide("tech", subject=n).applied())


def _labels(url: str, count: int) -> float:
    with running(url) as scenario:

        def call(number: int) -> None:
            scenario.decide("tech", subject=number)
            scenario.label("tech", subject=number)

        return _traffic(scenario, count, call)


def _retries(url: str, count: int) -> float:
    with running(url) as scenario:
        return _traffic(scenario, count, lambda n: scenario.decide("tech", subject=n % 100))


def _reading(url: str, count: int) -> float:
    with running(url) as scenario:
        _plain_traffic(scenario, count)
        return seconds(lambda: sum(1 for _ in scenario.layer.records(scenario)))


def _retention(rows: int) -> Iterator[Line]:
    """Removes old records while ACTIVE calls come in at 200 a second."""
    figures = []
    for count in (rows, rows // 10):
        with new_store() as url:
            long_ago = Clock(lambda: time.time() - 40 * 86_400)
            with running(url, clock=long_ago) as old:
                _plain_traffic(old, count)
            with running(url, mode="ACTIVE") as live, ThreadPoolExecutor(1) as thread:
                calm_ms = _live_p99_ms(live, thread.submit(time.sleep, 3).done)
                started = time.perf_counter()
                purge = thread.submit(live.layer.purge)
                busy_ms = _live_p99_ms(live, purge.done)
                figures.append(((time.perf_counter() - started) / count * 1e6, busy_ms, calm_ms))
                check_all_recorded(live)
    name = f"Retention of {rows:,} records beside ACTIVE traffic"
    (micros, busy_ms, calm_ms), (fewer, _, _) = figures
    yield Line(f"{name}, per record", micros, "µs", f"with {rows // 10:,}", fewer, ABOUT_LINEAR)
    yield Line(f"{name}, the calls' p99", busy_ms, "ms", "with no retention", calm_ms, 0.5)


def _live_p99_ms(scenario: Scenario[str], done: Callable[[], bool]) -> float:
    latencies = []
    while not done():
        latencies.append(seconds(partial(scenario.decide, "tech", facts=FACTS)))
        time.sleep(0.005)
    return quantiles(latencies, n=100)[98] * 1000


if __name__ == "__main__":
    show(run())
