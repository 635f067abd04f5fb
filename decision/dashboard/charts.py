"""Where figures go in a chart. Every position is a percentage, so a chart fits any width."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from decision.dashboard.formats import moment, number, percent
from decision.evidence.model import (
    Calibration,
    Cause,
    Gain,
    GainPoint,
    Judgment,
    KpiResult,
    Latency,
    Lift,
    LiftPoint,
    Report,
    Verdict,
)
from decision.evidence.wording import amount, unit

Point = tuple[float, float]

_OF_A_TRIAL = (Cause.KPI_BETTER, Cause.TRIAL_OPEN, Cause.UNEQUAL_GROUPS)


class Scale(NamedTuple):
    low: float
    high: float

    def at(self, value: float) -> float:
        """From 0 to 100. What lies outside stays at the edge."""
        return round(min(max((value - self.low) / (self.high - self.low), 0), 1) * 100, 2)


class Tick(NamedTuple):
    at: float
    label: str


class Dot(NamedTuple):
    x: float
    y: float
    radius: float = 3.5


class Readout(NamedTuple):
    """What a stretch of the chart says under the pointer."""

    left: float
    width: float
    x: float
    text: str


@dataclass(slots=True)
class Plot:
    """`y` is measured from the top. `shapes` maps a style's name to the points of a line."""

    x_ticks: list[Tick]
    y_ticks: list[Tick]
    shapes: dict[str, list[Point]]
    readouts: list[Readout]
    dots: list[Dot] = field(default_factory=list)
    level: Tick | None = None
    marker: Tick | None = None


def gain_scale(gains: Iterable[Gain | Lift], margin: float = 0) -> Scale:
    """One scale for intervals that are compared, with the line that they must clear in view."""
    values = [0, -margin, *(value for gain in gains for value in (gain.low, gain.high))]
    room = (max(values) - min(values)) * 0.06 or 0.01
    return Scale(min(values) - room, max(values) + room)


def centred_scale(gain: Gain | Lift, margin: float) -> Scale:
    """With the line to clear in the middle, so that it runs straight down a list of scenarios."""
    reach = max(abs(gain.low + margin), abs(gain.high + margin)) * 1.06 or 0.01
    return Scale(-margin - reach, -margin + reach)


def gain_over_time(report: Report) -> Plot | None:
    return _over_time(report.timeline, report.margin, report.gain.in_cost)


def lift_over_time(kpi: KpiResult) -> Plot | None:
    return _over_time(kpi.timeline, 0, not kpi.is_share)


def leading_kpi(judged: Judgment) -> KpiResult | None:
    """The one that the verdict turns on, if it has a result. It is shown in place of the gain."""
    known = [one for one in judged.kpis.values() if None not in (one.served, one.control)]
    if judged.cause is Cause.KPI_WORSE:
        return next(one for one in known if one.verdict is Verdict.FAIL)
    return known[0] if known and judged.cause in _OF_A_TRIAL else None


def _over_time(line: Sequence[GainPoint | LiftPoint], margin: float, in_cost: bool) -> Plot | None:
    if not line:
        return None
    # The first bounds are wide enough to flatten all that follows.
    y, y_ticks = gain_axis(gain_scale(line[len(line) // 5 :], margin), in_cost)
    if len(line) == 1:
        line, xs = [*line, *line], [0.0, 100.0]
        x_ticks = [Tick(50, "All decisions so far fall within one hour")]
    else:
        x = Scale(line[0].at.timestamp(), line[-1].at.timestamp())
        xs = [x.at(point.at.timestamp()) for point in line]
        pattern = "%b %d" if x.high - x.low > 3 * 86_400 else "%a %H:%M"
        span = line[-1].at - line[0].at
        x_ticks = [Tick(i * 100 / 3, f"{line[0].at + span * i / 3:{pattern}}") for i in range(4)]

    def along(name: str) -> list[Point]:
        return [(at, 100 - y.at(getattr(p, name))) for at, p in zip(xs, line, strict=True)]

    say = partial(amount, in_cost=in_cost)
    texts = [f"{moment(p.at)}: {say(p.estimate)} ({say(p.low)} to {say(p.high)})" for p in line]
    return Plot(
        x_ticks,
        y_ticks,
        {"band": along("high") + along("low")[::-1], "line": along("estimate")},
        _readouts(xs, texts),
        [Dot(*along("estimate")[-1])],
        level=Tick(100 - y.at(-margin), "margin" if margin else "baseline"),
    )


def reliability(calibration: Calibration) -> Plot | None:
    bands = sorted(calibration.bands, key=lambda band: band.confidence)
    if not bands:
        return None
    most = max(band.labelled for band in bands)
    dots = [
        Dot(100 * b.confidence, 100 - 100 * b.accuracy, 3 + 4 * math.sqrt(b.labelled / most))
        for b in bands
    ]
    texts = [
        f"{percent(b.confidence)} sure: {percent(b.accuracy)} right of {number(b.labelled)}"
        for b in bands
    ]
    shapes = {"ideal": [(0.0, 100.0), (100.0, 0.0)], "line": [(dot.x, dot.y) for dot in dots]}
    readouts = _readouts([dot.x for dot in dots], texts)
    return Plot(_SHARES, _flipped(_SHARES), shapes, readouts, dots)


def coverage_by_threshold(calibration: Calibration) -> Plot | None:
    if not any(step.coverage for step in calibration.thresholds):
        return None
    return _by_threshold(calibration, "coverage", Scale(0, 1), _flipped(_SHARES), percent)


def gain_by_threshold(calibration: Calibration) -> Plot | None:
    gains = [step.gain for step in calibration.thresholds if step.gain is not None]
    if not any(gains):
        return None
    cost = calibration.in_cost
    y, ticks = gain_axis(Scale(min(0, *gains), max(0, *gains)), cost)
    plot = _by_threshold(calibration, "gain", y, ticks, lambda n: f"{amount(n, cost)} {unit(cost)}")
    plot.level = Tick(100 - y.at(0), "")
    return plot


def latency_bars(latency: Latency) -> tuple[list[tuple[str, float, float]], float]:
    """Each percentile with its place, and the timeout's. Rules take µs, so the scale is log."""
    names = ("p50", "p90", "p99", "max")
    values = [getattr(latency, f"{name}_ms") or 0 for name in names]
    logs = [math.log10(max(value, 0.001)) for value in (*values, latency.timeout_ms)]
    scale = Scale(min(logs) - 1, max(logs) + 0.1)
    return list(zip(names, values, map(scale.at, logs), strict=False)), scale.at(logs[-1])


_SHARES = [Tick(share, f"{share}%") for share in range(0, 101, 25)]


def _by_threshold(
    calibration: Calibration, name: str, y: Scale, y_ticks: list[Tick], say: Callable[[Any], str]
) -> Plot:
    steps = [(s.threshold, getattr(s, name)) for s in calibration.thresholds]
    known = [(threshold, value) for threshold, value in steps if value is not None]
    line = [(100 * threshold, 100 - y.at(value)) for threshold, value in known]
    floor = 100 - y.at(0)
    return Plot(
        [Tick(tick.at, f"{tick.at / 100:g}") for tick in _SHARES],
        y_ticks,
        {"band": [(line[0][0], floor), *line, (line[-1][0], floor)], "line": line},
        _readouts([x for x, _ in line], [f"At {at:g}: {say(value)}" for at, value in known]),
        [Dot(100 * at, 100 - y.at(value)) for at, value in known if at == calibration.threshold],
        marker=Tick(100 * calibration.threshold, "in force"),
    )


def gain_axis(wanted: Scale, in_cost: bool) -> tuple[Scale, list[Tick]]:
    """The scale widened to round numbers."""
    rough = (wanted.high - wanted.low) / 5
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * n for n in (1, 2, 5, 10) if power * n >= rough)
    first, last = math.floor(wanted.low / step), math.ceil(wanted.high / step)
    scale = Scale(first * step, last * step)
    ticks = [
        Tick(scale.at(n * step), _tick(n * step * (1 if in_cost else 100)) if n else "0")
        for n in range(first, last + 1)
    ]
    return scale, _flipped(ticks)


def _tick(value: float) -> str:
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:+.3g}{letter}"
    return f"{value:+.3g}"


def _flipped(ticks: list[Tick]) -> list[Tick]:
    return [Tick(100 - tick.at, tick.label) for tick in ticks]


def _readouts(xs: Sequence[float], texts: Sequence[str]) -> list[Readout]:
    edges = [0, *((one + other) / 2 for one, other in pairwise(xs)), 100]
    return [
        Readout(left, right - left, x, text)
        for (left, right), x, text in zip(pairwise(edges), xs, texts, strict=True)
    ]
