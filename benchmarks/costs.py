"""False PASS rates and labels to a PASS in cost, and what costs add to the time of a verdict.

python -m benchmarks.costs [RUNS]
"""

import random
import sys
import time
from collections.abc import Iterator
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.cost_streams import EVEN, Stream, approvals, payments
from benchmarks.harness import Line, per_call, show
from decision import Boolean, DecisionLayer
from decision.core.clock import Clock
from decision.evidence.gate import gate

GROWING = [int(50 * 1.5**step) for step in range(16)]
_FINE = [int(100 * 1.1**step) for step in range(90)]
_DECISIONS = 50_000
_COSTS = {"costs": {"false": {"true": 5}}}


def run(runs: int = 100) -> Iterator[Line]:
    for name, stream in EVEN.items():
        for how, drawn in (("all labelled", None), ("a tenth drawn", 0.1)):
            passes = sum(
                any(
                    gain.low > 0
                    for _, gain in stream.looks(seed, GROWING, drawn, by_stake=bool(drawn))
                )
                for seed in range(runs)
            )
            yield Line(f"False PASS, {name}, {how}", 100 * passes / runs, "%", "allowed", 5)
    labels = partial(_labels_to_a_pass, runs=runs // 5)
    yield Line("Labels to a PASS, costs of 5 to 1, 95% won", labels(approvals(5, 0.05)), "labels")
    stream = payments(lambda *_: 0.7)
    evenly = labels(stream, by_stake=False)
    yield Line(
        "Labels to a PASS, skewed stakes, 70% won", labels(stream), "labels", "drawn evenly", evenly
    )
    yield from _verdicts()


def _labels_to_a_pass(stream: Stream, runs: int, by_stake: bool = True) -> float:
    looks = (stream.looks(seed, _FINE, 0.01, by_stake=by_stake) for seed in range(runs))
    return median(next(labels for labels, gain in one if gain.low > 0) for one in looks)


def _verdicts() -> Iterator[Line]:
    terms: dict[str, dict[str, Any]] = {
        "PLAIN": {"costs": "equal"},
        "COSTS": _COSTS,
        "STAKES": _COSTS | {"stake": {"fact": "amount", "max": 10_000}},
    }
    with TemporaryDirectory() as folder:
        now = [time.time() - 7 * 86_400]
        settings = {"database-url": f"sqlite:///{folder}/costs.db", "scenario-policies": terms}
        with DecisionLayer(
            settings | {"shadow-cpu-share": 1}, clock=Clock(lambda: now[0])
        ) as layer:
            _fill(layer, list(terms), now)
            for title, work in (("Gate", partial(gate, layer.database)), ("Report", layer.report)):
                plain, *others = per_call(*(partial(work, name) for name in terms), calls=1)
                for name, seconds in zip(("costs", "costs and stakes"), others, strict=True):
                    line = f"{title} with {name}, {_DECISIONS:,} decisions in a week"
                    yield Line(line, seconds * 1000, "ms", "with none", plain * 1000)


def _fill(layer: DecisionLayer, names: list[str], now: list[float]) -> None:
    rng, question, labels = random.Random(0), Boolean("Approve?"), []
    scenarios = [layer.scenario(name, question, rule=lambda r: r.facts["new"]) for name in names]
    for number in range(_DECISIONS):
        now[0] += 7 * 86_400 / _DECISIONS
        old, changed, wins = rng.random() < 0.7, rng.random() < 0.1, rng.random() < 0.95
        facts = {"new": old != changed, "amount": 50 * rng.lognormvariate(0, 1.5)}
        for scenario in scenarios:
            decision = scenario.decide(old, facts=facts, subject=number)
            if changed:
                labels.append((scenario, old != wins, decision.id))
    layer.flush(120)
    for scenario, truth, id_ in labels:
        scenario.label(truth, id=id_)
    layer.flush(120)


if __name__ == "__main__":
    show(run(*map(int, sys.argv[1:])))
