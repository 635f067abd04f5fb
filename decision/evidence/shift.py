"""Whether the traffic since a PASS is still like what was judged."""

from collections import Counter
from typing import NamedTuple

from decision.evidence.bounds import share_bounds
from decision.evidence.gain import Study, gain_of, share_of_changes, weighted
from decision.store.read.history import Answers

_RISK = 0.01


class Shift(NamedTuple):
    """The changes' share of all calls, or else the share of those `answers` among the changes."""

    before: float
    after: float
    answers: Answers | None = None


def shift_of(
    judged: Study, later: Study, answers: tuple[Counter[Answers], Counter[Answers]], margin: float
) -> Shift | None:
    """Nothing is known of changes beyond the judged rates. They may undo the gain."""
    old, new = weighted(judged), weighted(later)
    mean = -1.0
    if old.sampled.total:
        mean = gain_of(judged).estimate / old.share
    elif old.changes:
        mean = (old.ordinary.net - old.unlabelled) / old.changes

    def matters(extra: float) -> bool:
        net = mean * (old.changes + new.changes - extra) - extra
        is_other_traffic = extra > max(old.changes, new.changes / 2)
        return is_other_traffic or net <= -margin * (old.observations + new.observations)

    has_risen = share_of_changes(later, _RISK)[0] > share_of_changes(judged, _RISK)[1]
    if matters((new.share - old.share) * new.observations * has_risen):
        return Shift(old.share, new.share)
    risen = _risen(*answers)
    if matters(sum(one.after - one.before for one in risen) * new.changes):
        return max(risen, key=lambda one: one.after - one.before, default=None)
    return None


def _risen(before: Counter[Answers], after: Counter[Answers]) -> list[Shift]:
    old, new, risk = before.total(), after.total(), _RISK / (len(after) or 1)
    return [
        Shift(before[pair] / old, n / new, pair)
        for pair, n in after.items()
        if n * old > before[pair] * new
        and share_bounds(n, new, risk)[0] > share_bounds(before[pair], old, risk)[1]
    ]
