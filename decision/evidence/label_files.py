"""Labels from a file."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from decision.core.call import call_id
from decision.core.clock import SYSTEM_CLOCK, Clock
from decision.core.errors import InputError
from decision.core.questions import storable
from decision.core.record import Declaration
from decision.core.settings import MAIN
from decision.core.value import Value
from decision.core.vocabulary import DEFAULT_WORKSPACE
from decision.evidence.draw_files import side_named
from decision.evidence.model import Figures
from decision.store.db.database import Database
from decision.store.read.calls import ids_of_version
from decision.store.rows import LabelRow
from decision.store.write.labels import record_ids, store_labels
from decision.store.write.spool import About, Spool, Spooled
from decision.store.write.targets import NO_RECORD
from decision.tabular.table import Row, Table
from decision.tabular.values import without_zero_fraction

_BATCH_ROWS = 2000
_READING = 0.25
"""The part of the work that is done once the file is read."""
_REWRITTEN_NUMBER = re.compile(r"\d+[.,]0+|\d([.,]\d+)?[eE]\+?\d+|\d{1,3}([.,\s]\d{3})+")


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
        records = spool.by_record()
        while some := list(islice(records, _BATCH_ROWS)):
            job.store(table, some)
            stored += sum(one.given or 1 for one in some)
            on_progress(read, _READING + (1 - _READING) * stored / read)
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

    def parse(self, table: Table, rows: Sequence[Row], workspace: str) -> list[Spooled]:
        question, parsed = self.declared.question, list[Spooled]()
        read, is_value = table.reader("label", question), isinstance(question, Value)
        for row in rows:
            id_, subject = row.text("id"), row.text("subject")
            place, code = row.text("workspace") or workspace, None
            if not (id_ or subject) or not storable(f"{id_ or subject}{place}"):
                self.refuse(table.error(row.line, "has no usable subject or id"))
                continue
            if text := row.text("label"):
                try:
                    code = side_named(question, id_, text) if is_value else None
                    code = code or question.encode(read(row))
                except InputError as problem:
                    self.refuse(problem)
            else:
                self.totals["blank"] += 1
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

    def _of_challenger(self, rows: list[Spooled]) -> list[Spooled]:
        """A `Value`'s label is about one result, so a call's id stands for this one's record."""
        calls = [id_ for id_, *_ in rows if id_ and id_ == call_id(id_)]
        own = dict.fromkeys(calls, NO_RECORD) | ids_of_version(
            self.db, calls, self.declared.version
        )
        return [(own.get(row[0], row[0]), *row[1:]) for row in rows]

    def _as_meant(self, rows: list[Spooled]) -> None:
        """`7.0` is the subject or workspace 7, unless a call had that very name."""
        doubtful = {
            place: (id_, *whole, line, code)
            for place, (id_, workspace, subject, line, code) in enumerate(rows)
            if (whole := (without_zero_fraction(workspace), without_zero_fraction(subject)))
            != (workspace, subject)
        }
        found = record_ids(self.db, [self._label(rows[place], None) for place in doubtful])
        for (place, meant), id_ in zip(doubtful.items(), found, strict=True):
            rows[place] = rows[place] if id_ else meant

    def _by_id(self, rows: list[Spooled]) -> list[Spooled]:
        """So that a row by subject meets a row by id about the same record."""
        places = [place for place, row in enumerate(rows) if not row[0]]
        found = record_ids(self.db, [self._label(rows[place], None) for place in places])
        for place, id_ in zip(places, found, strict=True):
            if id_ and id_ != NO_RECORD:
                rows[place] = (id_, "", "", *rows[place][3:])
        return rows

    def store(self, table: Table, records: Sequence[About]) -> None:
        conflicts = [one for one in records if one.lowest != one.highest]
        for one in conflicts:
            self._name_conflict(table, one.labels())
        withdrawn = [self._label(one, None)._replace(sampled=False) for one in conflicts]
        store_labels(self.db, withdrawn)
        if self.sampled:  # Draws go first: a verdict must never see the answers without the blanks.
            blank = [one for one in records if not one.given or one.lowest != one.highest]
            store_labels(self.db, [self._label(one, None) for one in blank])
        answered = [one for one in records if one.given and one.lowest == one.highest]
        labels = [self._label(one, one.lowest) for one in answered]
        done = store_labels(self.db, labels)
        self.totals["stored"] += done.stored
        self.totals["repeated"] += sum(one.given for one in answered) - done.stored
        for position in done.unknown:
            cause = _unknown(labels[position], position in done.unrecorded)
            for line, _ in answered[position].labels():
                self.totals["repeated"] -= 1
                self.refuse(table.error(line, cause), "unknown")

    def _name_conflict(self, table: Table, labels: list[tuple[int, str]]) -> None:
        first_line, first = labels[0]
        differing = next(line for line, value in labels if value != first)
        for line, value in labels:
            other = differing if value == first else first_line
            cause = (
                f"conflict: line {other} gives the same decision another label, "
                "so it counts as unknown; keep one, or label by id if they are different decisions"
            )
            self.refuse(table.error(line, cause), "conflicts")

    def _label(self, row: Spooled | About, value: str | None) -> LabelRow:
        scenario, id_, subject = self.declared.scenario, row[0] or None, row[2] or None
        fields = (scenario, row[1], subject, id_, value, self.sampled, self.who, self.now_us)
        return tuple.__new__(LabelRow, fields)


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
