"""A database for each test, on each kind of server."""

import os
import uuid
from contextlib import ExitStack, contextmanager
from functools import cache

from sqlalchemy import NullPool, create_engine, make_url
from sqlalchemy.exc import DBAPIError

from decision.store import schema, tables
from tests.support import servers
from tests.support.needs import lacking

SERVERS = {
    "postgresql": os.environ.get(
        "TEST_POSTGRES_URL", "postgresql+psycopg://postgres@127.0.0.1:5432/postgres"
    ),
    "mariadb": os.environ.get("TEST_MARIADB_URL", "mysql+pymysql://root@127.0.0.1:3306/test"),
}

OWN_SERVERS = {
    "pgbouncer": lambda: servers.pgbouncer(SERVERS["postgresql"]),
    "mysql": servers.mysql,
}
"""Started by the first test that needs them."""

until_the_end = ExitStack()
"""Closed when the test run ends."""

_migrated = {}


@contextmanager
def empty_database(kind, folder):
    """The URL of a database with no tables, dropped afterwards."""
    if kind == "sqlite":
        yield f"sqlite:///{folder / 'decision.db'}"
        return
    url, name = _server(kind), f"test_{uuid.uuid4().hex}"
    with _connect(url, kind) as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    try:
        yield url.set(database=name).render_as_string(hide_password=False)
    finally:
        force = " WITH (FORCE)" if url.get_backend_name() == "postgresql" else ""
        with _connect(url, kind) as connection:
            connection.exec_driver_sql(f"DROP DATABASE {name}{force}")


def migrated_database(kind):
    """The URL of a migrated database on a server, with no rows.

    Emptying the last test's is quicker than making one, unless that test changed its schema.
    """
    if kind in _migrated:
        url, shape = _migrated[kind]
        with _connect(url, kind) as connection:
            if _shape(connection) == shape:
                for table in tables.metadata.tables:
                    connection.exec_driver_sql(f"DELETE FROM {table}")
                return url
    url = until_the_end.enter_context(empty_database(kind, None))
    schema.open_store(url, create=True).close()
    with _connect(url, kind) as connection:
        _migrated[kind] = url, _shape(connection)
    return url


@cache
def _server(kind):
    if kind in SERVERS:
        return make_url(SERVERS[kind])
    return until_the_end.enter_context(OWN_SERVERS[kind]())


@cache
def _engine(url):
    return create_engine(url, isolation_level="AUTOCOMMIT", poolclass=NullPool)


def _connect(url, kind):
    try:
        return _engine(url).connect()
    except DBAPIError:
        return lacking(f"a {kind} server")


_SHAPE = {
    "postgresql": [
        "SELECT attrelid, relname, attname, atttypmod FROM pg_attribute "
        "JOIN pg_class c ON c.oid = attrelid WHERE attrelid >= 16384",
        "SELECT oid FROM pg_proc WHERE oid >= 16384",
        "SELECT oid FROM pg_constraint WHERE oid >= 16384",
        "SELECT setconfig::text FROM pg_db_role_setting "
        "JOIN pg_database d ON d.oid = setdatabase WHERE datname = current_database()",
    ],
    "mysql": [
        f"SELECT {columns} FROM information_schema.{view} WHERE {place}_schema = DATABASE()"
        for columns, view, place in [
            ("table_name, column_name, column_type, collation_name", "columns", "table"),
            ("trigger_name", "triggers", "trigger"),
            ("constraint_name", "table_constraints", "table"),
        ]
    ],
}


def _shape(connection):
    queries = [*_SHAPE[connection.dialect.name], f"SELECT * FROM {tables.VERSION_TABLE}"]
    try:
        return {tuple(row) for query in queries for row in connection.exec_driver_sql(query)}
    except DBAPIError:
        return None
