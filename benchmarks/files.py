"""Replay, export and start-up, as whole commands, each beside a floor that does the bare work."""

import compileall
import csv
import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks.harness import Line, per_call, seconds, show
from decision import Request
from decision.tabular.table import Table
from examples import ticket_router

ROOT = Path(__file__).resolve().parents[1]
SIZES = (2_000, 200_000)

_HOST = """
import sys
from decision import Boolean, DecisionLayer
layer = DecisionLayer({"mode": sys.argv[1], "database-url": f"sqlite:///{sys.argv[2]}"})
call = layer.scenario("S", Boolean("?"), rule=lambda request: True).wrap(lambda n: True)
assert layer.ready() and all(map(call, range(100)))
"""
_BARE_OFF = "import pydantic; pydantic.create_model('One')"
_BARE_SHADOW = (
    f"{_BARE_OFF}; import prometheus_client, sqlalchemy; "
    "sqlalchemy.create_engine('sqlite://').connect().execute(sqlalchemy.select(1))"
)


def _python(*arguments: object) -> None:
    command = [sys.executable, *map(str, arguments)]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)


def _write_tickets(path: Path, rows: int) -> None:
    random = Random(rows)
    words = [*sorted(set().union(*ticket_router.WORDS.values())), *["please", "my", "the"] * 200]
    teams = list(ticket_router.TEAMS)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["ticket_id", "text", "label"])
        for number in range(rows):
            writer.writerow([number, " ".join(random.choices(words, k=9)), random.choice(teams)])


def _bare_replay(path: Path) -> None:
    """Reads each row, calls both functions, and inserts one row with no index."""
    legacy = vars(ticket_router.route)["__wrapped__"]

    def judged(row: dict[str, str]) -> tuple[object, ...]:
        request = Request("", ticket_router.routing.question, None, evidence=row["text"])
        proposal = ticket_router.by_whole_words(request)
        return row["ticket_id"], legacy(row["text"]), proposal and proposal.value, row["label"]

    with path.open() as file, closing(sqlite3.connect(path.with_suffix(".bare"))) as db, db:
        db.execute("CREATE TABLE record (subject, baseline, proposed, label)")
        db.executemany("INSERT INTO record VALUES (?, ?, ?, ?)", map(judged, csv.DictReader(file)))


def _bare_export(store: Path) -> None:
    with closing(sqlite3.connect(store)) as db, store.with_suffix(".dump").open("w") as file:
        csv.writer(file).writerows(db.execute("SELECT * FROM decision_record"))


def _read(path: Path) -> None:
    with Table(path) as table:
        list(map(table.reader("ticket_id", int), table))


def _bare_read(path: Path) -> None:
    with path.open() as file:
        [int(row["ticket_id"]) for row in csv.DictReader(file)]


def _of_size(folder: Path, rows: int, start_up: float) -> Iterator[Line]:
    tickets, store = folder / f"{rows}.csv", folder / f"{rows}.db"
    _write_tickets(tickets, rows)
    command = partial(_python, "-m", "decision")
    url = f"--database-url=sqlite:///{store}"

    ours, floor = per_call(partial(_read, tickets), partial(_bare_read, tickets), calls=1, rounds=3)
    yield Line(f"Read a CSV file, {rows:,} rows", ours * 1000, "ms", "csv.DictReader", floor * 1000)

    ours = seconds(partial(command, "replay", "examples.ticket_router:route", tickets, url))
    floor = start_up + seconds(partial(_bare_replay, tickets))
    name = f"decision replay, {rows:,} labelled rows"
    yield Line(name, ours, "s", "imports and a bare loop", floor, 1 / 2.5)

    floor = start_up + seconds(partial(_bare_export, store))
    for kind in ("csv", "jsonl"):
        ours = seconds(
            partial(command, "export", "TICKET_ROUTING", "-o", folder / f"o.{kind}", url)
        )
        name = f"decision export, {rows:,} rows, {kind}"
        yield Line(name, ours, "s", "imports and a raw dump", floor, 1 / 2)


def _until_done(code: str, *arguments: object) -> float:
    """Seconds from a process's start to the end of its code. Nobody waits for a worker's exit."""
    command = [sys.executable, "-c", f"{code}\nprint(flush=True)", *map(str, arguments)]
    started = perf_counter()
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as host:
        assert host.stdout and host.stdout.readline()
        return perf_counter() - started


def _first_calls(store: Path) -> Iterator[Line]:
    """All that a new worker does before it serves. The first round creates the store."""
    for mode, bare in (("SHADOW", _BARE_SHADOW), ("OFF", _BARE_OFF)):
        rounds = [(_until_done(_HOST, mode, store), _until_done(bare)) for _ in range(6)]
        ours, floor = (min(side) * 1000 for side in zip(*rounds, strict=True))
        name = f"Start, declare, ready() and 100 calls, {mode}"
        yield Line(name, ours, "ms", "its libraries, each used once", floor)


def run() -> Iterator[Line]:
    compileall.compile_dir(ROOT / "decision", quiet=1)  # As installing it does.
    python, package, layer, off, model, libraries, usage, click = per_call(
        partial(_python, "-c", "pass"),
        partial(_python, "-c", "import decision"),
        partial(_python, "-c", "from decision import DecisionLayer; DecisionLayer()"),
        partial(
            _python, "-c", "from decision import DecisionLayer; DecisionLayer({'mode': 'OFF'})"
        ),
        partial(_python, "-c", "import pydantic; pydantic.create_model('One')"),
        partial(
            _python, "-c", "import sqlalchemy, prometheus_client; from pydantic import BaseModel"
        ),
        partial(_python, "-m", "decision", "--help"),
        partial(_python, "-c", "import click"),
        calls=1,
        rounds=5,
    )
    yield Line("import decision", package * 1000, "ms", "Python alone", python * 1000)
    yield Line("Import and build a layer", layer * 1000, "ms", "its libraries", libraries * 1000)
    yield Line("Import and build a layer", layer * 1000, "ms", "the goal", 250, 1)
    yield Line("The same in OFF", off * 1000, "ms", "one pydantic model", model * 1000)
    yield Line("The same in OFF", off * 1000, "ms", "the goal", 100, 1)
    yield Line("decision --help", usage * 1000, "ms", "import click", click * 1000)
    with TemporaryDirectory() as folder:
        yield from _first_calls(Path(folder) / "start.db")
        for rows in SIZES:
            yield from _of_size(Path(folder), rows, libraries)


if __name__ == "__main__":
    show(run())
