"""Trials: units to a verdict beside GrowthBook's sequential test, and the cost of KPIs.

python -m benchmarks.trials [UNITS [EMPTY_DATABASE_URL]]
"""

import csv
import sys
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter, thread_time
from typing import Any

import numpy as np
from gbstats.frequentist.tests import SequentialConfig, SequentialTwoSidedTTest
from gbstats.models.statistics import ProportionStatistic
from sqlalchemy import func, select

from benchmarks.harness import Line, per_call, seconds, show
from decision import Boolean, DecisionLayer
from decision.core.clock import DAY_US, SYSTEM_CLOCK, from_micros
from decision.core.settings import Kpi
from decision.evidence.event_files import track_file
from decision.evidence.kpis import Known, results_of
from decision.evidence.model import Verdict
from decision.rollout.buckets import bucketer
from decision.store import catalog
from decision.store.db.database import Database
from decision.store.read.trials import SEEN, STEPS, TOUCHED, Sum, no_sums
from decision.store.rows import TrialCall
from decision.store.tables import event, trial_unit
from decision.store.write.records import Receipt
from decision.store.write.trials import count_kpis, store_calls

BASE_RATE, LIFT = 0.10, 0.05
_RUNS = 200
_FIRST_LOOK, _LOOK_GROWTH = 1000, 1.03
_AT_ONCE = {"converted": Kpi(high=1, within_days=0)}
_BATCH = 20_000


def run(units: int = 1_000_000, url: str | None = None) -> Iterator[Line]:
    for share in (0.05, 0.1, 0.2):
        runs = [_units_to_a_verdict(share, seed) for seed in range(_RUNS)]
        ours, on_all, on_touched = map(median, zip(*runs, strict=True))
        name = f"Units to a PASS, {share:.0%} touched"
        yield Line(name, ours, "units", "gbstats", on_all, 5 if share == 0.05 else None)
        yield Line(name, ours, "units", "gbstats, told who was touched", on_touched)
    with TemporaryDirectory() as folder:
        yield from _in_a_store(url or f"sqlite:///{folder}/trials.db", units, Path(folder))
        yield from _calls(Path(folder))


def _units_to_a_verdict(share: float, seed: int) -> list[int]:
    """One stream, looked at whenever it has grown by 3%: ours, then gbstats twice."""
    random, found = np.random.default_rng(seed), [0, 0, 0]
    # By group, then untouched and touched.
    units, converted = np.zeros((2, 2), int), np.zeros((2, 2), int)
    rates = np.array([[BASE_RATE, BASE_RATE], [BASE_RATE, BASE_RATE + LIFT]])
    seen = 0
    while not all(found):
        more = round(seen * (_LOOK_GROWTH - 1)) or _FIRST_LOOK
        new = random.multinomial(more, [(1 - share) / 2, share / 2] * 2).reshape(2, 2)
        units, converted, seen = units + new, converted + random.binomial(new, rates), seen + more
        tests = (
            partial(_we_pass, units.tolist(), converted.tolist()),
            partial(_gbstats_passes, units.sum(1), converted.sum(1)),
            partial(_gbstats_passes, units[:, 1], converted[:, 1]),
        )
        found = [at or seen * passes() for at, passes in zip(found, tests, strict=True)]
    return found


def _we_pass(units: list[list[int]], converted: list[list[int]]) -> bool:
    sums = no_sums()
    sums[SEEN][0] = [Sum(sum(group)) for group in units]
    sums[TOUCHED][0] = [Sum(group[1]) for group in units]
    sums["converted"][0] = [Sum(n, n * STEPS, n * STEPS**2) for _, n in converted]
    return results_of(_AT_ONCE, sums, Known(0))[1]["converted"].verdict is Verdict.PASS


def _gbstats_passes(units: Any, converted: Any) -> bool:
    groups = (ProportionStatistic(n=int(units[g]), sum=float(converted[g])) for g in (0, 1))
    test = SequentialTwoSidedTTest(*groups, SequentialConfig(difference_type="absolute"))
    return bool(test.stat_a.mean and test.confidence_interval[0] > 0)


def _in_a_store(url: str, units: int, folder: Path) -> Iterator[Line]:
    """Every unit is touched, over 30 days, and a tenth of them convert."""
    settings = {"database-url": url, "kpis": {"converted": {"high": 1}}}
    with closing(DecisionLayer(settings)) as layer:
        scenario = layer.scenario("OFFER", Boolean("Show the offer?"), rule=lambda request: True)
        scenario.decide(False)
        layer.flush()
        db, export = layer.database, folder / "export.csv"
        declared = catalog.current(db, "OFFER")
        list(count_kpis(db, declared))
        took = seconds(lambda: _fill(db, declared.version, units, export))
        yield Line("Storing a trial's units", units / took, "units/s")
        took = seconds(lambda: track_file(db, declared, export))
        yield Line("decision track", units // 10 / took, "rows/s")
        assert layer.report("OFFER").kpis["converted"].touched == units
        ours = per_call(lambda: layer.report("OFFER"), calls=1, rounds=3)[0] * 1000
        name = f"A report with a KPI, {units:,} touched units"
        yield Line(name, ours, "ms", "one second", 1000, 1)
        yield Line(name, ours, "ms", "a join in SQL", seconds(lambda: _join(db)) * 1000)
        numbers = count()
        track, label = per_call(
            lambda: scenario.track("converted", 1, unit=next(numbers)),
            lambda: scenario.label(True, subject=next(numbers)),
            calls=2000,
        )
        yield Line("track, on the caller's thread", track * 1e6, "µs", "label", label * 1e6)


def _calls(folder: Path) -> Iterator[Line]:
    """Of units that are not served, until all is stored."""
    bucket = bucketer("OFFER")
    units = [unit for unit in range(40_000) if bucket(str(unit)) >= 5000]
    figures = []
    for on_trial in (True, False):
        url = f"sqlite:///{folder}/calls-{on_trial}.db"
        with closing(DecisionLayer({"database-url": url, "kpis": {"sold": {"high": 1}}})) as layer:
            offer = layer.scenario("OFFER", Boolean("Show it?"), rule=lambda r: r.facts["new"])
            layer.ready()
            (offer.trial if on_trial else partial(offer.rollout, force=True))(50, reason="timing")
            started, own = perf_counter(), thread_time()
            for unit in units:
                offer.decide(False, facts={"new": unit % 20 == 0}, unit=unit)
            own = thread_time() - own
            layer.flush()
            figures.append([took / len(units) * 1e6 for took in (own, perf_counter() - started)])
    for name, ours, plain in zip(("the caller's thread", "until stored"), *figures, strict=True):
        yield Line(f"A call of the control group, {name}", ours, "µs", "beside a rollout", plain)


def _fill(db: Database, version: str, units: int, export: Path) -> None:
    start_us, step_us = SYSTEM_CLOCK.micros() - 40 * DAY_US, 30 * DAY_US // units
    for first in range(0, units, _BATCH):
        calls = [
            TrialCall(
                "OFFER", version, str(n), "default", n % 4 < 2, start_us + n * step_us, 0, True
            )
            for n in range(first, min(first + _BATCH, units))
        ]
        store_calls(db, calls, Receipt("benchmark", first, start_us))
    with export.open("w", newline="") as file:
        rows = ((n, from_micros(start_us + n * step_us + DAY_US), 1) for n in range(0, units, 10))
        csv.writer(file).writerows([("unit", "at", "converted"), *rows])


def _join(db: Database) -> object:
    unit = trial_unit.c
    own = (event.c.scenario == unit.scenario) & (event.c.unit == unit.unit)
    query = select(unit.served, func.count(), func.sum(event.c.value))
    return db.rows(query.outerjoin_from(trial_unit, event, own).group_by(unit.served))


if __name__ == "__main__":
    show(run(*map(int, sys.argv[1:2]), *sys.argv[2:3]))  # type: ignore[arg-type]
