"""Reads cases page by page, in constant memory and with no connection held between pages."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

from sqlalchemy import Select, false, func, null, select

from decision.core.case import Case
from decision.core.clock import from_micros
from decision.core.questions import Question
from decision.core.typed_json import loads
from decision.core.value import Value
from decision.store.catalog import declarations
from decision.store.db.database import Database
from decision.store.db.statements import chunks, unindexed
from decision.store.rows import INPUT
from decision.store.tables import RETRIED_RECORD, case, cell, record

_PAGE = 2000
_PAGE_BYTES = 4_000_000
_NO_MORE: Mapping[str, Any] = MappingProxyType({})
_new = tuple.__new__
_result = case.alias("result")


@dataclass(frozen=True, slots=True, kw_only=True)
class CaseFilter:
    """Which cases, of those that have not expired by `now_us`. `None` allows any.

    A call comes once: with its record of that `version`, or else with that of the candidate that
    served it. A call that a retry has replaced does not come.
    """

    scenario: str
    now_us: int
    workspace: str | Collection[str] | None = None
    version: str | None = None
    changed: bool | None = None
    labelled: bool | None = None
    since_us: int | None = None
    until_us: int | None = None


class StoredCase(NamedTuple):
    """A case with one of its records, whose `id` it has. Answers are codes.

    `more` may hold `partial` (some of the input was not stored), `unit`, `question` (the call's
    own, described), and for a compared function `call` (how many arguments came by position, and
    the names of the others), `result` (the legacy one, or its exception's class) and `new result`
    (the candidate's, if it differs).
    """

    facts: dict[str, Any]
    evidence: str
    more: Mapping[str, Any]
    id: str
    weight: float
    subject: str | None
    workspace: str
    version: str
    created_us: int
    unit_key: int | None
    reason: str
    baseline: str
    effective: str
    changed: bool
    label: str | None
    result: str | None
    sampled: bool | None
    proposed: str | None
    stake: float | None
    written_differences: str | None

    @property
    def differences(self) -> Collection[str]:
        """The paths at which a compared function's results differed."""
        return json.loads(self.written_differences) if self.written_differences else ()

    def __repr__(self) -> str:
        return f"StoredCase(id={self.id!r})"


def stored_cases(
    db: Database, which: CaseFilter, load: Callable[[str], Any] = loads
) -> Iterator[StoredCase]:
    """Each process's in the order of their calls. `load` reads a typed JSON text."""
    has_results = any(isinstance(v.question, Value) for v in declarations(db, which.scenario))
    own = case.c.scenario == which.scenario
    after, size = "", _PAGE // 100
    while True:
        ahead = select(case.c.id, case.c.records, case.c.size).where(own, case.c.id > after)
        page = ahead.order_by(case.c.id).limit(size).subquery()
        ends = select(func.max(page.c.id), func.max(page.c.records), func.sum(page.c.size))
        [(last, records, held)] = db.rows(ends)
        if last is None:
            return
        for number in range(1 if which.version is None else records):
            query = _filtered(_with_records(number, has_results), which)
            rows = db.rows(query.where(own, case.c.id > after, case.c.id <= last))
            yield from _read(rows, load)
        after, size = last, max(min(_PAGE, size * 4, size * _PAGE_BYTES // int(held)), 1)


def cases_of(
    db: Database, scenario: str, record_ids: Sequence[str], now_us: int, load: Callable[[str], Any]
) -> dict[str, StoredCase]:
    """Those of these records that have one."""
    calls: dict[int, list[str]] = {}
    for id_ in record_ids:
        call, _, number = id_.partition(".")
        if not number or number.isdecimal():
            calls.setdefault(int(number or 0), []).append(call)
    own = (case.c.scenario == scenario, case.c.expires_us > now_us)
    return {
        one.id: one
        for number, all_ids in calls.items()
        for ids in chunks(all_ids)
        for rows in [db.rows(_with_records(number, True).where(*own, case.c.id.in_(ids)))]
        for one in _read(rows, load)
    }


def has_cases(db: Database, scenario: str) -> bool:
    return bool(db.rows(select(case.c.id).where(case.c.scenario == scenario).limit(1)))


def iter_cases(
    db: Database, which: CaseFilter, question: Question[Any] | None = None
) -> Iterator[Case]:
    """`question` types the answers where it is of the stored kind, so that an `Enum` comes back."""
    asked: dict[str, Question[Any]] = {}
    for one in stored_cases(db, which):
        if one.version not in asked:
            for known in declarations(db, which.scenario):
                fits = question is not None and question.kind == known.question.kind
                asked[known.version] = question if question and fits else known.question
        read = asked[one.version].read
        baseline = one.more["result"] if "result" in one.more else read(one.baseline)
        effective = read(one.effective)
        if "result" in one.more or "new result" in one.more:
            effective = one.more.get("new result", baseline) if one.changed else baseline
        yield Case(
            one.id,
            one.subject,
            one.facts,
            one.evidence,
            baseline,
            effective,
            None if one.label is None else read(one.label),
            one.weight,
            one.changed,
            one.workspace,
            one.version,
            from_micros(one.created_us),
        )


def _with_records(number: int, has_results: bool) -> Select[Any]:
    """Cases with the records of that number in their calls.

    Outer joins make every planner start from the cases, whatever its statistics say.
    """
    id_ = case.c.id.concat(f".{number}") if number else case.c.id
    joined = case.outerjoin(record, record.c.id == id_).outerjoin(
        cell, cell.c.id == record.c.cell_id
    )
    if has_results:
        same = [_result.c[name] == case.c[name] for name in ("scenario", "id")]
        joined = joined.outerjoin(_result, same[0] & same[1] & (_result.c.part == record.c.id))
    columns: list[Any] = [
        case.c.document,
        _result.c.document if has_results else null(),
        record.c.id,
        1 / (case.c.chance * func.coalesce(cell.c.chance, 1)),
        *case.c["subject", "workspace"],
        *record.c["version", "created_us", "unit_key", "reason", "baseline", "effective"],
        cell.c.changed,
        *record.c["label", "result", "sampled", "proposed", "stake"],
        cell.c.differences,
    ]
    query = select(*columns).select_from(joined).order_by(case.c.id)
    return query.where(case.c.part == INPUT, func.coalesce(record.c.id, "") != "")


def _filtered(query: Select[Any], which: CaseFilter) -> Select[Any]:
    query = query.where(case.c.expires_us > which.now_us, ~RETRIED_RECORD)
    if (names := which.workspace) is not None:
        query = query.where(case.c.workspace.in_([names] if isinstance(names, str) else names))
    if which.version is not None:
        query = query.where(func.coalesce(record.c.version, "") == which.version)
    if which.changed is not None:
        query = query.where(func.coalesce(cell.c.changed, false()) == which.changed)
    if which.labelled is not None:
        is_labelled = func.coalesce(record.c.label, "") != ""
        query = query.where(is_labelled if which.labelled else ~is_labelled)
    if which.since_us is not None:
        query = query.where(unindexed(case.c.created_us) >= which.since_us)
    if which.until_us is not None:
        query = query.where(unindexed(case.c.created_us) < which.until_us)
    return query


def _read(rows: Sequence[Any], load: Callable[[str], Any]) -> Iterator[StoredCase]:
    for row in rows:
        parts = load(row[0])
        if len(parts) == 2:
            parts.append(_NO_MORE)
        if row[1] is not None:
            parts[2] = {**parts[2], "new result": load(row[1])}
        yield _new(StoredCase, (*parts, *row[2:]))
