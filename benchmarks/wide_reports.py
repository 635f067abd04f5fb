"""Reports and the overview on many segments, many versions and many scenarios.

python -m benchmarks.wide_reports [sqlite | postgresql]
"""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager

from benchmarks.dashboard import time_pages
from benchmarks.harness import Line, per_call, show
from benchmarks.large_store import SCENARIO, fill
from benchmarks.workload import new_store
from decision.evidence.bounds import forget_bounds
from decision.evidence.report import build_report
from decision.store.db.database import Database
from decision.store.schema import open_store

_OVERVIEW = {"Overview": "/"}


def run(kind: str = "sqlite") -> Iterator[Line]:
    with _store(kind) as db:
        fill(db, 100_000, segments=3)
        size = "3 segments of 100 values, 100,000 records"
        yield _report(db, size, 100)
        yield from time_pages(db, _OVERVIEW, size, 100)
    with _store(kind) as db:
        for number in range(200):
            fill(db, 500, version=f"{number:012x}", seed=number)
        yield _report(db, "200 versions", 150)
        yield from time_pages(db, {"Scenario": f"/scenarios/{SCENARIO}"}, "200 versions", 150)
    with _store(kind) as db:
        for number in range(100):
            fill(db, 500, scenario=f"ROUTING_{number}", seed=number)
        yield from time_pages(db, _OVERVIEW, "100 scenarios", 150)


@contextmanager
def _store(kind: str) -> Iterator[Database]:
    with new_store(kind) as url, closing(open_store(url, create=True)) as db:
        yield db


def _report(db: Database, size: str, limit_ms: int) -> Line:
    def with_no_bound_remembered() -> None:
        forget_bounds()
        build_report(db, SCENARIO)

    [seconds] = per_call(with_no_bound_remembered, calls=1, rounds=5)
    return Line(f"Report; {size}, {db.dialect}", 1000 * seconds, "ms", "the limit", limit_ms, 1)


if __name__ == "__main__":
    show(run(*sys.argv[1:]))
