"""What each column of a training file is: a fact of some kind, or nothing to learn from."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from decision.core.errors import InputError
from decision.providers.local.examples import Examples
from decision.providers.local.facts import Fact, Plain, category_key, plain

MAX_CATEGORIES = 64
"""A column with more values is read as text, which needs no list of them."""

_ENOUGH_ROWS = 20
_ID_NAME = re.compile(r"(.*_)?(id|uuid|key|number|no)|subject|index|row|unnamed.*")
_CODE = re.compile(r"(?=.*\d)[\w.:#/-]+", re.ASCII)
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([t, ][\d:.,+ apmutcz-]*)?"
)
_WITH_UNIT = re.compile(r"-?[$€£¥] ?-?[\d.,]+|-?[\d.,]+ ?[$€£¥%]")


@dataclass(frozen=True, slots=True)
class Survey:
    """`leaks` are those of `facts` that give the label away. `left_out` has each one's reason."""

    facts: list[Fact]
    leaks: list[str]
    left_out: dict[str, str]


def survey(examples: Examples, keep: Sequence[str]) -> Survey:
    found = Survey([], [], {})
    for name, cells in examples.facts.items():
        values = _plain_values(cells)
        counts = Counter(values)
        if len(counts) == 1:
            found.left_out[name] = "it is the same in every row"
        elif name not in keep and (reason := _no_fact(name, counts)):
            found.left_out[name] = f"{reason} (--keep {name} uses it)"
        else:
            found.facts.append(fact := _describe(name, values, counts, examples.source))
            if name not in keep and _gives_away(fact, values, examples.labels):
                found.leaks.append(name)
    return found


def _plain_values(cells: list[Any]) -> list[Plain]:
    read = {cell: plain(cell) for cell in {cell for cell in cells if type(cell) is str}}
    return [read[cell] if type(cell) is str else plain(cell) for cell in cells]


def _mostly(pattern: re.Pattern[str], values: Sequence[Plain]) -> bool:
    sample = values[:200]
    return sum(bool(pattern.fullmatch(str(value))) for value in sample) > 0.9 * len(sample)


def _no_fact(name: str, counts: Counter[Plain]) -> str | None:
    distinct: list[Plain] = [value for value in counts if value is not None]
    if _mostly(_DATE, distinct):
        return "it holds dates, and requests will bring later ones"
    if len(distinct) < 0.95 * (counts.total() - counts[None]):
        return None
    if all(isinstance(value, float) for value in distinct):
        is_id = bool(_ID_NAME.fullmatch(name))
    else:
        is_id = _mostly(_CODE, distinct)
    return "it is an identifier" if is_id else None


def _describe(name: str, values: list[Plain], counts: Counter[Plain], source: str) -> Fact:
    blanks = None in counts
    numbers = [value for value in values if isinstance(value, float)]
    # A stray word among numbers is taken as a value that is not known.
    if len(numbers) >= 0.95 * (len(values) - counts[None]):
        low, middle, high = np.quantile(numbers, (0.1, 0.5, 0.9)).tolist()
        spread = (high - low) / 2.5 or (max(numbers) - min(numbers)) / 2 or 1.0
        return Fact(name, "number", blanks, middle, spread)
    words: list[Plain] = [value for value in counts if isinstance(value, str)]
    if _mostly(_WITH_UNIT, words):
        raise InputError(
            f"{source}: {name} holds amounts with a currency or percent sign; "
            f"write them as the plain numbers that requests will carry, or --ignore {name}"
        )
    if len(counts) > min(MAX_CATEGORIES, max(len(values) / 2, 8)):
        return Fact(name, "text", blanks)
    keys = sorted(map(category_key, counts))
    return Fact(name, "category", blanks, categories={key: i for i, key in enumerate(keys)})


def _gives_away(fact: Fact, values: list[Plain], labels: list[str]) -> bool:
    """Whether rows that share a value nearly always share the label, as with a finer label."""
    sizes, classes = Counter(values), Counter(labels)
    # A limit on an amount is a rule to learn, not the label under another name.
    if len(values) < _ENOUGH_ROWS or (fact.kind == "number" and len(sizes) > len(classes)):
        return False
    commonest = {
        v: count for (v, _), count in Counter(zip(values, labels, strict=True)).most_common()[::-1]
    }
    repeated = [value for value, size in sizes.items() if size > 1]
    shared = sum(sizes[value] for value in repeated)
    misses = shared - sum(commonest[value] for value in repeated)
    guess_misses = 1 - max(classes.values()) / len(labels)
    return shared >= len(values) / 2 and misses <= 0.03 * guess_misses * shared
