"""The calls of one unit tend to go the same way, so a PASS must hold for units as well."""

import math
from collections import Counter
from typing import NamedTuple

from decision.evidence.bounds import Seen, lower_bound
from decision.evidence.gain import SAMPLE_RISK, Study, Trial, rests_on_sample
from decision.store.read.history import HistoryReader

_STEPS = 100


class Units(NamedTuple):
    """Those with a labelled change, each scored by the mean of its labelled changes."""

    count: int  # type: ignore[assignment]
    mean_low: float


def units_of(reader: HistoryReader, whole: Trial, judged: Study) -> Units | None:
    """By the kind of label that `judged` rests on. `None` if each label has a unit to itself."""
    repeated = reader.repeated_units() if whole.changes > whole.unlabelled else ()
    drawn = bool(repeated) and rests_on_sample(judged)
    labels = whole.sampled if drawn else whole.ordinary.plus(whole.sampled)
    scores: Counter[float] = Counter()
    left, net_left, fewest_ties = labels.total, labels.net, labels.ties
    for *figures, units in repeated:
        size, net = figures[2:] if drawn else figures[:2]
        if size > 1:
            scores[max(-1.0, min(math.floor(net / size * _STEPS) / _STEPS, 1.0))] += units
            left, net_left = left - size * units, net_left - net * units
            fewest_ties -= (size - abs(net)) * units
    if not scores:
        return None
    # The other labels are units of one. With fewer ties among them, the bound is only lower.
    ties = max(fewest_ties, 0)
    singles = {1: (left - ties + net_left) / 2, 0: ties, -1: (left - ties - net_left) / 2}
    seen = [Seen(score, max(n, 0)) for score, n in (*scores.items(), *singles.items())]
    return Units(round(sum(one.n for one in seen)), lower_bound(seen, SAMPLE_RISK))
