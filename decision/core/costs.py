"""What each wrong answer costs, as a policy states it and as a question spells it."""

from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

from decision.core.errors import ConfigError, InputError
from decision.core.questions import Boolean, Choice, Question, finite_number

Table = dict[str, dict[str, float]]
"""By the right answer, then by the one that was given."""

_MOST = 1e12
_FORM = "should be equal, or give each wrong answer's cost by the right one: {false: {true: 5}}"


def costs_from(written: object) -> object:
    """A policy's `costs`, with its answers as text. Raises `ValueError`."""
    if written is None or (isinstance(written, str) and written.lower() == "equal"):
        return written and "equal"
    rows = written.values() if isinstance(written, Mapping) else ()
    if not isinstance(written, Mapping) or not rows:
        raise ValueError(_FORM)
    if not all(row and isinstance(row, Mapping) for row in rows):
        raise ValueError(_FORM)
    return {
        _text(right): {_text(given): _cost(right, given, cost) for given, cost in row.items()}
        for right, row in written.items()
    }


def _cost(right: object, given: object, written: object) -> float:
    cost = finite_number(written)
    if isinstance(written, str):  # As from an environment variable.
        with suppress(ValueError):
            cost = float(written)
    if cost is None or not 0 <= cost <= _MOST:
        raise ValueError(f"{_text(right)}.{_text(given)} should be a number from 0 to {_MOST:g}")
    return float(cost)


def _text(answer: object) -> str:
    """YAML reads `true`, `3` and `null` as values, and code may use an `Enum`."""
    if isinstance(answer, Enum):
        return answer.value if isinstance(answer.value, str) else answer.name
    return str(answer).lower() if isinstance(answer, bool) else str(answer)


class Costs:
    """By codes. Raises `ConfigError` if the table does not fit the question."""

    def __init__(self, question: Question[Any], table: Table) -> None:
        self._answers = _answers_of(question)
        self.table: Table = {}
        for right, row in table.items():
            truth = _code(question, right)
            costs = self.table.setdefault(truth, {})
            for given, cost in row.items():
                if (answer := _code(question, given)) != truth:
                    costs[answer] = cost
                elif cost:
                    raise ConfigError(f"{right}: {given} is the right answer, which costs nothing")
        rows = [self.most(truth) for truth in self.table]
        self.largest = max([*rows, float(self._has_others(self.table))]) or 1.0

    def of(self, truth: str, answer: str) -> float:
        return 0.0 if answer == truth else self.table.get(truth, {}).get(answer, 1.0)

    def most(self, truth: str) -> float:
        """The cost of the worst answer where that one is right."""
        row = self.table.get(truth, {})
        return max([*row.values(), float(self._has_others({truth, *row}))])

    def savings_if_neither(self, old: str, new: str) -> set[float]:
        """What `new` may save over `old` where a third answer is right."""
        listed = self.table.keys() - {old, new}
        savings = {self.of(truth, old) - self.of(truth, new) for truth in listed}
        return savings if savings and not self._has_others({*listed, old, new}) else savings | {0}

    def _has_others(self, codes: Any) -> bool:
        return self._answers is None or not self._answers.issubset(codes)


def _answers_of(question: Question[Any]) -> frozenset[str] | None:
    if isinstance(question, Boolean):
        return frozenset({"true", "false"})
    is_closed = isinstance(question, Choice) and not question.open
    return frozenset(question.options) if is_closed else None  # type: ignore[attr-defined]


def _code(question: Question[Any], written: str) -> str:
    if not isinstance(question, Boolean | Choice):
        raise ConfigError(
            f"a {type(question).__name__} has no list of answers to give costs to; "
            "leave costs out, or set it to equal"
        )
    try:
        return question.encode(question.parse(written))
    except InputError as error:
        raise ConfigError(f"{written!r} is not an answer to its question; {error}") from None
