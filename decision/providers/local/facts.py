"""Facts as numbers. A cell of a file and the Python value that it stands for read the same."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from hashlib import blake2b
from typing import Any, Literal

from decision.core.errors import InputError
from decision.core.questions import finite_number, parse_boolean
from decision.providers.local.text import folded

Plain = float | str | None

_BLANKS = frozenset({"", "na", "n/a", "#n/a", "nan", "<na>", "null", "none", "\\n", "?", "-"})
_FURTHEST = 1e9


def plain(value: Any) -> Plain:
    """`None` for a blank, a float for a number or a Boolean, else text in one letter case."""
    if isinstance(value, Enum):
        return plain(value.value)
    if type(value) is bool:
        return float(value)
    if not isinstance(value, str) and (number := finite_number(value)) is not None:
        return number + 0.0
    text = folded(free_text(value))
    if text in _BLANKS:
        return None
    try:
        number = float(text)
    except ValueError:
        try:
            return float(parse_boolean(text))
        except InputError:
            return text
    return number + 0.0 if math.isfinite(number) else None


def category_key(value: Plain) -> str:
    """What the model keeps of a category, in place of its text."""
    return blake2b(repr(value).encode(), digest_size=8).hexdigest()


def free_text(value: object) -> str:
    if isinstance(value, str | Enum):
        return str(getattr(value, "value", value))
    if isinstance(value, dict | list | tuple):
        return json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
    return "" if value is None else str(value)


@dataclass(frozen=True, slots=True)
class Fact:
    """A column that the model reads. `blanks` says whether training saw it empty.

    A number is read as so many `spread`s from its `middle`, which in training went from `low` to
    `high`, with a margin.
    """

    name: str
    kind: Literal["number", "category", "text"]
    blanks: bool
    middle: float = 0.0
    spread: float = 1.0
    low: float = -_FURTHEST
    high: float = _FURTHEST
    categories: Mapping[str, int] = field(default_factory=dict)

    @property
    def width(self) -> int:
        """How many inputs it fills. A number's second input says that it is blank."""
        return {"number": 1 + self.blanks, "category": len(self.categories), "text": 0}[self.kind]

    def place(self, value: object) -> tuple[int, float] | None:
        """Which of its inputs is set, and to what. `None` if training saw nothing of the kind."""
        read = plain(value)
        if self.kind == "category":
            slot = self.categories.get(category_key(read))
            if slot is None and isinstance(value, Enum):
                return self.place(value.name)
            return None if slot is None else (slot, 1.0)
        if isinstance(read, float):
            return 0, max(-_FURTHEST, min((read - self.middle) / self.spread, _FURTHEST))
        return (1, 1.0) if read is None and self.blanks else None
