"""Messages that wait to be sent, who gets them, and what has been told already."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, func, select, update

from decision.core.clock import DAY_US, from_micros, to_micros
from decision.core.events import Event
from decision.store.db.database import Database
from decision.store.db.statements import insert_ignoring, upsert
from decision.store.tables import audit, message, receiver, watch

KEPT_US = DAY_US
"""For how long a message is tried, and how old a change may be and still be told."""

_SUBSCRIBED_US = 7 * DAY_US


class Watch(NamedTuple):
    """What was last seen of one topic. `state` is `None` if nobody has looked yet."""

    scenario: str
    topic: str
    state: str | None = None


class Message(NamedTuple):
    """An event for one receiver. Until `leased_us`, a worker is sending it."""

    id: int
    receiver: str
    scenario: str
    kind: str
    text: str
    created_us: int
    attempts: int
    due_us: int
    leased_us: int

    @property
    def event(self) -> Event:
        return Event(self.kind, self.scenario or None, self.text, from_micros(self.created_us))


def subscribe(
    db: Database, receivers: Collection[str], scenarios: Iterable[str], now_us: int
) -> None:
    """Has these scenarios' events kept for these receivers, whichever worker notices them."""
    rows = [
        {"scenario": scenario, "receiver": name, "seen_us": now_us}
        for scenario in sorted(scenarios)
        for name in sorted(receivers)
    ]
    with db.write() as connection:
        connection.execute(upsert(db, receiver, greatest=["seen_us"]), rows)


def audit_after(
    db: Database, ids: Mapping[str, int], actions: Collection[str]
) -> list[dict[str, Any]]:
    """For each scenario, its entries after that id. The oldest first."""
    query = select(audit.c.scenario, func.max(audit.c.id)).where(audit.c.action.in_(actions))
    latest = sorted(db.rows(query.group_by(audit.c.scenario)), key=lambda row: row[1])
    entries = select(audit).where(audit.c.action.in_(actions)).order_by(audit.c.id)
    return [
        row._asdict()
        for name, last in latest
        if last > ids.get(name, last)
        for row in db.rows(entries.where(audit.c.scenario == name, audit.c.id > ids[name]))
    ]


def read_watch(db: Database, scenario: str, topic: str) -> Watch:
    own = (watch.c.scenario == scenario) & (watch.c.topic == topic)
    return Watch(scenario, topic, *db.column(select(watch.c.state).where(own)))


def advance(db: Database, seen: Watch, state: str, events: Sequence[Event] = ()) -> bool:
    """Stores the new state and posts its events, unless another worker has changed it first."""
    with db.write() as connection:
        if seen.state is None:
            first = insert_ignoring(db, watch).values(seen._replace(state=state)._asdict())
            won = connection.execute(first.execution_options(preserve_rowcount=True)).rowcount
        else:
            same = (watch.c[name] == value for name, value in seen._asdict().items())
            won = connection.execute(update(watch).where(*same).values(state=state)).rowcount
        for event in events if won else ():
            _post(connection, event)
    return bool(won)


def waiting(db: Database, receivers: Collection[str]) -> list[Message]:
    """The oldest first."""
    query = select(message).where(message.c.receiver.in_(receivers)).order_by(message.c.id)
    return [Message(*row) for row in db.rows(query)]


def lease(db: Database, one: Message, until_us: int) -> bool:
    """False if another worker has tried it since it was read."""
    same = (message.c.id == one.id) & (message.c.attempts == one.attempts)
    taken = update(message).where(same).values(attempts=one.attempts + 1, leased_us=until_us)
    with db.write() as connection:
        return bool(connection.execute(taken).rowcount)


def put_off(db: Database, one: Message, due_us: int) -> None:
    with db.write() as connection:
        connection.execute(
            update(message).where(message.c.id == one.id).values(due_us=due_us, leased_us=0)
        )


def remove(db: Database, one: Message) -> None:
    with db.write() as connection:
        connection.execute(delete(message).where(message.c.id == one.id))


def forget_old(db: Database, now_us: int) -> int:
    """Drops receivers that no process has any more. Returns how many messages were given up."""
    overdue = message.c.created_us < now_us - KEPT_US
    [tried] = db.column(select(func.count()).where(overdue, message.c.attempts > 0))
    with db.write() as connection:
        connection.execute(delete(receiver).where(receiver.c.seen_us < now_us - _SUBSCRIBED_US))
        connection.execute(delete(message).where(overdue))
    return int(tried)


def _post(connection: Connection, event: Event) -> None:
    scenario = event.scenario or ""
    row = {"scenario": scenario, "kind": str(event.kind), "text": event.text}
    unsent = {"created_us": to_micros(event.at), "attempts": 0, "due_us": 0, "leased_us": 0}
    subscribed = select(receiver.c.receiver).where(receiver.c.scenario == scenario)
    for name in connection.scalars(subscribed).all():
        connection.execute(message.insert(), row | unsent | {"receiver": name})
