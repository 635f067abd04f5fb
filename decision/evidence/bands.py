"""How an answer of the comparison matrix reads."""

from typing import Any

from decision.core.questions import SCORE_BANDS


def band(code: str, question: dict[str, Any]) -> str:
    """A Score's code is the lower edge of a band, and reads as the band."""
    if question["kind"] != "score":
        return code
    try:
        low = float(code)
    except ValueError:  # An older version asked another kind of question.
        return code
    return f"{low:.12g}–{low + (question['high'] - question['low']) / SCORE_BANDS:.12g}"
