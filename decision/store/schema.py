"""Whether the database's tables are the ones this release needs, and migrating them."""

import io
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, column, inspect, select, table

from decision.core.errors import StoreError
from decision.core.resources import shipped
from decision.store.db.database import Database
from decision.store.db.engines import parse_url
from decision.store.db.errors import SchemaError as SchemaError
from decision.store.tables import PREFIX, VERSION_TABLE, metadata

REVISIONS = ("0001",)
"""Oldest first. Listed here so that a store that is up to date never loads Alembic."""

_ADVISORY_LOCK = 0x6465636973696F6E
_MYSQL_LOCK = "LEFT(CONCAT('decision:', DATABASE()), 64)"
_MYSQL_LOCK_WAIT_S = 600

# Alembic keeps its context in module globals. Keyed by pid, since a fork may copy a held lock.
_alembic_turns: dict[int, threading.Lock] = {}


def open_store(url: str, *, create: bool = False) -> Database:
    """The store at `url`, ready to use. Only `create` makes one where there is none."""
    db = Database(url)
    try:
        if create:
            upgrade(db)
        elif db.file and not (db.file.exists() and revision(db)):
            raise SchemaError(
                f"there is no store at {db.file}; pass --config or --database-url, "
                "or create one with `decision db upgrade`"
            )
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
    elif (found := _known_revision(db)) != REVISIONS[-1]:
        if found is None:
            _create(db)
        upgrade(db)


def revision(db: Database) -> str | None:
    with db.read() as connection:
        if not inspect(connection).has_table(VERSION_TABLE):
            return None
        return connection.scalar(select(column("version_num")).select_from(table(VERSION_TABLE)))


def check(db: Database) -> None:
    """Raises `SchemaError`, saying which side to upgrade, unless the schema is this release's."""
    found = _known_revision(db)
    if found != REVISIONS[-1]:
        state = "is too old for this library" if found else "has no decision tables"
        raise SchemaError(f"the database {db.shown_url} {state}; run `decision db upgrade`")


def upgrade(db: Database) -> bool:
    """Brings the schema up to date, and says if it was behind. Any number may run at once."""
    if _known_revision(db) == REVISIONS[-1]:
        return False
    from alembic import command

    with _alembic_turn(), db.write(patient=True) as connection, _migration_lock(connection):
        command.upgrade(_alembic_config(connection=connection), "head")
    return True


def upgrade_sql(url: str, start: str | None = None, end: str = REVISIONS[-1]) -> str:
    """The DDL that `upgrade` runs on an empty database, or on one at the revision `start`."""
    from alembic import command

    output = io.StringIO()
    config = _alembic_config(url=parse_url(url))
    config.output_buffer = output
    with _alembic_turn():
        command.upgrade(config, f"{start or 'base'}:{end}", sql=True)
    return output.getvalue()


def include_name(name: str | None, type_: str, parent_names: Mapping[Any, Any]) -> bool:
    """For the host's own Alembic `env.py`, whose autogenerate would drop the layer's tables."""
    return not (type_ == "table" and name is not None and name.startswith(PREFIX))


def _create(db: Database) -> None:
    """The declared tables at once. Loading Alembic would keep the first calls waiting."""
    with db.write() as connection:
        if not inspect(connection).has_table(VERSION_TABLE):
            metadata.create_all(connection)
            connection.exec_driver_sql(
                f"CREATE TABLE {VERSION_TABLE} (version_num VARCHAR(32) NOT NULL PRIMARY KEY)"
            )
            connection.exec_driver_sql(f"INSERT INTO {VERSION_TABLE} VALUES ('{REVISIONS[-1]}')")


def _known_revision(db: Database) -> str | None:
    found = revision(db)
    if found is not None and found not in REVISIONS:
        raise SchemaError(
            f"the database {db.shown_url} is too new for this library (schema {found}); "
            "upgrade the shadow-decision package"
        )
    return found


def _alembic_turn() -> threading.Lock:
    return _alembic_turns.setdefault(os.getpid(), threading.Lock())


def _alembic_config(**attributes: object) -> Any:
    from alembic.config import Config

    config = Config(attributes={"version_table": VERSION_TABLE, **attributes})
    config.set_main_option("script_location", str(shipped("migrations")).replace("%", "%%"))
    return config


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
