"""A record's answers as a reviewer sees them, with nothing that tells which side gave which."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from math import ceil, log10
from typing import Any

from decision.core.errors import InputError
from decision.core.questions import Choice, Question, Score
from decision.core.record import Record
from decision.evidence.case_views import ShownCase


@dataclass(frozen=True)
class Answers:
    """`question` is that of the record's own version. See `reviews.own_options` for `own`."""

    record: Record
    question: Question[Any]
    own: list[str] | None = None
    case: ShownCase | None = None
    rivals: Sequence[str] = ()
    """What the other candidates made of the call."""

    @property
    def results(self) -> dict[str, Any]:
        """A `Value`'s two, by side, if the reviewer is shown them."""
        return self.case.results if self.case else {}

    @cached_property
    def sides(self) -> list[str]:
        """The codes of the baseline and each effective value, in an order that tells nothing."""
        if self.question.kind == "value":  # With no results to show, the reviewer names the side.
            return list(self.results) or ["baseline", "candidate"]
        codes = set(map(self.question.encode, (self.record.baseline, self.record.effective)))
        return sorted(
            codes.union(self.rivals), key=float if isinstance(self.question, Score) else str
        )

    @cached_property
    def options(self) -> dict[str, str]:
        """A Choice's codes and descriptions. Of a call's own, only the codes are kept."""
        question, record = self.question, self.record
        if not isinstance(question, Choice):
            return {}
        proposed = [] if record.proposed is None else [question.encode(record.proposed)]
        known = [*self.sides, *proposed]
        if self.own is None and all(code in question.options for code in known):
            return dict(question.options)
        return {code: question.options.get(code, "") for code in self.own or known}

    @property
    def others(self) -> dict[str, str]:
        if self.question.kind == "value":
            return {"both": "Both results are right"}
        if self.question.kind == "boolean":
            return dict.fromkeys(sorted({"true", "false"}.difference(self.sides)), "")
        return {code: text for code, text in self.options.items() if code not in self.sides}

    @property
    def takes_any_code(self) -> bool:
        """An open question does, and so does a call whose own options were not kept."""
        question = self.question
        if not isinstance(question, Choice):
            return False
        if self.own is not None:
            return question.open or not self.own
        return question.open or not self.options.keys() <= question.options.keys()

    def shown(self, code: str) -> str:
        """All scores get the same few decimals, or the model's would be known by its tail."""
        if code in self.results:
            return f"Result {self.sides.index(code) + 1}"
        if not isinstance(self.question, Score) or code not in self.sides:
            return code
        scores = [Decimal(side) for side in self.sides]
        fewest = min(-int(score.normalize().as_tuple().exponent) for score in scores)
        # Between a tenth of the range and a ten-thousandth, or as many as tell the two apart.
        tenth = ceil(-log10((self.question.high - self.question.low) / 10) - 1e-9)
        decimals = max(0, tenth, min(fewest, max(2, tenth + 3)))
        numbers = set(map(float, scores))
        while len({round(number, decimals) for number in numbers}) < len(numbers):
            decimals += 1
        return f"{float(code):z.{decimals}f}"

    def code_of(self, text: str) -> str:
        """The code of a label that is legal for this record. Raises `InputError`."""
        if text in self.sides:
            return text
        question = self.question
        if isinstance(question, Choice):
            question = Choice(question.prompt, list(self.options), open=self.takes_any_code)
        try:
            return question.encode(question.parse(text))
        except InputError as error:
            raise InputError(f"label: {error}") from None
