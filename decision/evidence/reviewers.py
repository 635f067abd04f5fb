"""Review by many: each gets changes of their own, and a tenth are judged twice."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from zlib import crc32

from decision.core.clock import SECOND_US, Clock
from decision.core.questions import Question
from decision.core.record import Declaration, Record
from decision.evidence.review import queue_of, review_queue, reviewed_with
from decision.store.db.database import Database
from decision.store.read import reviews
from decision.store.tallies import Result, result_of
from decision.store.write import reviews as turns
from decision.store.write.reviews import Reviewer

LEASE_US = 15 * 60 * SECOND_US
_SECOND_REVIEW_EVERY = 10


class Lease(NamedTuple):
    id: str
    cursor: int
    """Pass it as `after`, from now on, to skip this change."""


@dataclass(frozen=True)
class ReviewQueue:
    """One reviewer's view of a version's changes, in one workspace or in all.

    For `alone`, see `review_queue`.
    """

    db: Database
    declared: Declaration
    workspace: str | None
    reviewer: Reviewer
    clock: Clock
    alone: bool = False

    @cached_property
    def scope(self) -> reviews.Queue:
        return queue_of(reviewed_with(self.db, self.declared), self.workspace)

    def held(self, after: int = 0) -> Lease | None:
        """The change that waits for this reviewer's label. Nothing is written."""
        row = reviews.held(self.db, self.scope, self.reviewer.seat, self.clock.micros(), after)
        return Lease(*row) if row else None

    def skip(self, cursor: int) -> None:
        if cursor:
            turns.release(self.db, self.scope, self.reviewer.seat, cursor, self.clock.micros())

    def take(self, after: int = 0) -> Lease | None:
        """The one that waits, or else a new lease. `None` when nothing is left for them."""
        if waiting := self.held(after):
            return waiting
        db, now_us = self.db, self.clock.micros()
        passed_over = reviews.passed_over(db, self.scope, now_us, self.reviewer.seat, after)
        taken_us = max(now_us, after + 1)
        times = {"now_us": now_us, "taken_us": taken_us, "until_us": now_us + LEASE_US}
        for id_ in self._candidates():
            if id_ not in passed_over and turns.lease(
                db, self.declared.scenario, id_, self.reviewer, **times
            ):
                return Lease(id_, taken_us)
        return None

    def _candidates(self) -> Iterator[str]:
        """Lazily, since taking a new draw draws it."""
        db, declared, who = self.db, self.declared, self.reviewer.who
        yield from reviews.awaiting_second(db, self.scope, who)
        queue = review_queue(
            db, declared, workspace=self.workspace, alone=self.alone, who=who, clock=self.clock
        )
        yield from (one.id for one in queue)


def give_answer(
    db: Database, record: Record, question: Question[Any], by: Reviewer, code: str, clock: Clock
) -> bool:
    """A label from someone who has seen no other. False if it is in conflict with one."""
    sides = question.encode(record.baseline), question.encode(record.effective)

    def agree(one: str, other: str) -> bool:
        """Two scores that speak for the same side need not be the same."""
        result = result_of(question, *sides, one)
        if result is not result_of(question, *sides, other):
            return False
        return result is not Result.NEITHER or question.agree(*map(question.decode, (one, other)))

    twice = crc32(record.id.encode()) % _SECOND_REVIEW_EVERY == 0
    return turns.answer(
        db,
        record.scenario,
        record.id,
        by,
        code,
        agree=agree,
        wants_second=twice,
        now_us=clock.micros(),
    )
