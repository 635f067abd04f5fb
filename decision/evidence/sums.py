"""Turns the rollup's tallies into a report's counts and a verdict's evidence."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from decision.core.vocabulary import FAULTS, SKIPS, Mode, Outcome, Reason
from decision.evidence.gain import Part, Results, Study, Trial, pooled
from decision.store.tallies import CALLS, RETRIED, SCORES, LabelTally, Result, label_tally

LOST = (FAULTS | SKIPS | {Reason.BUDGET_DENIED}) - {Reason.SAMPLED_OUT, Reason.LEGACY_RAISED}
"""Calls that the new logic should have answered and did not. They are no random sample."""


class Kind(NamedTuple):
    """All that decides which figures a tally goes into."""

    tally: str
    mode: str | None
    reason: str | None
    agreed: bool | None
    changed: bool
    model: str | None
    chance: float | None = None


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
    reasons = {reason: n for reason, n in calls.most_common() if n and reason not in SKIPS}
    eligible, recorded = calls.total(), sum(reasons.values())
    outcomes[Outcome.PENDING.value] = recorded - outcomes.total()
    return {
        "eligible": eligible,
        "recorded": recorded,
        "skipped": {reason: n for reason, n in calls.most_common() if n and reason in SKIPS},
        "reasons": reasons,
        "outcomes": dict((+outcomes).most_common()),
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


class TrialBuilder:
    """Adds up the tallies of recorded calls, with each retried record left out."""

    __slots__ = ("_labels", "changes", "observations")

    def __init__(self) -> None:
        self.observations = self.changes = 0
        # Wins, ties and losses: the ordinary ones, then the drawn. Last, unanswered draws.
        self._labels = [0] * 7

    def add(self, tally: str, changed: bool, n: int) -> None:
        if tally in (CALLS, RETRIED):
            n = n if tally == CALLS else -n
            self.observations += n
            self.changes += n * changed
        elif changed and (label := label_tally(tally)) and not label.retried:
            score = SCORES.get(label.result)
            self._labels[-1 if score is None else 3 * label.sampled + 1 - score] += n

    def merge(self, other: "TrialBuilder", times: int = 1) -> None:
        self.observations += other.observations * times
        self.changes += other.changes * times
        for place, n in enumerate(other._labels):
            self._labels[place] += n * times

    @property
    def labelled(self) -> int:
        return sum(self._labels[:6])

    @property
    def drawn(self) -> int:
        return sum(self._labels[3:])

    @property
    def net(self) -> int:
        n = self._labels
        return n[0] - n[2] + n[3] - n[5]

    def trial(self) -> Trial:
        n = self._labels
        return Trial(self.observations, self.changes, Results(*n[:3]), Results(*n[3:6]), n[6])


def study_of(sums: Sums) -> Study:
    """Weighted by each record's chance of being kept, with the sample taken to be even in time."""
    parts: defaultdict[float | None, TrialBuilder] = defaultdict(TrialBuilder)
    for kind, n in sums.items():
        if kind.reason not in SKIPS:
            parts[kind.chance].add(kind.tally, kind.changed, n)
    return {Part(weight=1 / (chance or 1)): one.trial() for chance, one in parts.items()}


def trial_of(sums: Sums) -> Trial:
    return pooled(study_of(sums))


def both_right(sums: Sums, *, sampled: bool) -> int:
    """Of the ties among the changes."""
    tally = LabelTally(Result.BOTH, sampled, retried=False).name
    return sum(n for kind, n in sums.items() if kind.tally == tally and kind.changed)


def models_of(sums: Sums) -> list[str]:
    return sorted({kind.model for kind, n in sums.items() if kind.model and n})
