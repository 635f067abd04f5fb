"""Writes CSV and JSON Lines files in flat memory.

It works a column at a time, since most columns repeat a few values, which are encoded once.
"""

import os
import shutil
import sys
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date
from enum import Enum
from functools import partial
from itertools import islice, repeat
from pathlib import Path
from tempfile import TemporaryFile
from types import NoneType
from typing import Any

from pydantic_core import to_json

from decision.core.errors import InputError
from decision.tabular.guards import guarded
from decision.tabular.table import Format, format_of

Page = Sequence[Sequence[Any]]
"""One row or more, as a sequence of cells for each column."""

_ROWS_AT_ONCE = 1000


def paged(rows: Iterable[Sequence[Any]]) -> Iterator[Page]:
    rows = iter(rows)
    while chunk := list(islice(rows, _ROWS_AT_ONCE)):
        yield list(zip(*chunk, strict=True))


def encode_pages(columns: Sequence[str], pages: Iterable[Page], format: Format) -> Iterator[bytes]:
    """A UTF-8 file, a page at a time. In CSV, text is `guarded`."""
    if format == "jsonl":
        yield from map(partial(_json_lines, columns), pages)
        return
    chunks = map(_csv_lines, pages)
    # The header goes with the first rows, so a caller can see that they can be read.
    yield _csv_lines([[name] for name in columns]) + next(chunks, b"")
    yield from chunks


def _csv_lines(page: Page) -> bytes:
    """As `csv.writer` writes them, which would look at each character of each cell twice."""
    lines = map(",".join, zip(*(_each(_csv_cell, cells) for cells in page), strict=True))
    return "\r\n".join([*(line or '""' for line in lines), ""]).encode()


def _csv_cell(value: object) -> str:
    if isinstance(value, str):
        text = guarded(value)
    elif type(value) in (int, float):
        return str(value)
    elif isinstance(value, date):
        return value.isoformat()
    elif value is None:
        return ""
    elif isinstance(value, bool):
        return "true" if value else "false"
    elif isinstance(value, Enum):
        return _csv_cell(_plain(value))
    elif isinstance(value, (dict, list, tuple)):
        text = to_json(value).decode() if value else ""
    else:
        text = str(value)
    if "," in text or '"' in text or "\n" in text or "\r" in text:
        return '"' + text.replace('"', '""') + '"'
    return text


def _json_lines(names: Sequence[str], page: Page) -> bytes:
    """What is the same in every row is joined once."""
    parts: list[Iterable[bytes]] = []
    shared = b""
    for place, (name, cells) in enumerate(zip(names, page, strict=True)):
        shared += (b"," if place else b"{") + to_json(name) + b":"
        if _are_alike(cells):
            shared += _json_cell(cells[0])
        else:
            parts += repeat(shared), _each(_json_cell, cells)
            shared = b""
    ends = repeat(shared + b"}\n", len(page[0]))
    return b"".join(map(b"".join, zip(*parts, ends, strict=False)))


def _json_cell(value: object) -> bytes:
    return to_json(value if type(value) is str else _plain(value))


def _are_alike(cells: Sequence[Any]) -> bool:
    """Equal numbers need not look alike, as `1`, `1.0` and `True` show."""
    first = cells[0]
    is_plain = isinstance(first, str) or first in (None, {}, ())
    return is_plain and first == cells[-1] and cells.count(first) == len(cells)


def _each(encode: Callable[[Any], Any], cells: Sequence[Any]) -> Iterable[Any]:
    """Equal cells of one type are encoded once."""
    if _are_alike(cells):
        return repeat(encode(cells[0]), len(cells))
    kinds = set(map(type, cells)) - {NoneType}
    if len(kinds) == 1 and all(issubclass(kind, (str, int, float)) for kind in kinds):
        distinct = set(cells)
        if 2 * len(distinct) < len(cells) and not (0.0 in distinct and float in kinds):  # Or -0.0.
            return map({cell: encode(cell) for cell in distinct}.__getitem__, cells)
    return map(encode, cells)


def _plain(value: object) -> object:
    """An enum member as its code."""
    if isinstance(value, Enum):
        return value.value if isinstance(value.value, str) else value.name
    return value


def _mark_as_utf8(path: Path) -> None:
    """Excel needs the mark for any letter beyond ASCII. Other files stay as programs expect."""
    with path.open("r+b") as file, TemporaryFile(dir=path.parent) as copy:
        if all(block.isascii() for block in iter(partial(file.read, 1 << 16), b"")):
            return
        file.seek(0)
        copy.write(BOM_UTF8)
        shutil.copyfileobj(file, copy)
        file.seek(0)
        copy.seek(0)
        shutil.copyfileobj(copy, file)


def write_table(path: str | Path, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    write_pages(path, columns, paged(rows))


def write_pages(
    path: str | Path, columns: Sequence[str], pages: Iterable[Page], format: Format | None = None
) -> None:
    """Writes to a file, whole or not at all, or to standard output for `-`."""
    format = format or format_of(path)
    chunks = encode_pages(columns, pages, format)
    if str(path) == "-":
        sys.stdout.buffer.writelines(chunks)
        sys.stdout.buffer.flush()
        return
    target = Path(path).resolve()
    # A device or a pipe must be written to, not replaced.
    in_place = Path(path).exists() and not Path(path).is_file()
    draft = Path(path) if in_place else target.with_name(f".{target.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            file.writelines(chunks)
        if not in_place:
            if format == "csv":
                _mark_as_utf8(draft)
            draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if not in_place:
            draft.unlink(missing_ok=True)
