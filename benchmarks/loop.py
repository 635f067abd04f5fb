"""Back-test, weak spots and training on stored cases, each as the whole command that people run."""

import json
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from random import Random
from typing import Any

from benchmarks.harness import Line, seconds, show
from decision import Boolean, DecisionLayer, Request
from decision.runtime.setup.forced import Forced
from decision.store.rows import LabelRow
from decision.store.write.labels import store_labels

CASES = 100_000
_WORDS = [f"word{n}x" for n in range(2000)]
# Not getrusage, whose peak a child takes over from its parent.
_WITH_PEAK = """
import atexit, sys
from decision.cli.main import main
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
main()
"""
_HOST = """
from decision import Boolean, DecisionLayer

rules = [{"when": "country == 'BR' and amount > 500", "then": False}, {"when": True, "then": True}]
layer = DecisionLayer({"provider": "t", "providers": {"t": {"type": "rule", "rules": rules}}})
table = layer.scenario("REFUND", Boolean("Approve?"))

def rule(request):
    return request.facts["country"] != "BR" or request.facts["amount"] <= 500

async def later(request):
    return rule(request)

function = DecisionLayer({}).scenario("REFUND", Boolean("Approve?"), rule=rule)
awaited = DecisionLayer({}).scenario("REFUND", Boolean("Approve?"), rule=later)
"""


def _always(request: Request) -> bool:
    return True


def _fill(folder: Path, cases: int) -> None:
    """Every call is a labelled change. A tenth lose 9 times in 10, and the rest win 7 in 10."""
    folder.mkdir()
    (folder / "host.py").write_text(_HOST)
    random, url = Random(0), f"sqlite:///{folder}/decision.db"
    # A call that timed out on a busy machine would be no change, and so leave no case.
    config = {"database_url": url, "capture": True, "timeout_ms": 60_000}
    with Forced(lossless=True), DecisionLayer(config) as layer:
        scenario = layer.scenario("REFUND", Boolean("Approve?"), rule=_always)
        for start in range(0, cases, 1000):
            labels = []
            for number in range(start, start + 1000):
                facts: dict[str, Any] = {
                    "country": random.choice(["BR", "US", "DE", "FR", "JP"]),
                    "amount": round(random.uniform(0, 1000), 2),
                    "plan": random.choice(["free", "pro"]),
                    "age": random.randint(18, 80),
                    "verified": random.random() < 0.5,
                }
                text = " ".join(random.choices(_WORDS, k=8))
                made = scenario.decide(False, facts=facts, evidence=text, subject=number)
                is_weak = facts["country"] == "BR" and facts["amount"] > 500
                truth = str(random.random() < (0.1 if is_weak else 0.7)).lower()
                labels.append(LabelRow("REFUND", "", None, made.id, truth, False, None, 0))
            layer.flush(60)
            store_labels(layer.database, labels)


def _command(folder: Path, *arguments: str) -> tuple[Any, float, float]:
    """Its result, its seconds, and the most megabytes that it held."""
    started = time.perf_counter()
    command = [sys.executable, "-c", _WITH_PEAK, *arguments, "--json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    peak_kb = int(done.stderr.rpartition("VmHWM:")[2].split()[0])
    return json.loads(done.stdout), time.perf_counter() - started, peak_kb / 1024


def _bare_read(folder: Path) -> None:
    query = "SELECT c.document, r.* FROM decision_case c JOIN decision_record r ON r.id = c.id"
    with closing(sqlite3.connect(folder / "decision.db")) as connection:
        for row in connection.execute(query):
            json.loads(row[0])


def run() -> Iterator[Line]:
    with tempfile.TemporaryDirectory() as name:
        small, large = Path(name, "small"), Path(name, "large")
        _fill(small, 1000)
        _fill(large, CASES)
        for kind in ("table", "function"):
            _, start_up, least = _command(small, "backtest", f"host:{kind}")
            result, took, most = _command(large, "backtest", f"host:{kind}")
            assert result["cases"] == CASES and result["fixed"] > result["broken"] > 0, result
            rate = (CASES - 1000) / (took - start_up)
            yield Line(f"Back-test, a rule {kind}", rate, "cases/s", "goal", 50_000, 1)
            yield Line("The same with start-up", CASES / took, "cases/s")
        floor = CASES / seconds(lambda: _bare_read(large))
        yield Line("Back-test, beside the floor", rate, "cases/s", "sqlite3 and json alone", floor)
        yield Line("Back-test's memory, 100,000 cases", most, "MB", "1,000 cases", least)
        yield Line(
            "Back-test of an async rule, 1,000 cases",
            _command(small, "backtest", "host:awaited")[1],
            "s",
        )
        for folder, size in ((small, "1,000"), (large, "100,000")):
            spots, took, _ = _command(folder, "weak-spots", "REFUND")
            assert spots[0]["when"].startswith("country == 'BR' and amount > ")
            yield Line(f"Weak spots, {size} labelled cases", took, "s", "goal", 5, 1)
        took = _command(small, "train", "--scenario", "REFUND", "--out", "model")[1]
        yield Line("Training on 1,000 cases", took, "s")


if __name__ == "__main__":
    show(run())
