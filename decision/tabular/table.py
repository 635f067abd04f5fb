"""Users' CSV and JSON Lines files, read in one place and in flat memory.

    with Table(path, required=["label"], optional=["id"]) as table:
        label = table.reader("label", bool)
        for row in table:
            print(row.line, row.text("id"), label(row))

Every error is an `InputError` that names the file, the line and the cause, and quotes no cell.
"""

import csv
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic_core import from_json

from decision.core.errors import InputError
from decision.tabular.guards import unguarded
from decision.tabular.headers import Layout, column_name, layout_of, squeezed
from decision.tabular.values import Column, Converter, text_of

__all__ = ["Format", "Row", "Table", "column_name", "format_of"]

Format = Literal["csv", "jsonl"]

MAX_LINE_CHARS = 4_000_000
_HEAD_LINES = 1000
_HEAD_CHARS = 2_000_000
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_TOTALS = frozenset({"Total", "Total:", "TOTAL", "Totals", "Grand Total", "Grand total"})
_UNDECODED = re.compile("[\udc80-\udcff]")
_NO_OBJECT = "expected a whole JSON object on each line"
_new = tuple.__new__


class Row(NamedTuple):
    """Cells by column name: stripped text from CSV, any JSON value from JSON Lines."""

    line: int
    cells: dict[str, Any]

    def text(self, column: str) -> str:
        """The cell as text; `""` if it is empty, null or absent."""
        cell = self.cells.get(column, "")
        return cell if type(cell) is str else text_of(cell)


class Table:
    """An open file, or standard input for `-`, whose rows can be iterated once.

    Columns named in `required` and `optional` are found in any letter case and spacing, and keep
    the caller's spelling. The others are in snake case. A row of the wrong shape raises, or is
    handed to `on_bad_row` and passed over.
    """

    def __init__(
        self,
        path: str | Path,
        *,
        required: Iterable[str] = (),
        optional: Iterable[str] = (),
        on_bad_row: Callable[[InputError], object] | None = None,
    ) -> None:
        required = list(required)
        self.name = "standard input" if str(path) == "-" else str(path)
        self._known = {squeezed(name): name for name in (*optional, *required)}
        self._column_name = lru_cache(4096)(self._name_of)
        self._on_bad_row = on_bad_row
        self._separator = ","
        self.columns: list[str] = []
        self.doubts: list[str] = []
        """What the user should be told of how the readers that were asked for will read."""
        try:
            self._file = open(  # noqa: SIM115
                sys.stdin.fileno() if str(path) == "-" else path,
                encoding="utf-8-sig",
                errors="surrogateescape",
                newline="",
            )
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror}") from None
        try:
            self._start()
            self.require(*required)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[Row]:
        for row in self._rows:
            if isinstance(row, Row):
                yield row
            elif self._on_bad_row:
                self._on_bad_row(row)
            else:
                raise row

    def require(self, *columns: str) -> None:
        if missing := [name for name in columns if name not in self.columns]:
            # The names found are not shown: in a file with no header they are someone's data.
            raise InputError(
                f"{self.name}: no column named {', '.join(missing)}; add it, or rename one of the "
                f"{len(self.columns)} in the header"
            )

    def reader(self, column: str, annotation: Any = Any) -> Callable[[Row], Any]:
        """A function from a row to its cell as that type, or as an answer to that `Question`."""
        return self._reader(column, self._column(column).converter(annotation))

    def guessing_reader(self, column: str, *, optional: bool = False) -> Callable[[Row], Any]:
        """For a cell of no stated type: `false` and `12` must still not arrive as text."""
        if self.format == "jsonl":
            return self.reader(column)
        cells = self._column(column)
        if word := cells.stray_word():
            line = next(row.line for row in self._sample if row.text(column) == word)
            cause = f"{column}: is no plain number, so the column's numbers are passed as text too"
            self.doubts.append(str(self.error(line, f"{cause}; correct it if they should not be")))
        return self._reader(column, cells.guessing(optional=optional))

    def _reader(self, column: str, convert: Converter) -> Callable[[Row], Any]:
        def read(row: Row) -> Any:
            try:
                return convert(row.cells.get(column))
            except InputError as error:
                raise self.error(row.line, f"{column}: {error}") from None

        return read

    def guess(self, column: str) -> Any:
        """`bool`, `int` or `float` if the column's first cells are all such, else `str`."""
        return self._column(column).guess()

    def likely(self, column: str) -> Any:
        """As `guess`, whatever the cells that are `spoilt` hold."""
        return self._column(column).likely()

    def fact_reader(self, column: str) -> Callable[[Row], Any]:
        """Text, a number or a boolean, like the rest of the column. `None` for a gap."""
        return self.reader(column, self.likely(column) | None)

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.name}, line {line}: {cause}")

    def share_read(self) -> float | None:
        """How much of the file has been read, from 0 to 1. `None` for a pipe."""
        descriptor = self._file.fileno()
        size = os.fstat(descriptor).st_size
        return (
            os.lseek(descriptor, 0, os.SEEK_CUR) / size if size and self._file.seekable() else None
        )

    def _column(self, name: str) -> Column:
        cells = (row.cells.get(name) for row in self._sample)
        return Column(cells, point_is_usual=self._separator != ";")

    def _name_of(self, heading: str) -> str:
        return self._known.get(squeezed(heading)) or column_name(heading)

    def _start(self) -> None:
        """Learns the format, the columns and their spellings from the first lines."""
        lines = self._lines()
        head, size = [], 0
        for line in islice(lines, _HEAD_LINES):
            head.append(line)
            if (size := size + len(line)) > _HEAD_CHARS:
                break
        first = next((line.strip() for line in head if line.strip()), "")
        if not first:
            raise InputError(f"{self.name} is empty")
        is_json = format_of(self.name) == "jsonl" or re.match(r'\[?\s*{\s*"', first)
        self.format: Format = "jsonl" if is_json else "csv"
        if is_json and first[0] == "[":
            raise InputError(
                f"{self.name} is one JSON array; write an object per line, as jq -c '.[]' does"
            )
        parse = self._json_rows if is_json else self._csv_parser(head)
        self._sample: list[Row] = []
        with suppress(InputError):  # The head may end inside a quoted cell.
            self._sample.extend(row for row in parse(head) if isinstance(row, Row))
        if is_json:
            if not self._sample:
                raise self.error(1, _NO_OBJECT)
            self.columns = list({name: None for row in self._sample for name in row.cells})
        self._rows = parse(chain(head, lines))

    def _lines(self) -> Iterator[str]:
        for number, line in enumerate(iter(partial(self._file.readline, MAX_LINE_CHARS), ""), 1):
            if not line.isascii() and _UNDECODED.search(line):
                raise self.error(number, 'is not UTF-8 text; save the file as "CSV UTF-8"')
            if len(line) == MAX_LINE_CHARS:
                raise self.error(number, f"is over the limit of {MAX_LINE_CHARS:,} characters")
            yield line.removeprefix("\ufeff")  # Files that were joined each have their mark.

    def _json_rows(self, lines: Iterable[str]) -> Iterator[Row | InputError]:
        keys: list[str] = []
        names: list[str] = []
        for number, line in enumerate(lines, 1):
            if not (text := line.rstrip().removesuffix(",")):
                continue
            try:
                found = from_json(text)
            except ValueError as error:
                yield self.error(number, f"{_NO_OBJECT} ({str(error).partition(' at line')[0]})")
                continue
            if not isinstance(found, dict):
                yield self.error(number, _NO_OBJECT)
                continue
            if [*found] != keys:  # Most lines have the keys of the one before.
                keys, names = [*found], [*map(self._column_name, found)]
            cells = found if names == keys else dict(zip(names, found.values(), strict=True))
            if len(cells) < len(found):
                yield self.error(number, "two keys differ only in case or spacing; rename one")
            else:
                yield _new(Row, (number, cells))

    def _csv_parser(self, head: list[str]) -> Callable[[Iterable[str]], Iterator[Row | InputError]]:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
        stated = re.fullmatch(r'"?sep=([^\w"\r\n])"?[,;\s]*', head[0], re.IGNORECASE)
        layouts = [
            layout_of(head[:200], bool(stated), separator, self._known)
            for separator in (stated[1] if stated else ",;\t|")
        ]
        layout = max(layouts, key=lambda layout: layout.fit)
        self._separator = layout.separator
        names = [self._column_name(heading) for heading in layout.headings]
        while names and not names[-1]:
            names.pop()
        self.columns = [name for name in names if name]
        for name, count in Counter(self.columns).items():
            if count > 1:
                where = " and ".join(str(i) for i, n in enumerate(names, 1) if n == name)
                raise self.error(layout.line, f"columns {where} have the same name; rename one")
        return partial(self._csv_rows, layout, names)

    def _csv_rows(
        self, layout: Layout, names: list[str], lines: Iterable[str]
    ) -> Iterator[Row | InputError]:
        reader = csv.reader(
            islice(lines, layout.line, None),
            delimiter=layout.separator,
            skipinitialspace=True,
            strict=True,
        )
        width, unnamed, end = len(names), "" in names, layout.line
        try:
            for raw in reader:
                line, end = end + 1, layout.line + reader.line_num
                text = "".join(raw)
                cells = [*map(unguarded if "'" in text or "=" in text else str.strip, raw)]
                # Files that were joined repeat their header.
                if not any(cells) or (raw == layout.headings and width > 1):
                    continue
                if len(cells) != width and (len(cells) < width or any(cells[width:])):
                    yield self.error(line, _wrong_width(len(cells), width))
                    continue
                if width > 2 and cells[0] in _TOTALS and "" in cells[:width]:
                    yield self.error(line, "looks like a row of totals; remove it")
                    continue
                named = dict(zip(names, cells))  # noqa: B905 (a keyword makes it a fifth slower)
                if unnamed:
                    del named[""]
                yield _new(Row, (line, named))
        except csv.Error:
            # Where the following rows start cannot be known, so none of them is read.
            cause = 'a quoted cell does not end at a separator; close it, and write " in it as ""'
            raise self.error(end + 1, cause) from None


def _wrong_width(cells: int, width: int) -> str:
    if cells > width:
        return f"has {cells} cells, not {width}; quote any cell that holds the separator"
    return (
        f"has only {cells} of {width} cells; remove the line if it is no row, and else add the "
        "empty cells, or quote the cell that holds a line break"
    )


def format_of(path: str | Path) -> Format:
    return "jsonl" if str(path).lower().endswith(_JSON_SUFFIXES) else "csv"
