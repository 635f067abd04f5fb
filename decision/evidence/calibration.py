"""What each confidence threshold would have done, and which one keeps a promised accuracy."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from decision.core.record import Declaration
from decision.core.stakes import class_of, top_of
from decision.evidence.bounds import clearly_above, share_bounds
from decision.evidence.gain import RISK
from decision.evidence.model import Band, Calibration, ThresholdFigures
from decision.evidence.sums import Sums
from decision.evidence.worth import Scoring
from decision.store.tallies import CALLS, RETRIED, Result, label_tally

# Fixed in advance, so that the risk of choosing among them can be shared out.
THRESHOLDS = (*(step / 20 for step in range(20)), 0.96, 0.97, 0.98, 0.99, 0.995, 0.999, 1.0)

_NEARLY_ALL = 0.99
_ENOUGH_SAMPLED = 30
_LOPSIDED_RISK = 0.001

_ByClass = dict[float, float]
"""Sums by the class of the stake, since the review queue draws the large ones more often."""


class Basis(NamedTuple):
    """Which labels to go by."""

    name: Literal["all", "sampled", "ordinary"]
    representative: bool
    missing: int
    """Proposals that belong with those labels and have none."""

    @property
    def sampled(self) -> bool | None:
        return None if self.name == "all" else self.name == "sampled"


def basis_of(sums: Sums) -> Basis:
    proposals: Counter[bool] = Counter()
    sampled: Counter[bool] = Counter()
    ordinary = unanswered = 0
    for kind, n in sums.items():
        if kind.agreed is None:
            continue
        if kind.tally in (CALLS, RETRIED):
            proposals[kind.changed] += n if kind.tally == CALLS else -n
        elif (label := label_tally(kind.tally)) and not label.retried:
            if label.result is Result.SKIPPED:
                unanswered += n
            elif label.sampled:
                sampled[kind.changed] += n
            else:
                ordinary += n
    total, drawn = proposals.total(), sampled.total()
    if total and ordinary + drawn >= _NEARLY_ALL * total:
        return Basis("all", True, total - ordinary - drawn)
    if not drawn or drawn < min(ordinary, _ENOUGH_SAMPLED):
        return Basis("ordinary", False, 0)
    # The review queue draws changes only, and those say nothing of the other proposals.
    low, high = share_bounds(sampled[True], drawn, _LOPSIDED_RISK)
    even = low <= proposals[True] / total <= high and (sampled[False] > 0 or not proposals[False])
    return Basis("sampled", even, unanswered)


@dataclass(slots=True)
class _Step:
    """Proposals whose confidence is from one threshold up to the next."""

    seen: int = 0
    labelled: int = 0
    right: int = 0
    confidence: float = 0
    stakes: _ByClass = field(default_factory=lambda: defaultdict(float))
    """Of the changes that were seen. With no stake in the policy, each has one of 1."""
    labelled_stakes: _ByClass = field(default_factory=lambda: defaultdict(float))
    saved: _ByClass = field(default_factory=lambda: defaultdict(float))


class Curve:
    """One version's proposals by confidence: some of the latest, and the labelled ones."""

    def __init__(
        self, declared: Declaration, latest: Sequence[Any], labelled: Iterable[Any], basis: Basis
    ) -> None:
        scoring = Scoring(declared)
        self._in_cost, saved = scoring.in_cost, lru_cache(maxsize=65_536)(scoring.saved)
        self._in_force = declared.policy.confidence_threshold
        self._sample, self._basis = len(latest), basis
        self._steps = {threshold: _Step() for threshold in sorted({*THRESHOLDS, self._in_force})}
        starts, steps = list(self._steps), list(self._steps.values())
        differ = lru_cache(maxsize=65_536)(scoring.differ)

        def staked(stake: float | None) -> tuple[float, float]:
            if scoring.stake is None or stake is None:
                return 0, float(scoring.stake is None)
            return class_of(top_of(stake, scoring.stake.max)), min(stake, scoring.stake.max)

        self._decisions = 0.0
        for _, confidence, baseline, proposed, stake in latest:
            self._decisions += scoring.stake is None or stake is not None
            if proposed is not None:
                step = steps[bisect_right(starts, confidence) - 1]
                step.seen += 1
                if differ(baseline, proposed):
                    kind, size = staked(stake)
                    step.stakes[kind] += size
        for confidence, baseline, proposed, truth, stake in labelled:
            step = steps[bisect_right(starts, confidence) - 1]
            step.labelled += 1
            step.confidence += confidence
            step.right += not differ(proposed, truth)
            if differ(baseline, proposed):
                kind, size = staked(stake)
                step.labelled_stakes[kind] += size
                step.saved[kind] += saved(baseline, proposed, truth, stake) * (size > 0)

    def calibration(self) -> Calibration:
        bands = self._bands()
        labelled = sum(band.labelled for band in bands)
        gaps = sum(band.labelled * abs(band.accuracy - band.confidence) for band in bands)
        return Calibration(
            threshold=self._in_force,
            sample=self._sample,
            labelled=labelled,
            basis=self._basis.name,
            representative=self._basis.representative,
            error=gaps / labelled if labelled else None,
            bands=bands,
            thresholds=[self.figures(threshold) for threshold in self._steps],
            in_cost=self._in_cost,
        )

    def figures(self, threshold: float) -> ThresholdFigures:
        taken = self._between(threshold)
        labelled = sum(step.labelled for step in taken)
        # Under the threshold in force nothing is changed, so the review queue labels none of it.
        parts = [
            _net(self._between(threshold, self._in_force)),
            _net(self._between(max(threshold, self._in_force))),
        ]
        known = [part for part in parts if part is not None]
        return ThresholdFigures(
            threshold=threshold,
            coverage=sum(step.seen for step in taken) / max(self._sample, 1),
            labelled=labelled,
            accuracy=sum(step.right for step in taken) / labelled if labelled else None,
            gain=sum(known) / self._decisions if self._decisions and known == parts else None,
        )

    def lowest_that_keeps(self, accuracy: float) -> float | None:
        """The lowest threshold whose proposals are right that often, with 95% confidence.

        A proposal that should have a label and has none counts as wrong at every threshold.
        """
        keeping = {}
        for threshold in THRESHOLDS:
            taken = self._between(threshold)
            right, labelled = sum(s.right for s in taken), sum(s.labelled for s in taken)
            total = labelled + self._basis.missing
            if clearly_above(right, total, accuracy, RISK / len(THRESHOLDS)):
                # Of thresholds that take the same proposals, the highest assumes the least.
                keeping[labelled] = threshold
        return keeping[max(keeping)] if keeping else None

    def _between(self, low: float, high: float = 2) -> list[_Step]:
        return [step for start, step in self._steps.items() if low <= start < high]

    def _bands(self) -> list[Band]:
        tenths = defaultdict(list)
        for start, step in self._steps.items():
            if step.labelled:
                tenths[min(int(start * 10), 9)].append(step)
        bands = []
        for tenth, steps in tenths.items():
            labelled = sum(step.labelled for step in steps)
            band = Band(
                low=tenth / 10,
                high=(tenth + 1) / 10,
                labelled=labelled,
                confidence=sum(step.confidence for step in steps) / labelled,
                accuracy=sum(step.right for step in steps) / labelled,
            )
            bands.append(band)
        return bands


def _net(steps: list[_Step]) -> float | None:
    """What the latest records gain, if they go as the labelled ones did."""
    sums: defaultdict[float, list[float]] = defaultdict(lambda: [0, 0, 0])
    for step in steps:
        for place, own in enumerate((step.stakes, step.labelled_stakes, step.saved)):
            for kind, n in own.items():
                sums[kind][place] += n
    seen, labelled, saved = (sum(one[place] for one in sums.values()) for place in range(3))
    if not labelled:
        return None if seen else 0.0
    return sum(n * (net / known if known else saved / labelled) for n, known, net in sums.values())
