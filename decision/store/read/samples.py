"""Reads the records that the rollup cannot stand in for: durations and confidences."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import ColumnElement, func, select

from decision.core.clock import HOUR_US
from decision.core.vocabulary import DEFAULT_WORKSPACE
from decision.store.catalog import has_tenants, with_challengers
from decision.store.db.database import Database
from decision.store.db.statements import chunks, unindexed
from decision.store.read.calls import ids_of_calls
from decision.store.read.counts import Hourly, Scope, counting_cells, matching_cells
from decision.store.tables import RETRIED_RECORD, count, label, record
from decision.store.tallies import CALLS

# Up to this many records are cheaper to fetch through their cells than to pick out of the
# traffic of every other workspace.
_FEW_RECORDS = 20_000


def latest_records(
    db: Database, scope: Scope, version: str, hourly: Hourly, most: int
) -> Sequence[Any]:
    """Each as its duration, confidence, baseline, proposal and stake."""
    hours, records = [], 0
    for hour in reversed(hourly):
        if scope.since_us // HOUR_US <= hour <= (scope.until_us - 1) // HOUR_US and records < most:
            hours.append(hour)
            records += sum(n for tally, _, n in hourly[hour] if tally == CALLS)
    if not hours:
        return []
    narrowed = replace(
        scope,
        since_us=max(scope.since_us, hours[-1] * HOUR_US),
        until_us=min(scope.until_us, (hours[0] + 1) * HOUR_US),
    )
    # In all workspaces, a walk back through time soon has enough.
    are_few = records <= (most if scope.workspace is None else _FEW_RECORDS)
    query = (
        select(*record.c["duration_ms", "confidence", "baseline", "proposed", "stake"])
        .where(*_records_in(db, narrowed, version, are_few=are_few))
        .order_by(record.c.created_us.desc())
        .limit(most)
    )
    return db.rows(query)


def labelled_proposals(
    db: Database, scope: Scope, version: str, recorded: int, sampled: bool | None, most: int | None
) -> Iterator[Any]:
    """Each as its confidence, baseline, proposal, label and stake.

    Of many records, `most` keeps to those with the latest labels.
    """
    query = select(*record.c["confidence", "baseline", "proposed", "label", "stake"]).where(
        record.c.label.is_not(None), record.c.proposed.is_not(None), ~RETRIED_RECORD
    )
    if sampled is not None:
        query = query.where(
            record.c.sampled.is_not(None) if sampled else record.c.sampled.is_(None)
        )
    if recorded <= _FEW_RECORDS:
        own = _while_called(db, scope, version) if scope.workspace is None else scope
        query = query.where(*_records_in(db, own, version, are_few=True))
    else:
        given = select(label.c.record_id).where(label.c.scenario == scope.scenario)
        if scope.workspace is not None:
            given = given.where(label.c.workspace == scope.workspace)
        if sampled:
            given = given.where(label.c.sampled)
        if most is not None:
            given = select(given.order_by(label.c.id.desc()).limit(most).subquery())
        query = query.where(unindexed(record.c.version) == version, _during(scope))
    with db.read() as connection:
        queries = [query]
        if recorded > _FEW_RECORDS:
            wanted: Iterable[Any] = [given]
            if with_challengers(connection, scope.scenario):  # A label may name another record.
                wanted = chunks(ids_of_calls(filter(None, connection.scalars(given))))
            queries = [query.where(record.c.id.in_(ids)) for ids in wanted]
        for one in queries:
            for rows in connection.execute(one).partitions(5000):
                yield from rows


def _records_in(db: Database, scope: Scope, version: str, *, are_few: bool) -> list[Any]:
    by_time = [record.c.scenario == scope.scenario, record.c.version == version, _during(scope)]
    if scope.workspace is not None and not are_few:
        return [*by_time, record.c.workspace == scope.workspace]
    # The cells of all tenants together may be far more than the records.
    if scope.workspace is None and (not are_few or has_tenants(db, scope.scenario)):
        return by_time
    workspace = DEFAULT_WORKSPACE if scope.workspace is None else scope.workspace
    cells = matching_cells(scope.scenario, workspace=workspace, version=version)
    # A server picks the better index by its statistics. SQLite has none, so it is offered one.
    return [record.c.cell_id.in_(cells), *([_during(scope)] if db.dialect == "sqlite" else by_time)]


def _while_called(db: Database, scope: Scope, version: str) -> Scope:
    """Narrowed to the version's own hours, so that the records of other versions are not read."""
    cells = counting_cells(scope.scenario, workspace=scope.workspace, version=version)
    hours = count.c.hour.between(scope.since_us // HOUR_US, scope.until_us // HOUR_US)
    ends = select(func.min(count.c.hour), func.max(count.c.hour))
    [(first, last)] = db.rows(ends.where(count.c.cell_id.in_(cells), count.c.tally == CALLS, hours))
    if first is None:
        return scope
    since_us, until_us = first * HOUR_US, (last + 1) * HOUR_US
    return replace(
        scope, since_us=max(scope.since_us, since_us), until_us=min(scope.until_us, until_us)
    )


def _during(scope: Scope) -> ColumnElement[bool]:
    return record.c.created_us.between(scope.since_us, scope.until_us - 1)
