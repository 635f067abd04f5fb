"""Reads two candidates' records of the same calls."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from sqlalchemy import bindparam, func, select

from decision.core.call import call_id
from decision.core.record import Declaration
from decision.store.db.bulk import fetch
from decision.store.db.database import Database
from decision.store.db.statements import chunks, unindexed
from decision.store.read.calls import ids_of_calls
from decision.store.read.counts import HAS_BASELINE, Scope, matching_cells
from decision.store.tables import RETRIED_RECORD, SEGMENTS, cell, draw, label, record

_RECORDS = (
    select(
        *record.c["id", "created_us", "workspace", "subject", "unit_key", "effective", "stake"],
        *record.c["label", "result", "sampled"],
        *cell.c["changed", "chance", "differences", "staked"],
        SEGMENTS,
    )
    .join_from(record, cell, cell.c.id == record.c.cell_id)
    .where(~RETRIED_RECORD, HAS_BASELINE)
)
_BY_ID = _RECORDS.where(record.c.id.in_(bindparam("ids", expanding=True)))


def pairs_of(
    db: Database, scope: Scope, one: str, other: str, *, changed: bool, every: int = 1
) -> Iterator[tuple[Any, Any]]:
    """One version's changed or unchanged records, each with the other version's of that call.

    It takes one call in `every`, by the time of day, and every change that has a label or a draw.
    """
    cells = matching_cells(scope.scenario, workspace=scope.workspace, version=one, changed=changed)
    taken = record.c.created_us % every == 0
    own = _RECORDS.where(
        record.c.cell_id.in_(cells.correlate(None)),
        record.c.created_us >= scope.since_us,
        taken | record.c.result.is_not(None) if changed else taken,
    )
    theirs = _BY_ID.where(unindexed(record.c.version) == other)
    with db.read() as connection:
        rows = fetch(connection, own)
    # A version's records nearly all end alike, so that ending is tried first.
    endings = Counter(dict.fromkeys(ids_of_calls([""]), 0))
    for some in chunks(rows):
        left = {call_id(row.id): row for row in some}
        for ending, _ in endings.most_common():
            if not left:
                break
            with db.read() as connection:
                found = fetch(connection, theirs, {"ids": [call + ending for call in left]})
            endings[ending] += len(found)
            yield from ((left.pop(call_id(twin.id)), twin) for twin in found)


def order_of_draws(db: Database, scope: Scope) -> dict[str, int]:
    """For each call that was drawn, a number that rises with the time of its first draw."""
    first = func.min(label.c.id)
    query = select(label.c.record_id, first).where(
        label.c.scenario == scope.scenario, label.c.sampled, label.c.created_us >= scope.since_us
    )
    rows = db.rows(query.group_by(label.c.record_id).order_by(first.desc()))
    return {call_id(id_): number for id_, number in rows if id_ is not None}


def drawn_alone(db: Database, *versions: Declaration) -> list[str]:
    """The workspaces that were drawn from on their own."""
    query = select(draw.c.workspace).where(
        draw.c.scenario == versions[0].scenario,
        draw.c.version.in_([one.version for one in versions]),
        draw.c.alone > 0,
    )
    return sorted(set(db.column(query)))
