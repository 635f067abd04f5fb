"""A case as people and files get it, in a process that may not have the host's classes."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, time
from hashlib import blake2b
from typing import Any

from decision.core.clock import Clock
from decision.core.questions import Question
from decision.core.signatures import ARGUMENTS
from decision.core.typed_json import decode, plain
from decision.core.value import Value
from decision.store.db.database import Database
from decision.store.read.cases import StoredCase, cases_of

ANSWER_COLUMNS = ("one", "other")
_UNPRINTABLE = re.compile("[\0\ud800-\udfff]")


@dataclass(frozen=True, slots=True, repr=False)
class ShownCase:
    """`results` has a `Value`'s two, by side and in the order of `blind_sides`, if they differ."""

    facts: dict[str, Any]
    evidence: str
    results: dict[str, Any]
    is_partial: bool


def shown_cases(
    db: Database, scenario: str, record_ids: Sequence[str], clock: Clock
) -> dict[str, ShownCase]:
    found = cases_of(db, scenario, record_ids, clock.micros(), _without_classes)
    return {id_: _shown(case) for id_, case in found.items()}


def blind_sides(record_id: str) -> list[str]:
    """A `Value`'s two labels, in an order that a reviewer cannot tell, and is always the same."""
    sides = ["baseline", "candidate"]
    return sides if blake2b(record_id.encode()).digest()[0] % 2 else sides[::-1]


def side_named(question: Question[Any], record_id: str, label: str) -> str | None:
    """A `Value`'s label, where it names the column of the result that is right."""
    if isinstance(question, Value) and record_id and label.casefold() in ANSWER_COLUMNS:
        return blind_sides(record_id)[ANSWER_COLUMNS.index(label.casefold())]
    return None


def as_data(text: str) -> Any:
    """Typed JSON as it is written, with a mark for each character that UTF-8 files cannot hold."""
    data = json.loads(text)
    if "\\ud" not in text:
        return data
    return json.loads(_UNPRINTABLE.sub("\ufffd", json.dumps(data, ensure_ascii=False)))


def as_text(value: Any) -> str:
    """Of a `plain` value, or a part of one."""
    if isinstance(value, str):
        return value.replace("\0", "\ufffd")
    if isinstance(value, dict | list | bool | None):
        return json.dumps(value, ensure_ascii=False, default=as_text)
    return value.isoformat() if isinstance(value, date | time) else str(value)


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each innermost part of a `plain` value, with a path such as `lines.0.price`."""
    if not (isinstance(value, dict | list) and value):
        yield path, value
        return
    for key, part in value.items() if isinstance(value, dict) else enumerate(value):
        yield from leaves(part, f"{path}.{key}" if path else str(key))


def _without_classes(text: str) -> Any:
    return decode(as_data(text), classes=False)


def _shown(case: StoredCase) -> ShownCase:
    facts, more = plain(case.facts), case.more
    facts = facts.pop(ARGUMENTS, {}) | facts
    results = {}
    if "result" in more and "new result" in more:
        both = {"baseline": more["result"], "candidate": more["new result"]}
        results = {side: _result(both[side]) for side in blind_sides(case.id)}
    return ShownCase(facts, as_text(case.evidence), results, "partial" in more)


def _result(value: Any) -> Any:
    raised = isinstance(value, type) and issubclass(value, BaseException)
    return f"raised {value.__name__}" if raised else plain(value)
