"""Finds, among many workspaces, the few in which a version may be losing."""

from collections import Counter, defaultdict

from sqlalchemy import func, or_, select

from decision.core.record import Declaration
from decision.store.db.database import Database
from decision.store.read.counts import matching_cells
from decision.store.tables import cell, count
from decision.store.tallies import Result, label_tally

_TALLIES = [
    count.c.tally.between(result.value, f"{result.value}~") for result in (Result.WIN, Result.LOSS)
]


def labels_by_workspace(
    db: Database, declared: Declaration
) -> dict[tuple[str, bool], Counter[Result]]:
    """Wins and losses, by workspace and by whether they were drawn at random."""
    cells = matching_cells(declared.scenario, version=declared.version, changed=True)
    query = (
        select(cell.c.workspace, count.c.tally, func.sum(count.c.n))
        .join_from(cell, count, cell.c.id == count.c.cell_id)
        .where(cells.whereclause, or_(*_TALLIES))  # type: ignore[arg-type]
        .group_by(cell.c.workspace, count.c.tally)
    )
    found: defaultdict[tuple[str, bool], Counter[Result]] = defaultdict(Counter)
    for workspace, tally, n in db.rows(query):
        if (label := label_tally(tally)) and not label.retried:
            found[workspace, label.sampled][label.result] += int(n)
    return found
