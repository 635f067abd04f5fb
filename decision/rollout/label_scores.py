"""Recent changes as the change detector takes them: each with a score of at most 1."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from decision.core.record import Declaration
from decision.evidence.gain import Span
from decision.evidence.worth import Scoring
from decision.store.db.database import Database
from decision.store.read.counts import read_counts
from decision.store.tallies import CALLS, SCORES


class Scored(NamedTuple):
    scores: list[float]
    unit: float = 1
    """What a score of 1 saves."""


class LabelScores:
    """A change with no label counts as the best it can be, so complaints alone raise no alarm."""

    def __init__(self, db: Database, declared: Declaration) -> None:
        self._db, self._declared, self._scoring = db, declared, Scoring(declared)

    def of(self, changes: Sequence[Any], *, drawn: bool) -> Scored:
        if not self._scoring.in_cost or not changes:
            return Scored([SCORES.get(row.result, 1) for row in changes])
        spans = [self._scoring.span(row.baseline, row.effective, row.stake_band) for row in changes]
        times = self._weights(spans) if drawn else defaultdict(lambda: 1.0)
        # New logic may be worth its many small losses for a few large wins, which are yet to come.
        unit = max(span.best * times[span.group] for span in {*self._changes, *spans})
        unit = unit or self._scoring.limit
        scores = [
            self._saved(row, span) * times[span.group] / unit
            for row, span in zip(changes, spans, strict=True)
        ]
        return Scored(scores, unit)

    def _weights(self, drawn: list[Span]) -> dict[object, float]:
        """By group, since large stakes may have been drawn more often than their share."""
        draws, changes = Counter[object](span.group for span in drawn), Counter[object]()
        for span, n in self._changes.items():
            changes[span.group] += n
        changes |= draws
        return {
            group: n / changes.total() * len(drawn) / (draws[group] or 1)
            for group, n in changes.items()
        }

    def _saved(self, change: Any, span: Span) -> float:
        if change.label is None:
            return span.best
        # Taken at its worst, a stake that is missing would roll back what does no harm.
        stake = change.stake if change.stake_band is not None else float("inf")
        return self._scoring.saved(change.baseline, change.effective, change.label, stake)

    @cached_property
    def _changes(self) -> Counter[Span]:
        """Of the version's whole history, those that have their stake."""
        declared, scoring, found = self._declared, self._scoring, Counter[Span]()
        by = ("changed", "baseline", "effective", "stake_band")
        for row in read_counts(
            self._db,
            declared.scenario,
            workspace=None,
            version=declared.version,
            by=by,
            tallies="evidence",
        ):
            has_stake = row.stake_band is not None or not scoring.stake
            if row.changed and row.tally == CALLS and has_stake and (worth := scoring.of(row)):
                found[worth.span] += row.n
        return found
