"""Counts records in each of their segments, where a cell for each combination would be too many.

Such a record holds its segments itself, and its cell has none. For each of them it is also counted
in a facet: a cell with that one segment. The facets of a cell share an offset, a cell that takes
back as many as they add. So a sum over all cells, as release 0.1.0 makes it, is right both for the
whole and for each segment.
"""

import json
from functools import lru_cache
from typing import Any

from decision.core.questions import NOT_RUN
from decision.store.rows import Cell, cell_id, compact, pooled, wide_unit_key


def facets_of(offset_id: int, segments: str) -> list[tuple[int, int, str | None]]:
    """Such a record's facets and offset: each one's id, what it adds there, and its segment."""
    each = _each(segments)
    return [*((offset_id ^ key, 1, text) for text, key in each), (offset_id, -len(each), None)]


@lru_cache(maxsize=1 << 14)
def offsets_of(cell: Cell) -> tuple[tuple[Cell, int], ...]:
    """Its own and its pooled twin's, with their ids. They keep what a segment is judged by."""
    offsets = (without_answers(one)._replace(facet=True) for one in (cell, pooled(cell)) if one)
    return tuple((offset, cell_id(offset)) for offset in offsets)


def cell_row(cell: Cell) -> tuple[Any, ...]:
    twin = pooled(cell)
    return cell_id(cell), twin and cell_id(twin), cell.spread and offsets_of(cell)[0][1], *cell


def without_answers(cell: Cell) -> Cell:
    """But for those of a change, which say what it may cost."""
    cell = cell._replace(model=None, detail=None, segments=None)
    if cell.changed:
        return cell
    return cell._replace(baseline=NOT_RUN if cell.baseline == NOT_RUN else None, effective=None)


@lru_cache(maxsize=1 << 12)
def _each(segments: str) -> tuple[tuple[str, int], ...]:
    return tuple(map(_alone, json.loads(segments).items()))


@lru_cache(maxsize=1 << 12)
def _alone(segment: tuple[str, str]) -> tuple[str, int]:
    text = compact(dict([segment]))
    return text, wide_unit_key(text)
