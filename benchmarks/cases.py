"""What capture costs a caller, and how fast cases are stored, read and erased."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import date
from decimal import Decimal
from itertools import count
from statistics import median
from typing import Any

from benchmarks.harness import Line, per_call, seconds, show
from benchmarks.workload import DATABASES, FACTS, check_all_recorded, new_store, running
from decision import Scenario
from decision.core.clock import SYSTEM_CLOCK
from decision.core.typed_json import dumps, loads
from decision.store.read.cases import CaseFilter, stored_cases

TEXT = "The battery will not charge since the update, and I was billed twice for the repair."
CASES = 30_000


def run() -> Iterator[Line]:
    yield from _callers_cost("SHADOW", 1000, 60)
    yield from _callers_cost("ACTIVE", 4000, 13)
    for kind, title in DATABASES.items():
        yield from _store(kind, title)
    yield from _codec()


def _caller(scenario: Scenario[str]) -> Callable[[], object]:
    """One decision in ten is a change."""
    numbers = count()

    def call() -> object:
        n = next(numbers)
        baseline = "tech" if n % 10 else "sales"
        return scenario.decide(baseline, facts=FACTS, evidence=TEXT, subject=n)

    return call


def _callers_cost(mode: str, calls: int, turns: int) -> Iterator[Line]:
    """Bursts take turns, and each round's are compared, since the machine's speed drifts.

    An ACTIVE burst is long enough for its cases to be stored while it is timed.
    """
    with new_store() as url, ExitStack() as stack:
        scenarios = [
            stack.enter_context(running(url, mode=mode, capture=capture, timeout_ms=10_000))
            for capture in (False, True)
        ]
        callers = [*map(_caller, scenarios)]
        rounds: list[list[float]] = []
        for _ in range(turns):
            rounds.append([])
            for scenario, call in zip(scenarios, callers, strict=True):
                rounds[-1] += per_call(call, calls=calls, rounds=1)
                scenario.layer.flush()
    off = median(one[0] for one in rounds) * 1e6
    on = off * median(one[1] / one[0] for one in rounds)
    yield Line(f"{mode}, the caller's cost with capture", on, "µs", "without", off, 1 / 1.05)


def _store(kind: str, title: str) -> Iterator[Line]:
    with new_store(kind) as url, running(url, capture={"rest": 1}) as scenario:
        call, layer = _caller(scenario), scenario.layer

        def fill() -> None:
            for _ in range(CASES // 5000):
                for _ in range(5000):
                    call()
                layer.flush(600)

        stored = seconds(fill)
        check_all_recorded(scenario)
        which = CaseFilter(scenario=scenario.name, now_us=SYSTEM_CLOCK.micros())
        assert sum(1 for _ in layer.cases(scenario)) == CASES
        read, typed = per_call(
            lambda: sum(1 for _ in stored_cases(layer.database, which)),
            lambda: sum(1 for _ in layer.cases(scenario)),
            calls=1,
            rounds=3,
        )
        one = seconds(lambda: layer.erase(subject=7))
        everyone = seconds(lambda: layer.erase(workspace="default"))
    yield Line(f"{title}: calls stored with their cases", CASES / stored, "calls/s")
    yield Line(f"{title}: cases read for a back-test", CASES / read, "cases/s")
    yield Line(f"{title}: `layer.cases`", CASES / typed, "cases/s")
    yield Line(f"{title}: erasing one subject", one * 1000, "ms")
    yield Line(f"{title}: erasing a workspace", CASES / everyone, "records/s")


def _codec() -> Iterator[Line]:
    typed: dict[str, Any] = FACTS | {"total": Decimal("12.50"), "day": date(2024, 1, 2)}
    text, bare = dumps(typed), json.dumps(typed, default=str)
    ours, theirs = per_call(lambda: loads(text), lambda: json.loads(bare), calls=2000)
    yield Line("Reading 10 typed facts", ours * 1e6, "µs", "`json.loads`, untyped", theirs * 1e6)


if __name__ == "__main__":
    show(run())
