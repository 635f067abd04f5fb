"""Finds, among many workspaces, the few in which a version may be losing."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Select, func, literal_column, select

from decision.core.record import Declaration
from decision.store.db.database import Database
from decision.store.read.counts import matching_cells
from decision.store.tables import RETRIED_RECORD, cell, count, label, record
from decision.store.tallies import Result, label_tally

_MANY_CELLS = 5000
_MANY_LABELS = 50_000
_DECIDED = (Result.WIN.value, Result.LOSS.value)

_Counted = Iterator[tuple[str, bool, str, int]]
"""A workspace, whether the labels were drawn at random, their result, and how many there are."""


def labels_by_workspace(
    db: Database, declared: Declaration
) -> dict[tuple[str, bool], Counter[Result]]:
    """Wins and losses, by workspace and by whether they were drawn at random."""
    cells = select(cell.c.id).where(cell.c.scenario == declared.scenario)
    labels = select(label.c.record_id).where(label.c.scenario == declared.scenario)
    # Each workspace has cells of its own, so with many of them the labels are the fewer rows.
    if _has(db, cells, _MANY_CELLS) and not _has(db, labels, _MANY_LABELS):
        counted = _in_records(db, declared, labels)
    else:
        counted = _in_cells(db, declared)
    found: defaultdict[tuple[str, bool], Counter[Result]] = defaultdict(Counter)
    for workspace, sampled, result, n in counted:
        found[workspace, bool(sampled)][Result(result)] += int(n)
    return found


def _has(db: Database, query: Select[Any], rows: int) -> bool:
    return bool(
        db.rows(
            query.with_only_columns(literal_column("1"), maintain_column_froms=True)
            .offset(rows)
            .limit(1)
        )
    )


def _in_records(db: Database, declared: Declaration, labels: Select[Any]) -> _Counted:
    cut = record.c["workspace", "sampled", "result"]
    query = (
        select(*cut, func.count())
        .where(record.c.id.in_(labels), record.c.version == declared.version)
        .where(record.c.result.in_(_DECIDED), ~RETRIED_RECORD)
    )
    yield from db.rows(query.group_by(*cut))


def _in_cells(db: Database, declared: Declaration) -> _Counted:
    cells = matching_cells(declared.scenario, version=declared.version, changed=True)
    query = (
        cells.with_only_columns(cell.c.workspace, count.c.tally, func.sum(count.c.n))
        .join(count, cell.c.id == count.c.cell_id)
        .where(count.c.tally >= min(_DECIDED))  # As a range of the key, this passes over the calls.
        .group_by(cell.c.workspace, count.c.tally)
    )
    for workspace, tally, n in db.rows(query):
        if (kind := label_tally(tally)) and kind.result in _DECIDED and not kind.retried:
            yield workspace, kind.sampled, kind.result, n
