"""Sorts the hourly rollup's counts. The cost follows cells and hours, not records."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from decision.core.questions import NOT_RUN
from decision.core.record import Declaration
from decision.core.vocabulary import SKIPS
from decision.evidence.course import Course
from decision.evidence.gain import RISK, gain_of, verdict_of
from decision.evidence.model import Verdict
from decision.evidence.sums import Kind, SegmentKey, corrections, study_of, trial_of
from decision.evidence.worth import Scoring
from decision.store.db.database import Database
from decision.store.db.statements import chunks
from decision.store.read.counts import Count, Scope, Which, read_counts
from decision.store.read.history import HistoryReader
from decision.store.read.segments import read_facets
from decision.store.tallies import CALLS, Result

_TOTALS = ("mode", "reason", "agreed", "changed")
_CUTS = (*_TOTALS, "model", "chance", "segments", "spread")
_OF_COST = ("baseline", "effective", "staked", "stake_band")

_new = tuple.__new__


@dataclass(slots=True)
class Tallies:
    """Counts of some calls, as a whole and in each segment."""

    whole: defaultdict[Kind, int] = field(default_factory=lambda: defaultdict(int))
    segments: defaultdict[SegmentKey, defaultdict[Kind, int]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(int))
    )

    def add(self, kind: Kind, segments: str | None, n: int) -> None:
        self.whole[kind] += n
        self.add_to_segments(kind, segments, n)

    def add_to_segments(self, kind: Kind, segments: str | None, n: int) -> None:
        for key in _segment_keys(segments):
            self.segments[key][kind] += n


class History(Tallies):
    """The counts of a version's whole history. Their order is read when it is first needed."""

    def __init__(
        self, reader: HistoryReader, counts: Sequence[Count], facets: Iterable[Count] = ()
    ) -> None:
        self.reader, self.scoring = reader, Scoring(reader.declared)
        self.risk = RISK * reader.declared.risk_share
        self.by_hour = False
        """Set where the counts have no records behind them."""
        self.counts = [row for row in counts if self._is_evidence(row)]
        self.unstaked = _calls(row for row in counts if row.baseline != NOT_RUN) - _calls(
            self.counts
        )
        """Records that are left out, as they were made without the stake that is now in force."""
        tallies = tallies_of(self.counts, self.scoring, filter(self._is_evidence, facets))
        super().__init__(tallies.whole, tallies.segments)
        self._neithers = self._read_neithers()

    def _is_evidence(self, row: Count) -> bool:
        """A call whose legacy function was skipped is none."""
        stake = self.scoring.stake
        is_staked = not stake or row.staked == stake.fact or row.reason in SKIPS
        return is_staked and row.baseline != NOT_RUN

    def _read_neithers(self) -> Sequence[Any]:
        """Where a third answer was right, counts may not tell what that cost."""
        if not any(
            kind.worth and kind.worth.needs_label and kind.tally.startswith(Result.NEITHER)
            for kind in self.whole
        ):
            return ()
        rows = self.reader.neithers()
        for row in rows:
            for tally, n, worth in corrections(self.scoring, row):
                kind = Kind(tally, row.mode, row.reason, row.agreed, True, None, row.chance, worth)
                self.add(kind, row.segments, n)
        return rows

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


def tallies_of(
    counts: Iterable[Count], scoring: Scoring | None = None, facets: Iterable[Count] = ()
) -> Tallies:
    tallies = Tallies()
    for rows, add in ((counts, tallies.add), (facets, tallies.add_to_segments)):
        joined: defaultdict[tuple[Any, ...], int] = defaultdict(int)
        for row in rows:
            cuts = (row.tally, row.mode, row.reason, row.agreed, bool(row.changed), row.model)
            joined[row.segments, (*cuts, row.chance, scoring and scoring.of(row))] += row.n
        for (segments, kind), n in joined.items():
            add(_new(Kind, kind), segments, n)
    return tallies


def _calls(counts: Iterable[Count]) -> int:
    return sum(row.n for row in counts if row.tally == CALLS)


def read_window(db: Database, scope: Scope, *versions: str, answers: bool = False) -> list[Count]:
    """The scope's counts of these versions together. `answers` cuts them by the two answers."""
    by = (*_CUTS, *(("baseline", "effective", "detail") if answers else ()))
    return _within(read_counts, db, scope, versions, by)


def window_totals(db: Database, scope: Scope, *versions: str) -> list[Count]:
    """As `read_window`, with no more than `counts_of` needs."""
    return _within(read_counts, db, scope, versions, _TOTALS)


def totals_by_version(db: Database, scope: Scope, *versions: str) -> dict[str | None, list[Count]]:
    """The `window_totals` of each of these versions."""
    found: defaultdict[str | None, list[Count]] = defaultdict(list)
    for row in _within(read_counts, db, scope, versions, (*_TOTALS, "version")):
        found[row.version].append(row)
    return found


def window_facets(db: Database, scope: Scope, *versions: str) -> list[Count]:
    """The segments that `read_window` leaves out."""
    return _within(read_facets, db, scope, versions, _TOTALS)


def _within(
    read: Callable[..., list[Count]],
    db: Database,
    scope: Scope,
    versions: Sequence[str],
    by: Sequence[str],
) -> list[Count]:
    name, workspace = scope.scenario, scope.workspace
    during = Which(since_us=scope.since_us, until_us=scope.until_us)
    return [
        row
        for some in chunks(versions)
        for row in read(db, name, workspace=workspace, by=by, version=some, **during)
    ]


def read_history(
    db: Database, declared: Declaration, workspace: str | Collection[str] | None = None
) -> History:
    """All that a verdict depends on, which leaves out the outcomes."""
    name, own = declared.scenario, Which(version=declared.version, outcomes=False)
    counts = read_counts(db, name, workspace=workspace, by=(*_CUTS, *_OF_COST, "trial"), **own)
    facets = []
    if any(row.spread for row in counts):
        by = ["reason", "agreed", "changed", "chance", "trial"]
        if declared.policy.in_cost or any(row.staked or row.baseline == NOT_RUN for row in counts):
            by += _OF_COST
        facets = read_facets(db, name, workspace=workspace, by=by, **own)
    # Under `labelled-when`, a trial's two groups speak for all calls, as no other sample can.
    on_trial = not declared.can_draw and any(row.trial for row in counts)
    if on_trial:
        counts, facets = ([row for row in rows if row.trial] for rows in (counts, facets))
    return History(HistoryReader(db, declared, workspace, on_trial), counts, facets)


@lru_cache(maxsize=4096)
def _segment_keys(stored: str | None) -> tuple[SegmentKey, ...]:
    return tuple(json.loads(stored).items()) if stored else ()
