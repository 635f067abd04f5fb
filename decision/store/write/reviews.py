"""Leases a change to one reviewer at a time, and keeps one's answer from replacing another's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from sqlalchemy import Connection, select, update

from decision.core.errors import DecisionError
from decision.core.value import Value
from decision.store.catalog import questions, with_challengers
from decision.store.db.database import Database
from decision.store.db.statements import lock_scenarios, upsert
from decision.store.read.calls import ids_of_calls
from decision.store.read.reviews import Awaits, Queue
from decision.store.rows import LabelRow
from decision.store.tables import record, review
from decision.store.write.labels import put_labels


class LabelChangedError(DecisionError):
    """A record's label is not the one that the author of a correction saw."""


class Reviewer(NamedTuple):
    """`seat` tells apart two people, and two browsers under one name."""

    who: str
    seat: str


class _Turns(NamedTuple):
    """One record and its turns, while nobody else can change them."""

    connection: Connection
    record: Any
    own: Any
    others: list[Any]
    reviewer: Reviewer
    now_us: int

    def put(self, **columns: object) -> None:
        row = {
            "record_id": self.record.id,
            **{name: getattr(self.record, name) for name in ("scenario", "version", "workspace")},
            **self.reviewer._asdict(),
            "taken_us": self.now_us,
            "until_us": 0,
            **columns,
        }
        statement = upsert(self.connection, review, replace={"until_us", *columns})
        self.connection.execute(statement, row)

    def label(self, value: str | None) -> None:
        """`None` withdraws it."""
        it, who = self.record, self.reviewer.who
        row = LabelRow(it.scenario, it.workspace, None, it.id, value, False, who, self.now_us)
        put_labels(self.connection, [row])

    def await_nothing(self) -> None:
        own = update(review).where(review.c.record_id == self.record.id)
        self.connection.execute(own.values(awaits=None))


def lease(
    db: Database,
    scenario: str,
    id_: str,
    by: Reviewer,
    *,
    now_us: int,
    taken_us: int,
    until_us: int,
) -> bool:
    """Whether it is now theirs: not if another holds it, or has just answered what it awaited."""
    with _turns(db, scenario, id_, by, now_us) as turns:
        if turns.record is None or any(one.until_us > now_us for one in turns.others):
            return False
        awaited = {one.awaits for one in [*turns.others, turns.own] if one}
        if turns.record.label is None:
            free = Awaits.SETTLING not in awaited
        else:
            free = Awaits.SECOND in awaited
        if free:
            turns.put(taken_us=taken_us, until_us=until_us, value=None)
        return free


def release(db: Database, queue: Queue, seat: str, taken_by_us: int, now_us: int) -> None:
    """Gives back what the seat skipped, for others to take."""
    skipped = update(review).where(
        queue.turns,
        review.c.until_us > now_us,
        review.c.seat == seat,
        review.c.taken_us <= taken_by_us,
    )
    with db.write() as connection:
        lock_scenarios(connection, [queue.scenario])
        connection.execute(skipped.values(until_us=0))


def answer(
    db: Database,
    scenario: str,
    id_: str,
    by: Reviewer,
    value: str,
    *,
    agree: Callable[[str, str], bool],
    wants_second: bool,
    now_us: int,
) -> bool:
    """Stores an answer that was given without seeing any other. False if that makes a conflict."""
    with _turns(db, scenario, id_, by, now_us) as turns:
        standing = turns.record.label
        rivals = [one for one in turns.others if one.value is not None]
        was_asked = turns.own is not None and turns.own.value is None
        if not rivals and not (was_asked and standing is not None):
            second = Awaits.SECOND.value if wants_second and turns.record.sampled else None
            turns.put(value=value, awaits=second)
            turns.label(value)
            return True
        agreed = agree(rivals[-1].value if standing is None else standing, value)
        # A record counts once in the reviewers' agreement, and only if two of them answered.
        counts = rivals and all(one.agreed is None for one in rivals)
        turns.await_nothing()
        turns.put(
            value=value,
            agreed=agreed if counts else None,
            awaits=None if agreed else Awaits.SETTLING.value,
        )
        if not agreed:
            turns.label(None)
        elif standing is None:
            turns.label(value)
        return agreed


def correct(
    db: Database,
    scenario: str,
    id_: str,
    by: Reviewer,
    value: str,
    *,
    seen: str | None,
    now_us: int,
) -> None:
    """Replaces the label that its author saw, or settles a conflict. Raises `LabelChangedError`."""
    with _turns(db, scenario, id_, by, now_us) as turns:
        if turns.record.label not in (seen, value):
            raise LabelChangedError(
                "This label has changed since you looked, so yours was not stored. Check it again."
            )
        turns.await_nothing()
        turns.label(value)


def _first_reviewed(connection: Connection, scenario: str, id_: str) -> str:
    """One label judges all the records of a call, so one of them holds all its turns."""
    query = select(*review.c["record_id", "version"])
    for row in connection.execute(query.where(review.c.record_id.in_(ids_of_calls([id_])))).all():
        if not isinstance(questions(connection, scenario)[row.version], Value):
            return str(row.record_id)
    return id_


@contextmanager
def _turns(db: Database, scenario: str, id_: str, by: Reviewer, now_us: int) -> Iterator[_Turns]:
    columns = record.c["id", "scenario", "version", "workspace", "label", "sampled"]
    with db.write() as connection:
        lock_scenarios(connection, [scenario])
        if with_challengers(connection, scenario):
            id_ = _first_reviewed(connection, scenario, id_)
        found = connection.execute(select(*columns).where(record.c.id == id_)).first()
        query = select(review).where(review.c.record_id == id_).order_by(review.c.taken_us)
        rows = connection.execute(query).all()
        own = next((row for row in rows if row.seat == by.seat), None)
        yield _Turns(connection, found, own, [r for r in rows if r is not own], by, now_us)
