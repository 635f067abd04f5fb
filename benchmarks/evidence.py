"""The report, the gate, calibration, guardrails and label files, on a small and a large store.

python -m benchmarks.evidence [RECORDS [EMPTY_DATABASE_URL]]
"""

import csv
import sqlite3
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import func, select

from benchmarks.harness import Line, per_call, seconds, show
from benchmarks.large_store import TEAMS, fill
from decision.core.record import Declaration
from decision.evidence.bounds import forget_bounds
from decision.evidence.gate import gate
from decision.evidence.label_files import label_file
from decision.evidence.report import build_report
from decision.evidence.review import review_queue
from decision.evidence.thresholds import calibrate
from decision.rollout.commands import rollout
from decision.rollout.guardrails import enforce
from decision.store.control import read_controls
from decision.store.db.database import Database
from decision.store.schema import open_store
from decision.store.tables import cell, outcome, record

LARGE = 5_000_000
SMALL = 10_000


def run(records: int = LARGE, url: str | None = None) -> Iterator[Line]:
    with TemporaryDirectory() as folder:
        store = open_store(url or f"sqlite:///{folder}/evidence.db", create=True)
        with closing(store) as db:
            for size in (SMALL, records):
                declared = fill(db, size, scenario=f"ROUTING_{size}")
                yield from _reading(db, declared, size)
                yield from _labelling(db, declared, size // 5, Path(folder))
            yield from _tenants(db, records // 10)


def _reading(db: Database, declared: Declaration, size: int) -> Iterator[Line]:
    name, raw_ms = declared.scenario, _ms(lambda: _group_raw_rows(db, declared.scenario), rounds=2)
    rollout(db, name, 10, force=True)
    control = read_controls(db)[name]
    whole_week = replace(control, rollouts=(replace(control.rollouts[0], since_us=0),))
    left_open = count(gate(db, name).evidence.unanswered)
    works: dict[str, Callable[[], object]] = {
        "Report": lambda: build_report(db, name),
        "Gate": lambda: gate(db, name),
        "Calibrate": lambda: calibrate(db, name),
        "Guardrail check": lambda: enforce(db, declared, whole_week),
        "Draw for review": lambda: next(islice(review_queue(db, declared), next(left_open), None)),
    }
    for title, work in works.items():
        target = 100 if title == "Report" and size >= LARGE else None
        line = f"{title}, {size:,} records"
        yield Line(line, _ms(work), "ms", "GROUP BY on the raw rows", raw_ms, target)


def _tenants(db: Database, size: int) -> Iterator[Line]:
    """The worst case for a rollup: so many cells that most of its rows count one record."""
    name = fill(db, size, scenario="TENANTS", workspaces=1000).scenario
    raw_ms = _ms(lambda: _group_raw_rows(db, name), rounds=2)
    for which, workspace in (("one", "tenant-7"), ("all", None)):
        ours = _ms(partial(build_report, db, name, workspace=workspace), rounds=2)
        line = f"Report on {which} of 1,000 workspaces, {size:,} records"
        yield Line(line, ours, "ms", "GROUP BY on all raw rows", raw_ms)


def _ms(work: Callable[[], object], rounds: int = 5) -> float:
    def with_no_bound_remembered() -> None:
        forget_bounds()
        work()

    return per_call(with_no_bound_remembered, calls=1, rounds=rounds)[0] * 1000


def _group_raw_rows(db: Database, scenario: str) -> object:
    """The report's counts alone, with no bounds, timeline or percentiles."""
    keys = (*record.c["reason", "baseline", "effective", "result"], cell.c.segments)
    query = (
        select(*keys, outcome.c.outcome, func.count())
        .join_from(record, cell, cell.c.id == record.c.cell_id)
        .outerjoin(outcome, outcome.c.record_id == record.c.id)
        .where(record.c.scenario == scenario)
        .group_by(*keys, outcome.c.outcome)
    )
    with db.read() as connection:
        return connection.execute(query).all()


def _labelling(db: Database, declared: Declaration, rows: int, folder: Path) -> Iterator[Line]:
    path = folder / "labels.csv"
    with path.open("w") as file:
        file.write("subject,label\n")
        file.writelines(f"{n * 5},{TEAMS[n % len(TEAMS)]}\n" for n in range(rows))
    floor = rows / seconds(lambda: _bare_import(path, folder / f"bare-{rows}.db"))
    for title in ("Label", "Label again"):
        ours = rows / seconds(lambda: label_file(db, declared, path))
        yield Line(f"{title}, {rows:,} rows", ours, "rows/s", "bare indexed insert", floor)
        if title == "Label" and rows >= 100_000:
            yield Line(f"{title}, {rows:,} rows", ours, "rows/s", "the goal", 100_000, 1)
    all_ms = _ms(lambda: calibrate(db, declared.scenario, assume_random=True), rounds=1)
    yield Line(f"Calibrate, {rows:,} more labels", all_ms, "ms")


def _bare_import(path: Path, database: Path) -> None:
    """The floor: the file goes into one table, and no record is found, graded or counted."""
    with closing(sqlite3.connect(database)) as connection, path.open() as file, connection:
        connection.execute("CREATE TABLE label (subject TEXT PRIMARY KEY, label TEXT)")
        connection.executemany("INSERT INTO label VALUES (?, ?)", csv.reader(file))


if __name__ == "__main__":
    show(run(int(sys.argv[1]), *sys.argv[2:]) if sys.argv[1:] else run())
