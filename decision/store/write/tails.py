"""ACTIVE records that were committed without their hourly count, and how to find them again.

A tail is a row that says where one committer's latest records of a scenario are: in a short range
of ids, each with a `mark` that rises with every commit. Commits follow each other, so whoever sees
one mark sees all before it. Any process can therefore count a tail at any time, under the
scenario's lock, and needs to store only the last mark that it saw.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, or_, select, update

from decision.core.clock import HOUR_US
from decision.store.db.bulk import fetch
from decision.store.db.statements import chunks, unindexed
from decision.store.tables import record, tail

MARKS = 1 << 20
"""How many marks each tail has to itself. The first is a multiple of this."""

_AT_ONCE = 100
_ALL = select(tail)
_ONE = (tail.c.last_id == bindparam("ids")) & (tail.c.last_mark == bindparam("marks"))
_MOVE, _DELETE = update(tail).where(_ONE), delete(tail).where(_ONE)
_CALLS = select(
    func.min(record.c.cell_id).label("cell_id"),
    func.min(record.c.created_us).label("created_us"),
    record.c.segments,
    func.count().label("n"),
    func.sum(record.c.cost_micros).label("cost_micros"),
    func.max(record.c.mark).label("mark"),
).group_by(
    unindexed(record.c.cell_id),
    record.c.created_us // HOUR_US,
    record.c.mark // MARKS,
    record.c.segments,
)


class Tail(NamedTuple):
    """Its records with a mark above `counted`, up to `last_mark`, are in no count yet."""

    last_id: str
    last_mark: int
    first_id: str
    scenario: str
    counted: int
    opened_us: int

    @property
    def key(self) -> tuple[str, int]:
        return self.last_id, self.last_mark


def read_tails(connection: Connection) -> list[Tail]:
    return [*map(Tail._make, connection.execute(_ALL))]


def tails_of_records(connection: Connection, ids: Collection[str]) -> list[Tail]:
    """Those that may hold one of these records. None is of another scenario."""
    if not (ids and (tails := read_tails(connection))):
        return []
    ordered = sorted(ids)
    near = {
        one: ordered[bisect_left(ordered, one.first_id) : bisect_left(ordered, one.last_id)]
        for one in tails
    }
    scenarios: set[str] = set()
    for some in chunks([*set[str]().union(*near.values())]):
        query = select(unindexed(record.c.scenario)).where(record.c.id.in_(some)).distinct()
        scenarios.update(connection.scalars(query))
    return [one for one in tails if near[one] and one.scenario in scenarios]


def uncounted_calls(connection: Connection, tails: Sequence[Tail]) -> Iterator[tuple[Tail, Any]]:
    """Sums by cell and hour. One look at a range of ids serves all the scenarios in it."""
    ranges: dict[str, list[Tail]] = defaultdict(list)
    for one in tails:
        ranges[one.last_id].append(one)
    for last_id, sharing in ranges.items():
        for some in chunks(sharing, _AT_ONCE):
            values: dict[str, object] = {"first": min(t.first_id for t in some), "last": last_id}
            for place, one in enumerate(some):
                values |= {f"from{place}": one.counted + 1, f"to{place}": one.last_mark}
            owners = {one.last_mark // MARKS: one for one in some}
            for calls in fetch(connection, _calls_of(len(some)), values):
                yield owners[calls.mark // MARKS], calls


@cache
def _calls_of(tails: int) -> Any:
    marks = (
        record.c.mark.between(bindparam(f"from{n}"), bindparam(f"to{n}")) for n in range(tails)
    )
    return _CALLS.where(record.c.id.between(bindparam("first"), bindparam("last")), or_(*marks))


def take_calls(connection: Connection, tails: Sequence[Tail]) -> list[Any]:
    """Marks them as counted. The caller holds their scenarios' locks, and adds them up."""
    found = sorted(uncounted_calls(connection, tails), key=lambda pair: pair[1].mark)
    for one, mark in {one: calls.mark for one, calls in found}.items():
        connection.execute(_MOVE, {**_key(one), "counted": mark})
    return [calls for _, calls in found]


def remove_tails(connection: Connection, tails: Collection[Tail]) -> None:
    for one in tails:
        connection.execute(_DELETE, _key(one))


def _key(one: Tail) -> dict[str, object]:
    return {"ids": one.last_id, "marks": one.last_mark}
