"""The gain and its bounds, from counts of who was right."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from decision.evidence.bounds import Seen, lower_bound, upper_bound
from decision.evidence.model import Gain, Verdict

RISK = 0.05
"""That the gain is ever under its lower bound. The upper bound takes less."""
# The parts of that risk. People's time goes into the sample, so it has the most.
_CENSUS_PART, _SAMPLE_PART, _SHARE_PART = 0.2, 0.78, 0.02
SAMPLE_RISK = RISK * _SAMPLE_PART
# Weights are rounded to steps this far apart, where there are too many to bet on each.
_MOST_WEIGHTS, _WEIGHT_STEP = 16, 1.05
_HEAVY, _LIGHT_PART = 4, 0.2

_MOST_LABELS_FORESEEN = 100_000
_MOST_RECORDS_FORESEEN = 1_000_000_000


@dataclass(frozen=True, slots=True)
class Results:
    """Labelled changes of one kind. A forecast holds fractions."""

    wins: float = 0
    ties: float = 0
    losses: float = 0

    @property
    def total(self) -> float:
        return self.wins + self.ties + self.losses

    @property
    def net(self) -> float:
        return self.wins - self.losses

    def plus(self, other: "Results", times: float = 1) -> "Results":
        return Results(
            self.wins + other.wins * times,
            self.ties + other.ties * times,
            self.losses + other.losses * times,
        )


@dataclass(frozen=True, slots=True)
class Trial:
    """All that the gain depends on. `unanswered` changes were drawn at random and skipped."""

    observations: float = 0
    changes: float = 0
    ordinary: Results = Results()
    sampled: Results = Results()
    unanswered: float = 0

    @property
    def unlabelled(self) -> float:
        return self.changes - self.ordinary.total - self.sampled.total

    @property
    def drawn(self) -> float:
        return self.sampled.total + self.unanswered

    def plus(self, other: "Trial", times: float = 1) -> "Trial":
        return Trial(
            self.observations + other.observations * times,
            self.changes + other.changes * times,
            self.ordinary.plus(other.ordinary, times),
            self.sampled.plus(other.sampled, times),
            self.unanswered + other.unanswered * times,
        )

    @property
    def share(self) -> float:
        return self.changes / self.observations if self.observations else 0.0


class Part(NamedTuple):
    """Records whose changes were drawn alike, and which each stand for `weight` calls."""

    stratum: Hashable = None
    weight: float = 1


Study = Mapping[Part, Trial]

_Bounds = tuple[float, float]
_Known = list[tuple[Results, float, float]]
"""Results, how many more are unknown, and the weight of each."""


def verdict_of(gain: Gain, margin: float) -> Verdict:
    """What the bounds alone say."""
    if gain.low > -margin:
        return Verdict.PASS
    return Verdict.FAIL if gain.high < -margin else Verdict.INSUFFICIENT


def gain_of(study: Study | Trial, risk: float = RISK) -> Gain:
    if isinstance(study, Trial):
        study = {Part(): study}
    (low, high), sample = _census_and_sample(study, risk)
    if sample:
        low, high = max(low, sample[0]), min(high, sample[1])
    return Gain(estimate=min(max(_estimate(study), low), high), low=low, high=high)


def rests_on_sample(study: Study) -> bool:
    """Whether the lower bound comes from the random labels."""
    census, sample = _census_and_sample(study, RISK)
    return sample is not None and sample[0] > census[0]


def pooled(study: Study) -> Trial:
    """Its records."""
    return _sum((trial, 1) for trial in study.values())


def weighted(study: Study) -> Trial:
    """The calls that its records stand for."""
    return _sum((trial, part.weight) for part, trial in study.items())


def share_of_changes(study: Study, risk: float) -> _Bounds:
    """Each side takes `risk`."""
    known: _Known = [
        (Results(trial.changes, 0, trial.observations - trial.changes), 0, part.weight)
        for part, trial in study.items()
    ]
    low, high = _bounds(known, risk, risk)
    return (1 + low) / 2, (1 + high) / 2


def undrawn(study: Study) -> float:
    """The changes of the parts that nothing was drawn from."""
    return sum(trial.changes for trial in study.values() if not trial.drawn)


def draws_worth(study: Study) -> float:
    """How many evenly drawn changes would tell about as much as its own."""
    spread = sum((t.changes * part.weight) ** 2 / (t.drawn or 0.1) for part, t in study.items())
    return weighted(study).changes ** 2 / spread if spread else 0


def _sum(trials: Iterable[tuple[Trial, float]]) -> Trial:
    total = Trial()
    for trial, times in trials:
        total = total.plus(trial, times)
    return total


def _census_and_sample(study: Study, risk: float) -> tuple[_Bounds, _Bounds | None]:
    """In the census a label speaks for its own record only, so it may be chosen in any way."""
    low, high = _bounds(_labels(study, unchanged=True), risk * _CENSUS_PART, risk * _CENSUS_PART)
    if not any(trial.sampled.total for trial in study.values()):
        return (low, high), None
    sample = _sample_bounds(study, risk)
    # A sample that the census contradicts was not random.
    return (low, high), sample if sample[0] <= high and low <= sample[1] else None


def _labels(study: Study, *, unchanged: bool) -> _Known:
    return [
        (
            trial.ordinary.plus(trial.sampled).plus(Results(ties=ties), unchanged),
            trial.unlabelled,
            part.weight,
        )
        for part, trial in study.items()
        for ties in [trial.observations - trial.changes]
    ]


def _sample_bounds(study: Study, risk: float) -> _Bounds:
    """The share of calls changed, times what the random labels say of a change."""
    covered = {part: trial for part, trial in study.items() if trial.drawn > 0 < trial.changes}
    bare = {part: trial for part, trial in study.items() if trial.drawn <= 0 < trial.changes}
    drawn = [(t.sampled, t.unanswered, p.weight * t.changes / t.drawn) for p, t in covered.items()]
    means = _bounds(drawn, risk * _SAMPLE_PART, risk * _CENSUS_PART)
    calls, rest = weighted(covered), weighted(bare).changes
    # A part that nothing was drawn from has only its own labels to speak for it.
    others = _bounds(_labels(bare, unchanged=False), risk * _SHARE_PART, risk * _SHARE_PART)
    nets = [
        net + rest * other
        for mean, other in zip(means, others, strict=True)
        # A caller may have drawn from all changes, or from those with no label: cover both.
        for net in (
            calls.changes * mean,
            calls.ordinary.net + (calls.changes - calls.ordinary.total) * mean,
        )
    ]
    shares = share_of_changes(study, risk * _SHARE_PART)
    gains = [share * net / (calls.changes + rest) for share in shares for net in nets]
    return min(gains), max(gains)


def _bounds(known: _Known, low_risk: float, high_risk: float) -> _Bounds:
    """They hold whatever the unknown results are.

    A few heavy records would keep every bet small, so they are also tried as unknown light ones.
    """
    usual = max(known, key=lambda one: one[0].total + one[1])[2] if known else 1
    if all(weight <= _HEAVY * usual for _, _, weight in known):
        return _weighted_bounds(known, low_risk, high_risk)
    light = [
        (results, missing, weight)
        if weight <= _HEAVY * usual
        else (Results(), (results.total + missing) * weight / usual, usual)
        for results, missing, weight in known
    ]
    lows, highs = zip(
        *(
            _weighted_bounds(some, low_risk * part, high_risk * part)
            for some, part in ((known, 1 - _LIGHT_PART), (light, _LIGHT_PART))
        ),
        strict=True,
    )
    return (max(lows), min(highs)) if max(lows) <= min(highs) else (lows[0], highs[0])


def _weighted_bounds(known: _Known, low_risk: float, high_risk: float) -> _Bounds:
    many = len({weight for _, _, weight in known}) > _MOST_WEIGHTS
    scores: defaultdict[tuple[int, float], float] = defaultdict(float)
    unknown: defaultdict[float, float] = defaultdict(float)
    for results, missing, weight in known:
        if many:
            weight = _WEIGHT_STEP ** round(math.log(weight, _WEIGHT_STEP))
        for score, n in ((1, results.wins), (0, results.ties), (-1, results.losses)):
            scores[score, weight] += n
        unknown[weight] += missing
    seen = [Seen(score, max(n, 0), weight) for (score, weight), n in scores.items()]
    worst, best = ([Seen(score, max(n, 0), w) for w, n in unknown.items()] for score in (-1, 1))
    return lower_bound(seen + worst, low_risk), upper_bound(seen + best, high_risk)


def _estimate(study: Study) -> float:
    total = 0.0
    for part, calls in study.items():
        net = known = calls.ordinary.net + calls.sampled.net
        if calls.sampled.total:
            foreseen = calls.changes * calls.sampled.net / calls.sampled.total
            net = min(max(foreseen, known - calls.unlabelled), known + calls.unlabelled)
        total += net * part.weight
    return total / (weighted(study).observations or 1)


def labels_needed(trial: Trial, margin: float, expected: Results) -> int | None:
    """About how many more random labels would pass, if they came out like `expected`.

    `None` if no number would. Traffic is taken to go on where the changes so far are too few.
    """

    def after(labels: int) -> Trial:
        lacking = max(0.0, labels + trial.unanswered - trial.unlabelled)
        return replace(
            trial,
            observations=trial.observations + lacking / trial.share,
            changes=trial.changes + lacking,
            sampled=trial.sampled.plus(expected, labels / expected.total),
        )

    return _least_that_passes(after, margin, _MOST_LABELS_FORESEEN)


def records_needed(trial: Trial, margin: float) -> int | None:
    """About how many more records would pass, if they were changed and labelled as those so far."""

    def after(records: int) -> Trial:
        return trial.plus(trial, records / trial.observations)

    return _least_that_passes(after, margin, _MOST_RECORDS_FORESEEN)


def _least_that_passes(after: Callable[[int], Trial], margin: float, most: int) -> int | None:
    """To within a tenth, and in two digits."""
    if gain_of(after(most)).low <= -margin:
        return None
    too_few, enough = 0, most
    while enough > max(too_few * 1.1, too_few + 1):
        middle = max(too_few + 1, int((max(too_few, 1) * enough) ** 0.5))
        if gain_of(after(middle)).low > -margin:
            enough = middle
        else:
            too_few = middle
    return int(float(f"{enough:.2g}"))
