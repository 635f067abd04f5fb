"""What release 0.1.0 wrote opens whole, on every database, and its rollout goes on serving."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest
from sqlalchemy import MetaData, create_engine

from decision.rollout.audit import trail
from decision.store import schema
from decision.store.db.database import Database
from tests.compatibility.v0_1 import contents, host

RELEASE = Path(host.__file__).parent
EXPECTED = json.loads((RELEASE / "expected.json").read_text("utf-8"))


def restore(url):
    """Makes the database at `url` the one that 0.1.0 left."""
    with closing(Database(url)) as db:
        file = db.file or "dump.db"
        with closing(sqlite3.connect(file)) as dump:
            dump.executescript((RELEASE / "store.sql").read_text("utf-8"))
        if db.file:
            return
        source, written = create_engine(f"sqlite:///{file}"), MetaData()
        written.reflect(source)
        with source.connect() as dump, db.read() as server:
            with mock.patch.object(schema, "REVISIONS", ("0001",)):
                ddl = schema.upgrade_sql(url)
            for statement in filter(str.strip, ddl.split(";\n")):
                server.exec_driver_sql(statement)
            for name, table in written.tables.items():
                rows = [dict(row) for row in dump.execute(table.select()).mappings()]
                if rows and name != "decision_alembic_version":
                    server.execute(table.insert(), rows)
                if db.dialect == "postgresql" and name in ("decision_label", "decision_audit"):
                    server.exec_driver_sql(f"SELECT setval('{name}_id_seq', max(id)) FROM {name}")
        source.dispose()


@pytest.fixture
def layer(empty_url):
    restore(empty_url)
    if not empty_url.startswith("sqlite"):
        schema.open_store(empty_url, create=True).close()
    with host.build(empty_url, lambda: 5 * 3600) as layer:
        yield layer


def test_versions_records_and_counts_are_as_they_were(layer):
    for name, found in contents.of_store(layer).items():
        expected = EXPECTED["scenarios"][name]
        assert (found["version"], found["counts"]) == (expected["version"], expected["counts"])
        # A later release may add fields.
        fields = expected["records"][0]
        assert [{key: one[key] for key in fields} for one in found["records"]] == expected[
            "records"
        ]


def test_the_rollout_serves_the_same_units_and_the_kill_holds(layer):
    assert layer.ready()
    assert contents.served(layer) == EXPECTED["served"]
    assert layer.scenarios["REFUND"].mode == "OFF"
    changes = [(entry.action, entry.reason) for entry in trail(layer.database)]
    assert changes == [("rollout", "it wins"), ("kill", "a drill")]


def test_spending_is_kept(layer):
    balance = layer.services.ledger.balance(contents.BUDGET)
    assert (balance.spent_micros, balance.held_micros) == (700, 300)


def test_old_records_take_new_labels(layer):
    layer.scenarios["ROUTE"].label("tech", subject=3)
    assert layer.flush()
    counts = contents.of_store(layer)["ROUTE"]["counts"]
    assert (counts["wins"], counts["losses"]) == (28, 2)


@pytest.mark.parametrize("kind", contents.QUESTIONS)
def test_a_model_keeps_its_version_and_its_answers(kind):
    found, expected = contents.of_model(kind, RELEASE / kind), EXPECTED["models"][kind]
    assert found == expected | {"confidences": pytest.approx(expected["confidences"], abs=1e-4)}
