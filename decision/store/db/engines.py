"""How each kind of database is connected to.

Connections are in the driver's autocommit mode. Transactions are begun by an explicit statement,
so a read costs one round trip and holds nothing open.
"""

import inspect
import os
import shutil
import sqlite3
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from sqlalchemy import URL, Engine, QueuePool, StaticPool, create_engine, event
from sqlalchemy.exc import ArgumentError

from decision.core import threads
from decision.core.errors import ConfigError, missing_extra
from decision.store.db import roles, timeouts
from decision.store.db.urls import in_memory

WAIT_S = 10
"""The longest wait for a connection, a lock or the answer to a write."""

RECYCLE_S = 1800

ABANDONED_S = 30
"""When a server ends a silent transaction, whose locks would stop every other process."""

BEGIN = {
    # A deferred transaction that later writes fails at once instead of waiting its turn.
    "sqlite": "BEGIN IMMEDIATE",
    "postgresql": "BEGIN ISOLATION LEVEL READ COMMITTED; "
    f"SET LOCAL idle_in_transaction_session_timeout = '{ABANDONED_S}s'",
    "mysql": "BEGIN",
}

_EXTRAS = {"postgresql": "postgres"}
_OLDEST_SQLITE = (3, 26)
_OUR_OPTIONS = {
    "sqlite": [],
    "postgresql": ["pgbouncer", "assume_role", "schema"],
    "mysql": ["sslmode"],
}
_MYSQL_TLS_FILES = ("ssl_ca", "ssl_capath", "ssl_cert", "ssl_key", "ssl_cipher")


def build_engine(url: URL, *, frugal: bool = False) -> Engine:
    """An engine that has not connected yet. A `frugal` one leaves its limit to `sharing.Turns`."""
    dialect = url.get_backend_name()
    pool: dict[str, Any] = (
        {"poolclass": StaticPool}
        if in_memory(url)
        else {
            "poolclass": QueuePool,
            "pool_size": 1 if frugal and dialect != "sqlite" else 3,
            "max_overflow": -1 if frugal else 2,
            "pool_timeout": WAIT_S,
            "pool_use_lifo": True,
            "pool_recycle": RECYCLE_S,
        }
    )
    arguments = {
        k: v for k, v in _connect_arguments(dialect, url.query).items() if k not in url.query
    }
    try:
        engine = create_engine(
            url.difference_update_query(_OUR_OPTIONS[dialect]),
            connect_args=arguments,
            isolation_level="AUTOCOMMIT",
            pool_reset_on_return=None,
            hide_parameters=True,
            **pool,
        )
    except ImportError:
        raise missing_extra(f"A {dialect} store", _EXTRAS.get(dialect, dialect)) from None
    except (ArgumentError, TypeError, ValueError):
        raise ConfigError("database-url: an option after the ? has an illegal value") from None
    _check_driver(engine)
    event.listen(engine, "connect", partial(_ON_CONNECT[dialect], url))
    if dialect != "sqlite":
        timeouts.watch(engine, WAIT_S)
    return engine


def thaw_side_files(file: str) -> None:
    """SQLite gives them the mode that the store had then, so they stay read-only after it."""
    for side in (f"{file}-wal", f"{file}-shm"):
        with suppress(OSError):
            if os.access(file, os.W_OK) and not os.access(side, os.W_OK):
                shutil.copymode(file, side)


def _prepare_sqlite(url: URL, connection: sqlite3.Connection, _: object) -> None:
    if not in_memory(url):
        thaw_side_files(str(url.database))
    deadline = time.monotonic() + WAIT_S
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL")
            break
        except sqlite3.OperationalError as error:
            # Turning a new file to WAL does not honour the busy timeout.
            if "BUSY" not in error.sqlite_errorname or time.monotonic() > deadline:
                raise
            threads.sleep(0.01)
    connection.execute("PRAGMA synchronous=FULL")
    connection.execute("PRAGMA secure_delete=ON")  # What is erased must not stay in free pages.


def _prepare_postgresql(url: URL, connection: Any, _: object) -> None:
    options: Mapping[str, Any] = url.query
    # A pooler such as PgBouncer makes up its own backend id, and may lose prepared statements.
    backend = connection.execute("SELECT pg_backend_pid()").fetchone()[0]
    if pooled := backend != connection.info.backend_pid or options.get("pgbouncer") == "true":
        connection.prepare_threshold = None
    roles.assume(connection, options.get("assume_role"), options.get("schema"), pooled=pooled)


def _prepare_mysql(url: URL, connection: Any, _: object) -> None:
    if _needs_tls(url.query):
        # Before version 1.2, PyMySQL goes on without TLS where a server has none.
        cursor = connection.cursor()
        cursor.execute("SHOW SESSION STATUS LIKE 'Ssl_cipher'")
        if not cursor.fetchone()[1]:
            connection.close()
            raise ssl.SSLError("SSL is required, and the server does not offer it")
    connection.query("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
    # MySQL has no limit for idle transactions alone.
    idle = "idle_transaction" if "MariaDB" in connection.get_server_info() else "wait"
    connection.query(
        "SET NAMES utf8mb4, "  # An `init_command` may have named another.
        f"SESSION {idle}_timeout = {ABANDONED_S}, innodb_lock_wait_timeout = {WAIT_S}"
    )


_ON_CONNECT: dict[str, Any] = {
    "sqlite": _prepare_sqlite,
    "postgresql": _prepare_postgresql,
    "mysql": _prepare_mysql,
}


def _connect_arguments(dialect: str, options: Mapping[str, Any]) -> dict[str, object]:
    if dialect == "sqlite":
        return {"timeout": WAIT_S, "check_same_thread": False}
    if dialect == "postgresql":
        return {
            "connect_timeout": WAIT_S,
            "application_name": "decision",
            "client_encoding": "utf8",
        }
    limits = dict.fromkeys(["connect_timeout", "read_timeout", "write_timeout"], WAIT_S)
    return {**limits, "charset": "utf8mb4", "program_name": "decision", **_mysql_tls(options)}


def _needs_tls(options: Mapping[str, Any]) -> bool:
    return options.get("sslmode") in ("require", "verify-ca", "verify-full")


def _mysql_tls(options: Mapping[str, Any]) -> dict[str, object]:
    """As MySQL's own client does it: an authority that is named is always checked."""
    mode = options.get("sslmode")
    if not _needs_tls(options):
        return {"ssl_disabled": True} if mode == "disable" else {}
    ca, folder, certificate, key, ciphers = map(options.get, _MYSQL_TLS_FILES)
    try:
        context = ssl.create_default_context(cafile=ca, capath=folder)
        if certificate:
            context.load_cert_chain(certificate, key)
        if ciphers:
            context.set_ciphers(ciphers)
    except OSError as error:
        raise ConfigError(f"database-url: an ssl option is unusable ({error.strerror})") from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # MySQL's own certificates would fail it.
    context.check_hostname = mode == "verify-full"
    if mode == "require" and not (ca or folder):
        context.verify_mode = ssl.CERT_NONE
    return {"ssl": context}


def _check_driver(engine: Engine) -> None:
    """Else every connection would fail, for a cause that the log may not quote."""
    driver: Any = engine.dialect.dbapi
    if engine.name == "sqlite":
        if driver.sqlite_version_info < _OLDEST_SQLITE:
            raise ConfigError(
                f"this Python has SQLite {driver.sqlite_version}, and a store needs 3.26 or later; "
                "upgrade it, or give database-url a server"
            )
        return
    if engine.name == "postgresql":
        known = {option.keyword.decode() for option in driver.pq.Conninfo.get_defaults()}
    else:
        known = {*inspect.signature(driver.connections.Connection).parameters}
        known |= {*_MYSQL_TLS_FILES, "ssl_check_hostname"}
    if unknown := sorted(engine.url.query.keys() - known):
        raise ConfigError(
            f"database-url: the store's driver, {driver.__name__}, has no option "
            f"{unknown[0]!r}; leave it out, or use the driver's own"
        )
