"""How every benchmark measures and prints."""

import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Line:
    """Ours beside another figure in the same unit. A unit that ends in `/s` is better when higher.

    `target` is the least that `ratio` should be.
    """

    name: str
    ours: float
    unit: str
    beside: str = ""
    theirs: float | None = None
    target: float | None = None

    @property
    def ratio(self) -> float | None:
        """How many times better ours is."""
        if self.theirs is None:
            return None
        over, under = (
            (self.ours, self.theirs) if self.unit.endswith("/s") else (self.theirs, self.ours)
        )
        return over / under if under else float("inf")


def per_call(*functions: Callable[[], object], calls: int, rounds: int = 7) -> list[float]:
    """Each function's seconds per call: the best of rounds that take turns, so noise hits all."""
    best = [float("inf")] * len(functions)
    for _ in range(rounds):
        for index, function in enumerate(functions):
            started = time.perf_counter()
            for _ in range(calls):
                function()
            best[index] = min(best[index], (time.perf_counter() - started) / calls)
    return best


def seconds(function: Callable[[], object]) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def show(lines: Iterable[Line]) -> None:
    """Prints a Markdown table, each row as soon as it is measured."""
    print("| Line | Ours | Beside | Ratio | Target |\n|---|---|---|---|---|")
    for line in lines:
        ratio, target = line.ratio, ""
        theirs = "" if line.theirs is None else f"{line.beside}: {_figure(line.theirs)} {line.unit}"
        if line.target is not None and ratio is not None:
            target = f"{_figure(line.target)}×, {'met' if ratio >= line.target else 'missed'}"
        shown = "" if ratio is None or ratio == float("inf") else f"{_figure(ratio)}×"
        print(f"| {line.name} | {_figure(line.ours)} {line.unit} | {theirs} | {shown} | {target} |")
        sys.stdout.flush()


def _figure(number: float) -> str:
    return f"{float(f'{number:.3g}'):,.10g}"
