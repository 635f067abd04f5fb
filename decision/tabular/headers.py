"""Finds a CSV file's header among its first lines, and gives its columns one spelling."""

import csv
import re
import unicodedata
from collections import Counter
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

_TITLE_ROWS = 30


def column_name(heading: str) -> str:
    """A heading in snake case: ` Ticket ID` is `ticket_id`."""
    folded = unicodedata.normalize("NFKC", heading).strip(" \t\r\n\ufeff").casefold()
    return re.sub(r"[\s-]+", "_", folded)


def squeezed(heading: str) -> str:
    return column_name(heading).replace("_", "")


class Layout(NamedTuple):
    fit: tuple[float, ...]
    separator: str
    line: int
    headings: list[str]


def layout_of(head: list[str], skip_first: bool, separator: str, known: dict[str, str]) -> Layout:
    """Where the header is if cells are split at `separator`, and how well that fits the file."""
    reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
    rows = []
    with suppress(csv.Error):
        for cells in islice(reader, skip_first, None):
            if filled := sum(1 for cell in cells if cell.strip()):
                rows.append((reader.line_num, cells, filled))
    if not rows:
        return Layout((), separator, len(head), [])
    usual = Counter(filled for _, _, filled in reversed(rows)).most_common(1)[0][0]

    def rank(row: tuple[int, list[str], int]) -> tuple[int, bool]:
        # A title names none of the wanted columns, and fills fewer cells than the rows below it.
        _, cells, filled = row
        unnamed_index = not cells[0]
        return len(known.keys() & map(squeezed, cells)), filled + unnamed_index >= usual

    line, headings, filled = header = max(rows[:_TITLE_ROWS], key=rank)
    below = [len(cells) == len(headings) for number, cells, _ in rows if number >= line]
    fit = (rank(header)[0], filled > 1, sum(below) / len(below), filled)
    return Layout(fit, separator, line, headings)
