"""A case's facts and results as the lines of a page."""

from itertools import islice
from typing import Any, NamedTuple

from decision.evidence.case_views import ShownCase, as_text, leaves

_MOST_LINES = 300
_MISSING = object()


class Line(NamedTuple):
    """One path of the two results. `None` says that a result has nothing there."""

    path: str
    texts: list[str | None]
    differs: bool


def fact_lines(case: ShownCase) -> list[tuple[str, str]]:
    """What is past the limit comes as one text for each fact, so that nothing is hidden."""
    lines: list[tuple[str, Any]] = []
    for name, value in case.facts.items():
        parts = [*islice(leaves(value, name), _MOST_LINES)]
        lines += parts if len(lines) + len(parts) < _MOST_LINES else [(name, value)]
    return [(as_text(path), as_text(value)) for path, value in lines]


def result_lines(results: list[Any]) -> tuple[list[Line], int]:
    """Those that differ come first. Then how many more there are."""
    parts = [dict(leaves(result)) for result in results]
    lines = []
    # Sorted, since the order of either result would tell which one it is.
    for path in sorted(parts[0].keys() | parts[1].keys(), key=_natural):
        values = [part.get(path, _MISSING) for part in parts]
        texts = [None if value is _MISSING else as_text(value) for value in values]
        if texts[0] == texts[1] and repr(values[0]) != repr(values[1]):
            texts = [f"{as_text(value)} ({type(value).__name__})" for value in values]
        lines.append(Line(as_text(path), texts, texts[0] != texts[1]))
    lines.sort(key=lambda line: not line.differs)
    return lines[:_MOST_LINES], max(len(lines) - _MOST_LINES, 0)


def _natural(path: str) -> list[str]:
    return [step.zfill(9) if step.isdecimal() else step for step in path.split(".")]
