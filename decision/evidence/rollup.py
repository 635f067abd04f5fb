"""Sorts the hourly rollup's counts. The cost follows cells and hours, not records."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from sqlalchemy import func, select

from decision.core.record import Declaration
from decision.core.vocabulary import SKIPS
from decision.evidence.scope import Scope
from decision.evidence.sums import Kind, SegmentKey
from decision.store.counts import NOT_AN_OUTCOME, Count, counting_cells, read_counts
from decision.store.database import Database
from decision.store.tables import cell, count

Hourly = dict[int, list[tuple[str, bool, int]]]
"""For each hour, in order: a tally, whether it is of changed records, and its count."""

_CUTS = (*Kind._fields[1:], "segments")


@dataclass(slots=True)
class Tallies:
    """Counts of some calls, as a whole and in each segment."""

    whole: defaultdict[Kind, int] = field(default_factory=lambda: defaultdict(int))
    segments: defaultdict[SegmentKey, defaultdict[Kind, int]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(int))
    )


def tallies_of(counts: Iterable[Count]) -> Tallies:
    joined: defaultdict[tuple[str | None, Kind], int] = defaultdict(int)
    for row in counts:
        kind = Kind(row.tally, row.mode, row.reason, row.agreed, bool(row.changed), row.model)
        joined[row.segments, kind] += row.n
    tallies = Tallies()
    for (segments, kind), n in joined.items():
        tallies.whole[kind] += n
        for key in _segment_keys(segments):
            tallies.segments[key][kind] += n
    return tallies


def read_window(
    db: Database, scope: Scope, version: str | None = None, *, answers: bool = False
) -> list[Count]:
    """The scope's counts, of one version or all. `answers` also cuts them by the two answers."""
    return read_counts(
        db,
        scope.scenario,
        workspace=scope.workspace,
        since_us=scope.since_us,
        until_us=scope.until_us,
        version=version,
        by=("version", *_CUTS, *(("baseline", "effective") if answers else ())),
    )


def read_history(
    db: Database, declared: Declaration, workspace: str | Collection[str] | None = None
) -> Tallies:
    """All that a verdict depends on, which leaves out the outcomes."""
    return tallies_of(
        read_counts(
            db,
            declared.scenario,
            workspace=workspace,
            version=declared.version,
            by=_CUTS,
            outcomes=False,
        )
    )


def read_hourly(db: Database, scope: Scope, version: str) -> Hourly:
    """What the gain depends on, hour by hour over the version's whole history."""
    hourly: Hourly = defaultdict(list)
    for changed in (False, True):
        cells = counting_cells(
            scope.scenario, workspace=scope.workspace, version=version, changed=changed
        ).where(cell.c.reason.not_in(SKIPS))
        query = (
            select(count.c.hour, count.c.tally, func.sum(count.c.n))
            .where(count.c.cell_id.in_(cells), NOT_AN_OUTCOME)
            .group_by(count.c.hour, count.c.tally)
        )
        with db.read() as connection:
            for hour, tally, n in connection.execute(query).all():
                hourly[hour].append((tally, changed, int(n)))
    return dict(sorted(hourly.items()))


@lru_cache(maxsize=4096)
def _segment_keys(stored: str | None) -> tuple[SegmentKey, ...]:
    return tuple(json.loads(stored).items()) if stored else ()
