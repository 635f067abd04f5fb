"""Sorts the hourly rollup's counts. The cost follows cells and hours, not records."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from decision.core.questions import NOT_RUN
from decision.core.record import Declaration
from decision.core.vocabulary import SKIPS
from decision.evidence.course import Course
from decision.evidence.gain import RISK, gain_of, may_fail, verdict_of
from decision.evidence.model import Verdict
from decision.evidence.sums import Kind, SegmentKey, corrections, study_of, trial_of
from decision.evidence.worth import Scoring
from decision.store.db.database import Database
from decision.store.db.statements import chunks
from decision.store.read.counts import Count, Scope, Wanted, Which, read_counts
from decision.store.read.history import HistoryReader
from decision.store.read.segments import read_facets
from decision.store.tallies import CALLS, Result

_TOTALS = ("mode", "reason", "agreed", "changed")
_OF_COST = ("baseline", "effective", "staked", "stake_band")
_OF_HISTORY = (*_TOTALS, "model", "chance", "segments", "spread", *_OF_COST, "trial")

Segments = defaultdict[SegmentKey, defaultdict[Kind, int]]

_new = tuple.__new__


class History:
    """The counts of a version's whole history. Their order and segments are read when needed."""

    def __init__(
        self, reader: HistoryReader, counts: Sequence[Count], facets: Sequence[Count] | None = None
    ) -> None:
        self.reader, self.scoring = reader, Scoring(reader.declared)
        self.risk = RISK * reader.declared.risk_share
        self.by_hour = False
        """Set where the counts have no records behind them."""
        self._facets, self._facets_by = facets, _facets_by(reader.declared, counts)
        counts = self._of_trial(counts)
        self.counts = self._evidence(counts)
        self.unstaked = _calls(_with_baseline(counts)) - _calls(self.counts)
        """Records that are left out, as they were made without the stake that is now in force."""
        self.whole = sums_of(self.counts, self.scoring)
        # Where a third answer was right, counts may not tell what that cost.
        needs_labels = any(
            kind.worth and kind.worth.needs_label and kind.tally.startswith(Result.NEITHER)
            for kind in self.whole
        )
        self._neithers = reader.neithers() if needs_labels else []
        for _, kind, n in self._corrections():
            self.whole[kind] += n

    @cached_property
    def segments(self) -> Segments:
        facets = self._read_facets("evidence") if self._facets is None else self._facets
        segments = self._segments(facets)
        for stored, kind, n in self._corrections():
            for key in _segment_keys(stored):
                segments[key][kind] += n
        return segments

    def may_fail_in_a_segment(self) -> bool:
        """Whether one has lost enough labels for that. Those are far fewer rows than its calls."""
        if not may_fail(trial_of(self.whole), RISK):
            return False
        if self._facets is not None or not self._facets_by:
            return True
        segments = self._segments(self._read_facets("setbacks"))
        return any(may_fail(trial_of(sums), RISK / len(segments)) for sums in segments.values())

    @cached_property
    def course(self) -> Course:
        trial, margin = trial_of(self.whole), self.reader.declared.policy.margin
        # Where the order within an hour cannot matter, no record is read.
        finely = bool(trial.unlabelled or trial.drawn) or (
            verdict_of(gain_of(study_of(self.whole), self.risk), margin) is Verdict.INSUFFICIENT
        )
        return Course(
            self.reader,
            self.scoring,
            self.whole,
            self._neithers,
            finely=finely and not self.by_hour,
        )

    def _read_facets(self, tallies: Wanted) -> list[Count]:
        if not self._facets_by:
            return []
        reader, declared = self.reader, self.reader.declared
        own = Which(version=declared.version, tallies=tallies)
        return read_facets(
            reader.db, declared.scenario, workspace=reader.workspace, by=self._facets_by, **own
        )

    def _segments(self, facets: Sequence[Count]) -> Segments:
        return segments_of([*self.counts, *self._evidence(self._of_trial(facets))], self.scoring)

    def _of_trial(self, counts: Sequence[Count]) -> Sequence[Count]:
        return [row for row in counts if row.trial] if self.reader.only_trial else counts

    def _evidence(self, counts: Sequence[Count]) -> list[Count]:
        rows, stake = _with_baseline(counts), self.scoring.stake
        if stake is None:
            return rows
        return [row for row in rows if row.staked == stake.fact or row.reason in SKIPS]

    def _corrections(self) -> Iterator[tuple[str | None, Kind, int]]:
        for row in self._neithers:
            for tally, n, worth in corrections(self.scoring, row):
                kind = Kind(tally, row.mode, row.reason, row.agreed, True, None, row.chance, worth)
                yield row.segments, kind, n


class Reading(NamedTuple):
    """A version's history, and its counts within a scope."""

    history: History
    window: list[Count]
    facets: list[Count]
    """The segments that `window` leaves out, if they were asked for."""


def sums_of(counts: Iterable[Count], scoring: Scoring | None = None) -> defaultdict[Kind, int]:
    sums: defaultdict[Any, int] = defaultdict(int)
    for row in counts:
        sums[_kind(row, scoring)] += row.n
    return defaultdict(int, {_new(Kind, kind): n for kind, n in sums.items()})


def segments_of(counts: Iterable[Count], scoring: Scoring | None = None) -> Segments:
    segments: Segments = defaultdict(lambda: defaultdict(int))
    for row in counts:
        if row.segments:
            kind = _new(Kind, _kind(row, scoring))
            for key in _segment_keys(row.segments):
                segments[key][kind] += row.n
    return segments


def _kind(row: Count, scoring: Scoring | None) -> tuple[Any, ...]:
    worth = scoring and scoring.of(row)
    return row.tally, row.mode, row.reason, row.agreed, row.changed, row.model, row.chance, worth


def _with_baseline(counts: Iterable[Count]) -> list[Count]:
    """A call whose legacy function was skipped is no evidence."""
    return [row for row in counts if row.baseline != NOT_RUN]


def _calls(counts: Iterable[Count]) -> int:
    return sum([row.n for row in counts if row.tally == CALLS])


def read_window(db: Database, scope: Scope, *versions: str, answers: bool = False) -> list[Count]:
    """The scope's counts of these versions together. `answers` cuts them by segment and answers."""
    by = (*_TOTALS, *(("segments", "spread", "baseline", "effective") if answers else ()))
    return _within(read_counts, db, scope, versions, by)


def window_facets(db: Database, scope: Scope, *versions: str) -> list[Count]:
    """The segments that `read_window` leaves out."""
    return _within(read_facets, db, scope, versions, _TOTALS)


def _within(
    read: Callable[..., list[Count]],
    db: Database,
    scope: Scope,
    versions: Sequence[str],
    by: Sequence[str],
    ever: bool = False,
) -> list[Count]:
    name, workspace = scope.scenario, scope.workspace
    during = Which(since_us=scope.since_us, until_us=scope.until_us, ever=ever)
    return [
        row
        for some in chunks(versions)
        for row in read(db, name, workspace=workspace, by=by, version=some, **during)
    ]


def read_history(
    db: Database, declared: Declaration, workspace: str | Collection[str] | None = None
) -> History:
    """All that a verdict depends on, which leaves out the outcomes."""
    own = Which(version=declared.version, tallies="evidence")
    counts = read_counts(db, declared.scenario, workspace=workspace, by=_OF_HISTORY, **own)
    return History(_reader(db, declared, workspace, counts), counts)


def read_version(
    db: Database, scope: Scope, declared: Declaration, *, fully: bool = False
) -> Reading:
    """One pass over the counts serves both. `fully` adds details and segments."""
    own, by = [declared.version], (*_OF_HISTORY, "detail") if fully else _OF_HISTORY
    window, counts = _now_and_ever(_within(read_counts, db, scope, own, by, ever=True))
    facets: list[Count] = []
    all_facets = None
    if fully and (cuts := _facets_by(declared, counts)):
        rows = _within(read_facets, db, scope, own, ("mode", *cuts), ever=True)
        facets, all_facets = _now_and_ever(rows)
    reader = _reader(db, declared, scope.workspace, counts)
    return Reading(History(reader, counts, all_facets), window, facets)


def _now_and_ever(counts: Sequence[Count]) -> tuple[list[Count], list[Count]]:
    ever = [
        row if row.n == row.ever else row._replace(n=row.ever)
        for row in counts
        if row.ever and not row.tally.isupper()  # Outcomes are no evidence.
    ]
    return [row for row in counts if row.n], ever


def _reader(
    db: Database,
    declared: Declaration,
    workspace: str | Collection[str] | None,
    counts: Iterable[Count],
) -> HistoryReader:
    # Under `labelled-when`, a trial's two groups speak for all calls, as no other sample can.
    on_trial = not declared.can_draw and any(row.trial for row in counts)
    return HistoryReader(db, declared, workspace, on_trial)


def _facets_by(declared: Declaration, counts: Sequence[Count]) -> tuple[str, ...]:
    """What the facets must be cut by. Nothing, if there are none."""
    if not any(row.spread for row in counts):
        return ()
    by = ("reason", "agreed", "changed", "chance", "trial")
    if declared.policy.in_cost or any(row.staked or row.baseline == NOT_RUN for row in counts):
        return *by, *_OF_COST
    return by


@lru_cache(maxsize=4096)
def _segment_keys(stored: str | None) -> tuple[SegmentKey, ...]:
    return tuple(json.loads(stored).items()) if stored else ()
