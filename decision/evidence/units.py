"""The calls of one unit tend to go the same way, so a PASS must hold for units as well."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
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
    sample_of,
    strata_of,
    weighted,
)
from decision.evidence.judging import JUDGE_PART, TRUST
from decision.evidence.rollup import History
from decision.store.rows import unit_key
from decision.store.tallies import SCORES

_STEPS = 100


class Units(NamedTuple):
    """Those with a labelled change, each scored by the mean of its labelled changes."""

    count: int  # type: ignore[assignment]
    low: float
    """A bound on the gain."""


class _Scored(NamedTuple):
    """One labelled change, weighted by the changes that it stands for."""

    unit: object
    size: float
    saved: float
    result: int
    said: int | None
    """The judge's score."""
    place: int


def units_of(history: History, study: Study, judged: Study, risk_to_keep: float) -> Units | None:
    """By the kind of label that `judged` rests on. `None` if each label has a unit to itself.

    What fewer labels showed stands, while all of them show it at `risk_to_keep`.
    """
    whole, declared = pooled(study), history.reader.declared
    repeated = history.reader.repeated_units() if whole.changes > whole.unlabelled else ()
    drawn = bool(repeated) and rests_on_sample(judged)
    if not any(row[2 if drawn else 0] > 1 for row in repeated):
        return None
    labels, needed = _Labels(history, study, judged, repeated, drawn), -declared.policy.margin
    risk = SAMPLE_RISK * declared.risk_share
    units = labels.now(risk)
    if units.low <= needed < labels.now(risk_to_keep).low:
        return next((one for one in labels.earlier(risk, needed) if one.low > needed), units)
    return units


class _Labels:
    def __init__(
        self, history: History, study: Study, judged: Study, repeated: Sequence[Any], drawn: bool
    ) -> None:
        self._history, self._study, self._judged = history, study, judged
        self._repeated, self._drawn, self._whole = repeated, drawn, pooled(study)
        self._has_judge = drawn and bool(self._whole.judged)
        self._share = weighted(judged).share
        self._size = at_stake(judged) / (weighted(judged).changes or 1)

    def now(self, risk: float) -> Units:
        if _is_plain(self._study):
            seen = _from_counts(self._repeated, self._whole, self._drawn)
        else:  # The counts of a unit say who was right, and not what that saved.
            seen = _from_records(self._scored)
        return self._bound(seen, self._repeated, self._whole, self._judged, risk)

    def earlier(self, risk: float, needed: float) -> Iterator[Units]:
        """After the numbers of labels at which it looked best."""
        for count in self._best_counts(needed / (self._share * self._size or 1)):
            labels, study = self._scored[:count], self._study
            if self._has_judge:
                study = self._history.course.before(self._rows[labels[-1].place + 1 :]).study()
            results = defaultdict(list)
            for one in labels:
                results[one.unit].append(one.result)
            repeated = [(0, 0, len(own), sum(own), 1) for own in results.values()]
            yield self._bound(_from_records(labels), repeated, pooled(study), study, risk)

    def _bound(
        self, seen: list[Seen], repeated: Sequence[Any], whole: Trial, judged: Study, risk: float
    ) -> Units:
        steadied = None
        if self._has_judge:
            steadied = _with_judge(repeated, whole, judged, risk * JUDGE_PART)
        low = lower_bound(seen, risk if steadied is None else risk * (1 - JUDGE_PART))
        low = low if steadied is None else max(low, steadied)
        return Units(round(sum(one.n for one in seen)), low * self._size * self._share)

    def _best_counts(self, claim: float) -> list[int]:
        """The best of each doubling, by the normal approximation; with a judge, by its too."""
        judged, usual = sample_of(PLAIN, self._whole).population()
        best: dict[tuple[int, bool], tuple[float, int]] = {}
        units: dict[object, tuple[int, float, float]] = {}
        lead = squares = luck = noise = pairs = 0.0
        for count, one in enumerate(self._scored, 1):
            n, total, before = units.get(one.unit, (0, 0.0, 0.0))
            total += one.saved - claim * one.size
            units[one.unit] = n + 1, total, (mean := total / (n + 1))
            lead, squares = lead + mean - before, squares + mean**2 - before**2
            leads = {False: (lead, squares)}
            if self._has_judge and judged > 0:
                own = 0 if one.said is None else TRUST * (one.said - usual) * one.size
                luck, noise, pairs = luck + own, noise + (one.saved - own) ** 2, pairs + 2 * n
                leads[True] = lead - luck, noise + (count**2 / judged + pairs) * one.size**2
            for kind, (ahead, spread) in leads.items():
                if ahead > 0 and spread > 0:
                    key, point = (count.bit_length(), kind), (ahead**2 / spread, count)
                    best[key] = max(best.get(key, point), point)
        return [*dict.fromkeys(count for _, count in sorted(best.values(), reverse=True))]

    @cached_property
    def _rows(self) -> list[Any]:
        reader = self._history.reader
        if self._drawn:
            return reader.latest_draws(changes=self._whole.changes)
        return reader.labelled_changes()

    @cached_property
    def _scored(self) -> list[_Scored]:
        scoring, found = self._history.scoring, []
        times = {
            part.span: changes_per_draw(one) if self._drawn else 1
            for one in strata_of(by_span(self._study))
            for part in one
        }
        for place, row in enumerate(self._rows):
            span, unit = scoring.span(row.baseline, row.effective, row.stake_band), row.unit_key
            if unit is None:
                unit = row.id if row.subject is None else unit_key(row.subject)
            if row.label is not None and (weight := times.get(span)):
                saved = weight * scoring.saved(row.old, row.new, row.label, row.stake)
                scores = SCORES.get(row.result, 0), SCORES.get(row.model_result)
                found.append(
                    _Scored((row.workspace, unit), weight * span.size, saved, *scores, place)
                )
        return found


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
    crowding = pairs / max(whole.sampled.total * (whole.sampled.total - 1), pairs, 1)
    if (low := judged_low(judged, risk, crowding=crowding)) is None:
        return None
    return low - max(further, 0) / pooled(judged).drawn


def _from_counts(repeated: Iterable[Any], whole: Trial, drawn: bool) -> list[Seen]:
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
    return [Seen(score, max(n, 0)) for score, n in (*scores.items(), *singles.items())]


def _from_records(labels: Iterable[_Scored]) -> list[Seen]:
    units: defaultdict[object, list[float]] = defaultdict(lambda: [0, 0, 0])
    for one in labels:
        sums = units[one.unit]
        sums[0] += 1
        sums[1] += one.size
        sums[2] += one.saved
    # In two digits, so that there are few different bets to work out.
    alike = Counter(
        (float(f"{net / size:.2g}"), float(f"{size / n:.2g}")) for n, size, net in units.values()
    )
    return [Seen(score, n, size) for (score, size), n in alike.items()]
