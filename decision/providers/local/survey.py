"""What each column of a training file is: a fact of some kind, or nothing to learn from."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import islice

import numpy as np

from decision.core.errors import InputError
from decision.providers.local.examples import Examples, read_cells
from decision.providers.local.facts import Fact, Plain, category_key, plain
from decision.tabular.values import Column

MAX_CATEGORIES = 64
"""A column with more values is read as text, which needs no list of them."""

_ENOUGH_ROWS = 20
_ID_NAME = re.compile(r"(.*_)?(id|uuid|key|number|no)|subject|index|row|unnamed.*")
_CODE = re.compile(r"(?=.*\d)[\w.:#/-]+", re.ASCII)
_DRESSED_NUMBER = re.compile(r"-?[$€£¥]? ?-?\d[\d., ]*[$€£¥%]?")
# Which date a cell holds does not matter here, so the sample settles the order of day and month.
_read_date = Column(["31/01/2024"]).converter(date)


@dataclass(frozen=True, slots=True)
class Survey:
    """`leaks` are those of `facts` that give the label away. `left_out` has each one's reason."""

    facts: list[Fact]
    leaks: list[str]
    left_out: dict[str, str]


def survey(examples: Examples, keep: Sequence[str]) -> Survey:
    found = Survey([], [], {})
    for name in sorted(examples.facts):
        values = read_cells(plain, examples.facts[name])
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


def _mostly(test: Callable[[str], object], counts: Counter[Plain]) -> bool:
    sample = list(islice((value for value in counts if isinstance(value, str)), 200))
    return sum(bool(test(value)) for value in sample) > 0.9 * len(sample)


def _is_date(text: str) -> bool:
    try:
        return bool(_read_date(text.upper()))
    except InputError:
        return False


def _is_numeric(counts: Counter[Plain]) -> bool:
    """A stray word among numbers, such as a spreadsheet's error, is a value that is not known."""
    words = sum(count for value, count in counts.items() if isinstance(value, str))
    return words <= 0.05 * (counts.total() - counts[None])


def _no_fact(name: str, counts: Counter[Plain]) -> str | None:
    numeric = _is_numeric(counts)
    if not numeric and _mostly(_is_date, counts):
        return "it holds dates, and requests will bring later ones"
    unique = len(counts) - (None in counts) >= 0.95 * (counts.total() - counts[None])
    is_id = unique and (_ID_NAME.fullmatch(name) if numeric else _mostly(_CODE.fullmatch, counts))
    return "it is an identifier" if is_id else None


def _describe(name: str, values: list[Plain], counts: Counter[Plain], source: str) -> Fact:
    blanks = None in counts
    if _is_numeric(counts):
        numbers = [value for value in values if isinstance(value, float)]
        low, middle, high = np.quantile(numbers, (0.1, 0.5, 0.9)).tolist()
        least, most = min(numbers), max(numbers)
        spread, margin = (high - low) / 2.5 or (most - least) / 2 or 1.0, (most - least) / 20
        reach = [(end - middle) / spread for end in (least - margin, most + margin)]
        return Fact(name, "number", blanks, middle, spread, reach[0], reach[1])
    if len(counts) <= min(MAX_CATEGORIES, max(len(values) / 2, 8)):
        keys = sorted(map(category_key, counts))
        return Fact(name, "category", blanks, categories={key: i for i, key in enumerate(keys)})
    if _mostly(_DRESSED_NUMBER.fullmatch, counts):
        raise InputError(
            f"{source}: {name} holds numbers with a currency or percent sign, or among words; "
            f"write them as the plain numbers that requests will carry, or --ignore {name}"
        )
    return Fact(name, "text", blanks)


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
