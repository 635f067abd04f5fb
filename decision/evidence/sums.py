"""Turns the rollup's tallies into a report's counts and a verdict's evidence."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from decision.core.vocabulary import FAULTS, SKIPS, Mode, Outcome, Reason
from decision.evidence.gain import Results, Trial
from decision.store.tallies import CALLS, RETRIED, Result, label_tally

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

    def __init__(self) -> None:
        self._observations = self._changes = 0
        self._labels: Counter[tuple[bool, Result]] = Counter()

    def add(self, tally: str, changed: bool, n: int) -> None:
        if tally in (CALLS, RETRIED):
            n = n if tally == CALLS else -n
            self._observations += n
            self._changes += n * changed
        elif changed and (label := label_tally(tally)) and not label.retried:
            self._labels[label.sampled, label.result] += n

    def trial(self) -> Trial:
        n = self._labels
        ordinary, sampled = (
            Results(
                wins=n[drawn, Result.WIN],
                ties=n[drawn, Result.BOTH] + n[drawn, Result.NEITHER],
                losses=n[drawn, Result.LOSS],
            )
            for drawn in (False, True)
        )
        return Trial(self._observations, self._changes, ordinary, sampled, n[True, Result.SKIPPED])


def trial_of(sums: Sums) -> Trial:
    builder = TrialBuilder()
    for kind, n in sums.items():
        if kind.reason not in SKIPS:
            builder.add(kind.tally, kind.changed, n)
    return builder.trial()


def models_of(sums: Sums) -> list[str]:
    return sorted({kind.model for kind, n in sums.items() if kind.model and n})
