import pytest
from sqlalchemy import select

from decision.store.db.bulk import Bulk
from decision.store.rows import LabelRow
from decision.store.tables import label, metadata
from tests.support.hosts import on


@on("sqlite", "postgresql", "mariadb")
@pytest.mark.parametrize("count", [2, 100, 600])
def test_a_column_that_only_the_last_row_sets_is_stored_beside_those_that_none_sets(db, count):
    rows = [LabelRow("S", "default", None, f"r{n}", None, False, None, n) for n in range(count)]
    rows[-1] = rows[-1]._replace(value="tech")
    with db.write() as connection:
        Bulk(lambda _: label.insert(), LabelRow._fields).insert(connection, rows)

    stored = db.rows(select(*label.c[LabelRow._fields]).order_by(label.c.created_us))
    assert [tuple(row) for row in stored] == rows


def test_no_column_that_may_be_null_has_a_default_that_leaving_it_out_would_store():
    nullable = [c for table in metadata.tables.values() for c in table.c if c.nullable]
    assert nullable and not [c for c in nullable if c.default or c.server_default]
