"""The gain and its bounds, from counts of who was right."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from decision.evidence.bounds import mean_bounds, share_bounds
from decision.evidence.model import Gain

RISK = 0.05
# Three pairs of bounds share the risk, each part being for one side.
_CENSUS_PART, _SAMPLE_PART, _SHARE_PART = 0.2, 0.2, 0.1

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
    def share(self) -> float:
        return self.changes / self.observations if self.observations else 0.0


def gain_of(trial: Trial, risk: float = RISK) -> Gain:
    low, high = _census_bounds(trial, risk)
    if trial.sampled.total:
        sample_low, sample_high = _sample_bounds(trial, risk)
        # A sample that the census contradicts was not random.
        if sample_low <= high and low <= sample_high:
            low, high = max(low, sample_low), min(high, sample_high)
    return Gain(estimate=min(max(_estimate(trial), low), high), low=low, high=high)


def _census_bounds(trial: Trial, risk: float) -> tuple[float, float]:
    """Every label speaks for its own record only, so it does not matter how it was chosen."""
    known = trial.ordinary.plus(trial.sampled)
    ties = trial.observations - trial.changes + known.ties
    return mean_bounds(known.wins, ties, known.losses, trial.unlabelled, risk * _CENSUS_PART)


def _sample_bounds(trial: Trial, risk: float) -> tuple[float, float]:
    """The share of records changed, times what the random labels say of a change."""
    drawn = trial.sampled
    means = mean_bounds(drawn.wins, drawn.ties, drawn.losses, trial.unanswered, risk * _SAMPLE_PART)
    # A caller may have drawn from all changes, or from those with no label: cover both.
    rest = trial.changes - trial.ordinary.total
    if_from_rest = [(trial.ordinary.net + rest * mean) / trial.changes for mean in means]
    shares = share_bounds(trial.changes, trial.observations, risk * _SHARE_PART)
    gains = [share * mean for share in shares for mean in (*means, *if_from_rest)]
    return min(gains), max(gains)


def _estimate(trial: Trial) -> float:
    if not trial.observations:
        return 0.0
    net = known = trial.ordinary.net + trial.sampled.net
    if trial.sampled.total:
        foreseen = trial.changes * trial.sampled.net / trial.sampled.total
        net = min(max(foreseen, known - trial.unlabelled), known + trial.unlabelled)
    return net / trial.observations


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
        growth = records / trial.observations
        return Trial(
            trial.observations + records,
            trial.changes * (1 + growth),
            trial.ordinary.plus(trial.ordinary, growth),
            trial.sampled.plus(trial.sampled, growth),
            trial.unanswered * (1 + growth),
        )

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
