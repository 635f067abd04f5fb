from contextvars import Context
from random import Random

import pytest
from sqlalchemy import delete, select

from decision.core import gil
from decision.store.db.bulk import Bulk, insert_together
from decision.store.rows import LabelRow
from decision.store.tables import count, label, metadata
from decision.store.write.counts import COUNTS
from tests.support.hosts import on


@on("sqlite", "postgresql", "mariadb", "mysql")
@pytest.mark.parametrize("size", [2, 100, 600])
def test_a_column_that_only_the_last_row_sets_is_stored_beside_those_that_none_sets(db, size):
    rows = [LabelRow("S", "default", None, f"r{n}", None, False, None, n) for n in range(size)]
    rows[-1] = rows[-1]._replace(value="tech")
    with db.write() as connection:
        Bulk(lambda _: label.insert(), LabelRow._fields).insert(connection, rows)

    stored = db.rows(select(*label.c[LabelRow._fields]).order_by(label.c.created_us))
    assert [tuple(row) for row in stored] == rows


@on("sqlite", "postgresql", "mariadb", "mysql")
@pytest.mark.parametrize("patient", [False, True])
def test_rows_are_stored_as_given_whichever_values_they_share(db, patient):
    random, bulk = Random(1), Bulk(lambda _: label.insert(), LabelRow._fields)
    texts = ["a", "100%", "%s", "%%s %(x)s", "it's", "\\", '"?"', "München 🙂", "007"]
    choices = [texts, texts, *[[*texts, None]] * 3, [True, False], [*texts, None], [0, 1, 2**62]]

    def store(rows, together):
        gil.be_patient(patient)
        if together and rows:
            insert_together(db, [(bulk, rows[:1]), (bulk, rows[1:])])
        else:
            with db.write() as connection:
                assert bulk.insert(connection, rows) == len(rows)

    for size in (0, 1, 2, 31, 32, 33, 34, 70, 257, 300) * 3:
        pools = [random.sample(values, random.choice([1, 1, 2])) for values in choices]
        rows = [tuple(map(random.choice, pools)) for _ in range(size)]
        Context().run(store, rows, random.random() < 0.5)

        stored = db.rows(select(*label.c[LabelRow._fields]).order_by(label.c.id))
        assert [tuple(row) for row in stored] == rows
        with db.write() as connection:
            connection.execute(delete(label))


@on("sqlite", "postgresql", "mariadb", "mysql")
def test_rows_that_share_values_are_added_to_those_that_are_stored(db):
    for _ in range(2):
        insert_together(db, [(COUNTS, [(cell, "calls", 7, 3, 0) for cell in range(100)])])

    assert sorted(map(tuple, db.rows(select(count)))) == [(n, "calls", 7, 6, 0) for n in range(100)]


def test_no_column_that_may_be_null_has_a_default_that_leaving_it_out_would_store():
    nullable = [c for table in metadata.tables.values() for c in table.c if c.nullable]
    assert nullable and not [c for c in nullable if c.default or c.server_default]
