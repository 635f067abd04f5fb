"""The gain that a verdict rests on, and its date.

Bounds that hold at every look also held at each earlier one. So what they once showed stands
through calls and draws that have no label yet, until later evidence speaks against it.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from heapq import nlargest
from typing import NamedTuple

from decision.core.clock import DAY_US
from decision.core.questions import Score
from decision.evidence.bounds import log_stakes
from decision.evidence.course import Course
from decision.evidence.gain import (
    PLAIN,
    RISK,
    Results,
    Span,
    Study,
    Trial,
    at_stake,
    by_span,
    changes_per_draw,
    estimate_of,
    gain_of,
    joined,
    judged_low,
    lean,
    limit_of,
    pooled,
    sample_of,
    strata_of,
    verdict_of,
    weighted,
)
from decision.evidence.judging import best_draw
from decision.evidence.model import Gain, Verdict
from decision.evidence.rollup import History
from decision.evidence.shift import Shift, shift_of
from decision.evidence.sums import TrialBuilder, add_label
from decision.evidence.units import units_of

# It takes less to keep a verdict than to reach one, and less to put it in doubt.
_RISK_TO_KEEP = 0.5
_RISK_OF_DOUBT = 0.1
_LATEST_DRAWS = _AGREEMENTS_CHECKED = 2000
_MOST_DATES_TRIED = 12
_MOST_STAKES_TRIED = 200

_Step = tuple[float, float, float]
"""What some observations won, how many they are, and what they lost."""
_NONE: _Step = (0, 0, 0)


class Turn(NamedTuple):
    """The labels of the decisions after `since_us` speak against a PASS."""

    since_us: int
    gain: Gain


class Uncounted(NamedTuple):
    """Release 0.1.0 took a score that moved within its tolerance for no change."""

    baseline: str
    effective: str


@dataclass(frozen=True, slots=True)
class Standing:
    """`study` is all the evidence, and `gain` is that of the decisions up to `as_of_us`."""

    study: Study
    gain: Gain
    as_of_us: int | None
    later: float = 0
    """The changes since then."""
    stale: Turn | Shift | Uncounted | None = None
    too_few_units: int | None = None
    """How many were labelled, if it would pass but for them."""
    dated: Study | None = None
    """What `gain` is of, where that is not all."""


def standing_of(history: History) -> Standing:
    course, margin = history.course, history.reader.declared.policy.margin
    study = course.study()
    standing = Standing(study, gain_of(study, history.risk), _date(course, len(course) - 1))
    verdict = verdict_of(standing.gain, margin)
    if verdict is Verdict.PASS:
        standing = replace(standing, stale=_turn(course, margin))
    elif verdict is Verdict.INSUFFICIENT:
        standing = _Search(history, standing, margin).dated() or standing
    if verdict_of(standing.gain, margin) is not Verdict.PASS or standing.stale:
        return standing
    if uncounted := _uncounted(history):
        return replace(standing, stale=uncounted)
    units = units_of(history, study, standing.dated or study, _RISK_TO_KEEP)
    if units is None:
        return standing
    low = min(standing.gain.low, units.low)
    gain = standing.gain.model_copy(update={"low": low})
    return replace(standing, gain=gain, too_few_units=units.count if low <= -margin else None)


def _date(course: Course, last: int) -> int | None:
    """That of the latest label, or of the latest decision if no change has one."""
    labelled = (one for one in reversed(course.labelled) if one <= last)
    return course.dates[next(labelled, last)] if course else None


def _uncounted(history: History) -> Uncounted | None:
    question = history.reader.declared.question
    if isinstance(question, Score) and question.tolerance:
        for old, new in history.reader.oldest_agreements(_AGREEMENTS_CHECKED):
            if not question.same(question.decode(old), question.decode(new)):
                return Uncounted(old, new)
    return None


def _turn(course: Course, margin: float) -> Turn | None:
    """Looks at the last 1, 2, 4 and more labelled days. Whole days have a day's usual mix."""
    if not (labelled := course.labelled):
        return None
    firsts, days = [], 1
    while first := bisect_right(course.dates, course.dates[labelled[-1]] - days * DAY_US):
        firsts.append(first)
        days *= 2
    lasts = [first - 1 for first in firsts[-2::-1]]
    # From the earliest of them, so that each period is added up once.
    stretches = [
        course.study(*ends) for ends in zip(firsts[::-1], [*lasts, labelled[-1]], strict=False)
    ]
    for count, first in enumerate(firsts, 1):
        study = joined(stretches[-count:])
        if estimate_of(study) < 0 and (gain := gain_of(study, RISK / len(firsts))).high < -margin:
            return Turn(course.dates[first], gain)
    return None


class _Search:
    """For the verdict that the evidence gave at an earlier point."""

    def __init__(self, history: History, now: Standing, margin: float) -> None:
        self._reader, self._course, self._scoring = history.reader, history.course, history.scoring
        self._risk = history.risk
        self._now, self._all, self._margin = now, pooled(now.study), margin

    def dated(self) -> Standing | None:
        for drawn, dates in ((True, self._of_sample), (False, self._of_census)):
            for sign, verdict in ((1, Verdict.PASS), (-1, Verdict.FAIL)):
                if not self._backs(drawn, sign):
                    continue
                for course, last in dates(sign):
                    judged = course.split(last)[0]
                    if verdict_of(gain := gain_of(judged, self._risk), self._margin) is verdict:
                        return self._since(judged, gain, last, verdict)
        return None

    def _backs(self, drawn: bool, sign: int) -> bool:
        """Whether all the labels so far still lean that way."""
        low = lean(self._now.study, sign, _RISK_TO_KEEP, drawn=drawn)[1]
        if drawn and sign > 0 and (steadied := judged_low(self._now.study, _RISK_TO_KEEP)):
            low = max(low, steadied * at_stake(self._now.study) / weighted(self._now.study).changes)
        return low * self._all.share > -sign * self._margin

    def _of_sample(self, sign: int) -> Iterator[tuple[Course, int]]:
        if not self._all.sampled.total:
            return
        yield from _ends_of_strata(self._course)
        study = by_span(self._now.study)
        usual = self._all.changes / self._all.drawn
        times = {p.span: changes_per_draw(one) / usual for one in strata_of(study) for p in one}
        unit = max(span.size * n for span, n in times.items())

        def step(span: Span, trial: Trial) -> _Step:
            return _step(span, trial.sampled, trial.unanswered, sign, times.get(span, 0) / unit)

        draws = self._reader.latest_draws(
            _LATEST_DRAWS + int(self._all.unanswered), self._all.changes
        )
        singles = []
        for row in draws:
            add_label(builder := TrialBuilder(), self._scoring, row)
            span = self._scoring.span(row.baseline, row.effective, row.stake_band)
            singles.append((span, builder.trial()))
        steps = [step(*one) for one in singles]
        whole = _total(step(part.span, trial) for part, trial in study.items())
        older = _total([whole, *((-won, -n, -lost) for won, n, lost in steps)])
        claim = -sign * self._margin / self._all.share / unit
        bests = [_best_point([older, *steps], claim)]
        if self._all.judged and sign > 0:
            samples = (sample_of(*one) for one in singles)
            bests.append(best_draw(sample_of(PLAIN, self._all), samples, claim))
        for best in bests:
            if best is not None and best < len(draws):
                yield from _ends_of_strata(self._course.before(draws[best:]))

    def _of_census(self, sign: int) -> Iterator[tuple[Course, int]]:
        unit = limit_of(self._now.study)

        def step(span: Span, trial: Trial) -> _Step:
            won, _, lost = _step(span, trial.labels, trial.unlabelled, sign, 1 / unit)
            return won, trial.observations, lost

        steps = [
            _total(step(part.span, builder.trial()) for part, builder in parts) if parts else _NONE
            for parts in self._course.by_period
        ]
        for records in self._course.quiet.values():
            for period, n in records.items():
                won, others, lost = steps[period]
                steps[period] = won, others + n, lost
        if (best := _best_point(steps, -sign * self._margin / unit)) is not None:
            yield self._course, best

    def _since(self, judged: Study, gain: Gain, last: int, verdict: Verdict) -> Standing:
        """The verdict, unless what came since speaks against it."""
        later, as_of_us = self._course.split(last)[1], _date(self._course, last)
        dated = Standing(self._now.study, gain, as_of_us, pooled(later).changes, dated=judged)
        if not dated.later:
            return dated
        if verdict is Verdict.FAIL:
            return self._now if self._speaks_against(later, judged, -gain.high, -1) else dated
        answers = self._reader.answers_around(self._course.ends[last])
        stale: Turn | Shift | None = shift_of(judged, later, answers, self._margin)
        if self._speaks_against(later, judged, gain.low, 1):
            stale = Turn(as_of_us or 0, gain_of(later))
        return replace(dated, gain=self._now.gain, stale=stale, dated=None) if stale else dated

    def _speaks_against(self, later: Study, judged: Study, shown: float, sign: int) -> bool:
        """Whether the later labels lean the other way, and fall clearly short of what was shown."""
        new, old_share = pooled(later), weighted(judged).share
        limit = -sign * self._margin / new.share
        promised = max(shown / old_share, limit) if old_share else limit
        for drawn in (True, False):
            mean, low = lean(later, -sign, _RISK_OF_DOUBT, drawn=drawn, unlabelled=not drawn)
            if mean is not None and -mean < limit and -low < promised:
                return True
        return False


def _ends_of_strata(course: Course) -> Iterator[tuple[Course, int]]:
    ends = sorted({len(course) - 1}.union(*course.strata.values()), reverse=True)
    every = len(ends) // _MOST_DATES_TRIED + 1
    return ((course, last) for last in dict.fromkeys([*ends[::every], ends[-1]]))


def _step(span: Span, labels: Results, unknown: float, sign: int, times: float) -> _Step:
    """With the unknown against it. A small score is taken as a part of a win or of a loss."""
    won, lost = 0.0, unknown * span.against(sign)
    for score, n in labels.by_score():
        won, lost = won + max(score * sign, 0) * n, lost - min(score * sign, 0) * n
    return won * times, labels.total + unknown, lost * times


def _total(steps: Iterable[_Step]) -> _Step:
    won = n = lost = 0.0
    for step in steps:
        won, n, lost = won + step[0], n + step[1], lost + step[2]
    return won, n, lost


def _best_point(steps: Iterable[_Step], claim: float) -> int | None:
    """The step after which a bet against that mean had won most."""
    points, claim = [], max(claim, -0.999)
    won = n = lost = 0.0
    for place, step in enumerate(steps):
        won, n, lost = won + step[0], n + step[1], lost + step[2]
        if (lead := won - lost - claim * n) > 0 and n > 0:
            nearly = lead**2 / (won + lost + abs(claim) * n)
            points.append((nearly, place, (won, n - won - lost, lost)))
    tried = {place: seen for _, place, seen in nlargest(_MOST_STAKES_TRIED, points)}
    return max(zip(log_stakes(tried.values(), claim), tried, strict=True))[1] if tried else None
