"""What a ramp measures a step by. Neither figure depends on the clock of a worker."""

from sqlalchemy import func, literal_column, select

from decision.core.vocabulary import SKIPS, Mode
from decision.store.db.database import Database
from decision.store.read.counts import counting_cells
from decision.store.tables import cell, count
from decision.store.tallies import CALLS

_NOW_US = {
    "sqlite": "(julianday('now') - 2440587.5) * 86400e6",
    "postgresql": "extract(epoch FROM clock_timestamp()) * 1e6",
}
_MYSQL_NOW_US = "timestampdiff(MICROSECOND, '1970-01-01', utc_timestamp(6))"


def store_time_us(db: Database) -> int:
    """The time by the database's clock."""
    return int(db.column(select(literal_column(_NOW_US.get(db.dialect, _MYSQL_NOW_US))))[0])


def served_calls(db: Database, scenario: str, candidate: str) -> int:
    """All that a candidate has ever served, against any legacy code."""
    cells = counting_cells(scenario, mode=Mode.ACTIVE).where(
        cell.c.version.startswith(candidate), cell.c.reason.not_in(SKIPS)
    )
    calls = select(func.sum(count.c.n)).where(count.c.cell_id.in_(cells), count.c.tally == CALLS)
    return int(db.column(calls)[0] or 0)
