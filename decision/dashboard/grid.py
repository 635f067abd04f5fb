"""Lays the matrix out as a table that stays small however many options there are."""

import math
from collections import defaultdict
from typing import NamedTuple

from decision.evidence.model import Matrix, MatrixCell

_SHADES = 4


class Square(NamedTuple):
    """A cell, after `gap` empty ones. `tone` and `shade` choose its colour."""

    gap: int
    cell: MatrixCell
    tone: str
    shade: int


class Grid(NamedTuple):
    answers: list[str]
    rows: list[tuple[str, list[Square], int]]
    """Each baseline, its cells, and how many empty ones end its row."""


def grid(matrix: Matrix, most: int | None = None) -> Grid:
    """With `most`, only that many answers: those of the largest disagreements."""
    kept: set[str] = set()
    for cell in sorted(matrix.cells, key=lambda cell: -cell.changed):
        if most is None or len(kept | {cell.baseline, cell.effective}) <= most:
            kept.update([cell.baseline, cell.effective])
    column = {code: index for index, code in enumerate(a for a in matrix.answers if a in kept)}
    by_baseline = defaultdict(list)
    for cell in matrix.cells:
        if cell.baseline in kept and cell.effective in kept:
            by_baseline[cell.baseline].append(cell)
    largest = max((cell.changed for cell in matrix.cells), default=0) or 1
    rows = []
    for baseline in column:
        squares, filled = [], 0
        for cell in sorted(by_baseline[baseline], key=lambda cell: column[cell.effective]):
            shade = math.ceil(_SHADES * math.sqrt(cell.changed / largest))
            squares.append(Square(column[cell.effective] - filled, cell, _tone(cell), shade))
            filled = column[cell.effective] + 1
        rows.append((baseline, squares, len(column) - filled))
    return Grid(list(column), rows)


def _tone(cell: MatrixCell) -> str:
    if not cell.changed:
        return "same"
    if cell.wins == cell.losses:
        return "open"
    return "won" if cell.wins > cell.losses else "lost"
