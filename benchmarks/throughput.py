"""Records into each database, beside what a team would write: an ORM row and a commit per call."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from itertools import count
from statistics import median, quantiles

from sqlalchemy import Index, String, create_engine, event
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from benchmarks.harness import Line, seconds, show
from benchmarks.workload import DATABASES, FACTS, check_all_recorded, new_store, running
from decision import Scenario
from decision.store.db.database import Database

Call = Callable[[], object]

CALLERS = 16
RECORDS = 100_000
ROUNDS = 7

_BYTES = {
    "sqlite": "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
    "postgresql": "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables",
    "mysql": "SELECT sum(data_length + index_length) FROM information_schema.tables "
    "WHERE table_schema = DATABASE()",
}

_subjects = count(1_000_000)


class Base(DeclarativeBase):
    pass


class Row(Base):
    __tablename__ = "judgment_log"
    __table_args__ = (Index("log_by_time", "scenario", "created_at"),)
    id: Mapped[int] = mapped_column(primary_key=True)
    scenario: Mapped[str] = mapped_column(String(128))
    subject: Mapped[str] = mapped_column(String(128), index=True)
    mode: Mapped[str] = mapped_column(String(8))
    reason: Mapped[str] = mapped_column(String(16))
    baseline: Mapped[str] = mapped_column(String(80))
    proposed: Mapped[str] = mapped_column(String(80))
    effective: Mapped[str] = mapped_column(String(80))
    confidence: Mapped[float]
    duration_ms: Mapped[float]
    created_at: Mapped[datetime]


def run() -> Iterator[Line]:
    for kind, title in DATABASES.items():
        with new_store(kind) as url:
            with running(url) as scenario:
                rate = RECORDS / seconds(partial(_shadow_traffic, scenario))
                check_all_recorded(scenario)
                size = _bytes(scenario.layer.database) / RECORDS
            with _orm(url) as write, running(url, mode="ACTIVE") as scenario:
                decide = partial(_decide, scenario)
                bare = partial(_bare_write, scenario.layer.database)
                ours, theirs, floor = _yielding(decide, write, bare, callers=1, calls=300)
                crowd, their_crowd = _yielding(decide, write, callers=CALLERS, calls=50)
                check_all_recorded(scenario)
        orm = "ORM, a commit per row"
        yield Line(f"SHADOW into the store, {title}", rate, "/s", orm, theirs[0], 10)
        yield Line(f"ACTIVE, one caller, durable, {title}", ours[1], "ms", orm, theirs[1], 2)
        yield Line(
            f"ACTIVE, one caller, durable, {title}", ours[1], "ms", "a bare insert", floor[1]
        )
        yield Line(f"ACTIVE, 16 callers, {title}", crowd[0], "/s", orm, their_crowd[0], 2)
        yield Line(f"ACTIVE, 16 callers, p99, {title}", crowd[2], "ms", orm, their_crowd[2], 1)
        yield Line(f"Storage per record, with indexes, {title}", size, "bytes", "limit", 450, 1)


def _decide(scenario: Scenario[str]) -> None:
    scenario.decide("tech", facts=FACTS, subject=next(_subjects))


def _shadow_traffic(scenario: Scenario[str]) -> None:
    """In bursts that fit the default queue, each stored before the next."""
    for _ in range(RECORDS // 4000):
        for _ in range(4000):
            _decide(scenario)
        scenario.layer.flush()


@contextmanager
def _orm(url: str) -> Iterator[Call]:
    """As durable as the layer: on SQLite, WAL with `synchronous=FULL`."""
    lite = url.startswith("sqlite")
    engine = create_engine(url, pool_size=CALLERS, connect_args={"timeout": 60} if lite else {})
    if lite:
        event.listen(engine, "connect", lambda driver, _: driver.execute("PRAGMA synchronous=FULL"))
    Base.metadata.create_all(engine)

    def write() -> None:
        with Session(engine) as session, session.begin():
            answers = {"baseline": "tech", "proposed": "tech", "effective": "tech"}
            session.add(
                Row(
                    scenario="TICKET_ROUTING",
                    subject=str(next(_subjects)),
                    mode="ACTIVE",
                    reason="PROPOSED",
                    confidence=1,
                    duration_ms=0.01,
                    created_at=datetime.now(UTC),
                    **answers,
                )
            )

    yield write
    engine.dispose()


def _bare_write(db: Database) -> None:
    """The floor: the same row through the driver alone, with no deadline and no counts."""
    values = f"'S', '{next(_subjects)}', 'ACTIVE', 'PROPOSED', 'tech', 'tech', 'tech', 1, 1"
    names = ", ".join(Row.__table__.columns.keys()[1:])
    with db.driver() as connection:
        connection.cursor().execute(
            f"INSERT INTO judgment_log ({names}) VALUES ({values}, CURRENT_TIMESTAMP)"
        )


def _yielding(*functions: Call, callers: int, calls: int) -> list[tuple[float, float, float]]:
    """For each function: calls a second, and the median and p99 milliseconds of a call."""
    rates: list[list[float]] = [[] for _ in functions]
    latencies: list[list[float]] = [[] for _ in functions]

    def caller(function: Call) -> list[float]:
        return [seconds(function) * 1000 for _ in range(calls)]

    with ThreadPoolExecutor(callers) as threads:
        for _ in range(ROUNDS):
            for index, function in enumerate(functions):
                started = time.perf_counter()
                for taken in threads.map(caller, [function] * callers):
                    latencies[index] += taken
                rates[index].append(callers * calls / (time.perf_counter() - started))
    return [
        (median(rate), median(taken), quantiles(taken, n=100)[98])
        for rate, taken in zip(rates, latencies, strict=True)
    ]


def _bytes(db: Database) -> int:
    with db.read() as connection:
        if db.dialect == "mysql":
            connection.exec_driver_sql("ANALYZE TABLE decision_record")
        return int(connection.exec_driver_sql(_BYTES[db.dialect]).scalar_one())


if __name__ == "__main__":
    show(run())
