"""Steady mixed traffic for minutes, to show that memory, threads and connections stay flat.

    python -m benchmarks.soak [MINUTES] [sqlite|postgresql|mariadb]

It reads /proc, so it needs Linux. The exit status is 1 if anything grew or a call went uncounted.
"""

import asyncio
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from statistics import median

from prometheus_client import CollectorRegistry

from benchmarks.harness import Line, show
from benchmarks.workload import FACTS, QUESTION, RULES, new_store
from decision import DecisionLayer, Request

_ROUNDS_PER_S = 50
_QUICK_PER_ROUND = 10
_SAMPLE_S = 1
_NOISE = 0.05


def slow(request: Request) -> str:
    """Now and then it fails, or outlives its timeout."""
    number = int(request.subject or 0)
    time.sleep(0.4 if number % 200 == 1 else 0.005)
    if number % 200 == 2:
        raise RuntimeError
    return "sales"


async def awaited(request: Request) -> str:
    await asyncio.sleep(0.005)
    return "sales"


def sample() -> tuple[float, ...]:
    targets = []
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            targets.append(os.readlink(descriptor))
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    # The event loop and the wait for SIGTERM have Unix sockets, which are no connections.
    unix = {f"socket:[{row.split()[6]}]" for row in Path("/proc/net/unix").read_text().splitlines()}
    sockets = sum(target.startswith("socket:") and target not in unix for target in targets)
    connections = sockets + sum(target.endswith(".db-wal") for target in targets)
    memory = pages * os.sysconf("SC_PAGE_SIZE") / 2**20
    return memory, threading.active_count(), connections, len(targets)


def run(minutes: float = 10, kind: str = "postgresql") -> Iterator[Line]:
    """Each figure's median in the last fifth of the run, beside that in the second fifth."""
    settings = {
        "providers": {"rule": {"type": "rule", "rules": RULES}},
        "scenarios": {"LIVE": "ACTIVE"},
        "scenario-policies": {name: {"provider": name} for name in ("SLOW", "AWAITED")},
        "retention-interval-ms": 60_000,
    }
    providers = {"SLOW": slow, "AWAITED": awaited}
    with (
        new_store(kind) as url,
        DecisionLayer(
            {"database-url": url, **settings}, providers=providers, registry=CollectorRegistry()
        ) as layer,
    ):
        quick, *others = (layer.scenario(name, QUESTION) for name in ("QUICK", "LIVE", *providers))
        layer.ready()
        samples: list[tuple[float, ...]] = []
        started, calls, subjects = time.monotonic(), 0, count()
        for round_ in count():
            if (elapsed := time.monotonic() - started) >= minutes * 60:
                break
            time.sleep(max(round_ / _ROUNDS_PER_S - elapsed, 0))
            for scenario in [*others, *[quick] * _QUICK_PER_ROUND]:
                subject = next(subjects)
                scenario.decide("tech", facts=FACTS, subject=subject).applied()
                calls += 1
            quick.label("tech", subject=subject)
            if elapsed >= len(samples) * _SAMPLE_S:
                samples.append(sample())
        layer.flush(600)
        reports = [layer.report(name) for name in layer.scenarios]
    fifth = len(samples) // 5
    names = {"Memory": "MB", "Threads": "threads", "Connections": "open", "Descriptors": "open"}
    for (name, unit), series in zip(names.items(), zip(*samples, strict=True), strict=True):
        yield Line(name, median(series[-fifth:]), unit, "early", median(series[fifth : 2 * fifth]))
        yield Line(f"{name}, at most", max(series), unit)
    skipped = sum(sum(report.skipped.values()) for report in reports)
    yield Line("Calls", calls, "calls")
    yield Line("Skipped", skipped, "calls")
    yield Line("Uncounted", calls - skipped - sum(report.recorded for report in reports), "calls")


def has_failed(line: Line) -> bool:
    if line.theirs is None:
        return line.name == "Uncounted" and line.ours != 0
    return line.ours > max(line.theirs * (1 + _NOISE), line.theirs + 2)


if __name__ == "__main__":
    lines = list(run(float(sys.argv[1]), *sys.argv[2:]) if sys.argv[1:] else run())
    show(lines)
    sys.exit(any(map(has_failed, lines)))
