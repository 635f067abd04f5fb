"""What a trial shows: whether its groups are alike, and each KPI's lift among the touched units."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from decision.core.clock import DAY_US, HOUR_US, from_micros
from decision.core.record import Declaration
from decision.core.settings import Kpi
from decision.evidence.bounds import share_bounds
from decision.evidence.lift import Group, lift_margin
from decision.evidence.model import Groups, KpiResult, Lift, LiftPoint, Sides, Verdict
from decision.evidence.wording import amount, many
from decision.store.db.database import Database
from decision.store.read import trials
from decision.store.read.trials import LOST, SEEN, STEPS, TOUCHED, Hours, Sum, steps_of

RISK = 0.025
"""That a KPI ever looks better than it is. The KPIs share as much for looking worse."""

_RISK_OF_UNEQUAL = 0.001
_RISK_OF_UNEVEN_LOSS = 0.01
_TIMELINE_POINTS = 42

_Pair = tuple[Sum, Sum]
"""The control group's, then the served group's."""


class Known(NamedTuple):
    """The time, up to when files hold each KPI's events, and when control units were served."""

    now_us: int
    exported_us: Mapping[str, int] = {}
    spoilt_us: Sequence[int] = ()


def trial_results(
    db: Database, declared: Declaration, workspace: str | None, *, chart: bool = False
) -> tuple[Groups, dict[str, KpiResult]]:
    """`chart` adds each KPI's timeline."""
    # What files reach is read first, so that the sums hold at least as much.
    known = Known(
        db.clock.micros(),
        trials.exported_until(db, declared.scenario),
        trials.control_served_at(db, declared),
    )
    sums = trials.read_sums(db, declared, workspace)
    return results_of(declared.policy.kpis, sums, known, RISK * declared.risk_share, chart=chart)


def results_of(
    kpis: Mapping[str, Kpi],
    sums: Mapping[str, Hours],
    known: Known,
    risk: float = RISK,
    *,
    chart: bool = False,
) -> tuple[Groups, dict[str, KpiResult]]:
    groups = _groups(*(_sides(sums[name].values()) for name in (SEEN, TOUCHED, LOST)))
    shared = (sums[TOUCHED], sums[LOST], groups, (risk, RISK / (len(kpis) or 1)))
    return groups, {
        name: _Kpi(name, kpi, sums[name], *shared).result(known, chart)
        for name, kpi in kpis.items()
    }


def _sides(hours: Iterable[list[Sum]]) -> Sides:
    control, served = map(sum, zip((0, 0), *((one.n, two.n) for one, two in hours), strict=True))
    return Sides(served=served, control=control)


def _is_uneven(sides: Sides, risk: float) -> bool:
    low, high = share_bounds(sides.served, sides.both, risk) if sides.both else (0, 1)
    return not low <= 0.5 <= high


def _groups(units: Sides, touched: Sides, lost: Sides) -> Groups:
    unequal = None
    if _is_uneven(units, _RISK_OF_UNEQUAL):
        unequal = (
            f"The trial's groups are unequal: {_apart(units, 'units')}. Either the calls of one "
            "group go unrecorded, or a unit's id depends on the answer that it got."
        )
    elif _is_uneven(touched, _RISK_OF_UNEQUAL):
        cause = (
            "The new logic may read something that serving it changes, or behave differently on "
            "the caller's thread."
        )
        if _is_uneven(lost, _RISK_OF_UNEVEN_LOSS):
            cause = f"Calls were lost or failed unevenly, for {_apart(lost, 'other units')}."
        unequal = f"The trial's groups are unequal: {_apart(touched, 'touched units')}. {cause}"
    return Groups(units=units, touched=touched, lost=lost, unequal=unequal)


def _apart(sides: Sides, what: str) -> str:
    return f"{sides.served:,} {what} where it is served and {sides.control:,} in the control group"


@dataclass(frozen=True, slots=True)
class _Kpi:
    name: str
    kpi: Kpi
    values: Hours
    touched: Hours
    lost: Hours
    groups: Groups
    risks: tuple[float, float]
    """Of finding it better than it is, and worse."""

    def result(self, known: Known, chart: bool) -> KpiResult:
        window_us = round(self.kpi.within_days * DAY_US)
        now_us, spoilt = known.now_us, known.spoilt_us
        known_us = min(now_us, known.exported_us.get(self.name, now_us))
        # The units of an hour are counted together, once all their windows have closed.
        ends = {
            hour: max(one.latest_us for one in pair) + window_us
            for hour, pair in sorted(self.touched.items())
        }
        if window_us:
            ends = {h: e for h, e in ends.items() if not any(h * HOUR_US < t < e for t in spoilt)}
        hours = [hour for hour, end in ends.items() if end <= known_us or not window_us]
        running = list(accumulate(map(self._of_hour, hours), _together))
        whole = running[-1] if running else (Sum(), Sum())
        lost = _sides(pair for hour, pair in self.lost.items() if hours and hour <= hours[-1])
        lift, share = (
            self._lift(whole, lost),
            self.groups.touched.both / (self.groups.units.both or 1),
        )
        waiting = [hour for hour in ends if window_us and ends[hour] > known_us]
        charted = range(len(hours) - 1, -1, -math.ceil(len(hours) / _TIMELINE_POINTS) or -1)
        held_up = any(ends[hour] <= now_us for hour in waiting)
        figures = KpiResult(
            name=self.name,
            **self.kpi.model_dump(),
            lift=lift,
            overall=Lift(**{key: value * share for key, value in lift}),
            served=self._mean(whole[1]),
            control=self._mean(whole[0]),
            touched=whole[0].n + whole[1].n,
            with_events=_sides(self.values[hour] for hour in hours).both,
            waiting=_sides(self.touched[hour] for hour in waiting).both,
            next_at=from_micros(ends[waiting[0]]) if waiting else None,
            exported_until=from_micros(known_us) if held_up else None,
            verdict=self._verdict(lift),
            sentence="",
            timeline=[
                LiftPoint(
                    **dict(self._lift(running[place], lost)),
                    at=from_micros((hours[place] + 1) * HOUR_US),
                    touched=sum(one.n for one in running[place]),
                )
                for place in (reversed(charted) if chart else ())
            ],
        )
        return figures.model_copy(update={"sentence": _sentence(figures)})

    def _of_hour(self, hour: int) -> _Pair:
        control, served = (
            values._replace(n=units.n)
            for units, values in zip(self.touched[hour], self.values[hour], strict=True)
        )
        return control, served

    def _group(self, of: Sum) -> Group:
        none = steps_of(self.kpi, 0)
        squares = of.squares + 2 * none * of.total + of.n * none * none
        return Group(of.n, (of.total + of.n * none) / STEPS, squares / STEPS**2)

    def _mean(self, of: Sum) -> float | None:
        kpi = self.kpi
        return kpi.low + self._group(of).mean * (kpi.high - kpi.low) if of.n else None

    def _lift(self, pair: _Pair, lost: Sides) -> Lift:
        control, served = map(self._group, pair)
        estimate = served.mean - control.mean if served.n and control.n else 0.0
        risks = self.risks[:: 1 if self.kpi.better == "higher" else -1]
        under, over = (lift_margin(served, control, risk) for risk in risks)
        # The units that a group lacks may have had any value.
        lacks_served, missing = self._missing(served, control, lost)
        short = served if lacks_served else control
        part = missing / (short.n + missing or 1)
        down, up = (short.mean, 1 - short.mean)[:: 1 if lacks_served else -1]
        low, high = estimate - under - part * down, estimate + over + part * up
        size = self.kpi.high - self.kpi.low
        return Lift(estimate=estimate * size, low=max(low, -1) * size, high=min(high, 1) * size)

    def _missing(self, served: Group, control: Group, lost: Sides) -> tuple[bool, float]:
        """Whether it is the served group that may lack touched units, and at most how many.

        A call that was lost might have changed. That does no harm while both groups lose as many.
        """
        if self.groups.unequal:
            lacks_served, most = served.n < control.n, math.inf
        elif _is_uneven(lost, _RISK_OF_UNEVEN_LOSS):
            lacks_served, most = lost.served > lost.control, abs(lost.served - lost.control)
        else:
            return False, 0
        both = served.n + control.n
        _, fuller = share_bounds((control if lacks_served else served).n, both, RISK)
        return lacks_served, min(most, max(2 * fuller - 1, 0) * both)

    def _verdict(self, lift: Lift) -> Verdict:
        least, most = (lift.low, lift.high)
        if self.kpi.better == "lower":
            least, most = -most, -least
        if most < 0:
            return Verdict.FAIL
        return Verdict.PASS if least > 0 and not self.groups.unequal else Verdict.INSUFFICIENT


def _together(one: _Pair, other: _Pair) -> _Pair:
    return one[0].plus(other[0]), one[1].plus(other[1])


def _sentence(result: KpiResult) -> str:
    name, touched = result.name, many(result.touched, "unit")
    if result.served is None or result.control is None:
        cause = "no unit has been touched in a trial"
        if result.touched:
            cause = "only one group has a touched unit"
        elif result.waiting:
            cause = f"all {result.waiting:,} touched units are waiting for their events"
        return f"Nothing is known of {name} yet: {cause}."
    if not result.with_events:
        return f"No event of {name} has come for any of the {touched} that it touched."
    estimate, low, high = (amount(value, not result.is_share) for _, value in result.lift)
    if result.is_share:
        return f"{estimate} points of {name} among the {touched} it touched ({low} to {high})."
    return f"{estimate} {name} for each of the {touched} it touched ({low} to {high})."
