"""Sorts the hourly rollup's counts. The cost follows cells and hours, not records."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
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
from decision.store.read.counts import Count, Scope, read_counts
from decision.store.read.history import HistoryReader
from decision.store.tallies import CALLS, Result

_CUTS = ("mode", "reason", "agreed", "changed", "model", "chance", "segments")


@dataclass(slots=True)
class Tallies:
    """Counts of some calls, as a whole and in each segment."""

    whole: defaultdict[Kind, int] = field(default_factory=lambda: defaultdict(int))
    segments: defaultdict[SegmentKey, defaultdict[Kind, int]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(int))
    )

    def add(self, kind: Kind, segments: str | None, n: int) -> None:
        self.whole[kind] += n
        for key in _segment_keys(segments):
            self.segments[key][kind] += n


class History(Tallies):
    """The counts of a version's whole history. Their order is read when it is first needed."""

    def __init__(self, reader: HistoryReader, counts: Iterable[Count]) -> None:
        self.reader, self.scoring = reader, Scoring(reader.declared)
        self.risk = RISK * reader.declared.risk_share
        self.by_hour = False
        """Set where the counts have no records behind them."""
        self.counts: list[Count] = []
        self.unstaked = 0
        """Records that are left out, as they were made without the stake that is now in force."""
        fact = self.scoring.stake and self.scoring.stake.fact
        # A call whose legacy function was skipped is no evidence.
        for row in (row for row in counts if row.baseline != NOT_RUN):
            if not fact or row.staked == fact or row.reason in SKIPS:
                self.counts.append(row)
            elif row.tally == CALLS:
                self.unstaked += row.n
        tallies = tallies_of(self.counts, self.scoring)
        super().__init__(tallies.whole, tallies.segments)
        self._neithers = self._read_neithers()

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


def tallies_of(counts: Iterable[Count], scoring: Scoring | None = None) -> Tallies:
    joined: defaultdict[tuple[Any, ...], int] = defaultdict(int)
    for row in counts:
        cuts = (row.tally, row.mode, row.reason, row.agreed, bool(row.changed), row.model)
        joined[row.segments, *cuts, row.chance, scoring and scoring.of(row)] += row.n
    tallies = Tallies()
    for (segments, *kind), n in joined.items():
        tallies.add(Kind(*kind), segments, n)
    return tallies


def read_window(
    db: Database, scope: Scope, version: str | None = None, *, answers: bool = False
) -> list[Count]:
    """The scope's counts, of one version or all. `answers` also cuts them by the two answers."""
    return read_counts(
        db,
        scope.scenario,
        workspace=scope.workspace,
        since_us=scope.since_us,
        until_us=scope.until_us,
        version=version,
        by=("version", *_CUTS, *(("baseline", "effective", "detail") if answers else ())),
    )


def read_history(
    db: Database, declared: Declaration, workspace: str | Collection[str] | None = None
) -> History:
    """All that a verdict depends on, which leaves out the outcomes."""
    counts = read_counts(
        db,
        declared.scenario,
        workspace=workspace,
        version=declared.version,
        by=(*_CUTS, "baseline", "effective", "staked", "stake_band", "trial"),
        outcomes=False,
    )
    # Under `labelled-when`, a trial's two groups speak for all calls, as no other sample can.
    on_trial = [] if declared.can_draw else [row for row in counts if row.trial]
    return History(HistoryReader(db, declared, workspace, bool(on_trial)), on_trial or counts)


@lru_cache(maxsize=4096)
def _segment_keys(stored: str | None) -> tuple[SegmentKey, ...]:
    return tuple(json.loads(stored).items()) if stored else ()
