"""Labels from a file."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path

from decision.core.call import call_id
from decision.core.clock import SYSTEM_CLOCK, Clock
from decision.core.errors import InputError
from decision.core.questions import storable
from decision.core.record import Declaration
from decision.core.settings import MAIN
from decision.core.value import Value
from decision.core.vocabulary import DEFAULT_WORKSPACE
from decision.evidence.case_views import side_named
from decision.evidence.model import Figures
from decision.store.db.database import Database
from decision.store.read.calls import ids_of_version
from decision.store.rows import LabelRow
from decision.store.write.imports import ROWS_AT_ONCE
from decision.store.write.labels import record_ids, store_labels
from decision.store.write.spool import Spool
from decision.store.write.targets import NO_RECORD
from decision.tabular.table import Row, Table
from decision.tabular.values import without_zero_fraction

_BATCH_ROWS = 2000
_READING = 0.25
"""The part of the work that is done once the file is read."""
_REWRITTEN_NUMBER = re.compile(r"\d+[.,]0+|\d([.,]\d+)?[eE]\+?\d+|\d{1,3}([.,\s]\d{3})+")

_Given = tuple[str, str, str, int, str | None]
"""A row's id, workspace, subject, line and label. It has an id, or else the next two."""
_ABOUT = itemgetter(0, 1, 2)
_new = tuple.__new__


class LabelledFile(Figures):
    """What became of each row. A `repeated` one was known already, or given twice."""

    rows: int
    stored: int
    repeated: int
    blank: int
    unknown: int
    illegal: int
    conflicts: int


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
    whose label is blank or illegal still marks its record as drawn. A record whose rows contradict
    each other is left with no label.
    """
    if sampled and not declared.can_draw:
        raise InputError(
            f"under labelled-when only a trial of {declared.scenario} is a random sample, and it "
            "knows its own decisions; leave out --sampled"
        )
    job = _Job(db, declared, sampled, who, clock.micros(), on_problem)
    optional = ["id", "subject", "workspace"]
    with (
        Table(path, required=["label"], optional=optional, on_bad_row=job.refuse) as table,
        closing(Spool()) as spool,
    ):
        if not {"id", "subject"} & set(table.columns):
            raise InputError(f"{table.name}: no column named subject or id; add one of them")
        rows, read, stored = iter(table), 0, 0
        while batch := list(islice(rows, _BATCH_ROWS)):
            spool.add(job.parse(table, batch, workspace))
            read, share = read + len(batch), table.share_read()
            on_progress(read, share and share * _READING)
        records = (list(own) for _, own in groupby(spool, _ABOUT))
        while some := list(islice(records, ROWS_AT_ONCE)):
            job.store(table, some)
            stored += sum(map(len, some))
            on_progress(read, _READING + (1 - _READING) * stored / spool.size)
    figures = {name: job.totals[name] for name in LabelledFile.model_fields}
    return LabelledFile(**figures | {"rows": job.totals.total()})


@dataclass(slots=True)
class _Job:
    db: Database
    declared: Declaration
    sampled: bool
    who: str | None
    now_us: int
    on_problem: Callable[[InputError], object]
    totals: Counter[str] = field(default_factory=Counter)

    def refuse(self, problem: InputError, figure: str = "illegal") -> None:
        self.totals[figure] += 1
        self.on_problem(problem)

    def parse(self, table: Table, rows: Sequence[Row], workspace: str) -> list[_Given]:
        question, parsed = self.declared.question, list[_Given]()
        read, is_value = table.reader("label", question), isinstance(question, Value)
        codes: dict[str, str] = {}
        for row in rows:
            id_, subject = row.text("id"), row.text("subject")
            place, code = row.text("workspace") or workspace, None
            if not (id_ or subject) or not storable((id_ or subject) + place):
                self.refuse(table.error(row.line, "has no usable subject or id"))
                continue
            if not (text := row.text("label")):
                self.totals["blank"] += 1
            elif not (code := side_named(question, id_, text) if is_value else codes.get(text)):
                try:
                    code = codes[text] = question.encode(read(row))
                except InputError as problem:
                    self.refuse(problem)
            if code is not None or self.sampled:
                parsed.append(
                    (id_, "", "", row.line, code) if id_ else ("", place, subject, row.line, code)
                )
        self._as_meant(parsed)
        if is_value and self.declared.candidate_name != MAIN:
            return self._of_challenger(self._by_id(parsed))
        if "id" not in table.columns:
            return parsed
        if not (self.sampled or is_value):  # So that a call's rows meet.
            parsed = [(call_id(row[0]), *row[1:]) for row in parsed]
        return self._by_id(parsed)

    def _of_challenger(self, rows: list[_Given]) -> list[_Given]:
        """A `Value`'s label is about one result, so a call's id stands for this one's record."""
        calls = [id_ for id_, *_ in rows if id_ and id_ == call_id(id_)]
        own = dict.fromkeys(calls, NO_RECORD) | ids_of_version(
            self.db, calls, self.declared.version
        )
        return [(own.get(row[0], row[0]), *row[1:]) for row in rows]

    def _as_meant(self, rows: list[_Given]) -> None:
        """`7.0` is the subject or workspace 7, unless a call had that very name."""
        doubtful = {
            place: (id_, *whole, line, code)
            for place, (id_, workspace, subject, line, code) in enumerate(rows)
            if not (workspace + subject).isalnum()
            and (whole := (without_zero_fraction(workspace), without_zero_fraction(subject)))
            != (workspace, subject)
        }
        found = record_ids(self.db, self._labels(rows[place] for place in doubtful))
        for (place, meant), id_ in zip(doubtful.items(), found, strict=True):
            rows[place] = rows[place] if id_ else meant

    def _by_id(self, rows: list[_Given]) -> list[_Given]:
        """So that a row by subject meets a row by id about the same record."""
        places = [place for place, row in enumerate(rows) if not row[0]]
        found = record_ids(self.db, self._labels(rows[place] for place in places))
        for place, id_ in zip(places, found, strict=True):
            if id_ and id_ != NO_RECORD:
                rows[place] = (id_, "", "", *rows[place][3:])
        return rows

    def store(self, table: Table, records: Sequence[list[_Given]]) -> None:
        """Each of the `records` is all the rows about it."""
        answered: list[list[_Given]] = []
        blank, conflicts = list[_Given](), list[_Given]()
        for rows in records:
            first = rows[0]
            if len(rows) > 1:
                rows = [row for row in rows if row[4] is not None] or [first]
                if len({row[4] for row in rows}) > 1:
                    self._name_conflict(table, [row[3:] for row in rows])
                    conflicts.append(first)
                    continue
            if rows[0][4] is None:
                blank.append(first)
            else:
                answered.append(rows)
        store_labels(self.db, [one._replace(sampled=False) for one in self._blanks(conflicts)])
        if self.sampled:  # Draws go first: a verdict must never see the answers without the blanks.
            store_labels(self.db, self._blanks(blank + conflicts))
        labels = self._labels(rows[0] for rows in answered)
        done = store_labels(self.db, labels)
        self.totals["stored"] += done.stored
        self.totals["repeated"] += sum(map(len, answered)) - done.stored
        for position, is_unrecorded in done.unknown.items():
            cause = _unknown(labels[position], is_unrecorded)
            for row in answered[position]:
                self.totals["repeated"] -= 1
                self.refuse(table.error(row[3], cause), "unknown")

    def _name_conflict(self, table: Table, labels: list[tuple[int, str | None]]) -> None:
        first_line, first = labels[0]
        differing = next(line for line, value in labels if value != first)
        for line, value in labels:
            other = differing if value == first else first_line
            cause = (
                f"conflict: line {other} gives the same decision another label, "
                "so it counts as unknown; keep one, or label by id if they are different decisions"
            )
            self.refuse(table.error(line, cause), "conflicts")

    def _labels(self, rows: Iterable[_Given]) -> list[LabelRow]:
        scenario, sampled, who, now_us = self.declared.scenario, self.sampled, self.who, self.now_us
        return [
            _new(LabelRow, (scenario, at, subject or None, id_ or None, code, sampled, who, now_us))
            for id_, at, subject, _, code in rows
        ]

    def _blanks(self, rows: Iterable[_Given]) -> list[LabelRow]:
        return self._labels((*row[:4], None) for row in rows)


def _unknown(label: LabelRow, is_unrecorded: bool) -> str:
    if is_unrecorded:
        return "the subject's latest call left no record, as it was sampled out, dropped or refused"
    if label.record_id:
        return f"unknown id: {label.scenario} has no such record"
    cause = (
        f"unknown subject: {label.scenario} has no record of it in workspace {label.workspace!r}"
    )
    if _REWRITTEN_NUMBER.fullmatch(label.subject or ""):
        return f"{cause}; a spreadsheet may have rewritten the number, so save that column as text"
    return cause
