"""Whether the traffic since a PASS is still like what was judged."""

from collections import Counter
from typing import NamedTuple

from decision.evidence.bounds import share_bounds
from decision.evidence.gain import (
    Study,
    at_stake,
    at_stake_per_call,
    by_accuracy,
    gain_of,
    weighted,
)
from decision.store.read.history import Answers

_RISK = 0.01


class Shift(NamedTuple):
    """The changes' share of all calls, or else the share of those `answers` among the changes."""

    before: float
    after: float
    answers: Answers | None = None
    of_stakes: bool = False
    """Whether the figures are instead what the changes put at stake, per call."""


def shift_of(
    judged: Study, later: Study, answers: tuple[Counter[Answers], Counter[Answers]], margin: float
) -> Shift | None:
    """Nothing is known of changes beyond the judged rates. They may undo the gain."""
    old, new = weighted(judged), weighted(later)
    old_size, new_size = at_stake(judged), at_stake(later)
    # Of what is at stake, the part that is saved.
    mean = -1.0
    if old.sampled.total:
        mean = gain_of(judged).estimate * old.observations / old_size
    elif old.changes:
        unlabelled = sum(t.unlabelled * part.weight * part.span.worst for part, t in judged.items())
        mean = (old.ordinary.net - unlabelled) / old_size

    def matters(extra: float) -> bool:
        net = mean * (old_size + new_size - extra) - extra
        is_other_traffic = extra > max(old_size, new_size / 2)
        return is_other_traffic or net <= -margin * (old.observations + new.observations)

    before, after = old_size / (old.observations or 1), new_size / new.observations
    if matters((after - before) * new.observations * _has_risen(judged, later)):
        if _has_risen(judged, later) and not _has_risen(by_accuracy(judged), by_accuracy(later)):
            return Shift(before, after, of_stakes=True)
        return Shift(old.share, new.share)
    risen = _risen(*answers)
    if matters(sum(one.after - one.before for one in risen) * new_size):
        return max(risen, key=lambda one: one.after - one.before, default=None)
    return None


def _has_risen(before: Study, after: Study) -> bool:
    return at_stake_per_call(after, _RISK)[0] > at_stake_per_call(before, _RISK)[1]


def _risen(before: Counter[Answers], after: Counter[Answers]) -> list[Shift]:
    old, new, risk = before.total(), after.total(), _RISK / (len(after) or 1)
    return [
        Shift(before[pair] / old, n / new, pair)
        for pair, n in after.items()
        if n * old > before[pair] * new
        and share_bounds(n, new, risk)[0] > share_bounds(before[pair], old, risk)[1]
    ]
