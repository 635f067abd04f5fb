"""Reads who holds which change for review, what they answered, and who gave each label."""

import json
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, func, select

from decision.core.call import call_id
from decision.store.db.database import Database
from decision.store.db.statements import unindexed
from decision.store.read.calls import by_call, ids_of_calls
from decision.store.tables import label, record, review


class Awaits(StrEnum):
    SECOND = "second"
    """A second reviewer's answer."""
    SETTLING = "settling"
    """A label, since two reviewers differed. It has none until then."""


class Queue(NamedTuple):
    """The changes of the versions that are reviewed together, in one workspace or in all."""

    scenario: str
    versions: Sequence[str]
    workspace: str | None
    labelled_code: str | None = None
    """If set, only changes whose caller got this answer can have a label."""

    @property
    def turns(self) -> ColumnElement[bool]:
        own = (review.c.scenario == self.scenario) & review.c.version.in_(self.versions)
        return own if self.workspace is None else own & (review.c.workspace == self.workspace)


_IDS = select(review.c.record_id)
_WITH_RECORD = _IDS.join(record, record.c.id == review.c.record_id)
_IN_CONFLICT = (review.c.awaits == Awaits.SETTLING.value) & record.c.label.is_(None)


def held(db: Database, queue: Queue, seat: str, now_us: int, after_us: int) -> Any:
    """The `record_id` and `taken_us` of the seat's open turn, if it began after that time."""
    query = _IDS.add_columns(review.c.taken_us).where(
        queue.turns, review.c.until_us > now_us, review.c.seat == seat, review.c.taken_us > after_us
    )
    return next(iter(db.rows(query.order_by(review.c.taken_us).limit(1))), None)


def passed_over(
    db: Database, queue: Queue, now_us: int, seat: str = "", after_us: int = 0
) -> set[str]:
    """Records that someone holds, that are in conflict, or that the seat has just skipped."""
    found = db.column(_IDS.where(queue.turns, review.c.until_us > now_us))
    if after_us:
        skipped = (review.c.seat == seat) & review.c.value.is_(None)
        found += db.column(_IDS.where(queue.turns, skipped, review.c.taken_us <= after_us))
    found += conflicts(db, queue)
    return set(ids_of_calls(found) if queue.versions[1:] else found)


def awaiting_second(db: Database, queue: Queue, who: str) -> list[str]:
    """Those that another person labelled, oldest first."""
    query = _WITH_RECORD.where(
        queue.turns,
        review.c.awaits == Awaits.SECOND.value,
        review.c.who != who,
        record.c.label.is_not(None),
    )
    return db.column(query.order_by(review.c.taken_us))


def conflicts(db: Database, queue: Queue) -> list[str]:
    """Oldest first. A label from anywhere settles one."""
    return db.column(_WITH_RECORD.where(queue.turns, _IN_CONFLICT).order_by(review.c.taken_us))


def agreement(db: Database, queue: Queue) -> dict[bool, int]:
    """How many second answers agreed with the first, and how many did not."""
    query = select(review.c.agreed, func.count()).where(queue.turns, review.c.agreed.is_not(None))
    return {bool(agreed): n for agreed, n in db.rows(query.group_by(review.c.agreed))}


def answers(db: Database, id_: str) -> Sequence[Any]:
    """The turns with this record that were answered, oldest first."""
    query = select(review).where(review.c.record_id == id_, review.c.value.is_not(None))
    return db.rows(query.order_by(review.c.taken_us))


def was_drawn(db: Database, id_: str) -> bool:
    return any(db.column(select(record.c.sampled).where(record.c.id == id_)))


def own_options(db: Database, id_: str) -> list[str] | None:
    """The codes that the record's call brought, if it did. Empty if they were too many to keep."""
    stored = db.column(select(record.c.options).where(record.c.id == id_))
    return json.loads(stored[0]) if any(stored) else None


def label_authors(db: Database, scenario: str, ids: Sequence[str]) -> dict[str, str | None]:
    """Who gave each record's call its latest label. `None` is the host's own code."""
    query = select(*label.c["id", "record_id", "who"]).where(
        label.c.value.is_not(None), unindexed(label.c.scenario) == scenario
    )
    with db.read() as connection:
        given = by_call(connection, query, label.c.record_id, ids)
    return {id_: max(given[call_id(id_)]).who for id_ in ids if call_id(id_) in given}


def other_answers(db: Database, id_: str) -> list[str]:
    """The codes that the other candidates made of the record's call."""
    others = [one for one in ids_of_calls([id_]) if one != id_]
    return db.column(select(record.c.effective).where(record.c.id.in_(others)))
