"""What the hourly rollup counts for each cell.

Every call adds one to `CALLS`. An outcome adds one to the tally of its own name. Labels and
retries move a record between the remaining tallies, so a report never has to read records.
"""

from enum import StrEnum
from functools import cache
from typing import Any, NamedTuple

from decision.core.questions import NO_ANSWERS, Question
from decision.core.value import Value

CALLS = "calls"
RETRIED = "retried"
"""Records that a retry has replaced."""
# Later tallies are spelled as a retried draw, the only one that release 0.1.0 adds to no figure.
_LATER = "skipped.retried."


class Result(StrEnum):
    """Who was right, by a record's label."""

    WIN = "win"
    LOSS = "loss"
    BOTH = "both"
    NEITHER = "neither"
    SKIPPED = "skipped"
    """Drawn at random, and left without a label."""


SCORES: dict[str | None, int] = {Result.WIN: 1, Result.BOTH: 0, Result.NEITHER: 0, Result.LOSS: -1}
"""What a labelled change adds to the gain."""


_SIDES = {"candidate": Result.WIN, "baseline": Result.LOSS, "both": Result.BOTH}


class LabelTally(NamedTuple):
    """The tally of records that have a label or were drawn for one."""

    result: Result
    sampled: bool
    retried: bool

    @property
    def name(self) -> str:
        return f"{self.result}{'.sampled' * self.sampled}{'.retried' * self.retried}"


@cache
def label_tally(name: str) -> LabelTally | None:
    """The label tally of that name, or `None` for any other tally."""
    result, *flags = name.split(".")
    if result not in tuple(Result) or not {"sampled", "retried"}.issuperset(flags):
        return None
    return LabelTally(Result(result), "sampled" in flags, "retried" in flags)


class JudgeTally(NamedTuple):
    """The changes at which the judge `said` that, and those of them that are in a label's tally."""

    said: Result
    label: LabelTally | None = None

    @property
    def name(self) -> str:
        label = f"-{_spelled(self.label.result, self.label.sampled)}" if self.label else ""
        return f"{_LATER}j{self.said[0]}{label}"

    @property
    def is_drawn(self) -> bool:
        return self.label is not None and self.label.sampled


def _spelled(result: str, sampled: bool | None) -> str:
    return f"{result}-{'drawn' if sampled else 'given'}"


_LABELS = [LabelTally(result, drawn, False) for result in Result for drawn in (False, True)]
_JUDGES = [JudgeTally(Result(said), one) for said in SCORES if said for one in (None, *_LABELS)]

judge_tally = {one.name: one for one in _JUDGES}.get
"""The judge's tally of that name, or `None` for any other tally."""


@cache
def judge_tallies(
    said: str | None, result: str | None, sampled: bool | None, retried: bool
) -> tuple[str, ...]:
    """The tallies that a record is in because a judge has answered it."""
    if said is None or retried:
        return ()
    labels = [None, *map(label_tally, standing_tallies(result, sampled, False))]
    return tuple(JudgeTally(Result(said), label).name for label in labels)


def result_of(question: Question[Any], baseline: str, effective: str, label: str | None) -> Result:
    """Who was right, given the three codes."""
    if label is None:
        return Result.SKIPPED
    if isinstance(question, Value):
        return _SIDES.get(label, Result.NEITHER)
    if baseline.startswith(NO_ANSWERS):  # What stands in its place is not known to be right.
        return Result.NEITHER
    truth, old, new = question.decode(label), question.decode(baseline), question.decode(effective)
    new_is_right = question.agree(new, truth)
    if question.same(old, new) or question.agree(old, truth) == new_is_right:
        return Result.BOTH if new_is_right else Result.NEITHER
    return Result.WIN if new_is_right else Result.LOSS


@cache
def standing_tallies(result: str | None, sampled: bool | None, retried: bool) -> tuple[str, ...]:
    """The tallies that a record is in because of labels and retries."""
    names = [RETRIED] if retried else []
    if result is not None:
        names.append(LabelTally(Result(result), bool(sampled), bool(retried)).name)
    return tuple(names)


WHOLE_BAND = 10**9
"""The shortfall of one stake at the bottom of its band."""

SHORTFALLS = {_LATER + _spelled(one.result, one.sampled): one for one in _LABELS}
"""Beside each label tally, one that sums how far its stakes are below the top of their band."""


def shortfall_of(
    result: str | None, sampled: bool | None, stake: float | None, top: float | None
) -> list[tuple[str, int]]:
    """A labelled change's tally and amount, if it has one."""
    if not top or stake is None or result is None or result == Result.SKIPPED:
        return []
    part = min(max(2 - 2 * stake / top, 0), 1)
    return [(_LATER + _spelled(result, sampled), round(part * WHOLE_BAND))]
