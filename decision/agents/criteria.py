"""A goal's checklist, read strictly: what cannot be trusted counts for nothing."""

from functools import lru_cache
from typing import Any, NamedTuple

from decision.agents.json_text import parse_strict

MAX_CHARS = 65_536
MAX_CRITERIA = 1000


class Criteria(NamedTuple):
    """`verified` counts the criteria that passed with evidence."""

    present: bool
    valid: bool
    count: int  # type: ignore[assignment]
    verified: int


_ABSENT = Criteria(present=False, valid=False, count=0, verified=0)
_INVALID = Criteria(present=True, valid=False, count=0, verified=0)


def parse_criteria(text: str | None) -> Criteria:
    """Reads a JSON array of `{"id", "text", "passed", "evidence"}`. Never raises.

    `None` is absent, anything malformed is present but not valid, and `[]` is valid.
    """
    if text is None:
        return _ABSENT
    if not isinstance(text, str) or len(text) > MAX_CHARS:
        return _INVALID
    return _parse(text)


# A goal's criteria stay the same for most of its turns.
@lru_cache(maxsize=128)
def _parse(text: str) -> Criteria:
    try:
        entries = parse_strict(text)
    except ValueError:
        return _INVALID
    if (
        type(entries) is not list
        or len(entries) > MAX_CRITERIA
        or not all(map(_well_formed, entries))
        or len({entry["id"] for entry in entries}) < len(entries)
    ):
        return _INVALID
    verified = sum(entry["passed"] and has_text(entry.get("evidence")) for entry in entries)
    return Criteria(True, True, len(entries), verified)


def has_text(value: object) -> bool:
    return isinstance(value, str) and value != "" and not value.isspace()


def _well_formed(entry: Any) -> bool:
    return (
        type(entry) is dict
        and len(entry) == 3 + ("evidence" in entry)
        and has_text(entry.get("id"))
        and has_text(entry.get("text"))
        and type(entry.get("passed")) is bool
        and isinstance(entry.get("evidence"), str | None)
    )
