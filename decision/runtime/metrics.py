"""Prometheus metrics. Each call is counted once, when it is stored or known to leave no record.

Every update holds `no_fork`: a child must not inherit one of the client's locks while it is held.
"""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from functools import cache
from math import inf
from weakref import WeakKeyDictionary

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric

from decision.core import gil, threads
from decision.core.errors import ConfigError
from decision.core.settings import MAIN
from decision.core.vocabulary import FAULTS, Mode, Reason
from decision.runtime.logs import Warnings, cause
from decision.runtime.record_queue import RecordQueue
from decision.store.db.forks import no_fork
from decision.store.rows import Cell, Recorded

_BUCKETS_S = (0.0001, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60)
_BOUNDS_MS = (*(seconds * 1000 for seconds in _BUCKETS_S), inf)

_STAGES: dict[str, str] = {
    **dict.fromkeys(FAULTS, "provider"),
    Reason.GUARD_ERROR: "guard",
    Reason.OVERRIDE_ERROR: "override",
    Reason.INVALID_REQUEST: "request",
    Reason.DROPPED: "queue",
    Reason.STORE_FAILED: "store",
}

_by_registry: "WeakKeyDictionary[CollectorRegistry, Metrics]" = WeakKeyDictionary()


def metrics_in(registry: CollectorRegistry) -> "Metrics":
    """The one set of metrics that all layers on this registry share."""
    folder = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
    if folder is not None and not os.access(folder or ".", os.W_OK):
        raise ConfigError(f"PROMETHEUS_MULTIPROC_DIR is {folder!r}: make that a writable folder")
    with no_fork:
        if registry not in _by_registry:
            _by_registry[registry] = Metrics(registry)
        return _by_registry[registry]


class Served:
    """ACTIVE records that are yet to be counted. One by one, that would be a fifth of their CPU."""

    def __init__(self, recorded: Callable[[Sequence[Recorded]], None]) -> None:
        self.records = RecordQueue()
        self._recorded, self._lock = recorded, threads.Lock()

    def count(self) -> None:
        with self._lock:
            self._recorded(self.records.take(len(self.records)))


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._served: dict[int, Served] = {}
        registry.register(self)  # First, so that it is collected first.
        self._total = Counter(
            "decision_total",
            "Calls made outside OFF.",
            ["scenario", "mode", "provider", "reason", "overridden"],
            registry=registry,
        )
        challenger = Counter(
            "decision_challenger_total",
            "Calls that a further candidate was given in the background.",
            ["scenario", "candidate", "reason"],
            registry=registry,
        )
        self.names: dict[tuple[str, str], str] = {}
        """Of the candidates, by scenario and hash."""
        self._comparison = Counter(
            "decision_comparison_total",
            "Proposals, and the effective values that they led to, compared with the baseline.",
            ["scenario", "mode", "stage", "agreement"],
            registry=registry,
        )
        self._failure = Counter(
            "decision_failure_total",
            "Failures, by where they happened.",
            ["scenario", "stage"],
            registry=registry,
        )
        duration = Histogram(
            "decision_duration_seconds",
            "Time spent in guard, provider and override.",
            ["scenario", "mode"],
            buckets=_BUCKETS_S,
            registry=registry,
        )
        self._depth = Gauge(
            "decision_queue_depth",
            "Calls that are waiting to be evaluated or stored.",
            multiprocess_mode="livesum",
            registry=registry,
        )
        self._depths: dict[tuple[int, int], int] = {}
        self._warnings = Warnings()
        # Looking a series up by its labels costs more than counting it.
        self._duration = cache(duration.labels)
        self._further = cache(challenger.labels)
        self._counters = cache(self._find_counters)

    def served_here(self) -> Served:
        """This process's: a forked child must not count its parent's calls again."""
        return self._served.setdefault(os.getpid(), Served(self.recorded))

    def collect(self) -> list[Metric]:
        """Brings the metrics up to date for whoever reads the registry."""
        if served := self._served.get(os.getpid()):
            served.count()
        return []

    def recorded(self, records: Sequence[Recorded]) -> None:
        kinds: dict[tuple[int, bool, bool], tuple[Cell, list[float]]] = {}
        for one in gil.each(records):
            row = one.row
            kind = (row.cell_id, row.override_reason is not None, "." in row.id)
            if (found := kinds.get(kind)) is None:
                found = kinds[kind] = (one.cell, [])
            found[1].append(row.duration_ms)
        for (_, overridden, is_further), (cell, durations) in kinds.items():
            if is_further:
                self._count_further(cell, len(durations))
                continue
            try:
                with no_fork:
                    _observe_all(self._duration(cell.scenario, cell.mode), durations)
            except Exception as error:
                self._report(error)
            self._count(cell, len(durations), overridden)

    def count(self, cell: Cell, calls: int = 1, is_further: bool = False) -> None:
        """Calls that left no record."""
        name = self.names.get((cell.scenario, cell.version), MAIN)
        if is_further or (cell.mode == Mode.SHADOW and name != MAIN):
            self._count_further(cell, calls)
        else:
            self._count(cell, calls, False)

    def _count_further(self, cell: Cell, calls: int) -> None:
        """Apart, so that a call counts once, and a challenger in the background raises no alert."""
        name = self.names.get((cell.scenario, cell.version), MAIN)
        try:
            with no_fork:
                self._further(cell.scenario, name, cell.reason).inc(calls)
        except Exception as error:
            self._report(error)

    def _count(self, cell: Cell, calls: int, overridden: bool) -> None:
        labels = (cell.scenario, cell.mode, cell.provider, cell.reason, overridden)
        try:
            with no_fork:
                for counter in self._counters(*labels, cell.agreed, cell.changed):
                    counter.inc(calls)
        except Exception as error:
            self._report(error)

    def failed(self, scenario: str, stage: str, times: int = 1) -> None:
        try:
            with no_fork:
                self._failure.labels(scenario, stage).inc(times)
        except Exception as error:
            self._report(error)

    def expect(self, scenario: str) -> None:
        """Starts its failures at 0, since `increase()` cannot see the step that begins a series."""
        for stage in {*_STAGES.values(), "outcome", "label", "event", "case"}:
            self.failed(scenario, stage, 0)

    def set_depth(self, owner: object, depth: int) -> None:
        """The gauge is the sum over this process's layers."""
        pid, depths = os.getpid(), self._depths
        try:
            with no_fork:
                if depths.pop((pid, id(owner)), 0) or depth:
                    if depth:
                        depths[pid, id(owner)] = depth
                    self._depth.set(sum(n for (of, _), n in depths.items() if of == pid))
        except Exception as error:
            self._report(error)

    def _report(self, error: Exception) -> None:
        """In multiprocess mode, metrics are files, whose folder may vanish."""
        self._warnings.warn("metrics", "cannot update the metrics: %s", cause(error))

    def _find_counters(
        self,
        scenario: str,
        mode: str,
        provider: str,
        reason: str,
        overridden: bool,
        agreed: bool | None,
        changed: bool,
    ) -> list[Counter]:
        found = [self._total.labels(scenario, mode, provider, reason, str(overridden).lower())]
        if agreed is not None:
            found += [
                self._comparison.labels(scenario, mode, stage, "agree" if same else "disagree")
                for stage, same in (("proposed", agreed), ("effective", not changed))
            ]
        if reason in _STAGES:
            found.append(self._failure.labels(scenario, _STAGES[reason]))
        return found


def _observe_all(histogram: Histogram, durations_ms: list[float]) -> None:
    """`observe` takes two locks for each, and has no form for many."""
    durations_ms.sort()
    histogram._sum.inc(sum(durations_ms) / 1000)
    start = 0
    while start < len(durations_ms):
        bucket = bisect_left(_BOUNDS_MS, durations_ms[start])
        end = bisect_right(durations_ms, _BOUNDS_MS[bucket])
        histogram._buckets[bucket].inc(end - start)
        start = end
