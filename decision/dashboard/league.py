"""Where each candidate goes in the chart of gain against cost."""

from collections.abc import Callable
from math import log10
from typing import NamedTuple

from decision.dashboard.charts import Scale, Tick, gain_axis
from decision.dashboard.formats import milliseconds, money
from decision.evidence.model import CandidateFigures, Report

_LINE_HEIGHT, _NAME_WIDTH = 8, 22
_EDGE = 4


class Mark(NamedTuple):
    """`y`, `top` and `bottom` are its gain and bounds, and `name_y` keeps names apart."""

    candidate: CandidateFigures
    x: float
    y: float
    top: float
    bottom: float
    name_y: float


class League(NamedTuple):
    """Where nothing is paid for, the cost is time."""

    by_money: bool
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    level: float
    marks: list[Mark]


def league_chart(report: Report) -> League | None:
    shown = [one for one in report.candidates if one.recorded]
    if not shown or not report.by_gain or any(one.kpi for one in shown):
        return None
    prices = [one.cost.per_1000_decisions or 0 for one in shown]
    if by_money := any(prices):
        xs, x_ticks = _along(prices, Scale(0, max(prices)), money)
    else:  # Rules take microseconds and models seconds, so the scale is logarithmic.
        logs = [log10(max(one.latency.p50_ms or 0, 0.001)) for one in shown]
        scale = Scale(min(logs) - 0.25, max(logs) + 0.25)
        xs, x_ticks = _along(logs, scale, lambda log: milliseconds(10**log))
    # The bounds of one with no labels yet would flatten all the others.
    gains = [0, -report.margin, *(one.gain.estimate for one in shown)]
    room = (max(gains) - min(gains)) / 5 or 0.01
    y, y_ticks = gain_axis(Scale(min(gains) - room, max(gains) + room), report.gain.in_cost)
    marks: list[Mark] = []
    for one, x in sorted(zip(shown, xs, strict=True), key=lambda pair: -pair[0].gain.estimate):
        at, top, bottom = (100 - y.at(n) for n in (one.gain.estimate, one.gain.high, one.gain.low))
        taken = [m.name_y + _LINE_HEIGHT for m in marks if abs(m.x - x) < _NAME_WIDTH]
        marks.append(Mark(one, x, at, top, bottom, max([at, *taken])))
    return League(by_money, x_ticks, y_ticks, 100 - y.at(-report.margin), marks)


def _along(
    values: list[float], scale: Scale, say: Callable[[float], str]
) -> tuple[list[float], list[Tick]]:
    def place(value: float) -> float:
        return round(_EDGE + scale.at(value) * (1 - _EDGE / 50), 2)

    steps = [scale.low + (scale.high - scale.low) * n / 4 for n in range(5)]
    return list(map(place, values)), [Tick(place(step), say(step)) for step in steps]
