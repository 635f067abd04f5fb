"""Builds the report on a scenario, and the one-line summary for an overview."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Unpack

from decision.core.clock import HOUR_US, SYSTEM_CLOCK, from_micros
from decision.core.questions import Choice, Question
from decision.core.record import Declaration
from decision.core.rewrite import PROVIDER
from decision.core.settings import MAIN
from decision.core.value import Value
from decision.core.vocabulary import Reason
from decision.evidence.agreement import reviewers_of
from decision.evidence.calibration import Curve, basis_of
from decision.evidence.differences import differences_of, segment_verdicts
from decision.evidence.gain import gain_of, pooled, verdict_of
from decision.evidence.kpis import trial_results
from decision.evidence.model import (
    CandidateFigures,
    Cause,
    Cost,
    Gain,
    GainPoint,
    Judgment,
    KpiResult,
    Latency,
    Matrix,
    MatrixCell,
    Report,
    Segment,
    Stage,
    Summary,
    Verdict,
    VersionFigures,
)
from decision.evidence.notes import notes_of
from decision.evidence.rollup import (
    History,
    Tallies,
    read_history,
    read_window,
    tallies_of,
    totals_by_version,
    window_facets,
    window_totals,
)
from decision.evidence.scope import Window, counted_scope
from decision.evidence.sources import steps_of, whys_of
from decision.evidence.sums import SegmentKey, counts_of
from decision.evidence.timing import TIMES, timing_of
from decision.evidence.verdict import judgment_of, own_judgment, segment_gains
from decision.store import catalog
from decision.store.db.database import Database
from decision.store.read.counts import Count, Scope, versions_with_calls
from decision.store.read.samples import labelled_proposals, latest_records
from decision.store.tallies import CALLS, Result, label_tally

SAMPLE_SIZE = 2000
"""How many of the latest records, and of the latest labels, a large report reads."""

VERSIONS_SHOWN = 8
"""How many versions a report lists for people to read. Each takes a verdict."""

_TIMELINE_POINTS = 42
_MICROS = 1_000_000
_BEST_FIRST = {Verdict.PASS: 0, Verdict.INSUFFICIENT: 1, Verdict.FAIL: 2}
_BY_KPI = (Cause.KPI_BETTER, Cause.KPI_WORSE, Cause.TRIAL_OPEN)
_MATRIX_FIELDS = {Result.WIN: "wins", Result.LOSS: "losses"}


def build_summary(
    db: Database, declared: Declaration, *, only_version: bool = False, **where: Unpack[Window]
) -> Summary:
    """The counts and the verdict of `build_report`, without reading any record."""
    scope = counted_scope(db, declared.scenario, **where)
    judgment = judgment_of(db, declared, scope.workspace)
    counted = {declared.version} if only_version else _in_succession(db, declared)
    return Summary(**_summary(judgment, scope, tallies_of(window_totals(db, scope, *counted))))


def build_report(
    db: Database,
    scenario: str,
    *,
    version: str | None = None,
    only_version: bool = False,
    most_versions: int | None = None,
    **where: Unpack[Window],
) -> Report:
    """The report on a workspace (`None` for all), by default over the last 7 days.

    `version` is the one that is judged, by default the current one. Counts, matrix and cost cover
    the calls of the main versions before it too, unless `only_version` is set. It lists every
    version that has calls, or the latest `most_versions`.
    """
    declared = catalog.current(db, scenario, version)
    scope = counted_scope(db, scenario, **where)
    own_rows = window = read_window(db, scope, declared.version, answers=True)
    own = counted = tallies_of(own_rows)
    called = versions_with_calls(db, scope) | {declared.version}
    shown = {declared.version} if only_version else _in_succession(db, declared) & called
    if len(shown) > 1:
        counted = tallies_of(window := read_window(db, scope, *shown, answers=True))
    history = read_history(db, declared, scope.workspace)
    judgment = judgment_of(db, declared, scope.workspace, history)
    summary = _summary(judgment, scope, counted)
    versions = [_version_figures(declared, own, judgment, current=True)]
    beside = catalog.beside(db, declared)
    others = [
        d for d in catalog.declarations(db, scenario) if d.version in called and d not in beside
    ]
    listed = others[: most_versions and most_versions - 1]
    rows = totals_by_version(db, scope, *(one.version for one in listed))
    for other in listed:
        theirs = own_judgment(db, other, scope.workspace)
        versions.append(_version_figures(other, tallies_of(rows[other.version]), theirs))
    latest = latest_records(db, scope, declared.version, history.course.hourly, SAMPLE_SIZE)
    league = [
        _line(one, own_rows, own, judgment, latest) if one == declared else _rival(db, scope, one)
        for one in beside
    ]
    basis = basis_of(own.whole)
    labelled = labelled_proposals(
        db, scope, declared.version, versions[0].recorded, basis.sampled, SAMPLE_SIZE
    )
    reviewers = reviewers_of(db, declared, scope.workspace)
    if reviewers.warning:
        summary["why"] = [*judgment.why[:-1], reviewers.warning, judgment.next_step]
    own_verdicts = {}
    if history.segments and isinstance(declared.question, Value):
        own_verdicts = segment_verdicts(db, declared, scope.workspace, history.segments)
    if judgment.kpis:
        summary["kpis"] = trial_results(db, declared, scope.workspace, chart=True)[1]
    if any(row.spread for row in window):
        counted = tallies_of(window, facets=window_facets(db, scope, *shown))
    compares = declared.policy.provider == PROVIDER
    notes = notes_of(db, scope, declared.version, where.get("clock", SYSTEM_CLOCK))
    return Report(
        **summary,
        question=declared.question.describe(),
        funnel=_funnel(summary),
        timeline=_timeline(history, judgment),
        matrix=_matrix(declared.question, window),
        segments=_segments(judgment, history, counted, own_verdicts),
        versions=versions,
        more_versions=len(others) + 1 - len(versions),
        candidates=sorted(league, key=_rank),
        whys=whys_of(own_rows),
        steps=steps_of(own_rows),
        latency=league[beside.index(declared)].latency,
        cost=_cost(sum(row.cost_micros for row in window), summary["recorded"]),
        calibration=Curve(declared, latest, labelled, basis).calibration(),
        reviewers=reviewers,
        differences=differences_of(db, declared, scope.workspace) if compares else [],
        timing=timing_of(db, declared, scope.workspace) if compares else None,
        notes=[one for one in notes if one.kind not in TIMES],
    )


def _in_succession(db: Database, declared: Declaration) -> set[str]:
    """The versions whose counts add up with its own, since no two of them saw the same call."""
    found = {declared.version}
    candidates, challengers = {declared.candidate}, {*declared.challengers.values()}
    for one in catalog.declarations(db, declared.scenario):
        rivals = one.candidate in challengers or not candidates.isdisjoint(one.challengers.values())
        if one.candidate_name == declared.candidate_name == MAIN and not rivals:
            found.add(one.version)
            candidates.add(one.candidate)
            challengers.update(one.challengers.values())
    return found


def _rival(db: Database, scope: Scope, declared: Declaration) -> CandidateFigures:
    rows = read_window(db, scope, declared.version)
    history = read_history(db, declared, scope.workspace)
    judgment = own_judgment(db, declared, scope.workspace, history)
    latest = latest_records(db, scope, declared.version, history.course.hourly, SAMPLE_SIZE)
    return _line(declared, rows, tallies_of(rows), judgment, latest)


def _line(
    declared: Declaration,
    rows: Sequence[Count],
    tallies: Tallies,
    judgment: Judgment,
    latest: Sequence[Any],
) -> CandidateFigures:
    counts = counts_of(tallies.whole)
    return CandidateFigures(
        **counts,
        name=declared.candidate_name,
        version=declared.version,
        provider=declared.policy.provider,
        verdict=judgment.verdict,
        gain=judgment.gain,
        accuracy=judgment.accuracy,
        kpi=_deciding(judgment),
        cost=_cost(sum(row.cost_micros for row in rows), counts["recorded"]),
        latency=_latency(declared, [row[0] for row in latest], counts["reasons"]),
    )


def _deciding(judgment: Judgment) -> KpiResult | None:
    kpis = [one for one in judgment.kpis.values() if None not in (one.served, one.control)]
    if judgment.cause is Cause.KPI_WORSE:
        kpis = [one for one in kpis if one.verdict is Verdict.FAIL]
    return kpis[0] if kpis and judgment.cause in _BY_KPI else None


def _rank(one: CandidateFigures) -> tuple[float, ...]:
    kpi = one.kpi
    lift = kpi.overall.estimate * (1 if kpi.better == "higher" else -1) if kpi else 0
    return _BEST_FIRST[one.verdict], -lift, -one.gain.estimate


def _summary(judgment: Judgment, scope: Scope, counted: Tallies) -> dict[str, Any]:
    return {
        **dict(judgment),
        **counts_of(counted.whole),
        "workspace": scope.workspace,
        "since": from_micros(scope.since_us),
        "until": from_micros(scope.until_us),
    }


def _funnel(counts: dict[str, Any]) -> list[Stage]:
    return [
        Stage(name=name, count=counts[name], share=counts[name] / max(counts["eligible"], 1))
        for name in ("eligible", "recorded", "compared", "changed", "labelled")
    ]


def _timeline(history: History, judgment: Judgment) -> list[GainPoint]:
    course = history.course
    hours = {end_us // HOUR_US: period for period, (end_us, _) in enumerate(course.ends)}
    shown = [*hours][:: -math.ceil(len(hours) / _TIMELINE_POINTS) or 1][::-1]
    points: list[GainPoint] = []
    gain, labelled = None, 0.0
    for hour, study in zip(shown, course.studies(hours[hour] for hour in shown), strict=True):
        trial = pooled(study)
        had, labelled = labelled, trial.changes - trial.unlabelled
        settled = gain and verdict_of(gain, judgment.margin) is not Verdict.INSUFFICIENT
        # As a verdict does, a gain stands through changes that have no label yet.
        if gain is None or not (settled and had and labelled == had and trial.unlabelled):
            gain = gain_of(study, history.risk)
        point = GainPoint(
            **dict(judgment.gain if hour == shown[-1] else gain),
            at=from_micros((hour + 1) * HOUR_US),
            observations=int(trial.observations),
            changes=int(trial.changes),
        )
        points.append(point)
    return points


def _matrix(question: Question[Any], window: Iterable[Count]) -> Matrix:
    figures: defaultdict[tuple[str, str], dict[str, int]] = defaultdict(
        lambda: {"count": 0, "changed": 0, "wins": 0, "losses": 0}
    )
    for row in window:
        if row.baseline is None or row.effective is None:
            continue
        if row.tally == CALLS:
            found = figures[row.baseline, row.effective]
            found["count"] += row.n
            found["changed"] += row.n * bool(row.changed)
        elif (label := label_tally(row.tally)) and label.result in _MATRIX_FIELDS:
            figures[row.baseline, row.effective][_MATRIX_FIELDS[label.result]] += row.n
    cells = [MatrixCell(baseline=old, effective=new, **n) for (old, new), n in figures.items()]
    cells.sort(key=lambda cell: (-cell.count, cell.baseline, cell.effective))
    return Matrix(answers=_in_order(question, {c for pair in figures for c in pair}), cells=cells)


def _in_order(question: Question[Any], codes: set[str]) -> list[str]:
    """Options as declared, then any that single calls or older versions brought; numbers rising."""
    if isinstance(question, Choice):
        declared = [code for code in question.options if code in codes]
        return declared + sorted(codes.difference(declared))
    try:
        return sorted(codes, key=float)
    except ValueError:
        return sorted(codes)


def _segments(
    judgment: Judgment, history: Tallies, counted: Tallies, verdicts: dict[SegmentKey, Verdict]
) -> list[Segment]:
    """`verdicts` are those that do not go by the gain."""

    def verdict_on(key: SegmentKey, gain: Gain) -> Verdict:
        verdict = verdicts.get(key) or verdict_of(gain, judgment.margin)
        # What rules out a PASS whatever the gain rules out a segment's too.
        ruled_out = judgment.cause in (
            Cause.CALLS_LOST,
            Cause.TOO_NEW,
            Cause.STALE,
            Cause.FEW_UNITS,
            Cause.NEEDS_COSTS,
            Cause.NO_STAKE,
        )
        return Verdict.INSUFFICIENT if ruled_out and verdict is Verdict.PASS else verdict

    segments = [
        Segment(
            **counts_of(counted.segments[key]),
            name=key[0],
            value=key[1],
            gain=gain,
            verdict=verdict_on(key, gain),
        )
        for key, gain in segment_gains(history.segments).items()
    ]
    return sorted(
        segments,
        key=lambda s: (s.verdict is not Verdict.FAIL, s.gain.estimate, s.gain.low, s.name, s.value),
    )


def _version_figures(
    declared: Declaration, counted: Tallies, judgment: Judgment, *, current: bool = False
) -> VersionFigures:
    return VersionFigures(
        **counts_of(counted.whole),
        version=declared.version,
        name=declared.name,
        declared_at=from_micros(declared.first_declared_us),
        current=current,
        provider=declared.policy.provider,
        provider_version=declared.provider_version,
        confidence_threshold=declared.policy.confidence_threshold,
        gain=judgment.gain,
        accuracy=judgment.accuracy,
        kpi=_deciding(judgment),
        verdict=judgment.verdict,
    )


def _latency(declared: Declaration, durations: Sequence[float], reasons: dict[str, int]) -> Latency:
    rising = sorted(durations)

    def percentile(percent: int) -> float | None:
        return rising[math.ceil(len(rising) * percent / 100) - 1] if rising else None

    return Latency(
        sample=len(rising),
        p50_ms=percentile(50),
        p90_ms=percentile(90),
        p95_ms=percentile(95),
        p99_ms=percentile(99),
        max_ms=percentile(100),
        timeout_ms=declared.policy.timeout_ms,
        timeouts=reasons.get(Reason.TIMEOUT, 0),
    )


def _cost(micros: int, recorded: int) -> Cost:
    total = micros / _MICROS
    return Cost(total=total, per_1000_decisions=1000 * total / recorded if recorded else None)
