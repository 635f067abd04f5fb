"""A scenario's records: a page at a time, or all of them as a file."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse

from decision.core.clock import to_micros
from decision.core.errors import InputError
from decision.core.questions import storable
from decision.core.record import Record
from decision.dashboard.inputs import ExportQuery, RecordsQuery
from decision.dashboard.request import PageRequest
from decision.dashboard.responses import page_for
from decision.evidence.case_views import ShownCase, shown_cases
from decision.evidence.export import COLUMNS
from decision.evidence.scope import scope_of
from decision.store import catalog
from decision.store.read.records import (
    Position,
    RecordFilter,
    count_records,
    iter_fields,
    iter_records,
)
from decision.store.read.reviews import label_authors
from decision.store.tallies import Result, result_of
from decision.tabular.writing import encode_pages

_MOST_COUNTED = 10_000
_MEDIA_TYPES = {"csv": "text/csv; charset=utf-8", "jsonl": "application/x-ndjson"}


class Page(NamedTuple):
    """Records, newest first, and the cursors of the pages beside them."""

    records: list[Record]
    newer: str | None
    older: str | None


class Shown(NamedTuple):
    """A record with its answers as codes, and who was right."""

    record: Record
    baseline: str
    proposed: str | None
    effective: str
    label: str | None
    result: Result | None
    author: str | None
    """Who gave the label. `None` is the host's own code."""


def read_page(request: PageRequest[RecordsQuery]) -> Page:
    query = request.query
    if query.newer and query.older:
        raise InputError("give newer or older, not both")
    found = iter_records(
        request.db,
        _filter(request),
        newest_first=not query.newer,
        after=_position(query.newer or query.older),
        page_size=query.limit + 1,
    )
    records = list(islice(found, query.limit + 1))
    more, records = len(records) > query.limit, records[: query.limit]
    if query.newer:
        records.reverse()
    has_newer, has_older = (more, True) if query.newer else (bool(query.older), more)
    return Page(
        records,
        newer=_cursor(records[0]) if records and has_newer else None,
        older=_cursor(records[-1]) if records and has_older else None,
    )


def page(request: PageRequest[RecordsQuery]) -> Response:
    found = read_page(request)
    total = len(found.records)
    if found.newer or found.older:
        total = count_records(request.db, _filter(request), _MOST_COUNTED + 1)
    return page_for(
        request,
        "records.html",
        page=found,
        rows=list(shown(request, found.records)),
        total=min(total, _MOST_COUNTED),
        more=total > _MOST_COUNTED,
    )


def export(request: PageRequest[ExportQuery]) -> Response:
    format = request.query.format
    pages = iter_fields(request.db, _filter(request), COLUMNS)
    chunks = encode_pages(COLUMNS, pages, format)
    # Read before the headers go, so that a store that is down is an error and not an empty file.
    first = next(chunks, b"")
    if format == "csv":
        first = BOM_UTF8 + first  # Without it, Excel does not read UTF-8.
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", request.scenario).strip("_") or "records"
    return StreamingResponse(
        chain([first], chunks),
        media_type=_MEDIA_TYPES[format],
        headers={"Content-Disposition": f'attachment; filename="{name}.{format}"'},
    )


def one_record(request: PageRequest[Any], id_: str) -> Record:
    which = RecordFilter(scenario=request.scenario, workspace=request.viewer.allowed, id=id_)
    for record in iter_records(request.db, which) if storable(id_) else ():
        return record
    raise HTTPException(404, f"There is no record {id_[:200]!r}.")


def case_of(request: PageRequest[Any], record: Record) -> ShownCase | None:
    """Only on a page, and for a viewer with that permission."""
    if request.is_api or not request.viewer.sees_inputs:
        return None
    return shown_cases(request.db, record.scenario, [record.id], request.clock).get(record.id)


def shown(request: PageRequest[RecordsQuery], records: list[Record]) -> Iterator[Shown]:
    versions = {one.version: one for one in catalog.declarations(request.db, request.scenario)}
    labelled = [record.id for record in records if record.label is not None]
    authors = label_authors(request.db, request.scenario, labelled)
    for record in records:
        question = versions[record.version].question
        baseline, effective = question.encode(record.baseline), question.encode(record.effective)
        proposed, label = (
            None if answer is None else question.encode(answer)
            for answer in (record.proposed, record.label)
        )
        result = None if label is None else result_of(question, baseline, effective, label)
        yield Shown(record, baseline, proposed, effective, label, result, authors.get(record.id))


def _filter(request: PageRequest[RecordsQuery]) -> RecordFilter:
    query = request.query
    scope = scope_of(request.scenario, **request.window)
    names = {"id", "baseline", "effective", "changed", "agreed", "reason", "mode"}
    which = RecordFilter(
        scenario=scope.scenario,
        workspace=scope.workspace,
        since_us=scope.since_us,
        until_us=scope.until_us,
        version=request.version and request.declared.version,
        results=None if query.result is None else [query.result],
        **query.model_dump(include=names, mode="json"),
    )
    if query.subject is None:
        return which
    # What is pasted often has a space at its end, but so may a subject.
    exact, bare = replace(which, subject=query.subject), query.subject.strip()
    if bare == query.subject or count_records(request.db, exact, 1):
        return exact
    return replace(which, subject=bare or None)


def _cursor(record: Record) -> str:
    return f"{to_micros(record.created_at)}-{record.id}"


def _position(cursor: str | None) -> Position | None:
    if cursor is None:
        return None
    micros, _, id_ = cursor.partition("-")
    return int(micros), id_
