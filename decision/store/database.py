"""The layer's own small pool on the team's database."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from decision.store.engines import BEGIN, build_engine, in_memory, parse_url
from decision.store.failures import store_error


class Database:
    """Connects on first use. Every failure of the database is raised as a `StoreError`.

    `prepare` runs before the first use, and before each later one until it has succeeded.
    """

    def __init__(self, url: str, prepare: "Callable[[Database], object] | None" = None) -> None:
        self._prepare = prepare
        self._prepared = prepare is None
        self._inside_prepare = False
        self.url = parse_url(url)
        self.dialect = self.url.get_backend_name()
        self.shown_url = (
            f"sqlite:///{self.url.database or ':memory:'}"
            if self.dialect == "sqlite"
            else self.url.set(query={}, drivername=self.dialect).render_as_string()
        )
        self.engine = build_engine(self.url)
        driver: Any = self.engine.dialect.dbapi
        self._failures = (SQLAlchemyError, driver.Error, OverflowError, UnicodeError)
        self._adopt()

    @property
    def file(self) -> Path | None:
        """The SQLite file, if the store is one."""
        on_disk = self.dialect == "sqlite" and not in_memory(self.url)
        return Path(str(self.url.database)) if on_disk else None

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A connection on which each statement stands alone."""
        with self._turn(writing=False), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """One READ COMMITTED transaction, committed unless the block raises."""
        with self._turn(writing=True), self.engine.begin() as connection:
            connection.exec_driver_sql(BEGIN[self.dialect])
            yield connection

    @contextmanager
    def driver(self) -> Iterator[Any]:
        """The driver's own connection, for the writes where SQLAlchemy's layers cost too much."""
        with self._turn(writing=True):
            pooled = self.engine.raw_connection()
            try:
                yield pooled.dbapi_connection
            except BaseException:
                if in_memory(self.url):
                    pooled.rollback()
                else:
                    pooled.invalidate()
                raise
            finally:
                pooled.close()

    def prepare_again(self) -> None:
        """Has the next use run `prepare`: someone else may have migrated the database."""
        self._prepared = self._prepare is None

    def close(self) -> None:
        """Closes idle connections. A later use opens new ones; a store in memory is kept."""
        self._follow_fork()
        if not in_memory(self.url):
            self.engine.dispose()

    @contextmanager
    def _turn(self, *, writing: bool) -> Iterator[None]:
        self._follow_fork()
        if not self._prepared:
            self._run_prepare()
        try:
            with self._writing if writing else self._reading:
                yield
        except self._failures as error:
            raise store_error(error, self.shown_url) from None

    def _run_prepare(self) -> None:
        with self._preparing:
            if self._prepare is None or self._prepared or self._inside_prepare:
                return
            self._inside_prepare = True
            try:
                self._prepare(self)
                self._prepared = True
            finally:
                self._inside_prepare = False

    def _follow_fork(self) -> None:
        if self._pid != os.getpid():
            if not in_memory(self.url):
                # A server's sockets are the parent's. SQLite's stale locks must be let go of.
                self.engine.dispose(close=self.dialect == "sqlite")
            self._adopt()

    def _adopt(self) -> None:
        self._pid = os.getpid()
        self._preparing = threading.RLock()
        self._inside_prepare = False
        # SQLite makes writers poll. Threads of one process queue here instead, and wake at once.
        self._writing: AbstractContextManager[Any] = (
            threading.RLock() if self.dialect == "sqlite" else nullcontext()
        )
        self._reading = self._writing if in_memory(self.url) else nullcontext()
