"""Examines the store, and leaves it as it was."""

import os
import shutil
import sqlite3
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import Literal, NamedTuple

from sqlalchemy import Connection, delete, false, insert, select, text, update
from sqlalchemy.exc import ArgumentError

from decision.core.errors import ConfigError, StoreError
from decision.store import catalog, schema
from decision.store.db.causes import explain
from decision.store.db.database import Database, read_limit_s
from decision.store.db.engines import BEGIN, WAIT_S, thaw_side_files
from decision.store.tables import VERSION_TABLE, metadata

_LEAST_FREE_BYTES = 1 << 20
_EXACT_ON_MYSQL = ("utf8mb4_nopad_bin", "utf8mb4_0900_bin")


class Finding(NamedTuple):
    """All but `ok` have a fix. Neither text holds a password or a key."""

    check: str
    status: Literal["ok", "warn", "fail"]
    message: str
    fix: str | None = None


Examination = Generator[Finding, None, list[str] | None]
"""Ends with the scenarios that the store knows, or `None` if it cannot tell."""


def examine_store(url: str) -> Examination:
    try:
        db = Database(url)
    except (ConfigError, ValueError, ArgumentError) as error:
        message = str(error) if isinstance(error, ConfigError) else "the URL has a wrong option"
        yield Finding("database", "fail", message, "correct database-url, or install what it needs")
        return None
    patience = read_limit_s.set(WAIT_S)
    try:
        if db.dialect == "sqlite" and (finding := _file_problem(db.file)):
            yield finding
            return None
        return (yield from _examine(db))
    except Exception as error:
        cause, fix = explain(error, db.url)
        yield Finding("database", "fail", f"{db.shown_url}: {cause}", fix)
        return None
    finally:
        read_limit_s.reset(patience)
        db.close()


def _file_problem(file: Path | None) -> Finding | None:
    """Looks before the layer's own connection does, which would create the file, or change it."""
    if file is None:
        message = "the store is in memory, so each process has its own and loses it at exit"
        return Finding("database", "warn", message, "give database-url a file or a server")
    folder = file.parent
    if not os.path.isdir(folder):
        message = f"the folder {folder} does not exist"
        return Finding("database", "fail", message, "create it, or correct database-url")
    if os.path.isdir(file):
        return Finding("database", "fail", f"{file} is a folder", "name a file in database-url")
    thaw_side_files(str(file))  # As the layer's next connection would.
    fix = "let the backend's user write to the store, its -wal and -shm files and its folder"
    for path in filter(os.path.exists, (folder, file, Path(f"{file}-wal"), Path(f"{file}-shm"))):
        if not os.access(path, os.R_OK | os.W_OK):
            return Finding("database", "fail", f"{path} is read-only for this user", fix)
        if not os.stat(path).st_mode & 0o222:
            return Finding("database", "fail", f"{path} is read-only for all but root", fix)
    if shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:
        return Finding("database", "fail", f"the disk of {folder} is full", "make room on it")
    if file.exists():
        with closing(sqlite3.connect(f"{file.as_uri()}?mode=rw", timeout=WAIT_S, uri=True)) as look:
            if look.execute(f"PRAGMA table_info({VERSION_TABLE})").fetchall():
                return None
    fix = "the first call creates it; if there should be one, pass --config or change folder"
    return Finding("database", "warn", f"there is no store at {file} yet", fix)


def _examine(db: Database) -> Examination:
    # On the engine itself: `Database` hides what the driver says.
    with db.engine.connect() as connection:
        version = ".".join(map(str, connection.dialect.server_version_info or ()))
        yield Finding("database", "ok", f"{db.shown_url} answers (version {version})")
        try:
            schema.check(db)
        except schema.SchemaError as error:
            message, _, fix = str(error).rpartition("; ")
            yield Finding("schema", "fail", message, fix)
            return None
        except StoreError:
            connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}")
            raise
        _try_every_table(connection)
        if sequences := _forbidden_sequences(connection):
            fix = f"GRANT USAGE ON SEQUENCE {sequences} TO the backend's user"
            yield Finding("database", "fail", f"the user lacks the right to use {sequences}", fix)
            return None
        yield Finding("schema", "ok", f"at {schema.revision(db)}, and every table can be written")
        yield _collation(connection)
    return catalog.scenarios(db)


def _try_every_table(connection: Connection) -> None:
    """Each kind of statement, on no row, in a transaction that is rolled back."""
    connection.exec_driver_sql(BEGIN[connection.dialect.name])
    for table in metadata.sorted_tables:
        last = list(table.columns)[-1]
        connection.execute(insert(table).from_select(table.c.keys(), select(table).where(false())))
        connection.execute(update(table).where(false()).values({last: last}))
        connection.execute(delete(table).where(false()))
    connection.exec_driver_sql("ROLLBACK")


def _forbidden_sequences(connection: Connection) -> str:
    """An insert of no row draws no number, so it does not show this."""
    if connection.dialect.name != "postgresql":
        return ""
    query = text(
        "SELECT name FROM pg_get_serial_sequence(:table, :column) name "
        "WHERE NOT has_sequence_privilege(name, 'USAGE, UPDATE')"
    )
    serials = (table.autoincrement_column for table in metadata.sorted_tables)
    places = ({"table": c.table.name, "column": c.name} for c in serials if c is not None)
    return ", ".join(name for place in places for name in connection.scalars(query, place))


def _collation(connection: Connection) -> Finding:
    problems = {"postgresql": _postgresql_collation, "mysql": _mysql_collation}
    look = problems.get(connection.dialect.name)
    if found := look and look(connection):
        return Finding("collation", "fail", *found)
    return Finding("collation", "ok", "ids in any script are kept, and compared exactly")


def _postgresql_collation(connection: Connection) -> tuple[str, str] | None:
    encoding = connection.scalar(text("SHOW server_encoding"))
    if encoding != "UTF8":
        message = f"the database's encoding is {encoding}, which cannot hold every id"
        return message, "move the store to a database made with ENCODING 'UTF8'"
    loose = text(
        "SELECT relname, attname FROM pg_attribute JOIN pg_class t ON t.oid = attrelid "
        "JOIN pg_collation c ON c.oid = attcollation WHERE NOT collisdeterministic "
        "AND relkind = 'r' AND pg_table_is_visible(t.oid) ORDER BY 1, 2"
    )
    for table, column in connection.execute(loose):
        if table in metadata.tables:
            message = f"{table}.{column} takes different ids to be the same"
            return message, 'give the column COLLATE "C" again'
    return None


def _mysql_collation(connection: Connection) -> tuple[str, str] | None:
    query = text(
        "SELECT DISTINCT table_name, collation_name FROM information_schema.columns "
        "WHERE table_schema = DATABASE() AND collation_name IS NOT NULL ORDER BY 1"
    )
    loose = {
        table: collation
        for table, collation in connection.execute(query)
        if table in metadata.tables and collation not in _EXACT_ON_MYSQL
    }
    if not loose:
        return None
    exact = _EXACT_ON_MYSQL[not getattr(connection.dialect, "is_mariadb", False)]
    message = (
        f"{', '.join(sorted(set(loose.values())))} in {', '.join(loose)} takes ids that differ "
        "in letter case or trailing spaces to be the same"
    )
    convert = f"CONVERT TO CHARACTER SET utf8mb4 COLLATE {exact};"
    return message, " ".join(f"ALTER TABLE {table} {convert}" for table in loose)
