"""A file of changes for someone to label, with their inputs where those are captured."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from decision.core.clock import SYSTEM_CLOCK, Clock
from decision.core.errors import InputError
from decision.core.record import Declaration
from decision.core.value import Value
from decision.evidence.backtest import Difference
from decision.evidence.case_views import (
    ANSWER_COLUMNS,
    ShownCase,
    as_text,
    blind_sides,
    shown_cases,
)
from decision.evidence.review import Review, queue_of, review_queue, reviewed_with
from decision.store.db.database import Database
from decision.store.read.cases import has_cases
from decision.store.read.reviews import passed_over
from decision.tabular.writing import write_table

_KNOWN = ("id", "workspace", "subject", "refs", "created_at")
_INPUT = ("evidence", "facts")
_AT_ONCE = 100
_CELL_CHARS = 32_000
"""A spreadsheet spills a longer cell into the rows below."""


def draw_file(
    db: Database,
    declared: Declaration,
    path: str | Path,
    size: int,
    *,
    workspace: str | None = None,
    alone: bool = False,
    who: str | None = None,
    clock: Clock = SYSTEM_CLOCK,
) -> int:
    """Writes the review queue's next changes with an empty `label`, and returns how many."""
    if Path(path).is_file():
        raise InputError(f"{path} exists and may hold labels; name a new file to draw into")
    scope = queue_of(reviewed_with(db, declared), workspace)
    more = ("more",) if scope.versions[1:] else ()
    written, held = 0, passed_over(db, scope, clock.micros())
    is_value = isinstance(declared.question, Value)
    inputs = _INPUT if has_cases(db, declared.scenario) else ()

    def rows() -> Iterator[list[object]]:
        nonlocal written
        queue = review_queue(db, declared, workspace=workspace, alone=alone, who=who, clock=clock)
        drawn = islice((one for one in queue if one.id not in held), size)
        while some := list(islice(drawn, _AT_ONCE)):
            written += len(some)
            ids = [one.id for one in some if inputs]
            cases = shown_cases(db, declared.scenario, ids, clock)
            for one in some:
                rest = [" | ".join(one.answers[2:]) for _ in more]
                yield [*_row(one, cases.get(one.id), inputs, is_value), *rest, None]

    write_table(path, [*_KNOWN, *inputs, *ANSWER_COLUMNS, *more, "label"], rows())
    return written


def write_differences(
    db: Database, path: str | Path, differences: Iterator[Difference], clock: Clock = SYSTEM_CLOCK
) -> None:
    """Those that a back-test found, as blind as drawn ones. `label` takes the file back."""

    def rows() -> Iterator[list[object]]:
        while some := list(islice(differences, _AT_ONCE)):
            cases = shown_cases(db, some[0].scenario, [one.case.id for one in some], clock)
            for _, case, answer in some:
                given = _inputs(cases.get(case.id), _INPUT)
                answers = sorted([case.effective, answer])
                yield [case.id, case.workspace, case.subject, *given, *answers, None]

    write_table(path, [*_KNOWN[:3], *_INPUT, *ANSWER_COLUMNS, "label"], rows())


def _row(
    one: Review, case: ShownCase | None, inputs: tuple[str, ...], is_value: bool
) -> list[object]:
    answers = blind_sides(one.id) if is_value else one.answers[:2]
    if case and case.results:
        answers = [_cell(case.results[side]) for side in answers]
    return [*(getattr(one, name) for name in _KNOWN), *_inputs(case, inputs), *answers]


def _inputs(case: ShownCase | None, names: tuple[str, ...]) -> list[str | None]:
    return [_cell(getattr(case, name)) if case else None for name in names]


def _cell(value: Any) -> str:
    text = as_text(value)
    return text if len(text) <= _CELL_CHARS else f"{text[:_CELL_CHARS]}… (cut)"
