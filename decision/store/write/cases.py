"""Stores cases, and removes those that are too old or too many."""

from collections import Counter
from collections.abc import Iterator, Sequence

from sqlalchemy import ColumnElement, delete, func, select

from decision.core.clock import DAY_US
from decision.core.settings import Capture
from decision.store.db.bulk import Bulk, fetch, insert_together
from decision.store.db.database import Database
from decision.store.db.statements import IN_LIMIT, upsert
from decision.store.rows import CaseRow
from decision.store.tables import case

_CASES = Bulk(lambda db: upsert(db, case, greatest=["chance"]))
_REMOVED_BYTES = 1_000_000
"""At once, since on SQLite an ACTIVE caller waits meanwhile."""
_time = case.c.created_us


def store_cases(db: Database, rows: Sequence[CaseRow]) -> None:
    insert_together(db, [(_CASES, rows)])


def expire(db: Database, scenario: str, capture: Capture | None, now_us: int) -> Iterator[int]:
    """Yields the size of each batch. A `capture` with fewer days applies to older cases too."""
    overdue = case.c.expires_us <= now_us
    if capture is not None:
        overdue |= _time <= now_us - capture.days * DAY_US
    yield from remove_cases(db, scenario, overdue)
    if capture is not None:
        yield from trim(db, scenario, capture.most_bytes)


def remove_cases(db: Database, scenario: str, *only: ColumnElement[bool]) -> Iterator[int]:
    for ids in _oldest(db, scenario, *only):
        yield _remove(db, scenario, [*ids])


def trim(db: Database, scenario: str, most_bytes: int) -> Iterator[int]:
    """The oldest go, labelled or not, so that those that stay are a fair sample of their days."""
    [size] = db.column(select(func.sum(case.c.size)).where(case.c.scenario == scenario))
    over, batches = int(size or 0) - most_bytes, _oldest(db, scenario)
    while over > 0 and (sizes := next(batches, None)):
        ids = []
        for id_, size in sizes.items():
            if over > 0:
                ids.append(id_)
                over -= size
        yield _remove(db, scenario, ids)


def _oldest(db: Database, scenario: str, *only: ColumnElement[bool]) -> Iterator[dict[str, int]]:
    """Batches of calls with their sizes. Each must be removed before the next is asked for."""
    query = select(case.c.id, case.c.size, _time).where(case.c.scenario == scenario, *only)
    start_us = 0
    while True:
        with db.read() as connection:
            rows = fetch(connection, query.where(_time >= start_us).order_by(_time).limit(IN_LIMIT))
        if not rows:
            return
        sizes, room = Counter[str](), _REMOVED_BYTES
        for row in sorted(rows, key=lambda row: (row.created_us, row.id)):
            sizes[row.id] += row.size
            start_us, room = row.created_us, room - row.size
            if room <= 0:
                break
        yield sizes


def _remove(db: Database, scenario: str, ids: list[str]) -> int:
    with db.write() as connection:
        these = delete(case).where(case.c.scenario == scenario, case.c.id.in_(ids))
        connection.execute(these)
    return len(ids)
