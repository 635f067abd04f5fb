"""The calls of one unit tend to go the same way, so a PASS must hold for units as well."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from decision.evidence.bounds import Seen, lower_bound
from decision.evidence.gain import (
    PLAIN,
    SAMPLE_RISK,
    Study,
    Trial,
    at_stake,
    by_span,
    changes_per_draw,
    judged_low,
    pooled,
    rests_on_sample,
    strata_of,
    weighted,
)
from decision.evidence.judging import JUDGE_PART
from decision.evidence.worth import Scoring
from decision.store.read.history import HistoryReader
from decision.store.rows import unit_key

_STEPS = 100


class Units(NamedTuple):
    """Those with a labelled change, each scored by the mean of its labelled changes."""

    count: int  # type: ignore[assignment]
    mean_low: float


def units_of(reader: HistoryReader, scoring: Scoring, study: Study, judged: Study) -> Units | None:
    """By the kind of label that `judged` rests on. `None` if each label has a unit to itself."""
    whole = pooled(study)
    repeated = reader.repeated_units() if whole.changes > whole.unlabelled else ()
    drawn = bool(repeated) and rests_on_sample(judged)
    if not any(row[2 if drawn else 0] > 1 for row in repeated):
        return None
    risk = SAMPLE_RISK * reader.declared.risk_share
    steadied = _with_judge(repeated, whole, judged, risk * JUDGE_PART) if drawn else None
    risk *= 1 if steadied is None else 1 - JUDGE_PART
    if _is_plain(study):
        units = _from_counts(repeated, whole, drawn, risk)
    else:
        changes = reader.labelled_changes(drawn=drawn)
        units = _from_records(changes, scoring, judged, study, drawn, risk)
    return units if steadied is None else Units(units.count, max(units.mean_low, steadied))


def _is_plain(study: Study) -> bool:
    return all(part.span == PLAIN for part in study)


def _with_judge(repeated: Iterable[Any], whole: Trial, judged: Study, risk: float) -> float | None:
    """The judge's bound for changes, less what a unit's further draws have added to it.

    Draws that meet in one unit also show how few units the judge's mean may rest on.
    """
    pairs, further, is_plain = 0.0, 0.0, _is_plain(judged)
    for _, _, size, net, units in (row for row in repeated if row[2] > 1):
        pairs += units * size * (size - 1)
        further += units * (size - 1) * (net / size if is_plain else 1)
    crowding = pairs / max(whole.sampled.total * (whole.sampled.total - 1), pairs)
    if (low := judged_low(judged, risk, crowding=crowding)) is None:
        return None
    low -= max(further, 0) / pooled(judged).drawn
    return low * at_stake(judged) / (weighted(judged).changes or 1)


def _from_counts(repeated: Iterable[Any], whole: Trial, drawn: bool, risk: float) -> Units:
    labels = whole.sampled if drawn else whole.labels
    scores: Counter[float] = Counter()
    left, net_left, fewest_ties = labels.total, labels.net, labels.ties
    for *figures, units in repeated:
        size, net = figures[2:] if drawn else figures[:2]
        if size > 1:
            scores[max(-1.0, min(math.floor(net / size * _STEPS) / _STEPS, 1.0))] += units
            left, net_left = left - size * units, net_left - net * units
            fewest_ties -= (size - abs(net)) * units
    # The other labels are units of one. With fewer ties among them, the bound is only lower.
    ties = max(fewest_ties, 0)
    singles = {1: (left - ties + net_left) / 2, 0: ties, -1: (left - ties - net_left) / 2}
    seen = [Seen(score, max(n, 0)) for score, n in (*scores.items(), *singles.items())]
    return Units(round(sum(one.n for one in seen)), lower_bound(seen, risk))


def _from_records(
    changes: Iterable[Any], scoring: Scoring, judged: Study, study: Study, drawn: bool, risk: float
) -> Units:
    """The counts of a unit say who was right, and not what that saved."""
    strata = strata_of(by_span(study))
    times = {part.span: changes_per_draw(one) if drawn else 1 for one in strata for part in one}
    units: defaultdict[object, list[float]] = defaultdict(lambda: [0, 0, 0])
    for row in changes:
        span, unit = scoring.span(row.baseline, row.effective, row.stake_band), row.unit_key
        if unit is None:
            unit = row.id if row.subject is None else unit_key(row.subject)
        if weight := times.get(span):
            sums = units[row.workspace, unit]
            sums[0] += 1
            sums[1] += weight * span.size
            sums[2] += weight * scoring.saved(row.old, row.new, row.label, row.stake)
    # In two digits, so that there are few different bets to work out.
    alike = Counter(
        (float(f"{net / size:.2g}"), float(f"{size / n:.2g}")) for n, size, net in units.values()
    )
    low = lower_bound([Seen(score, n, size) for (score, size), n in alike.items()], risk)
    return Units(len(units), low * at_stake(judged) / (weighted(judged).changes or 1))
