"""How figures and words read on a page."""

import re
from datetime import datetime
from typing import Any, NamedTuple

from markupsafe import Markup

from decision.core.questions import SCORE_BANDS, Choice, Question, Score
from decision.core.results import OTHER, SAME
from decision.core.vocabulary import Reason
from decision.evidence.bands import band
from decision.evidence.model import Cause, Judgment
from decision.rollout.advice import split_command

NOTHING = "–"

_HEADLINES = {
    Cause.GOOD_ENOUGH: "Better than the baseline",
    Cause.WORSE: "Worse than the baseline",
    Cause.SEGMENT_WORSE: "Worse in a segment",
    Cause.DIFFERENT: "The results differ",
    Cause.NO_RECORDS: "No records yet",
    Cause.CALLS_LOST: "Too many calls failed",
    Cause.NO_PROPOSALS: "No proposals yet",
    Cause.NO_ANSWER: "Too many calls unanswered",
    Cause.NO_CHANGES: "No differences yet",
    Cause.FEW_RECORDS: "Needs more traffic",
    Cause.FEW_LABELS: "Needs more labels",
    Cause.FEW_UNITS: "Needs labels of more units",
    Cause.NEEDS_COSTS: "Needs to know what mistakes cost",
    Cause.NO_STAKE: "The stake is missing",
    Cause.STALE: "The PASS is stale",
    Cause.TOO_NEW: "Needs a later release",
    Cause.NO_TRIAL: "Needs a trial",
    Cause.TRIAL_OPEN: "The trial has not decided",
    Cause.UNEQUAL_GROUPS: "The trial's groups are unequal",
    Cause.KPI_BETTER: "Better in the trial",
    Cause.KPI_WORSE: "Worse in the trial",
}

MEANINGS = {
    Reason.GUARD: "a guard answered",
    Reason.GUARD_ERROR: "a guard raised, or answered illegally",
    Reason.UNAVAILABLE: "the provider cannot take this question",
    Reason.CIRCUIT_OPEN: "the provider's breaker was open",
    Reason.SATURATED: "no call slot came free",
    Reason.TIMEOUT: "no answer in time",
    Reason.PROVIDER_ERROR: "the provider raised",
    Reason.ABSTAIN: "the provider abstained",
    Reason.BASELINE: "left to the legacy code",
    Reason.BUDGET_DENIED: "the budget was spent",
    Reason.INVALID_RESULT: "not a legal answer",
    Reason.LOW_CONFIDENCE: "a proposal under the threshold",
    Reason.PROPOSED: "a proposal that passed the checks",
    Reason.OVERRIDE_ERROR: "the override raised, or answered illegally",
    Reason.SAMPLED_OUT: "left out by the sample rate",
    Reason.DROPPED: "the queue was full",
    Reason.INVALID_REQUEST: "an illegal baseline or input",
    Reason.STORE_FAILED: "the record could not be written",
    Reason.LEGACY_RAISED: "the legacy function raised",
}

_PROVISO = re.compile(r" \(enough if [^)]*\):$")
_AGES = ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s"))


class Step(NamedTuple):
    """A next step's words, and its command, for which a page has a button."""

    words: str
    command: str | None

    @property
    def brief(self) -> str:
        return _PROVISO.sub(":", self.words)


def headline(judged: Judgment) -> str:
    if judged.cause is Cause.GOOD_ENOUGH and judged.gain.low <= 0:
        return "Within the margin"
    if judged.cause is Cause.FEW_LABELS and not judged.labels_needed:
        return "No gain in sight"
    return _HEADLINES[judged.cause]


def step(sentence: str) -> Step:
    return Step(*split_command(sentence))


def number(value: float) -> str:
    return f"{value:,.0f}"


def short(value: int) -> str:
    """A count that fits a small cell."""
    for size, letter in ((10**9, "B"), (10**6, "M"), (1000, "k")):
        if value >= 0.9995 * size and value >= 10_000:
            return f"{value / size:.3g}{letter}"
    return number(value)


def percent(share: float | None) -> str:
    """Never rounded to all or nothing, which would hide the few cases that matter."""
    if share is None:
        return NOTHING
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}".replace(".0%", "%")


def milliseconds(value: float | None) -> str:
    return NOTHING if value is None else f"{float(f'{value:.3g}'):,g} ms"


def money(value: float | None) -> str:
    return NOTHING if value is None else f"${value:,.{4 if 0 < value < 1 else 2}f}"


def moment(at: datetime, seconds: bool = False) -> str:
    return f"{at:%b} {at.day}, {at.year} {at:%H:%M}{f':{at:%S}' if seconds else ''}"


def field_time(at: datetime | None) -> str:
    return "" if at is None else f"{at:%Y-%m-%dT%H:%M}"


def ago(at: datetime, now: datetime) -> str:
    age = (now - at).total_seconds()
    return next(
        (f"{age // size:.0f} {unit} ago" for size, unit in _AGES if age >= size), "just now"
    )


def wrappable(name: str) -> Markup:
    """A long code may break after an underscore, where it reads best."""
    return Markup("_<wbr>").join(name.split("_"))


def answers(question: Question[Any]) -> dict[str, str]:
    """What records can be filtered by: each code of the matrix, and how it reads."""
    codes = list(question.options) if isinstance(question, Choice) else ["true", "false"]
    if question.kind == "value":
        codes = [SAME, OTHER]
    if isinstance(question, Score):
        width = (question.high - question.low) / SCORE_BANDS
        codes = [question.band(question.low + (n + 0.5) * width) for n in range(SCORE_BANDS)]
    described = question.describe()
    return {code: band(code, described) for code in codes}
