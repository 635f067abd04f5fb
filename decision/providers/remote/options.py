"""Any question as a list of named options, and a distribution over them as an answer."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from decision.core.questions import Boolean, Choice, Question, Score
from decision.core.request import Proposal, Usage

YES, NO = "yes", "no"
LEVEL = "{level}, on the scale from {low:g} to {high:g}"

# Vendors round to two decimals, so a long list may miss 1 by more than a short one.
_SUM_SLACK = 0.05
_ROUNDING = 0.005


class Reading(NamedTuple):
    """A model's probabilities by option name: all of them, or only that of its `pick`."""

    shares: Mapping[str, float]
    pick: str
    why: str | None = None

    @classmethod
    def of(cls, weights: Mapping[str, float]) -> "Reading":
        """The weights scaled to sum to 1, and the heaviest as the pick."""
        total = math.fsum(weights.values())
        shares = {name: weight / total for name, weight in weights.items()}
        return cls(shares, max(shares, key=shares.__getitem__))

    @classmethod
    def checked(
        cls, given: Mapping[Any, float], keys: Sequence[Any], names: Sequence[str]
    ) -> "Reading":
        """A vendor's probabilities, under its key for each name. Raises `ValueError`."""
        total, slack = sum(given.values()), max(_SUM_SLACK, _ROUNDING * len(keys)) + 1e-9
        legal = all(0 <= share <= 1 for share in given.values())
        if given.keys() != set(keys) or not legal or not total or abs(total - 1) > slack:
            raise ValueError("not a distribution over the options")
        return cls.of({name: given[key] for key, name in zip(keys, names, strict=True)})


@dataclass(frozen=True, slots=True)
class Options:
    """Each option's description, and the host's value for it, by name."""

    question: Question[Any]
    descriptions: Mapping[str, str]
    answers: Mapping[str, Any]

    @classmethod
    def of(cls, question: Question[Any], levels: int) -> "Options | None":
        if isinstance(question, Choice):
            answers = {code: question.decode(code) for code in question.options}
            return cls(question, question.options, answers)
        if isinstance(question, Boolean):
            answers = {YES: True, NO: False}
        elif isinstance(question, Score):
            answers = {question.encode(level): level for level in _levels(question, levels)}
        else:
            return None
        return cls(question, dict.fromkeys(answers, ""), answers)

    def propose(self, reading: Reading, usage: Usage) -> Proposal:
        shares = {self.answers[name]: share for name, share in reading.shares.items()}
        value, confidence = self.answers[reading.pick], reading.shares[reading.pick]
        if len(shares) < len(self.answers):
            return Proposal(value, confidence, usage=usage, why=reading.why)
        if isinstance(self.question, Score) and len(shares) > 1:
            value, confidence = _score(self.question, shares, value)
        return Proposal(value, min(confidence, 1.0), probabilities=shares, usage=usage)


def _whole(score: Score, most: int) -> bool:
    """Whether each whole number is a level. From 0 to 1 is a scale of fractions."""
    whole = all(number.is_integer() for number in (score.low, score.high, score.tolerance))
    return whole and (score.low, score.high) != (0, 1) and score.high - score.low < most


def _levels(score: Score, most: int) -> list[float]:
    if _whole(score, most):
        return list(range(int(score.low), int(score.high) + 1))
    parts = [index / (most - 1) for index in range(1, most - 1)]
    between = [float(f"{score.low * (1 - part) + score.high * part:.6g}") for part in parts]
    return [score.low, *(level for level in between if score.low < level < score.high), score.high]


def _score(score: Score, shares: Mapping[float, float], likeliest: float) -> tuple[float, float]:
    """The mean, unless the likeliest level has a better chance to be right; and that chance.

    The mean of two camps lies where nobody is, and a mean of 3.2 is never a rating's right answer.
    """
    mean = math.fsum(level * share for level, share in shares.items())
    mean = min(max(mean, score.low), score.high)

    def chance(value: float) -> float:
        # A whole number stands for itself; any other level, for the values nearest to it.
        nearest = None if isinstance(likeliest, int) else min(shares, key=lambda x: abs(x - value))
        return math.fsum(p for x, p in shares.items() if x == nearest or score.agree(x, value))

    return max(((value, chance(value)) for value in (mean, likeliest)), key=lambda pair: pair[1])
