"""How a version's traffic really varied, so that guardrails compare like with like."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate

from decision.core.clock import DAY_US, HOUR_US
from decision.core.record import Declaration
from decision.core.vocabulary import FAULTS, Mode, Reason
from decision.evidence.model import Figures
from decision.store.db.database import Database
from decision.store.read.recent import Call, calls_before, changes_by_hour

LONG_WINDOWS = 4
"""A long look takes this many windows, and a short one this part of one."""

_PROPOSED = Reason.PROPOSED.value
_SAMPLE = 20_000
_MOST_VALUES = 20
_MOST_SWAPS = 200
_MOSTLY_OTHER = 0.9
_SMALL_UNIT = 0.1
_STANDARD_ERRORS = 3


class Usual(Figures):
    calls: int
    changes: int
    fault_rate: float
    """A little over what was seen, the more so the fewer calls there were."""
    answered: float
    """The share of calls with a proposal that was taken."""
    busiest_unit: float
    """The largest share of the changes that one unit had."""
    answers: dict[str, float]
    """The shares of the baseline's commonest answers. `workspaces` likewise."""
    workspaces: dict[str, float]
    swaps: list[tuple[str, str]]
    """The baseline's and the effective answer in the commonest kinds of change."""
    ranges: dict[int, tuple[float, float]] = {}  # noqa: RUF012
    """The lowest and the highest share of changes in so many calls in a row."""

    def other_traffic(self, calls: Sequence[Call], served: float = 1.0) -> float:
        """The part of these calls that is surely not the usual mix, such as a batch job's.

        It goes by the baseline's answers, the workspaces and the units, which no fault of the
        candidate moves. A rollout to a share `served` of the units may hold all of one workspace.
        """
        total, found = len(calls), [0.0]
        answers = Counter(call.baseline for call in calls)
        for answer, usual in self.answers.items():
            found.append(1 - _around(answers[answer], total)[1] / usual)
        workspaces = Counter(call.workspace for call in calls)
        for seen, shares, part in (
            (answers, self.answers, 1.0),
            (workspaces, self.workspaces, served),
        ):
            unlisted = min(shares.values()) if len(shares) == _MOST_VALUES else 0.0
            for value, n in seen.most_common(_MOST_VALUES):
                if (usual := shares.get(value, unlisted) / part) < 1:
                    found.append((_around(n, total)[0] - usual) / (1 - usual))
        if self.busiest_unit / served < _SMALL_UNIT:
            found.append(_around(_of_busiest_unit(calls), total)[0])
        return max(found)

    def answers_as_often(self, calls: Sequence[Call]) -> bool:
        return _around(_answered(calls), len(calls))[1] >= self.answered


def is_fault(call: Call) -> bool:
    """A backlog in SHADOW says nothing about the calls that are served."""
    return call.reason in FAULTS and (call.mode, call.reason) != (Mode.SHADOW, Reason.SATURATED)


def usual_of(
    db: Database,
    declared: Declaration,
    workspaces: Collection[str] | None,
    *,
    now_us: int,
    until_us: int | None = None,
    leaving_out: int = 0,
) -> Usual | None:
    """From the calls up to `until_us`, less the latest few. `None` if there were none."""
    # Of older records, retention has kept only the changed and the labelled ones.
    since_us = now_us - declared.policy.retention_days * DAY_US
    until_us = now_us + 1 if until_us is None else until_us
    calls = calls_before(db, declared, workspaces, since_us, until_us, _SAMPLE + leaving_out)
    if not (calls := calls[leaving_out:]):
        return None
    total, faults = len(calls), sum(map(is_fault, calls))
    swaps = Counter((call.baseline, call.effective) for call in calls if call.changed)
    usual = Usual(
        calls=total,
        changes=swaps.total(),
        fault_rate=(faults + math.sqrt(faults)) / total,
        answered=_answered(calls) / total,
        busiest_unit=_of_busiest_unit(calls) / max(swaps.total(), 1),
        answers=_commonest([call.baseline for call in calls]),
        workspaces=_commonest([call.workspace for call in calls]),
        swaps=[swap for swap, _ in swaps.most_common(_MOST_SWAPS)],
    )
    hours = changes_by_hour(db, declared, workspaces, calls[-1].created_us // HOUR_US)
    window, ranges = declared.policy.guardrails.window, {}
    for size in (window // LONG_WINDOWS, window, window * LONG_WINDOWS):
        if spans := [*_in_records(usual, calls, size), *_in_hours(hours, size)]:
            ranges[size] = (min(low for low, _ in spans), max(high for _, high in spans))
    return usual.model_copy(update={"ranges": ranges})


def _in_records(usual: Usual, calls: Sequence[Call], size: int) -> Iterator[tuple[float, float]]:
    """A stretch that `other_traffic` accounts for need not widen the range as well."""
    for start in range(0, len(calls) - size + 1, max(size // 2, 1)):
        stretch = calls[start : start + size]
        share, other = sum(call.changed for call in stretch) / size, usual.other_traffic(stretch)
        if other < _MOSTLY_OTHER:
            yield share / (1 - other), (share - other) / (1 - other)


def _in_hours(hours: Sequence[tuple[int, int]], size: int) -> Iterator[tuple[float, float]]:
    """Quiet hours are joined until they hold `size` calls."""
    calls = [0, *accumulate(n for n, _ in hours)]
    changes = [0, *accumulate(n for _, n in hours)]
    for start in range(len(hours)):
        if (end := bisect_left(calls, calls[start] + size)) < len(calls):
            share = (changes[end] - changes[start]) / (calls[end] - calls[start])
            yield share, share


def _answered(calls: Sequence[Call]) -> int:
    return sum(call.reason == _PROPOSED for call in calls)


def _of_busiest_unit(calls: Sequence[Call]) -> int:
    """How many changes it had. Only a change has its unit stored."""
    units = Counter(call.unit_key or call.subject for call in calls if call.changed)
    return max((n for unit, n in units.items() if unit is not None), default=0)


def _commonest(values: Sequence[str]) -> dict[str, float]:
    return {value: n / len(values) for value, n in Counter(values).most_common(_MOST_VALUES)}


def _around(hits: int, total: int) -> tuple[float, float]:
    """Wilson's interval. It only sizes an allowance, so one look's worth of care is enough."""
    square = _STANDARD_ERRORS**2
    spread = _STANDARD_ERRORS * math.sqrt(hits * (total - hits) / total + square / 4)
    middle = hits + square / 2
    return (middle - spread) / (total + square), (middle + spread) / (total + square)
