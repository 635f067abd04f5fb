"""Writes very many rows, in transactions that are short enough for everyone else."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import TypeVar

from sqlalchemy import Connection

from decision.core import threads
from decision.core.clock import SYSTEM_CLOCK
from decision.store import catalog
from decision.store.db.database import Database
from decision.store.db.statements import lock_scenarios

T = TypeVar("T")

ROWS_AT_ONCE = 20_000
"""How many to pass for each call. Fewer would share fewer of the pages that they write."""

_STEP, _TURN_S = 4000, 0.25
_STEP_BESIDE_ACTIVE = 200
_CACHE_KB = 32_000


def write_in_turns(
    db: Database,
    scenario: str,
    rows: Sequence[T],
    write: Callable[[Connection, Sequence[T]], object],
) -> None:
    """Hands `write` the rows in their order, a few at a time and under the scenario's lock."""
    start = 0
    while start < len(rows):
        is_served = catalog.shares_lock_with_active(db, SYSTEM_CLOCK.micros())
        step, turn_s = (_STEP_BESIDE_ACTIVE, 0) if is_served else (_STEP, _TURN_S)
        with db.write() as connection, _with_room(connection):
            lock_scenarios(connection, [scenario])
            began = monotonic()
            while start < len(rows):
                write(connection, rows[start : (start := start + step)])
                if monotonic() - began >= turn_s:
                    break
        if is_served:
            held_s = monotonic() - began
            db.checkpoint()
            threads.sleep(held_s)


@contextmanager
def _with_room(connection: Connection) -> Iterator[None]:
    """Else SQLite writes a page to its log each time that a statement changes it."""
    if connection.dialect.name != "sqlite":
        yield
        return
    usual = connection.exec_driver_sql("PRAGMA cache_size").scalar()
    connection.exec_driver_sql(f"PRAGMA cache_size=-{_CACHE_KB}")
    try:
        yield
    finally:
        connection.exec_driver_sql(f"PRAGMA cache_size={usual}")
