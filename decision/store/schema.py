"""Whether the database's tables are the ones this release needs, and migrating them."""

import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

from sqlalchemy import Connection, inspect, text

from decision.core import threads
from decision.core.errors import StoreError
from decision.core.resources import shipped
from decision.store.db.database import Database
from decision.store.db.errors import SchemaError as SchemaError
from decision.store.db.urls import parse_url
from decision.store.tables import ADDITION_TABLE, VERSION_TABLE, metadata

REVISIONS = ("0001", "0001.1")
"""Oldest first. Listed here so that a store that is up to date never loads Alembic.

One with a dot, such as `0001.1`, only adds, so any release that knows its first number runs on it.
"""

LATER_PREFIX = "decision_layer_"
"""Starts the name of each table added after `0001.1`, so that this release can tell it is ours."""

_ADVISORY_LOCK = 0x6465636973696F6E
_MYSQL_LOCK = "LEFT(CONCAT('decision:', DATABASE()), 64)"
_MYSQL_LOCK_WAIT_S = 600

# Alembic keeps its context in module globals. Keyed by pid, since a fork may copy a held lock.
_alembic_turns: dict[int, threads.Lockable] = {}


def open_store(url: str, *, create: bool = False) -> Database:
    """The store at `url`, ready to use. Only `create` makes one where there is none."""
    db = Database(url)
    try:
        if not create and db.file and not (db.file.exists() and revision(db)):
            raise SchemaError(
                f"there is no store at {db.file}; pass --config or --database-url, "
                "or create one with `decision db upgrade`"
            )
        if create and db.dialect != "sqlite":
            upgrade(db)
        else:
            prepare(db)
    except BaseException:
        db.close()
        raise
    return db


def prepare(db: Database) -> None:
    """Migrates a SQLite store, and checks a server's, which only a person migrates."""
    if db.dialect != "sqlite":
        check(db)
        return
    if revision(db) is None:
        _create(db)
    upgrade(db)


def revision(db: Database) -> str | None:
    with db.read() as connection:
        kept = takewhile(lambda name: _has_table(connection, name), (VERSION_TABLE, ADDITION_TABLE))
        found = [connection.scalar(text(f"SELECT version_num FROM {name}")) for name in kept]
    return max(filter(None, found), key=_order, default=None)


def check(db: Database) -> None:
    """Raises `SchemaError`, saying which side to upgrade, unless this release can run on it."""
    if missing := _missing(db):
        state = (
            "has no decision tables" if REVISIONS[0] in missing else "is too old for this library"
        )
        raise SchemaError(f"the database {db.shown_url} {state}; run `decision db upgrade`")


def upgrade(db: Database) -> bool:
    """Brings the schema up to date, and says if it was behind. Any number may run at once."""
    if not (missing := _missing(db)):
        return False
    with _alembic_turn(), db.write(patient=True) as connection, _migration_lock(connection):
        _clear_if_new(connection)
        for one in missing:
            _migrate(one, connection=connection)
    return True


def upgrade_sql(url: str, start: str | None = None) -> str:
    """The DDL that `upgrade` runs on an empty database, or on one at the revision `start`."""
    output = io.StringIO()
    with _alembic_turn():
        for one in _after(start):
            _migrate(one, output, url=parse_url(url))
    return output.getvalue()


def include_name(name: str | None, type_: str, parent_names: Mapping[Any, Any]) -> bool:
    """For the host's own Alembic `env.py`, whose autogenerate would drop the layer's tables."""
    if type_ != "table" or name is None:
        return True
    ours = name in metadata.tables or name in (VERSION_TABLE, ADDITION_TABLE)
    return not (ours or name.startswith(LATER_PREFIX))


def _create(db: Database) -> None:
    """The declared tables at once. Loading Alembic would keep the first calls waiting."""
    with db.write() as connection:
        if _clear_if_new(connection):
            metadata.create_all(connection)
            for name, latest in {_table_of(one): one for one in REVISIONS}.items():
                columns = "version_num VARCHAR(32) NOT NULL PRIMARY KEY"
                connection.exec_driver_sql(f"CREATE TABLE {name} ({columns})")
                connection.exec_driver_sql(f"INSERT INTO {name} VALUES ('{latest}')")


def _clear_if_new(connection: Connection) -> bool:
    """Whether there is no store. One that was dropped may have left its additions' table."""
    if _has_table(connection, VERSION_TABLE):
        return False
    connection.exec_driver_sql(f"DROP TABLE IF EXISTS {ADDITION_TABLE}")
    return True


def _has_table(connection: Connection, name: str) -> bool:
    # Asked for one table, an old SQLite answers from a cache, and misses another process's work.
    if connection.dialect.name == "sqlite":
        return name in inspect(connection).get_table_names()
    return inspect(connection).has_table(name)


def _missing(db: Database) -> list[str]:
    found = revision(db)
    if found is not None and found.partition(".")[0] not in REVISIONS:
        raise SchemaError(
            f"the database {db.shown_url} is too new for this library (schema {found}); "
            "upgrade the shadow-decision package"
        )
    return _after(found)


def _after(found: str | None) -> list[str]:
    return [one for one in REVISIONS if found is None or _order(one) > _order(found)]


def _order(revision: str) -> list[str]:
    return [number.zfill(4) for number in revision.split(".")]


def _table_of(revision: str) -> str:
    return ADDITION_TABLE if "." in revision else VERSION_TABLE


def _alembic_turn() -> threads.Lockable:
    return _alembic_turns.setdefault(os.getpid(), threads.Lock())


def _migrate(revision: str, output: io.StringIO | None = None, **supplied: object) -> None:
    """With `output`, it writes the DDL there instead."""
    from alembic import command, config

    table = _table_of(revision)
    setup = config.Config(output_buffer=output, attributes={"version_table": table, **supplied})
    setup.set_main_option("script_location", str(shipped("migrations")).replace("%", "%%"))
    chain = ["base", *(one for one in REVISIONS if _table_of(one) == table)]
    start = f"{chain[chain.index(revision) - 1]}:" if output else ""
    command.upgrade(setup, start + revision, sql=bool(output))


@contextmanager
def _migration_lock(connection: Connection) -> Iterator[None]:
    """On SQLite the transaction is the lock. MySQL commits at each DDL, so it needs a named one."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})")
    if connection.dialect.name != "mysql":
        yield
        return
    taken = connection.exec_driver_sql(f"SELECT GET_LOCK({_MYSQL_LOCK}, {_MYSQL_LOCK_WAIT_S})")
    if not taken.scalar():
        raise StoreError("another `decision db upgrade` is still running on this database")
    try:
        yield
        connection.exec_driver_sql("COMMIT")
    finally:
        connection.exec_driver_sql(f"SELECT RELEASE_LOCK({_MYSQL_LOCK})")
