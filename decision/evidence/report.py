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
    Reading,
    Segments,
    read_version,
    read_window,
    segments_of,
    sums_of,
    window_facets,
)
from decision.evidence.scope import Window, counted_scope
from decision.evidence.sources import steps_of, whys_of
from decision.evidence.sums import SegmentKey, Sums, counts_of
from decision.evidence.timing import TIMES, timing_of
from decision.evidence.verdict import judgment_of, own_judgment, segment_gains
from decision.store import catalog
from decision.store.db.database import Database
from decision.store.read.counts import Count, Scope, Totals, versions_with_calls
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
    history, window, _ = read_version(db, scope, declared)
    judgment = judgment_of(db, declared, scope.workspace, history)
    if not only_version:
        earlier = _in_succession(catalog.declarations(db, declared.scenario), declared)
        window += read_window(db, scope, *earlier)
    return Summary(**_summary(judgment, scope, window))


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
    own = read_version(db, scope, declared, fully=True)
    history, sums = own.history, sums_of(own.window)
    judgment = judgment_of(db, declared, scope.workspace, history)
    known, beside = catalog.declarations(db, scenario), catalog.beside(db, declared)
    called = versions_with_calls(db, scope) if known[1:] else set()
    earlier = set() if only_version else _in_succession(known, declared) & called
    others = [one for one in known if one.version in called and one not in beside]
    listed = others[: most_versions and most_versions - 1]
    versions, totals = [_version_figures(declared, sums, judgment, current=True)], Totals()
    for other in listed:
        reading, theirs = _judged(db, scope, other)
        versions.append(_version_figures(other, sums_of(reading.window), theirs))
        totals.add(reading.window if other.version in earlier else ())
    unlisted = earlier.difference(one.version for one in listed)
    before = [*totals.counts(), *read_window(db, scope, *unlisted, answers=True)]
    window, facets = [*own.window, *before], own.facets
    if any(row.spread for row in before):
        facets = [*facets, *window_facets(db, scope, *earlier)]
    summary = _summary(judgment, scope, window)
    latest = latest_records(db, scope, declared.version, history.course.hourly, SAMPLE_SIZE)
    league = [
        _line(one, own.window, judgment, latest) if one == declared else _rival(db, scope, one)
        for one in beside
    ]
    basis = basis_of(sums)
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
    compares = declared.policy.provider == PROVIDER
    notes = notes_of(db, scope, declared.version, where.get("clock", SYSTEM_CLOCK))
    return Report(
        **summary,
        question=declared.question.describe(),
        funnel=_funnel(summary),
        timeline=_timeline(history, judgment),
        matrix=_matrix(declared.question, window),
        segments=_segments(judgment, history, segments_of([*window, *facets]), own_verdicts),
        versions=versions,
        more_versions=len(others) + 1 - len(versions),
        candidates=sorted(league, key=_rank),
        whys=whys_of(own.window),
        steps=steps_of(own.window),
        latency=league[beside.index(declared)].latency,
        cost=_cost(sum(row.cost_micros for row in window), summary["recorded"]),
        calibration=Curve(declared, latest, labelled, basis).calibration(),
        reviewers=reviewers,
        differences=differences_of(db, declared, scope.workspace) if compares else [],
        timing=timing_of(db, declared, scope.workspace) if compares else None,
        notes=[one for one in notes if one.kind not in TIMES],
    )


def _in_succession(known: Iterable[Declaration], declared: Declaration) -> set[str]:
    """The other versions whose counts add up with its own, since no two saw the same call."""
    found = set()
    candidates, challengers = {declared.candidate}, {*declared.challengers.values()}
    for one in known:
        rivals = one.candidate in challengers or not candidates.isdisjoint(one.challengers.values())
        if one.candidate_name == declared.candidate_name == MAIN and not rivals:
            found.add(one.version)
            candidates.add(one.candidate)
            challengers.update(one.challengers.values())
    return found - {declared.version}


def _judged(db: Database, scope: Scope, declared: Declaration) -> tuple[Reading, Judgment]:
    """For one line of a table, which shows no next step."""
    reading = read_version(db, scope, declared)
    return reading, own_judgment(db, declared, scope.workspace, reading.history, forecast=False)


def _rival(db: Database, scope: Scope, declared: Declaration) -> CandidateFigures:
    (history, window, _), judgment = _judged(db, scope, declared)
    latest = latest_records(db, scope, declared.version, history.course.hourly, SAMPLE_SIZE)
    return _line(declared, window, judgment, latest)


def _line(
    declared: Declaration, rows: Sequence[Count], judgment: Judgment, latest: Sequence[Any]
) -> CandidateFigures:
    counts = counts_of(sums_of(rows))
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


def _summary(judgment: Judgment, scope: Scope, window: Iterable[Count]) -> dict[str, Any]:
    return {
        **dict(judgment),
        **counts_of(sums_of(window)),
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
    judgment: Judgment, history: History, counted: Segments, verdicts: dict[SegmentKey, Verdict]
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
            **counts_of(counted[key]),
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
    declared: Declaration, counted: Sums, judgment: Judgment, *, current: bool = False
) -> VersionFigures:
    return VersionFigures(
        **counts_of(counted),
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
