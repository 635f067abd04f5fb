"""Labels from a file, and a file of changes to label."""

import re
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path

from decision.core.clock import SYSTEM_CLOCK, Clock
from decision.core.errors import InputError
from decision.core.questions import storable
from decision.core.record import Declaration
from decision.core.vocabulary import DEFAULT_WORKSPACE
from decision.evidence.model import Figures
from decision.evidence.review import review_queue
from decision.store.db.database import Database
from decision.store.rows import LabelRow
from decision.store.write.labels import store_labels
from decision.tabular.table import Row, Table, write_table

_BATCH_ROWS = 2000
_REWRITTEN_NUMBER = re.compile(r"\d+[.,]0+|\d([.,]\d+)?[eE]\+?\d+")
_DRAW_COLUMNS = ["id", "workspace", "subject", "refs", "created_at", "one", "other", "label"]


class LabelledFile(Figures):
    """What became of each row. A `repeated` one was known already, or given again later."""

    rows: int
    stored: int
    repeated: int
    blank: int
    unknown: int
    illegal: int


def label_file(
    db: Database,
    declared: Declaration,
    path: str | Path,
    *,
    workspace: str = DEFAULT_WORKSPACE,
    sampled: bool = False,
    who: str | None = None,
    on_problem: Callable[[InputError], object] = lambda problem: None,
    on_progress: Callable[[int, float | None], object] = lambda rows, share: None,
    clock: Clock = SYSTEM_CLOCK,
) -> LabelledFile:
    """Stores every good row, in flat memory, and hands each other row's line to `on_problem`.

    The columns are `label`, `id` or `subject`, and optionally `workspace`. With `sampled`, a row
    whose label is blank or illegal still marks its record as drawn.
    """
    totals = dict.fromkeys(LabelledFile.model_fields, 0)

    def refuse(problem: InputError, figure: str = "illegal") -> None:
        totals[figure] += 1
        on_problem(problem)

    optional = ["id", "subject", "workspace"]
    with Table(path, required=["label"], optional=optional, on_bad_row=refuse) as table:
        if not {"id", "subject"} & set(table.columns):
            raise InputError(f"{table.name}: no column named subject or id; add one of them")
        read, encode = table.reader("label", declared.question), declared.question.encode
        now_us = clock.micros()

        def parse(row: Row) -> LabelRow | None:
            id_, subject = row.text("id") or None, row.text("subject") or None
            place, code = row.text("workspace") or workspace, None
            if not (id_ or subject) or not storable(f"{id_ or subject}{place}"):
                refuse(table.error(row.line, "has no usable subject or id"))
                return None
            try:
                code = encode(read(row)) if row.text("label") else None
                totals["blank"] += code is None
            except InputError as problem:
                refuse(problem)
            if code is None and not sampled:
                return None
            subject = None if id_ else subject
            return LabelRow(declared.scenario, place, subject, id_, code, sampled, who, now_us)

        rows, done = iter(table), 0
        while batch := list(islice(rows, _BATCH_ROWS)):
            parsed = [(row.line, label) for row in batch if (label := parse(row))]
            # Marks go first, so that none takes the place of a label for the same record.
            store_labels(db, [label for _, label in parsed if label.value is None])
            parsed = [(line, label) for line, label in parsed if label.value is not None]
            result = store_labels(db, [label for _, label in parsed])
            totals["stored"] += result.stored
            totals["repeated"] += result.unchanged
            for line, label in (parsed[position] for position in result.unknown):
                refuse(table.error(line, _unknown(label)), "unknown")
            done += len(batch)
            on_progress(done, table.share_read())
    return LabelledFile(**totals | {"rows": sum(totals.values())})


def _unknown(label: LabelRow) -> str:
    if label.record_id:
        return f"unknown id: {label.scenario} has no such record"
    cause = (
        f"unknown subject: {label.scenario} has no record of it in workspace {label.workspace!r}"
    )
    if _REWRITTEN_NUMBER.fullmatch(label.subject or ""):
        return f"{cause}; a spreadsheet may have rewritten the number, so save that column as text"
    return cause


def draw_file(
    db: Database,
    declared: Declaration,
    path: str | Path,
    size: int,
    *,
    who: str | None = None,
    clock: Clock = SYSTEM_CLOCK,
) -> int:
    """Writes the review queue's next changes with an empty `label`, and returns how many."""
    if Path(path).is_file():
        raise InputError(f"{path} exists and may hold labels; name a new file to draw into")
    written = 0

    def rows() -> Iterable[list[object]]:
        nonlocal written
        for one in islice(review_queue(db, declared, who=who, clock=clock), size):
            written += 1
            known = (one.id, one.workspace, one.subject, one.refs, one.created_at)
            yield [*known, *one.answers, None]

    write_table(path, _DRAW_COLUMNS, rows())
    return written
