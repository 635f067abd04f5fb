import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import MetaData

from decision.core.resources import shipped
from decision.store import schema, tables
from decision.store.db.database import Database


def differences(db, metadata, **options):
    with db.read() as connection:
        return compare_metadata(MigrationContext.configure(connection, opts=options), metadata)


def not_alembics(name, *_):
    return name not in (tables.VERSION_TABLE, tables.ADDITION_TABLE)


def test_the_migrations_build_the_declared_schema(db):
    assert differences(db, tables.metadata, include_name=not_alembics) == []


def test_the_list_of_revisions_is_that_of_the_migrations():
    scripts = ScriptDirectory(str(shipped("migrations"))).walk_revisions()
    assert {script.revision for script in scripts} == set(schema.REVISIONS)


def test_the_hosts_autogenerate_drops_our_tables_only_without_the_filter(db):
    assert differences(db, MetaData())
    assert differences(db, MetaData(), include_name=schema.include_name) == []


def test_the_filter_hides_a_later_releases_table_and_none_of_the_hosts(db):
    with db.write() as connection:
        for name in ("decision_letters", "decision_layer_later"):
            connection.exec_driver_sql(f"CREATE TABLE {name} (id INTEGER)")
    found = differences(db, MetaData(), include_name=schema.include_name)
    assert [(change, table.name) for change, table in found] == [
        ("remove_table", "decision_letters")
    ]


def test_a_table_of_a_later_revision_has_the_prefix_that_older_releases_know():
    folder = shipped("migrations") / "versions"
    files = [folder / "0001_first_schema.py", folder / "0001_1_additions.py"]
    known = "".join(file.read_text() for file in files)
    later = [name for name in tables.metadata.tables if f'"{name}"' not in known]
    assert [name for name in later if not name.startswith(schema.LATER_PREFIX)] == []


def test_a_second_upgrade_changes_nothing(db):
    assert schema.upgrade(db) is False


def test_an_upgrade_that_was_cut_short_goes_on(db):
    with db.write() as connection:
        connection.exec_driver_sql(f"DELETE FROM {tables.ADDITION_TABLE}")
    assert schema.upgrade(db) is True
    assert schema.revision(db) == schema.REVISIONS[-1]
    assert differences(db, tables.metadata, include_name=not_alembics) == []


def test_a_database_with_no_tables_is_told_to_upgrade(empty_url):
    db = Database(empty_url)
    with pytest.raises(schema.SchemaError, match="run `decision db upgrade`"):
        schema.check(db)
    db.close()


def test_a_schema_from_a_later_release_asks_for_a_newer_library(db):
    with db.write() as connection:
        connection.exec_driver_sql(f"UPDATE {tables.VERSION_TABLE} SET version_num = '9999'")
    for action in (schema.check, schema.upgrade):
        with pytest.raises(schema.SchemaError, match="upgrade the shadow-decision package"):
            action(db)


def test_the_printed_ddl_builds_the_same_schema(empty_url):
    db = Database(empty_url)
    with db.read() as connection:
        for statement in filter(str.strip, schema.upgrade_sql(empty_url).split(";\n")):
            connection.exec_driver_sql(statement)
    schema.check(db)
    assert differences(db, tables.metadata, include_name=not_alembics) == []
    db.close()


def test_opening_a_store_that_does_not_exist_creates_nothing(tmp_path):
    with pytest.raises(schema.SchemaError, match="there is no store at"):
        schema.open_store("sqlite:///absent.db")
    assert list(tmp_path.iterdir()) == []
