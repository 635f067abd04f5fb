"""What `layer.compare` costs its caller, how fast it compares, and whether its timing is fair."""

import copy
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import FunctionType
from typing import Any

import laboratory
from deepdiff import DeepDiff
from prometheus_client import CollectorRegistry

from benchmarks.harness import Line, per_call, show
from benchmarks.request_path import in_bursts
from benchmarks.workload import ARGUMENTS, new_store
from decision import DecisionLayer
from decision.core.differences import Comparison


@dataclass
class Quote:
    plan: str
    region: str
    channel: str
    net: int
    tax: int
    total: int
    seats: int
    score: float
    urgent: bool
    coupon: str | None


@dataclass
class Item:
    sku: str
    units: int
    tags: list[str]


def quote(
    plan: str,
    amount: int,
    age: int,
    region: str,
    urgent: bool,
    score: float,
    channel: str,
    seats: int,
) -> Quote:
    return Quote(plan, region, channel, amount, age, amount + age, seats, score, urgent, None)


def run() -> Iterator[Line]:
    with new_store() as url, _layer(url) as layer:
        yield from _caller(layer)
        yield from _fairness(layer)
    yield from _comparison()


@contextmanager
def _layer(url: str) -> Iterator[DecisionLayer]:
    config = {"database_url": url, "shadow_cpu_share": 1}
    with DecisionLayer(config, registry=CollectorRegistry()) as layer:
        yield layer


def _caller(layer: DecisionLayer) -> Iterator[Line]:
    # A function with no name of its own in the module, as under a decorator.
    legacy = FunctionType(quote.__code__, globals())
    wrapped = layer.compare(quote)(legacy)
    calls = (quote, wrapped, laboratory.Experiment.decorator(quote)(quote))
    # Bursts end before the runners start, which would else take their turns within the timing.
    given = (partial(function, *ARGUMENTS) for function in calls)
    floor, ours, peer = in_bursts(wrapped.scenario, *given, calls=800)
    name = "caller's thread, 8 scalars in and 10 fields out"
    yield Line(name, ours - floor, "µs", "laboratory", peer - floor, 3)
    for size, burst in ((5, 200), (50, 50), (500, 4)):
        items = [Item(f"A-{n}", n, ["gift"]) for n in range(size)]
        for kind, lines in (("dicts", list(map(vars, items))), ("dataclasses", items)):
            order = {"id": 1, "customer": {"plan": "pro", "region": "eu"}, "lines": lines}
            count = layer.compare(lambda order: 1, name=f"{kind}{size}")(lambda order: 1)
            both = (partial(count, order), partial(copy.deepcopy, order))
            ours, copied = in_bursts(count.scenario, *both, calls=burst)
            name = f"caller's thread, an order with {size} {kind}"
            yield Line(name, ours, "µs", "`copy.deepcopy`", copied, 3)


def _comparison() -> Iterator[Line]:
    def rows(leaves: int, last: int) -> Any:
        made = [
            {f"f{n}": (1000 + row, f"s{row}", row / 3)[n % 3] for n in range(10)}
            for row in range(leaves // 10)
        ]
        made[-1]["f9"] = last
        return made if made[1:] else made[0]

    for leaves, calls in ((10, 200), (10_000, 1)):
        for last, kind in ((0, "equal"), (1, "one differs")):
            old, new = rows(leaves, 0), rows(leaves, last)
            both = (partial(Comparison().paths, old, new, bool), partial(DeepDiff, old, new))
            ours, theirs = per_call(*both, calls=calls, rounds=5)
            name = f"comparing {leaves:,} leaves, {kind}"
            yield Line(name, ours * 1e6, "µs", "DeepDiff", theirs * 1e6, 20)


def _fairness(layer: DecisionLayer) -> Iterator[Line]:
    """Two identical functions, called without a pause, should show 0.8 to 1.25."""
    kinds: dict[str, tuple[Callable[[], object], int]] = {
        "a short sum": (lambda: sum(range(50)), 3000),
        "a longer one": (lambda: sum(n * n for n in range(2000)), 1000),
        "one that outlasts a turn at the GIL": (lambda: sum(n * n for n in range(150_000)), 60),
        "a wait of 2 ms": (lambda: time.sleep(0.002), 200),
    }
    for name, (function, calls) in kinds.items():
        wrapped = layer.compare(function, name=name)(function)
        for _ in range(calls):
            wrapped()
        layer.flush()
        timing = layer.report(name).timing
        assert timing is not None
        yield Line(f"`speedup` of a function against itself: {name}", timing.speedup, "×")


if __name__ == "__main__":
    show(run())
