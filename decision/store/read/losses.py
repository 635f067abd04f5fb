"""Finds, among many workspaces, the few in which a version may be losing."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Select, func, literal_column, select

from decision.core.record import Declaration
from decision.store.db.database import Database
from decision.store.read.counts import matching_cells
from decision.store.tables import RETRIED_RECORD, cell, count, label, record
from decision.store.tallies import Result, label_tally

_MANY_CELLS = 5000
_MANY_LABELS = 50_000
_DECIDED = (Result.WIN.value, Result.LOSS.value)


class Decided(NamedTuple):
    """So many labels of one workspace, with what decides their cost if that was asked for."""

    workspace: str
    sampled: bool
    result: str
    n: int
    worth: Sequence[Any]


def labels_by_workspace(
    db: Database, declared: Declaration, *, by_worth: bool
) -> Iterator[Decided]:
    """Wins and losses. `by_worth` also cuts them by the two answers and the band of the stake."""
    cells = select(cell.c.id).where(cell.c.scenario == declared.scenario)
    labels = select(label.c.record_id).where(label.c.scenario == declared.scenario)
    worth = [*cell.c["baseline", "effective", "stake_band"]] * by_worth
    # Each workspace has cells of its own, so with many of them the labels are the fewer rows.
    if _has(db, cells, _MANY_CELLS) and not _has(db, labels, _MANY_LABELS):
        return _in_records(db, declared, labels, worth)
    return _in_cells(db, declared, worth)


def _has(db: Database, query: Select[Any], rows: int) -> bool:
    return bool(
        db.rows(
            query.with_only_columns(literal_column("1"), maintain_column_froms=True)
            .offset(rows)
            .limit(1)
        )
    )


def _in_records(
    db: Database, declared: Declaration, labels: Select[Any], worth: list[Any]
) -> Iterator[Decided]:
    cut = record.c["workspace", "sampled", "result"]
    query = (
        select(*cut, func.count(), *worth)
        .where(record.c.id.in_(labels), record.c.version == declared.version)
        .where(record.c.result.in_(_DECIDED), ~RETRIED_RECORD)
    )
    if worth:
        query = query.join_from(record, cell, cell.c.id == record.c.cell_id)
    for workspace, sampled, result, n, *own in db.rows(query.group_by(*cut, *worth)):
        yield Decided(workspace, bool(sampled), result, int(n), own)


def _in_cells(db: Database, declared: Declaration, worth: list[Any]) -> Iterator[Decided]:
    cells = matching_cells(declared.scenario, version=declared.version, changed=True)
    query = (
        cells.with_only_columns(cell.c.workspace, count.c.tally, func.sum(count.c.n), *worth)
        .join(count, cell.c.id == count.c.cell_id)
        .where(count.c.tally >= min(_DECIDED))  # As a range of the key, this passes over the calls.
        .group_by(cell.c.workspace, count.c.tally, *worth)
    )
    for workspace, tally, n, *own in db.rows(query):
        if (kind := label_tally(tally)) and kind.result in _DECIDED and not kind.retried:
            yield Decided(workspace, kind.sampled, kind.result, int(n), own)
