"""How each kind of database is connected to.

Connections are in the driver's autocommit mode. Transactions are begun by an explicit statement,
so a read costs one round trip and holds nothing open.
"""

import os
import re
import sqlite3
import time
from typing import Any

from sqlalchemy import URL, Engine, QueuePool, StaticPool, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from decision.core import threads
from decision.core.errors import ConfigError, missing_extra
from decision.store.db import timeouts

WAIT_S = 10
"""The longest wait for a connection, a lock or the answer to a write."""

ABANDONED_S = 30
"""When a server ends a silent transaction, whose locks would stop every other process."""

BEGIN = {
    # A deferred transaction that later writes fails at once instead of waiting its turn.
    "sqlite": "BEGIN IMMEDIATE",
    "postgresql": "BEGIN ISOLATION LEVEL READ COMMITTED; "
    f"SET LOCAL idle_in_transaction_session_timeout = '{ABANDONED_S}s'",
    "mysql": "BEGIN",
}

# Any spelling of the host's own URL works, an async driver's included.
_DRIVERS = {
    "sqlite": "sqlite",
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mysql+pymysql",
}
_EXTRAS = {"postgresql": "postgres"}
_AT_IN_PASSWORD = re.compile(r"://[^:/]*:[^@]*@([^?]*|[^=]*)@")


def parse_url(text: str) -> URL:
    """The URL with our driver, and a SQLite path that survives a change of folder."""
    try:
        url = make_url(text)
        url = url.set(drivername=_DRIVERS[url.get_backend_name()])
    except (ArgumentError, KeyError, ValueError):
        # The text is not repeated: it may hold a password.
        raise ConfigError(
            "database-url: should look like sqlite:///decision.db, "
            "postgresql://user@host/name or mysql://user@host/name"
        ) from None
    if url.drivername != "sqlite" and _AT_IN_PASSWORD.search(text):
        # The rest of the password would be shown as the host's name.
        raise ConfigError("database-url: write an @ in the password as %40")
    if url.drivername == "sqlite" and not in_memory(url):
        return url.set(database=os.path.abspath(str(url.database)))
    return url


def in_memory(url: URL) -> bool:
    return url.drivername == "sqlite" and url.database in (None, "", ":memory:")


def build_engine(url: URL) -> Engine:
    """An engine that has not connected yet."""
    dialect = url.get_backend_name()
    pool: dict[str, Any] = (
        {"poolclass": StaticPool}
        if in_memory(url)
        else {
            "poolclass": QueuePool,
            "pool_size": 3,
            "max_overflow": 2,
            "pool_timeout": WAIT_S,
            "pool_use_lifo": True,
            "pool_recycle": 1800,
        }
    )
    arguments = {k: v for k, v in _connect_arguments(dialect).items() if k not in url.query}
    try:
        engine = create_engine(
            url,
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
    event.listen(engine, "connect", _ON_CONNECT[dialect])
    if dialect != "sqlite":
        timeouts.watch(engine, WAIT_S)
    return engine


def _prepare_sqlite(connection: sqlite3.Connection, _: object) -> None:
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


def _prepare_postgresql(connection: Any, _: object) -> None:
    # A pooler such as PgBouncer makes up its own backend id, and may lose prepared statements.
    if connection.execute("SELECT pg_backend_pid()").fetchone()[0] != connection.info.backend_pid:
        connection.prepare_threshold = None


def _prepare_mysql(connection: Any, _: object) -> None:
    connection.query("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
    # MySQL has no limit for idle transactions alone.
    idle = "idle_transaction" if "MariaDB" in connection.get_server_info() else "wait"
    connection.query(
        f"SET SESSION {idle}_timeout = {ABANDONED_S}, innodb_lock_wait_timeout = {WAIT_S}"
    )


_ON_CONNECT: dict[str, Any] = {
    "sqlite": _prepare_sqlite,
    "postgresql": _prepare_postgresql,
    "mysql": _prepare_mysql,
}


def _connect_arguments(dialect: str) -> dict[str, object]:
    if dialect == "sqlite":
        return {"timeout": WAIT_S, "check_same_thread": False}
    if dialect == "postgresql":
        return {"connect_timeout": WAIT_S, "application_name": "decision"}
    limits = dict.fromkeys(["connect_timeout", "read_timeout", "write_timeout"], WAIT_S)
    return {**limits, "charset": "utf8mb4", "program_name": "decision"}
