"""The gain and its bounds, from counts of what the labelled changes scored."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from decision.evidence.bounds import Seen, lower_bound
from decision.evidence.judging import JUDGE_PART, Judged, Sample, added, steadied_low
from decision.evidence.model import Gain, Verdict

RISK = 0.05
"""That the gain is ever under its lower bound. The upper bound takes less."""
# The parts of that risk. People's time goes into the sample, so it has the most.
_CENSUS_PART, _SAMPLE_PART, _SHARE_PART = 0.2, 0.78, 0.02
SAMPLE_RISK = RISK * _SAMPLE_PART
# Weights are rounded to steps this far apart, where there are too many to bet on each.
_MOST_WEIGHTS, _WEIGHT_STEP = 16, 1.05
_HEAVY, _LIGHT_PART = 4, 0.2


class Span(NamedTuple):
    """One kind of change scores from `-worst` to `best`, and no call at all beyond `limit`."""

    worst: float = 1
    best: float = 1
    limit: float = 1
    group: tuple[float | None, int] | None = None
    """The class of its stake and the tier of its cost. Each group is a stratum of the sample."""
    in_cost: bool = False

    @property
    def size(self) -> float:
        return max(self.worst, self.best)

    def against(self, sign: int) -> float:
        """The most that it can take from a claim that the gain has this sign."""
        return self.worst if sign > 0 else self.best


PLAIN = Span()


@dataclass(frozen=True, slots=True)
class Results:
    """Labelled changes of one kind. A forecast holds fractions."""

    wins: float = 0
    ties: float = 0
    losses: float = 0
    scores: Mapping[float, float] | None = None
    """How many had each score. Without it, a win scores +1, a tie 0 and a loss -1."""

    @property
    def total(self) -> float:
        return self.wins + self.ties + self.losses

    @property
    def net(self) -> float:
        if self.scores is None:
            return self.wins - self.losses
        return sum(score * n for score, n in self.scores.items())

    def by_score(self) -> Iterable[tuple[float, float]]:
        if self.scores is None:
            return (1, self.wins), (0, self.ties), (-1, self.losses)
        return self.scores.items()

    def worth(self, span: Span) -> "Results":
        """With each win at its best, and each loss at its worst."""
        scores: defaultdict[float, float] = defaultdict(float)
        for score, n in ((span.best, self.wins), (0, self.ties), (-span.worst, self.losses)):
            scores[score] += n
        return self if span == PLAIN else Results(self.wins, self.ties, self.losses, scores)

    def plus(self, other: "Results", times: float = 1) -> "Results":
        scores = None
        if self.scores is not None or other.scores is not None:
            scores = {score: n for score, n in self.by_score() if n}
            for score, n in other.by_score():
                scores[score] = scores.get(score, 0) + n * times
        return Results(
            self.wins + other.wins * times,
            self.ties + other.ties * times,
            self.losses + other.losses * times,
            scores,
        )


@dataclass(frozen=True, slots=True)
class Trial:
    """All that the gain depends on. `unanswered` changes were drawn at random and skipped."""

    observations: float = 0
    changes: float = 0
    ordinary: Results = Results()
    sampled: Results = Results()
    unanswered: float = 0
    judged: Judged | None = None
    """What a judge said of the changes, where there is one."""

    @property
    def unlabelled(self) -> float:
        return self.changes - self.ordinary.total - self.sampled.total

    @property
    def labels(self) -> Results:
        return self.ordinary.plus(self.sampled)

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
            added(self.judged, other.judged, times) if other.judged else self.judged,
        )

    @property
    def share(self) -> float:
        return self.changes / self.observations if self.observations else 0.0


class Part(NamedTuple):
    """Records whose changes were drawn alike, and which each stand for `weight` calls."""

    stratum: Hashable = None
    weight: float = 1
    span: Span = PLAIN


Study = Mapping[Part, Trial]

_Bounds = tuple[float, float]


class _Known(NamedTuple):
    """Results, and how many more are unknown. Scores are bet on as parts of `unit`."""

    results: Results
    missing: float
    weight: float
    span: Span = PLAIN
    unit: float = 1

    def seen(self, sign: int) -> list[Seen]:
        """Scores times `sign`, with the unknown ones at their worst."""
        unit, weight = self.unit, self.weight * self.unit
        seen = [Seen(sign * s / unit, n, weight) for s, n in self.results.by_score() if n]
        return [*seen, Seen(-self.span.against(sign) / unit, max(self.missing, 0), weight)]


def verdict_of(gain: Gain, margin: float) -> Verdict:
    """What the bounds alone say."""
    if gain.low > -margin:
        return Verdict.PASS
    return Verdict.FAIL if gain.high < -margin else Verdict.INSUFFICIENT


def may_fail(trial: Trial, risk: float) -> bool:
    """Whether it has enough setbacks for an upper bound under 0, whatever their costs and weights.

    A bet against a gain of 0 wins only on a loss or a costly tie, and less than doubles each time.
    """
    labels = trial.labels
    return labels.losses + labels.ties >= -math.log2(risk * max(_CENSUS_PART, _SHARE_PART))


def as_study(study: Study | Trial) -> Study:
    return {Part(): study} if isinstance(study, Trial) else study


def gain_of(study: Study | Trial, risk: float = RISK) -> Gain:
    study = as_study(study)
    (low, high), sample = _census_and_sample(study, risk)
    if sample:
        low, high = max(low, sample[0]), min(high, sample[1])
    estimate, in_cost = min(max(estimate_of(study), low), high), any(p.span.in_cost for p in study)
    return Gain(estimate=estimate, low=low, high=high, in_cost=in_cost)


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


def by_accuracy(study: Study) -> Study:
    """The same labels in the same strata, with every mistake at a cost of 1."""

    def plain(results: Results) -> Results:
        return Results(results.wins, results.ties, results.losses)

    return _merged(
        (
            Part(part.stratum, part.weight, Span(group=part.span.group)),
            replace(t, ordinary=plain(t.ordinary), sampled=plain(t.sampled)),
        )
        for part, t in study.items()
    )


def by_span(study: Study) -> Study:
    """Its records, with the sample taken to be even over times and workspaces."""
    return _merged((Part(span=part.span), trial) for part, trial in study.items())


def joined(studies: Iterable[Study]) -> Study:
    return _merged(part for study in studies for part in study.items())


def strata_of(study: Study) -> list[dict[Part, Trial]]:
    """The parts that have changes, with those together that were drawn from as one."""
    strata: defaultdict[Hashable, dict[Part, Trial]] = defaultdict(dict)
    for part, trial in study.items():
        if trial.changes > 0:
            strata[part.stratum, part.weight, part.span.group][part] = trial
    return [*strata.values()]


def changes_per_draw(stratum: Study) -> float:
    """0 if nothing was drawn from it."""
    drawn = sum(trial.drawn for trial in stratum.values())
    return sum(trial.changes for trial in stratum.values()) / drawn if drawn > 0 else 0


def limit_of(study: Study) -> float:
    return max((part.span.limit for part in study), default=1)


def at_stake(study: Study) -> float:
    """The sizes of the changes that it stands for, summed."""
    return sum(trial.changes * part.weight * part.span.size for part, trial in study.items())


def at_stake_per_call(study: Study, risk: float) -> _Bounds:
    """With no costs it is the share of changes. Each side takes `risk`."""
    limit, known = limit_of(study), []
    for part, trial in study.items():
        unchanged = trial.observations - trial.changes
        scores = {2 * part.span.size / limit - 1: trial.changes, -1: unchanged}
        calls = Results(trial.changes, 0, unchanged, scores)
        known.append(_Known(calls, 0, part.weight))
    low, high = _bounds(known, risk, risk)
    return (1 + low) / 2 * limit, (1 + high) / 2 * limit


def lean(
    study: Study, sign: int, risk: float, *, drawn: bool, unlabelled: bool = False
) -> tuple[float | None, float]:
    """The mean of `sign` times the labelled changes' scores, and a lower bound on it.

    `unlabelled` adds those, at their worst. It is a rough figure, which no PASS rests on.
    """
    known: list[_Known] = []
    for stratum in strata_of(by_span(study)):
        times = 1.0
        if drawn and (answered := sum(trial.sampled.total for trial in stratum.values())):
            times = sum(trial.changes for trial in stratum.values()) / answered
        for part, t in stratum.items():
            labels, missing = t.sampled if drawn else t.labels, t.unlabelled * unlabelled
            known.append(_Known(labels, missing, times, part.span, part.span.size))
    seen = [one for each in known for one in each.seen(sign)]
    if not (changes := sum((one.results.total + one.missing) * one.weight for one in known)):
        return None, -limit_of(study)
    size = sum(one.n * one.weight for one in seen) / changes
    mean = sum(one.n * one.weight * one.score for one in seen) / changes
    return mean, lower_bound(seen, risk) * size


def sample_of(span: Span, trial: Trial, weight: float = 1) -> Sample:
    """Its draws and what the judge said, with scores as parts of the span's size."""
    drawn, size = trial.sampled, span.size
    seen = _Known(drawn, trial.unanswered, weight, span, size).seen(1)
    results = {1: drawn.wins, 0: drawn.ties, -1: drawn.losses, None: trial.unanswered}
    return Sample(seen, results, trial.judged or {}, span.best / size, -span.worst / size)


def judged_low(study: Study, risk: float, unseen: float = 0, crowding: float = 0) -> float | None:
    """With the judge's help, a bound on the part that is saved of what is at stake in the draws.

    `None` if it has answered none of the changes that they speak for.
    """
    if not any(trial.judged for trial in study.values()):
        return None
    samples = [
        sample_of(part.span, trial, part.weight * times)
        for stratum in strata_of(study)
        if (times := changes_per_draw(stratum))
        for part, trial in stratum.items()
    ]
    is_judged = any(any(one.judged.values()) for one in samples)
    return steadied_low(samples, risk, unseen, crowding) if is_judged else None


def undrawn(study: Study) -> float:
    """The changes of the strata that nothing was drawn from."""
    return sum(pooled(one).changes for one in strata_of(study) if not changes_per_draw(one))


def draws_worth(study: Study) -> float:
    """How many evenly drawn changes would tell about as much as its own."""
    spread = sum(at_stake(one) ** 2 / (pooled(one).drawn or 0.1) for one in strata_of(study))
    return at_stake(study) ** 2 / spread if spread else 0


def _sum(trials: Iterable[tuple[Trial, float]]) -> Trial:
    total = None
    for trial, times in trials:
        total = trial if total is None and times == 1 else (total or Trial()).plus(trial, times)
    return total or Trial()


def _merged(parts: Iterable[tuple[Part, Trial]]) -> Study:
    merged: dict[Part, Trial] = {}
    for part, trial in parts:
        merged[part] = merged[part].plus(trial) if part in merged else trial
    return merged


def _census_and_sample(study: Study, risk: float) -> tuple[_Bounds, _Bounds | None]:
    """In the census a label speaks for its own record only, so it may be chosen in any way."""
    limit = limit_of(study)
    calls = [
        _Known(labels, trial.unlabelled, part.weight, part.span, limit)
        for part, trial in study.items()
        for labels in [trial.labels.plus(Results(ties=trial.observations - trial.changes))]
    ]
    low, high = (limit * one for one in _bounds(calls, risk * _CENSUS_PART, risk * _CENSUS_PART))
    if not any(trial.sampled.total for trial in study.values()):
        return (low, high), None
    sample = _sample_bounds(study, risk)
    # A sample that the census contradicts was not random.
    return (low, high), sample if sample[0] <= high and low <= sample[1] else None


def _sample_bounds(study: Study, risk: float) -> _Bounds:
    """What is at stake per call, times the part of it that the random labels say is saved."""
    drawn: list[_Known] = []
    bare: list[_Known] = []
    covered = rest = ordinary = ordinary_net = unsure = 0.0
    for stratum in strata_of(study):
        times = changes_per_draw(stratum)
        for (_, weight, span), t in stratum.items():
            size = weight * span.size
            if times:
                drawn.append(_Known(t.sampled, t.unanswered, weight * times, span, span.size))
                covered += t.changes * size
                ordinary += t.ordinary.total * size
                ordinary_net += t.ordinary.net * weight
            else:
                bare.append(_Known(t.labels, t.unlabelled, weight, span, span.size))
                rest += t.changes * size
                unsure += t.changes * size**2 * span.in_cost
    # Costly changes may be more frequent than so far, or be yet to come. No bet risks more than
    # it could lose by that.
    unseen = max(limit_of(study) * min(part.weight for part in study), math.sqrt(unsure))
    steadied = judged_low(study, risk * _SAMPLE_PART * JUDGE_PART, unseen)
    own_risk = risk * _SAMPLE_PART * (1 if steadied is None else 1 - JUDGE_PART)
    means = _bounds(drawn, own_risk, risk * _CENSUS_PART, unseen)
    if steadied is not None and means[0] < steadied <= means[1]:
        means = steadied, means[1]
    # A stratum that nothing was drawn from has only its own labels to speak for it.
    others = _bounds(bare, risk * _SHARE_PART, risk * _SHARE_PART)
    nets = [
        net + rest * other
        for mean, other in zip(means, others, strict=True)
        # A caller may have drawn from all changes, or from those with no label: cover both.
        for net in (covered * mean, ordinary_net + (covered - ordinary) * mean)
    ]
    shares = at_stake_per_call(study, risk * _SHARE_PART)
    gains = [share * net / (covered + rest) for share in shares for net in nets]
    return min(gains), max(gains)


def _bounds(known: list[_Known], low_risk: float, high_risk: float, unseen: float = 0) -> _Bounds:
    """They hold whatever the unknown results are, and if one of the weight `unseen` may come.

    A few heavy records would keep every bet small, so they are also tried as unknown light ones.
    """
    if not known:
        return -1, 1
    commonest = max(known, key=lambda one: one.results.total + one.missing)
    usual = max(commonest.weight * commonest.unit, unseen)
    if all(one.weight * one.unit <= _HEAVY * usual for one in known):
        return _weighted_bounds(known, low_risk, high_risk, unseen)
    light = [
        one
        if (times := one.weight * one.unit / usual) <= _HEAVY
        else _Known(Results(), (one.results.total + one.missing) * times, usual)
        for one in known
    ]
    lows, highs = zip(
        *(
            _weighted_bounds(some, low_risk * part, high_risk * part, unseen)
            for some, part in ((known, 1 - _LIGHT_PART), (light, _LIGHT_PART))
        ),
        strict=True,
    )
    return (max(lows), min(highs)) if max(lows) <= min(highs) else (lows[0], highs[0])


def _weighted_bounds(
    known: list[_Known], low_risk: float, high_risk: float, unseen: float
) -> _Bounds:
    # Not with costs, where it would tilt the balance of small wins and large losses.
    if len({one.weight for one in known}) > _MOST_WEIGHTS and all(k.span == PLAIN for k in known):
        known = [
            one._replace(weight=_WEIGHT_STEP ** round(math.log(one.weight, _WEIGHT_STEP)))
            for one in known
        ]
    low, high = (
        sign * lower_bound([Seen(0, 0, unseen), *(s for k in known for s in k.seen(sign))], risk)
        for sign, risk in ((1, low_risk), (-1, high_risk))
    )
    return low, high


def estimate_of(study: Study) -> float:
    """Far cheaper than the bounds."""
    total = 0.0
    for stratum in strata_of(study):
        known = least = most = size = drawn_size = drawn_net = 0.0
        for (_, weight, span), t in stratum.items():
            known += (t.ordinary.net + t.sampled.net) * weight
            least -= t.unlabelled * span.worst * weight
            most += t.unlabelled * span.best * weight
            size += t.changes * span.size * weight
            drawn_size += t.sampled.total * span.size
            drawn_net += t.sampled.net - (sample_of(span, t).luck() * span.size if t.judged else 0)
        foreseen = size * drawn_net / drawn_size if drawn_size else known
        total += min(max(foreseen, known + least), known + most)
    return total / (sum(t.observations * part.weight for part, t in study.items()) or 1)
