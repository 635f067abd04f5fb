"""Reads at which paths a version's results differed, and which paths were accepted."""

import json
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import func, select

from decision.core.clock import HOUR_US
from decision.store.db.database import Database
from decision.store.read.counts import counting_cells, matching_cells
from decision.store.tables import audit, cell, count, record

ACCEPT, UNACCEPT = "accept", "unaccept"
"""Actions in the audit trail, which is where acceptances are kept."""

_MOST_CELLS = 200


class Differing(NamedTuple):
    """One tally of the records that differ at these paths. True marks a path as noise."""

    paths: dict[str, bool]
    segments: dict[str, str]
    tally: str
    n: int
    first_us: int
    last_us: int


class Sighting(NamedTuple):
    """Of the records in one cell that are still stored."""

    cell_id: int
    paths: dict[str, bool]
    first_us: int
    last_us: int


def read_differing(
    db: Database, scenario: str, version: str, workspace: str | None, *, facets: bool = False
) -> list[Differing]:
    """The version's whole history. Times are the starts of hours."""
    cells = counting_cells(scenario, facets, workspace=workspace, version=version)
    hours = (func.min(count.c.hour).label("first"), func.max(count.c.hour).label("last"))
    sums = (
        select(count.c.cell_id, count.c.tally, func.sum(count.c.n).label("n"), *hours)
        .where(count.c.cell_id.in_(cells.where(cell.c.differences.is_not(None)).correlate(None)))
        .group_by(count.c.cell_id, count.c.tally)
        .subquery()
    )
    query = select(cell.c.differences, cell.c.segments, *[*sums.c][1:]).join_from(
        sums, cell, cell.c.id == sums.c.cell_id
    )
    return [
        Differing(
            json.loads(paths),
            json.loads(segments or "{}"),
            tally,
            int(n),
            first * HOUR_US,
            last * HOUR_US,
        )
        for paths, segments, tally, n, first, last in db.rows(query)
        if n
    ]


def read_sightings(
    db: Database, scenario: str, version: str, workspace: str | None
) -> list[Sighting]:
    """The latest first."""
    times = (
        select(end(record.c.created_us)).where(record.c.cell_id == cell.c.id).scalar_subquery()
        for end in (func.min, func.max)
    )
    cells = matching_cells(scenario, workspace=workspace, version=version)
    query = cells.where(cell.c.differences.is_not(None)).add_columns(cell.c.differences, *times)
    found = [Sighting(id_, json.loads(paths), *at) for id_, paths, *at in db.rows(query) if at[0]]
    return sorted(found, key=lambda one: -one.last_us)


def example_subjects(db: Database, cell_ids: Collection[int], most: int) -> list[str]:
    """Of the latest records in these cells."""
    query = (
        select(record.c.subject)
        .where(record.c.cell_id.in_([*cell_ids][:_MOST_CELLS]), record.c.subject > "")
        .order_by(record.c.created_us.desc())
    )
    return [*dict.fromkeys(db.column(query.limit(most * 10)))][:most]


def accepted_paths(db: Database, scenario: str, version: str) -> set[str]:
    query = select(audit.c.action, audit.c.evidence).where(
        audit.c.scenario == scenario,
        audit.c.version == version,
        audit.c.action.in_([ACCEPT, UNACCEPT]),
    )
    latest = {json.loads(of)["path"]: action for action, of in db.rows(query.order_by(audit.c.id))}
    return {path for path, action in latest.items() if action == ACCEPT}
