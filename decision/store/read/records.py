"""Reads records page by page, in constant memory and with no connection held between pages."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache, partial
from itertools import product
from typing import Any

from pydantic_core import from_json
from sqlalchemy import BigInteger, Integer, Select, cast, func, select, type_coerce

from decision.core.clock import HOUR_US, from_micros
from decision.core.errors import InputError
from decision.core.questions import Question
from decision.core.record import Declaration, Record
from decision.core.vocabulary import SKIPS, Mode, Outcome, Reason
from decision.store.catalog import declarations
from decision.store.db.database import Database
from decision.store.db.statements import unindexed
from decision.store.read.counts import counting_cells, matching_cells
from decision.store.tables import SEGMENTS, cell, count, outcome, record
from decision.store.tallies import CALLS, LabelTally, Result

Position = tuple[int, str]
"""A record's place in time: `created_us` and `id`."""
Columns = Mapping[str, Sequence[Any]]

# Up to this many rows are cheaper to find by cell and sort than to find by walking through time.
_FEW = 5000
_END_OF_TIME_US = 2**62
# A word that only a later release knows is passed on as text.
_WORDS: dict[str, Any] = {word.value: word for word in (*Mode, *Reason, *Outcome)}
_ANSWERS = ("baseline", "proposed", "effective", "label", "model_label")
_READ = (
    *record.c["id", "created_us", "scenario", "workspace", "subject", "refs", "version", "mode"],
    *record.c["reason", "detail", "override_reason", "confidence", "duration_ms", "cost_micros"],
    *record.c["trace_id", "stake", *_ANSWERS],
    *cell.c["provider", "model", "differences"],
    # With one column to convert, SQLAlchemy would go through every value of every row.
    type_coerce(cell.c.changed, Integer).label("changed"),
    SEGMENTS,
    *outcome.c["outcome", "value"],
)


@dataclass(frozen=True, slots=True, kw_only=True)
class RecordFilter:
    """Which records. `None` allows any. `baseline` and `effective` are bands (`Question.band`)."""

    scenario: str
    workspace: str | Collection[str] | None
    since_us: int | None = None
    until_us: int | None = None
    version: str | None = None
    mode: str | None = None
    reason: str | None = None
    baseline: str | None = None
    effective: str | None = None
    changed: bool | None = None
    agreed: bool | None = None
    results: Collection[Result] | None = None
    subject: str | None = None
    id: str | None = None


def iter_records(
    db: Database,
    which: RecordFilter,
    *,
    newest_first: bool = False,
    after: Position | None = None,
    page_size: int = 1000,
    question: Question[Any] | None = None,
) -> Iterator[Record]:
    """The records in order of time, from just past `after`.

    `question` types the answers where it is of the stored kind, so that an `Enum` comes back.
    """
    for page in _columns(db, which, _pages(db, which, newest_first, after, page_size), question):
        yield from map(Record, *(page[field.name] for field in fields(Record)))


def iter_fields(db: Database, which: RecordFilter, names: Sequence[str]) -> Iterator[list[Any]]:
    """These fields of what `iter_records` gives, in pages that have a column for each."""
    for page in _columns(db, which, _pages(db, which, False, None, _FEW), None):
        yield [page[name] for name in names]


def _columns(
    db: Database, which: RecordFilter, pages: Iterable[Sequence[Any]], local: Question[Any] | None
) -> Iterator[Columns]:
    """Most columns hold a few values, and each of those is decoded once for a page."""
    versions: dict[str, Declaration] = {}
    for rows in filter(None, pages):
        stored: Columns = dict(zip(rows[0]._fields, zip(*rows, strict=True), strict=True))
        if not versions.keys() >= set(stored["version"]):
            versions = {one.version: one for one in declarations(db, which.scenario)}
        yield _decoded(stored, versions, local)


def count_records(db: Database, which: RecordFilter, most: int) -> int:
    """How many `iter_records` would give, counted no further than `most`."""
    since = which.since_us or 0
    until = _END_OF_TIME_US if which.until_us is None else which.until_us
    found, time = 0, record.c.created_us
    for start, end, finder in _stretches(db, which, since, until, True, most):
        ids = finder.where(time >= max(start, since), time < min(end, until)).limit(most - found)
        found += db.column(select(func.count()).select_from(ids.subquery()))[0]
        if found >= most:
            break
    return found


def _pages(
    db: Database, which: RecordFilter, backwards: bool, after: Position | None, size: int
) -> Iterator[Sequence[Any]]:
    since = which.since_us or 0
    until = _END_OF_TIME_US if which.until_us is None else which.until_us
    time, id_ = record.c.created_us, record.c.id
    order = (time.desc(), id_.desc()) if backwards else (time, id_)
    for start, end, finder in _stretches(db, which, since, until, backwards, size):
        start, end = max(start, since), min(end, until)
        while True:
            keys = finder
            if after is not None:
                keys = keys.where(
                    (time != after[0]) | (id_ < after[1] if backwards else id_ > after[1])
                )
                start, end = (
                    (start, min(end, after[0] + 1)) if backwards else (max(start, after[0]), end)
                )
            if start >= end:
                break
            page = keys.where(time >= start, time < end).order_by(*order).limit(size).subquery()
            rows = db.rows(_whole_rows(page).order_by(*order))
            yield rows
            if len(rows) < size:
                break
            after = (rows[-1].created_us, rows[-1].id)


def _stretches(
    db: Database, which: RecordFilter, since: int, until: int, backwards: bool, size: int
) -> Iterator[tuple[int, int, Select[str]]]:
    """Stretches of time that hold matches, each with the query that finds them fastest.

    The rollup tells which hours those are, so a rare match costs no walk through all the rest.
    """
    names = ("workspace", "version", "mode", "reason", "baseline", "effective", "changed", "agreed")
    wanted = {name: getattr(which, name) for name in names}
    cells = matching_cells(which.scenario, **wanted).correlate(None)
    counted = counting_cells(which.scenario, **wanted).where(cell.c.reason.not_in(SKIPS))
    ids = select(record.c.id)
    if which.results is not None:
        ids = ids.where(record.c.result.in_([result.value for result in which.results]))
    if which.id is not None or which.subject is not None:
        named = [
            record.c[n] == v
            for n, v in (("id", which.id), ("subject", which.subject))
            if v is not None
        ]
        yield since, until, ids.where(*named, unindexed(record.c.cell_id).in_(cells))
        return
    by_cell = ids.where(record.c.cell_id.in_(cells))
    by_time = ids.where(record.c.scenario == which.scenario)
    if any(value is not None for value in wanted.values()):
        by_time = by_time.where(unindexed(record.c.cell_id).in_(cells))
    hours = (
        select(count.c.hour, func.sum(count.c.n))
        .where(count.c.cell_id.in_(counted), count.c.tally.in_(_tallies(which.results)))
        .where(count.c.hour.between(since // HOUR_US, min(until // HOUR_US, 2**31 - 1)))
        .group_by(count.c.hour)
    )
    found = sorted(((hour, n) for hour, n in db.rows(hours) if n), reverse=backwards)
    run: list[int] = []
    matches = 0
    for index, (hour, n) in enumerate(found):
        run.append(hour)
        matches += n
        if matches >= size or index == len(found) - 1:
            finder = by_cell if matches <= _FEW else by_time
            if which.results is not None and matches <= _FEW:
                finder = _where_counted(ids, cells, which.results, min(run), max(run))
            yield min(run) * HOUR_US, (max(run) + 1) * HOUR_US, finder
            run, matches = [], 0


def _where_counted(
    ids: Select[str], cells: Select[int], results: Collection[Result], first: int, last: int
) -> Select[str]:
    """No index knows who was right, so look only in the hours in which a cell counts a match."""
    place = (
        select(count.c.cell_id, (cast(count.c.hour, BigInteger) * HOUR_US).label("start_us"))
        .where(count.c.cell_id.in_(cells), count.c.tally.in_(_tallies(results)))
        .where(count.c.n > 0, count.c.hour.between(first, last))
        .distinct()
        .subquery()
    )
    during = record.c.created_us.between(place.c.start_us, place.c.start_us + HOUR_US - 1)
    return ids.join_from(place, record, (record.c.cell_id == place.c.cell_id) & during)


def _tallies(results: Collection[Result] | None) -> list[str]:
    if results is None:
        return [CALLS]
    both = (False, True)
    return [LabelTally(*standing).name for standing in product(results, both, both)]


def _whole_rows(page: Any) -> Any:
    return (
        select(*_READ)
        .join_from(page, record, record.c.id == page.c.id)
        .join(cell, cell.c.id == record.c.cell_id)
        .outerjoin(outcome, outcome.c.record_id == record.c.id)
    )


def _decoded(
    stored: Columns, versions: Mapping[str, Declaration], local: Question[Any] | None
) -> Columns:
    """From the stored columns to the fields of `Record`."""
    version, asked = stored["version"], {}
    for name in set(version):
        question = versions[name].question
        asked[name] = local if local and local.kind == question.kind else question

    def answers(column: str, read: Callable[[Question[Any], str], Any]) -> list[Any]:
        one = cache(lambda name, code: None if code is None else read(asked[name], code))
        if len(asked) == 1:
            return each(column, partial(one, version[0]))
        return list(map(one, version, stored[column]))

    def each(column: str, convert: Callable[[Any], Any]) -> list[Any]:
        values = stored[column]
        if values[0] == values[-1] and values.count(values[0]) == len(values):
            return [convert(values[0])] * len(values)
        return list(map({value: convert(value) for value in set(values)}.__getitem__, values))

    return {
        **stored,
        **{name: answers(name, lambda question, code: question.read(code)) for name in _ANSWERS},
        **{name: each(name, lambda word: _WORDS.get(word, word)) for name in ("mode", "reason")},
        **{name: _mappings(stored[name]) for name in ("refs", "segments")},
        "subject": [subject or None for subject in stored["subject"]],
        "changed": each("changed", bool),
        "overridden": [reason is not None for reason in stored["override_reason"]],
        "provider_version": each("version", lambda name: versions[name].provider_version),
        "question_version": each("version", lambda name: versions[name].question.version),
        "candidate": each("version", lambda name: versions[name].candidate_name),
        "created_at": list(map(from_micros, stored["created_us"])),
        "outcome": each("outcome", lambda word: _WORDS.get(word or "PENDING", word)),
        "outcome_value": answers("value", _outcome_value),
        "differences": each("differences", lambda text: tuple(from_json(text)) if text else ()),
    }


def _outcome_value(question: Question[Any], code: str) -> Any:
    """The answer that the code stands for, or the code itself if it is the host's own word."""
    try:
        answer = question.parse(code)
    except InputError:
        return code
    return answer if question.encode(answer) == code else code


def _mappings(texts: Sequence[str | None]) -> list[dict[str, str]]:
    return [{} if text is None else from_json(text) for text in texts]
