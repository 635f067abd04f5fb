import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random

import pytest
from asgiref.sync import sync_to_async
from django.db import OperationalError, connection, connections, transaction
from sqlalchemy import create_engine, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from decision import Outcome
from decision.store.read.counts import read_counts
from tests.support.django_projects import PATIENT, entry_for
from tests.support.layers import TEAM, metric, stored_records
from tests.support.needs import eventually

on_servers = pytest.mark.parametrize("empty_url", ["postgresql", "mariadb"], indirect=True)
on_sqlite = pytest.mark.parametrize("empty_url", ["sqlite"], indirect=True)


class RollbackError(Exception):
    pass


@pytest.fixture
def desk(project, database_url):
    def make(mode="ACTIVE", shared=True, **entry):
        layer = project(
            {"default": entry_for(database_url, **entry), "other": entry_for("sqlite:///other.db")},
            DECISION={"mode": mode, "shared-database": shared, **PATIENT},
            DECISION_DATABASE="default",
        )
        return layer.scenario("S", TEAM)

    return make


def run(statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)
        return list(cursor.fetchall()) if cursor.description else None


def outcomes(scenario):
    return [record.outcome for record in stored_records(scenario.layer)]


@pytest.mark.parametrize(
    ("mode", "shared"), [("ACTIVE", True), ("ACTIVE", False), ("SHADOW", True)]
)
def test_an_outcome_holds_exactly_when_the_work_beside_it_does(desk, registry, mode, shared):
    scenario, random = desk(mode, shared), Random(7)
    run("CREATE TABLE work (id VARCHAR(32))")

    def block(depth):
        for _ in range(random.randint(1, 3)):
            if depth < 3 and random.random() < 0.5:
                with suppress(RollbackError), transaction.atomic():
                    block(depth + 1)
                    if random.random() < 0.35:
                        raise RollbackError
            else:
                decision = scenario.decide("billing")
                run(f"INSERT INTO work VALUES ('{decision.id}')")
                decision.applied()

    for _ in range(12):
        block(0)
    records = stored_records(scenario.layer)
    expected = Outcome.APPLIED if mode == "ACTIVE" else Outcome.OBSERVED
    held = {record.id for record in records if record.outcome is expected}
    assert held == {id_ for (id_,) in run("SELECT id FROM work")}
    assert 10 < len(held) < len(records) - 10
    counts = read_counts(scenario.layer.database, "S", workspace=None, by=[])
    assert sum(count.n for count in counts if count.tally == expected) == len(held)
    assert metric(registry, "decision_failure_total") == 0


@on_servers
@pytest.mark.parametrize("shared", [True, False])
def test_only_a_shared_outcome_is_inside_the_transaction_and_none_shows_early(desk, shared):
    scenario = desk(shared=shared)
    with transaction.atomic():
        scenario.decide("billing").applied(value="ASSIGNED")
        assert run("SELECT value FROM decision_outcome") == [("ASSIGNED",)] * shared
        assert outcomes(scenario) == [Outcome.PENDING]
    assert outcomes(scenario) == [Outcome.APPLIED]


@on_servers
def test_a_failed_write_leaves_the_transaction_usable(desk, registry):
    scenario = desk()
    run("CREATE TABLE work (n INTEGER)")
    decision = scenario.decide("billing")

    def refuse(execute, sql, *rest):
        return execute(sql.replace("decision_outcome", "no_such_table"), *rest)

    with connection.execute_wrapper(refuse), transaction.atomic():
        run("INSERT INTO work VALUES (1)")
        decision.applied()
        run("INSERT INTO work VALUES (2)")
    assert len(run("SELECT n FROM work")) == 2
    assert metric(registry, "decision_failure_total", stage="outcome") == 1
    assert outcomes(scenario) == [Outcome.APPLIED]


@on_servers
def test_the_first_outcome_is_final(desk, registry):
    scenario = desk()
    decision = scenario.decide("billing")
    with transaction.atomic():
        decision.applied()
        decision.applied()
        decision.not_applied()
    assert outcomes(scenario) == [Outcome.APPLIED]
    assert metric(registry, "decision_failure_total", stage="outcome") == 1


@on_servers
def test_a_block_marked_for_rollback_has_no_outcome_and_no_failure(desk, registry):
    scenario = desk()
    with transaction.atomic():
        transaction.set_rollback(True)
        scenario.decide("billing").applied()
    assert outcomes(scenario) == [Outcome.PENDING]
    assert metric(registry, "decision_failure_total") == 0


@pytest.mark.parametrize("empty_url", ["mariadb"], indirect=True)
@pytest.mark.parametrize("orm", ["django", "sqlalchemy"])
def test_a_deadlock_that_undoes_the_hosts_work_is_never_hidden_from_it(desk, database_url, orm):
    decision, engine = desk().decide("billing"), create_engine(database_url)
    run("CREATE TABLE work (n INTEGER PRIMARY KEY)")
    claim = "INSERT INTO work VALUES (0)"
    with engine.connect() as rival, ThreadPoolExecutor(1) as pool:
        # The server gives up the transaction that has written less.
        rival.execute(text("INSERT INTO work SELECT seq FROM seq_1_to_100"))
        rival.execute(
            text("INSERT INTO decision_outcome VALUES (:id, 'APPLIED', 'tech', 0, NULL)"),
            {"id": decision.id},
        )

        def have_the_rival_wait():
            pool.submit(rival.execute, text(claim))
            waiting = "SELECT 1 FROM information_schema.processlist WHERE db = DATABASE()"
            eventually(lambda: run(f"{waiting} AND info = '{claim}'"))

        with pytest.raises((OperationalError, DBAPIError), match="Deadlock"):
            if orm == "django":
                with transaction.atomic():
                    run(claim)
                    have_the_rival_wait()
                    decision.applied()
            else:
                with Session(engine) as session, session.begin():
                    session.execute(text(claim))
                    have_the_rival_wait()
                    decision.applied(session)
    engine.dispose()


@on_servers
def test_another_databases_transaction_is_followed_but_not_joined(desk):
    scenario = desk()
    with suppress(RollbackError), transaction.atomic("other"):
        scenario.decide("billing").applied()
        raise RollbackError
    with suppress(RollbackError), transaction.atomic():
        with transaction.atomic("other"):
            scenario.decide("billing").applied()
            scenario.decide("billing").applied(connection)
            scenario.decide("billing").applied(connections["other"])
        raise RollbackError
    assert outcomes(scenario) == [*[Outcome.PENDING] * 3, Outcome.APPLIED]


@on_sqlite
def test_with_autocommit_off_no_outcome_is_made_up(desk, caplog):
    scenario = desk()
    transaction.set_autocommit(False)
    scenario.decide("billing").applied()
    transaction.rollback()
    assert outcomes(scenario) == [Outcome.PENDING]
    assert "autocommit is off; use atomic()" in caplog.text


@on_servers
def test_async_code_needs_no_connection_and_its_sync_parts_follow_atomic(desk, registry):
    scenario = desk()

    def store(decision, fail):
        with suppress(RollbackError), transaction.atomic():
            decision.applied()
            if fail:
                raise RollbackError
        connection.close()
        del connections["default"]  # The thread outlives the test.

    async def view():
        (await scenario.adecide("billing")).applied()
        assert not connections.all(initialized_only=True) or connection.connection is None
        for fail in (True, False):
            await sync_to_async(store)(await scenario.adecide("billing"), fail)

    asyncio.run(view())
    assert outcomes(scenario) == [Outcome.APPLIED, Outcome.PENDING, Outcome.APPLIED]
    assert metric(registry, "decision_failure_total") == 0
