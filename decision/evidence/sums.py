"""Turns the rollup's tallies into a report's counts and a verdict's evidence."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from operator import add
from typing import Any, NamedTuple

from decision.core.vocabulary import FAULTS, SKIPS, Mode, Outcome, Reason
from decision.evidence.gain import PLAIN, Part, Results, Span, Study, Trial
from decision.evidence.judging import Judged, added
from decision.evidence.worth import Scoring, Worth
from decision.store.tallies import (
    CALLS,
    RETRIED,
    SCORES,
    SHORTFALLS,
    WHOLE_BAND,
    LabelTally,
    Result,
    judge_tallies,
    judge_tally,
    label_tally,
    shortfall_of,
    standing_tallies,
)

LOST = (FAULTS | SKIPS | {Reason.BUDGET_DENIED}) - {Reason.SAMPLED_OUT, Reason.LEGACY_RAISED}
"""Calls that the new logic should have answered and did not. They are no random sample."""

_NO_LABELS = [0] * 7


class Kind(NamedTuple):
    """All that decides which figures a tally goes into."""

    tally: str
    mode: str | None
    reason: str | None
    agreed: bool | None
    changed: bool
    model: str | None
    chance: float | None = None
    worth: Worth | None = None


Sums = Mapping[Kind, int]

SegmentKey = tuple[str, str]
"""A fact's name and one of its values."""


def counts_of(sums: Sums) -> dict[str, Any]:
    """The fields of `Counts`. Each record counts, a retry too."""
    calls: Counter[str | None] = Counter()
    outcomes: Counter[str] = Counter()
    results: Counter[Result] = Counter()
    compared = agreed = changed = served = retried = 0
    for kind, n in sums.items():
        if kind.tally == CALLS:
            calls[kind.reason] += n
            compared += n * (kind.agreed is not None)
            agreed += n * bool(kind.agreed)
            changed += n * kind.changed
            served += n * (kind.changed and kind.mode == Mode.ACTIVE)
        elif kind.tally == RETRIED:
            retried += n
        elif label := label_tally(kind.tally):
            results[label.result] += n
        elif kind.tally.isupper():  # Any other is a tally of a later release.
            outcomes[kind.tally] += n
    ranked = _ranked(calls)
    reasons = {reason: n for reason, n in ranked if reason not in SKIPS}
    eligible, recorded = calls.total(), sum(reasons.values())
    outcomes[Outcome.PENDING.value] = recorded - outcomes.total()
    return {
        "eligible": eligible,
        "recorded": recorded,
        "skipped": {reason: n for reason, n in ranked if reason in SKIPS},
        "reasons": reasons,
        "outcomes": dict(_ranked(+outcomes)),
        "lost": sum(n for reason, n in calls.items() if reason in LOST),
        "compared": compared,
        "agreed": agreed,
        "changed": changed,
        "served_changes": served,
        "retried": retried,
        "labelled": results.total() - results[Result.SKIPPED],
        "wins": results[Result.WIN],
        "losses": results[Result.LOSS],
        "agreement": agreed / compared if compared else None,
        "coverage": compared / eligible if eligible else None,
    }


def _ranked(counts: Mapping[Any, int]) -> list[tuple[Any, int]]:
    """The most frequent first, and else by name, in whatever order they were read."""
    return sorted(((name, n) for name, n in counts.items() if n), key=lambda one: (-one[1], one[0]))


class TrialBuilder:
    """Adds up the tallies of recorded calls, with each retried record left out."""

    __slots__ = ("_judged", "_labels", "_scores", "changes", "observations")

    def __init__(self) -> None:
        self.observations = self.changes = 0
        # Wins, ties and losses: the ordinary ones, then the drawn. Last, unanswered draws.
        self._labels = _NO_LABELS.copy()
        # By whether they were drawn, and their score. Only labels that have a worth are here.
        self._scores: dict[tuple[bool, float], float] = {}
        self._judged: Judged | None = None

    def add(self, tally: str, changed: bool, n: int, worth: Worth | None = None) -> None:
        if tally in (CALLS, RETRIED):
            n = n if tally == CALLS else -n
            self.observations += n
            self.changes += n * changed
        elif changed and (label := label_tally(tally)) and not label.retried:
            score = SCORES.get(label.result)
            self._labels[-1 if score is None else 3 * label.sampled + 1 - score] += n
            if worth and score is not None:
                self._score(label.sampled, worth.of(label.result), n)
        elif said := judge_tally(tally):
            self._judged = added(self._judged, {said: n})
        elif worth and (label := SHORTFALLS.get(tally)):
            # A stake within its band counts as part of a label at each edge. That has the same
            # mean, and can only widen the bounds.
            self._score(label.sampled, worth.of(label.result), -n / WHOLE_BAND)
            self._score(label.sampled, worth.of(label.result) * worth.bottom, n / WHOLE_BAND)

    def merge(self, other: "TrialBuilder") -> None:
        self.observations += other.observations
        self.changes += other.changes
        if other._labels != _NO_LABELS:
            self._labels = list(map(add, self._labels, other._labels))
        if other._scores:
            for (sampled, score), part in other._scores.items():
                self._score(sampled, score, part)
        if other._judged:
            self._judged = added(self._judged, other._judged)

    def _score(self, sampled: bool, score: float, n: float) -> None:
        self._scores[sampled, score] = self._scores.get((sampled, score), 0) + n

    @property
    def labelled(self) -> int:
        return sum(self._labels[:6])

    @property
    def drawn(self) -> int:
        return sum(self._labels[3:])

    def trial(self) -> Trial:
        n = self._labels
        scores: tuple[dict[float, float], ...] = ({}, {})
        for (drawn, score), part in self._scores.items():
            scores[drawn][score] = part
        ordinary = Results(n[0], n[1], n[2], scores[False] or None)
        sampled = Results(n[3], n[4], n[5], scores[True] or None)
        return Trial(self.observations, self.changes, ordinary, sampled, n[6], self._judged)


def add_label(builder: TrialBuilder, scoring: Scoring, change: Any, times: int = 1) -> None:
    """Adds one record's label or draw, as the rollup would with `corrections`."""
    truth = change.label if change.result == Result.NEITHER else None
    worth = scoring.worth(change.baseline, change.effective, change.stake_band, truth)
    for tally, n in _tallies(change):
        builder.add(tally, True, n * times, worth)
    for tally in judge_tallies(change.model_result, change.result, change.sampled, False)[1:]:
        builder.add(tally, True, times)


def corrections(scoring: Scoring, change: Any) -> Iterator[tuple[str, int, Worth | None]]:
    """Moves a record at which neither side was right from its least score to its real one."""
    cell = (change.baseline, change.effective, change.stake_band)
    least, real = scoring.worth(*cell), scoring.worth(*cell, change.label)
    for tally, n in _tallies(change) if real != least else ():
        yield tally, -n, least
        yield tally, n, real


def _tallies(change: Any) -> list[tuple[str, int]]:
    [tally] = standing_tallies(change.result, change.sampled, False)
    return [
        (tally, 1),
        *shortfall_of(change.result, change.sampled, change.stake, change.stake_band),
    ]


def span_of(worth: Worth | None) -> Span:
    return worth.span if worth else PLAIN


def study_of(sums: Sums) -> Study:
    """Weighted by each record's chance of being kept, with the sample taken to be even in time."""
    parts: defaultdict[tuple[float | None, Span], TrialBuilder] = defaultdict(TrialBuilder)
    for kind, n in sums.items():
        if kind.reason not in SKIPS:
            parts[kind.chance, span_of(kind.worth)].add(kind.tally, kind.changed, n, kind.worth)
    return {Part(None, 1 / (chance or 1), span): b.trial() for (chance, span), b in parts.items()}


def trial_of(sums: Sums) -> Trial:
    """Its records and labels, counted with no regard to costs."""
    builder = TrialBuilder()
    for kind, n in sums.items():
        if kind.reason not in SKIPS:
            builder.add(kind.tally, kind.changed, n)
    return builder.trial()


def both_right(sums: Sums, *, sampled: bool) -> int:
    """Of the ties among the changes."""
    tally = LabelTally(Result.BOTH, sampled, retried=False).name
    return sum(n for kind, n in sums.items() if kind.tally == tally and kind.changed)


def models_of(sums: Sums) -> list[str]:
    return sorted({kind.model for kind, n in sums.items() if kind.model and n})
