"""The gain that a verdict rests on, and its date.

Bounds that hold at every look also held at each earlier one. So what they once showed stands
through calls and draws that have no label yet, until later evidence speaks against it.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from heapq import nlargest
from typing import NamedTuple

from decision.core.clock import DAY_US
from decision.core.questions import Score
from decision.evidence.bounds import log_stake, mean_low
from decision.evidence.course import Course
from decision.evidence.gain import (
    RISK,
    Results,
    Study,
    Trial,
    gain_of,
    pooled,
    verdict_of,
    weighted,
)
from decision.evidence.model import Gain, Verdict
from decision.evidence.rollup import History
from decision.evidence.shift import Shift, shift_of
from decision.evidence.sums import TrialBuilder
from decision.evidence.units import units_of
from decision.store.tallies import LabelTally, Result

# It takes less to keep a verdict than to reach one, and less to put it in doubt.
_RISK_TO_KEEP = 0.25
_RISK_OF_DOUBT = 0.1
_LATEST_DRAWS = _AGREEMENTS_CHECKED = 2000
_MOST_DATES_TRIED = 12
_MOST_STAKES_TRIED = 200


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


def standing_of(history: History) -> Standing:
    course, margin = history.course, history.reader.declared.policy.margin
    study = judged = course.study()
    standing = Standing(study, gain_of(study), _date(course, len(course) - 1))
    verdict = verdict_of(standing.gain, margin)
    if verdict is Verdict.PASS:
        standing = replace(standing, stale=_turn(course, margin))
    elif verdict is Verdict.INSUFFICIENT:
        standing, judged = _Search(history, standing, margin).dated() or (standing, study)
    if verdict_of(standing.gain, margin) is not Verdict.PASS or standing.stale:
        return standing
    if uncounted := _uncounted(history):
        return replace(standing, stale=uncounted)
    units = units_of(history.reader, pooled(study), judged)
    if units is None:
        return standing
    low = min(standing.gain.low, units.mean_low * weighted(judged).share)
    gain = standing.gain.model_copy(update={"low": low})
    return replace(standing, gain=gain, too_few_units=units.count if low <= -margin else None)


def _date(course: Course, last: int) -> int | None:
    """That of the latest label, or of the latest decision if no change has one."""
    labelled = (one for one in range(last, -1, -1) if course.periods[one].labelled)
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
    labelled = [period for period, one in enumerate(course.periods) if one.labelled]
    if not labelled:
        return None
    firsts, days = [], 1
    while first := bisect_right(course.dates, course.dates[labelled[-1]] - days * DAY_US):
        firsts.append(first)
        days *= 2
    for first in firsts:
        if sum(one.net for one in course.periods[first:]) < 0:
            gain = gain_of(course.study(first, labelled[-1]), RISK / len(firsts))
            if gain.high < -margin:
                return Turn(course.dates[first], gain)
    return None


class _Search:
    """For the verdict that the evidence gave at an earlier point."""

    def __init__(self, history: History, now: Standing, margin: float) -> None:
        self._reader, self._course = history.reader, history.course
        self._now, self._all, self._margin = now, pooled(now.study), margin

    def dated(self) -> tuple[Standing, Study] | None:
        known = self._all.ordinary.plus(self._all.sampled)
        for labels, dates in ((self._all.sampled, self._of_sample), (known, self._of_census)):
            for sign, verdict in ((1, Verdict.PASS), (-1, Verdict.FAIL)):
                if not self._backs(labels, sign):
                    continue
                for course, last in dates(sign):
                    judged = course.split(last)[0]
                    if verdict_of(gain := gain_of(judged), self._margin) is verdict:
                        return self._since(judged, gain, last, verdict), judged
        return None

    def _backs(self, labels: Results, sign: int) -> bool:
        """Whether all the labels so far still lean that way."""
        wins, losses = (labels.wins, labels.losses)[::sign]
        low = mean_low(wins, labels.ties, losses, _RISK_TO_KEEP) * self._all.share
        return low > -sign * self._margin

    def _of_sample(self, sign: int) -> Iterator[tuple[Course, int]]:
        if not self._all.sampled.total:
            return
        yield from _ends_of_strata(self._course)
        draws = self._reader.latest_draws(_LATEST_DRAWS + int(self._all.unanswered))
        steps = [TrialBuilder() for _ in draws]
        for step, row in zip(steps, draws, strict=True):
            step.add(LabelTally(Result(row.result), True, False).name, True, 1)
        older = TrialBuilder()
        for one in self._course.periods:
            older.merge(one)
        for step in steps:
            older.merge(step, -1)
        claim = -self._margin / self._all.share
        best = _best_point([older, *steps], _of_draws, claim, sign)
        if best is not None and best < len(draws):
            yield from _ends_of_strata(self._course.before(draws[best:]))

    def _of_census(self, sign: int) -> Iterator[tuple[Course, int]]:
        best = _best_point(self._course.periods, _of_records, -self._margin, sign)
        if best is not None:
            yield self._course, best

    def _since(self, judged: Study, gain: Gain, last: int, verdict: Verdict) -> Standing:
        """The verdict, unless what came since speaks against it."""
        later, as_of_us = self._course.split(last)[1], _date(self._course, last)
        dated = Standing(self._now.study, gain, as_of_us, pooled(later).changes)
        if not dated.later:
            return dated
        if verdict is Verdict.FAIL:
            return self._now if self._speaks_against(later, judged, -gain.high, -1) else dated
        answers = self._reader.answers_around(self._course.ends[last])
        stale: Turn | Shift | None = shift_of(judged, later, answers, self._margin)
        if self._speaks_against(later, judged, gain.low, 1):
            stale = Turn(as_of_us or 0, gain_of(later))
        return replace(dated, gain=self._now.gain, stale=stale) if stale else dated

    def _speaks_against(self, later: Study, judged: Study, shown: float, sign: int) -> bool:
        """Whether the later labels lean the other way, and fall clearly short of what was shown."""
        new, old_share = pooled(later), weighted(judged).share
        limit = -sign * self._margin / new.share
        promised = max(shown / old_share, limit) if old_share else limit
        known = new.ordinary.plus(new.sampled)
        for labels, unknown in ((new.sampled, 0.0), (known, new.unlabelled)):
            wins, losses = (labels.wins, labels.losses)[::sign]
            leans = wins + unknown - losses < limit * (labels.total + unknown)
            if leans and -mean_low(losses, labels.ties, wins + unknown, _RISK_OF_DOUBT) < promised:
                return True
        return False


def _ends_of_strata(course: Course) -> Iterator[tuple[Course, int]]:
    ends = sorted({len(course) - 1}.union(*course.strata.values()), reverse=True)
    every = len(ends) // _MOST_DATES_TRIED + 1
    return ((course, last) for last in dict.fromkeys([*ends[::every], ends[-1]]))


def _of_draws(trial: Trial) -> tuple[Results, float]:
    return trial.sampled, trial.unanswered


def _of_records(trial: Trial) -> tuple[Results, float]:
    unchanged = Results(ties=trial.observations - trial.changes)
    return trial.ordinary.plus(trial.sampled).plus(unchanged), trial.unlabelled


def _best_point(
    steps: Iterable[TrialBuilder],
    results_of: Callable[[Trial], tuple[Results, float]],
    claim: float,
    sign: int,
) -> int | None:
    """The step after which a bet against that mean had won most, with the unknown against it."""
    so_far, points, claim = TrialBuilder(), [], max(claim * sign, -0.999)
    for place, step in enumerate(steps):
        so_far.merge(step)
        known, unknown = results_of(so_far.trial())
        wins, losses = (known.wins, known.losses)[::sign]
        total, losses = known.total + unknown, losses + unknown
        if (lead := wins - losses - claim * total) > 0:
            nearly = lead**2 / (wins + losses + abs(claim) * total)
            points.append((nearly, place, (wins, known.ties, losses)))
    stakes = [(log_stake(*n, claim), place) for _, place, n in nlargest(_MOST_STAKES_TRIED, points)]
    return max(stakes)[1] if stakes else None
