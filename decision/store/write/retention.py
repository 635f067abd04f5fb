"""Removes overdue records, and folds their counts. Labelled ones and the audit trail stay."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

from sqlalchemy import Connection, bindparam, delete, exists, func, select

from decision.core import threads
from decision.core.call import CALL_ID_CHARS
from decision.core.clock import DAY_US, SYSTEM_CLOCK
from decision.core.notes import NoteKind
from decision.core.vocabulary import Mode
from decision.store import catalog, tables
from decision.store.db.bulk import fetch
from decision.store.db.database import Database
from decision.store.db.statements import among, chunks, lock_scenarios, unindexed, upsert
from decision.store.read.counts import matching_cells
from decision.store.read.segments import corrections, hours_behind
from decision.store.tables import outcome, record, review, unrecorded
from decision.store.write.counts import COUNTS, count_tails
from decision.store.write.folding import fold
from decision.store.write.outcomes import count_outcomes
from decision.store.write.shared_outcomes import SET_ASIDE
from decision.store.write.stray_labels import purge_labels
from decision.store.write.tails import read_tails, tails_of_records
from decision.store.write.trials import purge_trials

_WEEK_US = 7 * DAY_US
_GENTLE_ROWS, _CHECKPOINT_ROWS = 32, 256
_AFTER_SEARCH_S = 0.001

_is_its = outcome.c.record_id == record.c.id
# A label or an outcome may have come since the record was found overdue.
_RECORDS = delete(record).where(
    record.c.result.is_(None),
    ~exists().where(_is_its, unindexed(outcome.c.uncounted_in) == bindparam("own")),
)
_OUTCOMES = delete(outcome).where(~exists().where(_is_its))


def purge(db: Database, scenario: str, *, now_us: int, batch_size: int) -> Iterator[int]:
    """Removes one batch for each step, with its outcomes, and yields its size.

    The limit is the longest that any process declared in the last week. Labelled records stay,
    and those with a case. So do the changed records of a version that ran in that week: their
    labels may yet come.
    """
    declared, versions = tables.retention.c, tables.version.c
    lately = (declared.scenario == scenario) & (declared.declared_us >= now_us - _WEEK_US)
    [days] = db.column(select(func.max(declared.days)).where(lately))
    if days is None:
        return
    yield from _mend_facets(db, scenario)
    yield from _forget_unrecorded(db, scenario, now_us - days * DAY_US, batch_size)
    running = select(versions.version).where(
        versions.scenario == scenario, versions.seen_us >= now_us - _WEEK_US
    )
    yield from purge_trials(db, scenario, db.column(running), now_us - days * DAY_US, batch_size)
    awaited = matching_cells(scenario, changed=True).where(tables.cell.c.version.in_(running))
    call = func.substr(record.c.id, 1, CALL_ID_CHARS)
    has_case = exists().where(tables.case.c.scenario == scenario, tables.case.c.id == call)
    overdue = (
        select(record.c.id, record.c.created_us)
        .where(record.c.scenario == scenario, record.c.created_us < now_us - days * DAY_US)
        .where(record.c.result.is_(None), record.c.cell_id.not_in(awaited), ~has_case)
        .where(record.c.created_us >= bindparam("start"))
        .order_by(record.c.created_us)
        .limit(batch_size)
    )
    count_outcomes(db, [scenario])
    remove = _remove_gently if catalog.shares_lock_with_active(db, now_us) else _remove
    start_us, thinned = 0, set[int]()
    while True:
        with db.read() as connection:
            rows = fetch(connection, overdue, {"start": start_us})
            if not rows:
                break
            ids = [row.id for row in rows]
            tails = tails_of_records(connection, ids)
        count_tails(db, tails)
        yield remove(db, scenario, ids)
        start_us = max(row.created_us for row in rows)
        thinned.update(row.created_us // DAY_US for row in rows)
    yield from purge_labels(
        db, scenario, now_us=now_us, before_us=now_us - days * DAY_US, most=batch_size
    )
    yield from fold(db, scenario, now_us=now_us, before_us=now_us - days * DAY_US, thinned=thinned)


def tidy(db: Database, *, now_us: int) -> None:
    """Forgets workers that died and their tails, old erasures, and outcomes with no record.

    So too the turns that reviewers took and left unanswered.
    """
    with db.read() as connection:
        yesterday_us = SYSTEM_CLOCK.micros() - DAY_US
        left = [one for one in read_tails(connection) if one.opened_us < yesterday_us]
    count_tails(db, left, remove=left)
    old = now_us - _WEEK_US
    orphans = select(outcome.c.record_id).where(
        outcome.c.uncounted_in >= SET_ASIDE,
        outcome.c.created_us < old,
        ~exists().where(_is_its),
    )
    with db.write() as connection:
        _forget_workers(connection, now_us - DAY_US)
        connection.execute(delete(tables.batch).where(tables.batch.c.written_us < old))
        connection.execute(delete(tables.erasure).where(tables.erasure.c.created_us < old))
        unanswered = [column.is_(None) for column in review.c["value", "awaits", "agreed"]]
        ended = (review.c.taken_us < old) & (review.c.until_us < old)
        connection.execute(delete(review).where(ended, *unanswered))
        for ids in chunks(connection.scalars(orphans).all()):
            connection.execute(delete(outcome).where(outcome.c.record_id.in_(ids)))


def _forget_workers(connection: Connection, before_us: int) -> None:
    """Turns each that was last seen before then into a note."""
    worker, note = tables.worker, tables.note
    add = upsert(connection, note, add=["n"], greatest=["last_us"])
    old = worker.c.seen_us < before_us
    for one in connection.execute(select(worker).where(old).order_by(worker.c.seen_us)).all():
        own = delete(worker).where(worker.c.id == one.id, worker.c.scenario == one.scenario, old)
        if connection.execute(own).rowcount and one.mode != Mode.OFF.value:
            topic = (one.scenario, one.version, NoteKind.WORKER_VANISHED.value, "", "")
            values = (*topic, 1, one.seen_us, one.seen_us)
            connection.execute(add, dict(zip(note.c.keys(), values, strict=True)))


def _mend_facets(db: Database, scenario: str) -> Iterator[int]:
    """Stores what reports work out for themselves, while the records that tell it are there."""
    cells = select(tables.cell.c.id).where(tables.cell.c.scenario == scenario)
    with db.read() as connection:
        hours = hours_behind(connection, cells)
    for hour in hours:
        with db.write() as connection:
            lock_scenarios(connection, [scenario])
            found = sorted(corrections(connection, scenario, cells, hour))
            COUNTS.insert(connection, [(id_, tally, hour, n, 0) for id_, tally, n in found if n])
        yield 0


def _forget_unrecorded(db: Database, scenario: str, before_us: int, most: int) -> Iterator[int]:
    """Yields 0 after each batch, since they are no records."""
    time, own = unrecorded.c.created_us, unrecorded.c.scenario == scenario
    start_us = 0
    oldest = select(time).where(own, time < before_us).order_by(time).limit(most)
    while times := db.column(oldest.where(time >= start_us)):
        with db.write() as connection:
            connection.execute(delete(unrecorded).where(own, time.between(times[0], times[-1])))
        start_us = times[-1]
        yield 0


def _remove(db: Database, scenario: str, ids: Sequence[str]) -> int:
    with db.write() as connection:
        if not db.file:  # There, the transaction has the only lock already.
            lock_scenarios(connection, [scenario])
        deletes = among(connection, _RECORDS, record.c.id, ids, own=scenario)
        removed = sum(connection.execute(*one).rowcount for one in deletes)
        for one in among(connection, _OUTCOMES, outcome.c.record_id, ids):
            connection.execute(*one)
    return removed


def _remove_gently(db: Database, scenario: str, ids: Sequence[str]) -> int:
    """An ACTIVE call waits for SQLite's one lock, and for the disk while the log is copied.

    With a rest after each step, it meets at most one of them.
    """
    removed = 0
    threads.sleep(_AFTER_SEARCH_S)
    for many in chunks(ids, _CHECKPOINT_ROWS):
        for some in chunks(many, _GENTLE_ROWS):
            with _rest_after():
                removed += _remove(db, scenario, some)
        with _rest_after():
            db.checkpoint()
    return removed


@contextmanager
def _rest_after() -> Iterator[None]:
    started = monotonic()
    yield
    threads.sleep(monotonic() - started)
