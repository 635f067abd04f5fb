"""Sorts the hourly rollup's counts. The cost follows cells and hours, not records."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from decision.core.questions import NOT_RUN
from decision.core.record import Declaration
from decision.core.rewrite import PROVIDER
from decision.evidence.course import Course
from decision.evidence.gain import gain_of, verdict_of
from decision.evidence.model import Verdict
from decision.evidence.sums import Kind, SegmentKey, study_of, trial_of
from decision.store.db.database import Database
from decision.store.read.counts import Count, Scope, read_counts
from decision.store.read.history import HistoryReader

_CUTS = (*Kind._fields[1:], "segments")


@dataclass(slots=True)
class Tallies:
    """Counts of some calls, as a whole and in each segment."""

    whole: defaultdict[Kind, int] = field(default_factory=lambda: defaultdict(int))
    segments: defaultdict[SegmentKey, defaultdict[Kind, int]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(int))
    )


class History(Tallies):
    """The counts of a version's whole history. Their order is read when it is first needed."""

    def __init__(self, reader: HistoryReader, tallies: Tallies) -> None:
        super().__init__(tallies.whole, tallies.segments)
        self.reader = reader

    @cached_property
    def course(self) -> Course:
        trial, margin = trial_of(self.whole), self.reader.declared.policy.margin
        # Where the order within an hour cannot matter, no record is read.
        finely = bool(trial.unlabelled or trial.drawn) or (
            verdict_of(gain_of(study_of(self.whole)), margin) is Verdict.INSUFFICIENT
        )
        return Course(self.reader, self.whole, finely=finely)


def tallies_of(counts: Iterable[Count]) -> Tallies:
    joined: defaultdict[tuple[str | None, Kind], int] = defaultdict(int)
    for row in counts:
        kind = Kind(
            row.tally, row.mode, row.reason, row.agreed, bool(row.changed), row.model, row.chance
        )
        joined[row.segments, kind] += row.n
    tallies = Tallies()
    for (segments, kind), n in joined.items():
        tallies.whole[kind] += n
        for key in _segment_keys(segments):
            tallies.segments[key][kind] += n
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
        by=(*_CUTS, "baseline") if declared.policy.provider == PROVIDER else _CUTS,
        outcomes=False,
    )
    # A call whose legacy function was skipped is no evidence.
    tallies = tallies_of(row for row in counts if row.baseline != NOT_RUN)
    return History(HistoryReader(db, declared, workspace), tallies)


@lru_cache(maxsize=4096)
def _segment_keys(stored: str | None) -> tuple[SegmentKey, ...]:
    return tuple(json.loads(stored).items()) if stored else ()
