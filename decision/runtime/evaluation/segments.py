"""Reads a call's segments from its facts."""

import math
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any

from decision.core.codes import is_category
from decision.core.questions import finite_number
from decision.store.rows import compact

OTHER_SEGMENT = "(other)"
_MAX_VALUES = 100
_MOST_TIMES_THE_SUM = 2


class Segments:
    def __init__(self, names: Iterable[str]) -> None:
        self._seen: dict[str, set[str]] = {name: set() for name in names}
        self._many = False

    def of(self, facts: Mapping[str, Any]) -> tuple[str | None, str | None, int | None]:
        """Those for the cell; or else those for the record, and how many: see `store.facets`."""
        chosen = {}
        for name, seen in self._seen.items():
            if (value := facts.get(name)) is not None:
                code = _code(value)
                # A fact with endless values would make the rollup as large as the records.
                if code not in seen and len(seen) < _MAX_VALUES:
                    seen.add(code)
                    sizes = [len(values) for values in self._seen.values() if values]
                    self._many |= math.prod(sizes) > _MOST_TIMES_THE_SUM * sum(sizes)
                chosen[name] = code if code in seen else OTHER_SEGMENT
        text = compact(chosen) if chosen else None
        return (None, text, len(chosen)) if self._many and chosen else (text, None, None)


def _code(value: object) -> str:
    """A boolean, a number or a word. No prose or address is stored, even from a listed fact."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, bool):
        return "true" if value else "false"
    text = str(value) if isinstance(value, str) or finite_number(value) is not None else ""
    return text if is_category(text) else OTHER_SEGMENT
