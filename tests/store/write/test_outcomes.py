import asyncio
import threading
from contextlib import suppress

import pytest
from prometheus_client import CollectorRegistry
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from decision import Boolean, Outcome
from decision.store.read.counts import read_counts
from tests.support.layers import TEAM, metric, stored_records


@pytest.fixture
def host(database_url):
    engine = create_engine(database_url)
    with engine.begin() as connection:
        connection.execute(text("CREATE TABLE work (n INTEGER)"))
    yield engine
    engine.dispose()


@pytest.fixture
def registry():
    return CollectorRegistry()


@pytest.fixture
def shared(make_layer, database_url, registry):
    if database_url.startswith("sqlite"):
        return make_layer(mode="ACTIVE", database_url=database_url, registry=registry)
    return make_layer(
        mode="ACTIVE", database_url=database_url, shared_database=True, registry=registry
    )


def outcomes(layer):
    """From the records, having checked that the rollup says the same."""
    found = [record.outcome for record in stored_records(layer)]
    tallies = {c.tally: c.n for c in read_counts(layer.database, "S", workspace=None, by=())}
    for outcome in {*Outcome} - {Outcome.PENDING}:
        assert tallies.get(outcome, 0) == found.count(outcome)
    return found


def work(session):
    session.execute(text("INSERT INTO work VALUES (1)"))


@pytest.mark.parametrize(("mode", "applied"), [("SHADOW", "OBSERVED"), ("ACTIVE", "APPLIED")])
def test_host_code_never_branches_on_the_mode(make_layer, database_url, mode, applied):
    layer = make_layer(mode=mode, database_url=database_url)
    scenario = layer.scenario("S", Boolean("Yes?"))
    scenario.decide(True).applied()
    scenario.decide(True).not_applied(value="STALE_ATTEMPT")
    scenario.decide(True)
    assert outcomes(layer) == [applied, "NOT_APPLIED", "PENDING"]
    assert [r.outcome_value for r in stored_records(layer)] == [True, "STALE_ATTEMPT", None]


@pytest.mark.parametrize("mode", ["SHADOW", "ACTIVE"])
def test_an_outcome_follows_commits_rollbacks_and_savepoints(make_layer, shared, host, mode):
    layer = shared if mode == "ACTIVE" else make_layer(database_url=shared.settings.database_url)
    scenario = layer.scenario("S", TEAM)
    kept, released, undone, released_in_undone, rolled_back, closed = (
        scenario.decide("tech") for _ in range(6)
    )
    with Session(host) as session:
        with session.begin():
            work(session)
            kept.applied(session)
            with session.begin_nested():
                released.applied(session)
            with suppress(KeyError), session.begin_nested():
                undone.applied(session)
                with session.begin_nested():
                    released_in_undone.applied(session)
                raise KeyError
        work(session)
        rolled_back.applied(session)
        session.rollback()
        work(session)
        session.commit()
        closed.applied(session)
    assert [outcome != "PENDING" for outcome in outcomes(layer)] == [True] * 2 + [False] * 4


def test_a_shared_outcome_is_part_of_the_hosts_commit(shared, host):
    decision = shared.scenario("S", TEAM).decide("tech")
    count = text("SELECT count(*) FROM decision_outcome")
    with (
        Session(host) as session,
        host.connect().execution_options(isolation_level="AUTOCOMMIT") as other,
    ):
        session.begin()
        decision.applied(session)
        assert outcomes(shared) == ["PENDING"]
        if shared.settings.shared_database:
            # With the layer gone, only the host's own transaction can have written it.
            shared.close()
        session.commit()
        assert shared.flush()
        assert other.scalar(count) == 1
    assert outcomes(shared) == ["APPLIED"]


def test_a_failed_outcome_write_leaves_the_hosts_transaction_usable(shared, host, registry):
    decision = shared.scenario("S", TEAM).decide("tech")
    with host.begin() as connection:
        connection.execute(text("ALTER TABLE decision_outcome RENAME TO elsewhere"))
    with Session(host) as session, session.begin():
        work(session)
        decision.applied(session)
        work(session)
    with host.begin() as connection:
        assert connection.scalar(text("SELECT count(*) FROM work")) == 2
        connection.execute(text("ALTER TABLE elsewhere RENAME TO decision_outcome"))
    failures = metric(registry, "decision_failure_total", stage="outcome")
    assert failures == shared.settings.shared_database
    assert outcomes(shared) == ["APPLIED"]


def test_the_first_outcome_is_final(shared, host, registry):
    decision = shared.scenario("S", TEAM).decide("tech")
    for note in (decision.applied, decision.applied, decision.not_applied):
        with Session(host) as session, session.begin():
            note(session)
    assert outcomes(shared) == ["APPLIED"]
    assert metric(registry, "decision_failure_total", stage="outcome") == 1


def test_an_outcome_may_arrive_before_its_record(make_layer, database_url):
    release = threading.Event()
    layer = make_layer(database_url=database_url)
    layer.scenario("S", TEAM, rule=lambda request: release.wait() and "tech").decide(
        "tech"
    ).applied()
    assert list(layer.records("S")) == []
    release.set()
    assert outcomes(layer) == ["OBSERVED"]


def test_an_async_session_is_followed_too(shared):
    url = shared.settings.database_url.replace("sqlite:", "sqlite+aiosqlite:").replace(
        "pymysql", "aiomysql"
    )
    scenario = shared.scenario("S", TEAM)

    async def handle():
        engine = create_async_engine(url)
        for end in (AsyncSession.commit, AsyncSession.rollback):
            decision = await scenario.adecide("tech")
            async with AsyncSession(engine) as session:
                await session.execute(text("SELECT 1"))
                decision.applied(session)
                await end(session)
        await engine.dispose()

    asyncio.run(handle())
    assert outcomes(shared) == ["APPLIED", "PENDING"]


@pytest.mark.parametrize("end", ["rollback", "close", "commit", "begin"])
def test_an_outcome_noted_before_the_transaction_begins_follows_it_too(make_layer, end):
    layer = make_layer()
    with Session(create_engine("sqlite://")) as session:
        layer.scenario("S", TEAM).decide("tech").applied(session)
        getattr(session, end)()
        session.commit()
    assert outcomes(layer) == ["PENDING" if end in ("rollback", "close") else "OBSERVED"]


def test_a_scoped_session_works_and_anything_else_is_counted_not_raised(make_layer, registry):
    layer = make_layer(registry=registry)
    scenario = layer.scenario("S", TEAM)
    sessions = scoped_session(sessionmaker(create_engine("sqlite://")))
    scenario.decide("tech").applied(sessions)
    sessions.commit()
    scenario.decide("tech").applied("not a session")
    assert outcomes(layer) == ["OBSERVED", "PENDING"]
    assert metric(registry, "decision_failure_total", stage="outcome") == 1
