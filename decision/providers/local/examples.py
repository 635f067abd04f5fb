"""The labelled rows of a user's file."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from decision.core.errors import InputError
from decision.core.settings import suggestion
from decision.providers.local.facts import Plain, plain
from decision.providers.local.text import folded
from decision.tabular.table import Row, Table, column_name
from decision.tabular.values import spoilt, text_of

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Columns:
    """Which column is which. `text` is `None` for the one named `text`, if there is one."""

    label: str = "label"
    text: str | None = None
    ignore: Sequence[str] = ()
    keep: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class Examples:
    """By column. `texts` is `None` with no evidence, and `weights` if all rows count alike."""

    source: str
    labels: list[str]
    texts: list[str] | None
    facts: dict[str, list[Any]]
    unlabelled: int = 0
    weights: list[float] | None = None


def read_examples(path: str | Path, columns: Columns) -> Examples:
    label, text = columns.label, columns.text or "text"
    if column_name(label) == column_name(text):
        raise InputError(f"{label} cannot be both the label and the text: see --label and --text")
    with Table(path, optional=[label, text]) as table:
        for name, flag in ((label, "--label"), (columns.text, "--text")):
            if name and name not in table.columns:
                raise InputError(
                    f"{table.name} has no column named {name}: add it, or give its name with {flag}"
                )
        ignored = {column_name(name) for name in columns.ignore}
        readers = {
            name: _reader(table, name) for name in table.columns if name not in (label, text)
        }
        read_label = _label_reader(table, label)
        labels: list[str] = []
        texts: list[str] = []
        facts: dict[str, list[Any]] = {name: [] for name in readers if name not in ignored}
        unlabelled = 0
        for row in table:
            if not (answer := read_label(row)):
                unlabelled += 1
                continue
            # A line of JSON may bring a key that none before it had.
            if table.format == "jsonl":
                for name in sorted(row.cells.keys() - facts.keys() - ignored - {label, text}):
                    readers[name], facts[name] = _reader(table, name), [None] * len(labels)
            labels.append(answer)
            texts.append(row.text(text))
            for name, values in facts.items():
                values.append(readers[name](row))
    if not labels:
        raise InputError(f"{table.name} has no row with a label")
    has_text = column_name(text) not in ignored and any(map(str.strip, texts))
    present = [column_name(name) for name in {*table.columns, *facts}]
    for name in (*columns.ignore, *columns.keep):
        if column_name(name) not in present:
            hint = suggestion(name, present)
            raise InputError(f"{table.name} has no column named {name}; {hint}")
    labels = respelt(labels, like=labels)
    return Examples(table.name, labels, texts if has_text else None, facts, unlabelled)


def read_cells(read: Callable[[Any], T], cells: Sequence[Any]) -> list[T]:
    """Each distinct text is read once."""
    known = {cell: read(cell) for cell in {cell for cell in cells if type(cell) is str}}
    return [known[cell] if type(cell) is str else read(cell) for cell in cells]


def respelt(labels: Sequence[str], like: Sequence[str]) -> list[str]:
    """Each label in the spelling that is commonest among its equals in `like`."""
    counts = Counter(like)
    key = plain if {plain(label) for label in counts} == {0.0, 1.0} else _label_key
    usual = {key(label): label for label, _ in reversed(counts.most_common())}
    spelling = {label: usual.get(key(label), label) for label in set(labels)}
    return [spelling[label] for label in labels]


def _label_key(label: str) -> Plain:
    """Equal for `Billing` and `billing`, and for `3` and `3.0`, but not for `n` and `no`."""
    value = plain(label)
    return value if isinstance(value, float) and not label.isalpha() else folded(label)


def _reader(table: Table, name: str) -> Callable[[Row], Any]:
    if table.likely(name) is not float:
        return lambda row: row.cells.get(name)
    # Only the file shows whether a comma is the decimal mark.
    number = table.reader(name, float)

    def read(row: Row) -> Any:
        if plain(cell := row.cells.get(name)) is None:
            return None
        return cell if spoilt(text_of(cell)) else number(row)

    return read


def _label_reader(table: Table, name: str) -> Callable[[Row], str]:
    """Gives `""` for no label. Among words `NA` may be a class, and `none` may be one anywhere."""
    read_cell, are_words = _reader(table, name), table.guess(name) is str

    def read(row: Row) -> str:
        text = text_of(read_cell(row)).strip()
        return text if are_words or plain(text) is not None or folded(text) == "none" else ""

    return read
