"""Makes retries one observation, which is the last of them.

A retry has the workspace, subject, version and other refs of an earlier record, and either the
same input or a later `attempt`. A process looks for them after its own commit. Of two that race,
the later one sees both records.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from sqlalchemy import Connection, and_, bindparam, select, update

from decision.store.db.bulk import fetch
from decision.store.db.database import Database
from decision.store.db.statements import chunks, lock_scenarios
from decision.store.rows import ATTEMPT, other_refs
from decision.store.tables import record
from decision.store.write.counts import STANDING, Adjustments

# A later attempt is looked for among so many of a subject's decisions, however long its history.
_OPEN_TO_ATTEMPTS = 32

# Without the scenario, so that only the index by subject fits.
_KEY = ("subject", "workspace", "retry_key")
_COLUMNS = (*STANDING, *record.c["scenario", "version", "workspace", "refs", "retry_key"])


def _same(one: Any, other: Any) -> Any:
    return and_(*(one.c[name] == other.c[name] for name in _KEY))


_new, _twin = record.alias("new_record"), record.alias("twin")
_is_new = _new.c.id.between(bindparam("first"), bindparam("last"))
# A scalar subquery is an index probe per new record, however stale the planner's statistics.
_a_twin = select(_twin.c.id).where(_same(_twin, _new), _twin.c.id != _new.c.id).limit(1)
# The first try may have carried no attempt.
_is_later_try = _new.c.input_key.is_not(None) & ~_new.c.refs.contains(f'"{ATTEMPT}":"0"')
_repeats = select(*_new.c[_KEY]).where(
    _is_new, _is_later_try | _a_twin.scalar_subquery().is_not(None)
)
_SCENARIOS = _repeats.with_only_columns(_new.c.scenario).distinct()
_keys = _repeats.distinct().subquery()
_WITH_TWINS = select(*_COLUMNS, record.c.input_key).join_from(_keys, record, _same(record, _keys))
_tried = (
    select(_new.c.subject, _new.c.workspace).where(_is_new, _is_later_try).distinct().subquery()
)
_WITH_NO_ATTEMPT = (
    select(*_COLUMNS, record.c.input_key)
    .join_from(_tried, record, and_(*(record.c[name] == _tried.c[name] for name in _KEY[:2])))
    .where(record.c.retry_key >= 0, record.c.input_key.is_(None))
)


def settle_retries(db: Database, first_id: str, last_id: str) -> None:
    """Marks what the records with ids in this range replace, or are replaced by."""
    ids = {"first": first_id, "last": last_id}
    scenarios = set(db.column(_SCENARIOS, ids))
    if not scenarios:
        return
    with db.write() as connection:
        lock_scenarios(connection, scenarios)
        found = {*fetch(connection, _WITH_TWINS, ids), *fetch(connection, _WITH_NO_ATTEMPT, ids)}
        groups: dict[object, list[tuple[Any, str | None]]] = defaultdict(list)
        for row in sorted(found, key=lambda row: (row.created_us, row.id)):
            if row.scenario in scenarios:
                refs = json.loads(row.refs) if row.refs else {}
                about = (row.scenario, row.version, row.workspace, row.subject, other_refs(refs))
                groups[about].append((row, refs.get(ATTEMPT)))
        replaced: list[Any] = []
        closed: list[Any] = []
        for tries in groups.values():
            gone = {row.id: row for row in _replaced(tries, first_id, last_id)}
            replaced += gone.values()
            left = [row for row, _ in tries if row.input_key is not None and row.id not in gone]
            closed += left[:-_OPEN_TO_ATTEMPTS]
        _set_key(connection, closed, record.c.input_key)
        _set_key(connection, replaced, None)
        adjustments = Adjustments()
        for row in replaced:
            adjustments.move(row, row.result, row.sampled, retried=True)
        adjustments.write(connection)


def _replaced(tries: list[tuple[Any, str | None]], first_id: str, last_id: str) -> Iterator[Any]:
    """Each try replaces at most one before it."""
    standing: dict[int, tuple[Any, str | None]] = {}
    for row, attempt in tries:
        given = row.retry_key if row.input_key is None else row.input_key
        if given in standing:
            yield standing.pop(given)[0]
        elif attempt is not None:
            for key, (other, its) in islice(reversed(standing.items()), _OPEN_TO_ATTEMPTS):
                # Two old ones were compared before, and the later has had its one.
                is_new = first_id <= row.id <= last_id or first_id <= other.id <= last_id
                if is_new and _follows(attempt, its):
                    yield standing.pop(key)[0]
                    break
        standing[given] = (row, attempt)


def _follows(attempt: str, earlier: str | None) -> bool:
    earlier = earlier or "0"
    if attempt.isdecimal() and earlier.isdecimal():
        return int(attempt) > int(earlier)
    return attempt != earlier


def _set_key(connection: Connection, rows: Sequence[Any], key: Any) -> None:
    for ids in chunks([row.id for row in rows]):
        connection.execute(update(record).where(record.c.id.in_(ids)).values(retry_key=key))
