"""The layer's own small pool on the team's database."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from sqlalchemy import Connection, Executable, QueuePool, text
from sqlalchemy.exc import SQLAlchemyError

from decision.core import gil, threads
from decision.core.clock import SYSTEM_CLOCK, Clock
from decision.store.db import engines, forks, timeouts
from decision.store.db.engines import BEGIN, build_engine
from decision.store.db.errors import (
    ConnectionLostError,
    RowsRejectedError,
    SchemaError,
    UnreachableError,
    store_error,
    unusable,
)
from decision.store.db.sharing import Turns, manner
from decision.store.db.urls import in_memory, parse_url, shown

read_limit_s: ContextVar[float] = ContextVar("read_limit_s", default=600)
"""How long a server may take to answer a query. The layer's own threads set it lower."""

# A server that hangs must not hold up the host's forks. SQLite's waits end by themselves.
_FORK_PATIENCE_S = {"sqlite": 30, "postgresql": 1, "mysql": 1}

_databases: "WeakValueDictionary[int, Database]" = WeakValueDictionary()
_adopting: dict[int, threads.Lockable] = {}
_inherited: list[object] = []
"""A parent's connections. Closing them, as the garbage collector would, could harm the parent."""
_unsafe_files: set[Path] = set()


_Loan = tuple[Any, Any, Callable[[], object]]
"""A connection as SQLAlchemy lends it, the driver's own, and what gives it back."""


class _Reserved(NamedTuple):
    pooled: Any
    pool: object
    taken_at: float
    used_at: float


class Database:
    """Connects on first use. Every failure of the database is raised as a `StoreError`.

    `prepare` runs before the first use, and before each later one until it has succeeded. A
    relative SQLite path starts at `folder`, or else at the current one.
    """

    def __init__(
        self,
        url: str,
        prepare: "Callable[[Database], object] | None" = None,
        clock: Clock = SYSTEM_CLOCK,
        folder: str = "",
        *,
        frugal: bool = False,
    ) -> None:
        self._frugal = frugal
        """Whether it holds as few connections as it can, as a layer's does: see `sharing`."""
        self.clock = clock
        """By which a verdict knows whose windows have closed."""
        self._prepare = prepare
        self._prepared = prepare is None
        self._inside_prepare = False
        self.generation = 0
        """Goes up when tables are found missing: what was stored before may be gone."""
        self.url = parse_url(url, folder)
        self.dialect = self.url.get_backend_name()
        self.shown_url = shown(self.url)
        self._in_memory, self._is_server = in_memory(self.url), self.dialect != "sqlite"
        self.file = None if self._is_server or self._in_memory else Path(str(self.url.database))
        """The SQLite file, if the store is one."""
        self.engine = build_engine(self.url, frugal=frugal)
        driver: Any = self.engine.dialect.dbapi
        self._failures = (SQLAlchemyError, driver.Error, OverflowError, UnicodeError)
        _adopt_all()
        self._belong_here()
        _databases[id(self)] = self

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A connection on which each statement stands alone."""
        gil.give_way()
        with self._turn(self._connect, read_limit_s.get(), writing=False) as connection:
            gil.give_way()
            yield connection
            gil.give_way()
        gil.give_way()

    def rows(self, query: Executable, values: Mapping[str, Any] | None = None) -> Sequence[Any]:
        with self.read() as connection:
            return connection.execute(query, values).all()

    def column(self, query: Executable, values: Mapping[str, Any] | None = None) -> list[Any]:
        return [row[0] for row in self.rows(query, values)]

    @contextmanager
    def write(self, *, patient: bool = False) -> Iterator[Connection]:
        """One READ COMMITTED transaction, committed unless the block raises.

        A server has `WAIT_S` to answer each statement, unless the caller is `patient`.
        """
        limit_s = None if patient else engines.WAIT_S
        with self._turn(self._connect, limit_s, writing=True) as connection, connection.begin():
            connection.exec_driver_sql(BEGIN[self.dialect])
            yield connection

    def driver(self) -> AbstractContextManager[Any]:
        """The driver's own connection, for the writes where SQLAlchemy's layers cost too much."""
        reserves = manner.get().reserves and not self._in_memory
        connect = self._connect_reserved if reserves else self._connect_raw
        return self._turn(connect, engines.WAIT_S, writing=True, shared=not reserves)

    def release_reserved(self) -> None:
        """Gives up the connection that a thread has to itself, unless it is in use."""
        with suppress(IndexError), forks.ForksWait(_FORK_PATIENCE_S[self.dialect]):
            self._reserved.pop().pooled.invalidate()

    def prepare_again(self) -> None:
        """Runs `prepare` now, since someone else may have migrated the database."""
        try:
            if self._prepare is not None:
                self._prepare(self)
        except SchemaError:
            self._doubt_schema()
            raise

    def checkpoint(self) -> None:
        """Copies SQLite's log into its file now, which a commit would do while writers wait."""
        self.rows(text("PRAGMA wal_checkpoint(PASSIVE)"))

    def drop_old_pages(self) -> None:
        """Empties SQLite's log, which still holds what was just removed, unless someone reads."""
        if self.file is not None:
            with self._turn(self._connect, None, writing=False) as connection:
                connection.exec_driver_sql("PRAGMA busy_timeout=200")
                try:
                    connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all()
                finally:
                    connection.exec_driver_sql(f"PRAGMA busy_timeout={engines.WAIT_S * 1000}")

    def close(self) -> None:
        """Closes the connections. A later use opens new ones; a store in memory is kept."""
        if self._pid != os.getpid():
            _adopt_all()
        if not self._in_memory:
            self.engine.dispose()
            self.release_reserved()

    def _connect(self) -> _Loan:
        connection = self.engine.connect()
        return connection, connection.connection.dbapi_connection, connection.close

    def _connect_raw(self) -> _Loan:
        pooled = self.engine.raw_connection()
        return pooled, pooled.dbapi_connection, pooled.close

    def _connect_reserved(self) -> _Loan:
        """At first it takes the idle one of the pool, so that no caller waits for a new one."""
        pool, now = self.engine.pool, monotonic()
        try:
            pooled, own_pool, taken_at, used_at = self._reserved.pop()
        except IndexError:
            pooled, taken_at = self.engine.raw_connection(), now
        else:
            is_gone = self._is_server and timeouts.said_goodbye(pooled.dbapi_connection, used_at)
            if is_gone or own_pool is not pool or now - taken_at > engines.RECYCLE_S:
                pooled.invalidate()
                return self._connect_reserved()

        def keep() -> None:
            if pooled.is_valid and pool is self.engine.pool:
                self._reserved.append(_Reserved(pooled, pool, taken_at, monotonic()))
            else:
                pooled.close()

        return pooled, pooled.dbapi_connection, keep

    @contextmanager
    def _turn(
        self,
        connect: Callable[[], _Loan],
        limit_s: float | None,
        *,
        writing: bool,
        shared: bool = True,
    ) -> Iterator[Any]:
        if self._pid != os.getpid():
            _adopt_all()
        if not self._prepared:
            self._run_prepare()
        # SQLite makes writers poll. Threads of one process queue here instead, and wake at once.
        queued = self._in_memory or (writing and not self._is_server)
        if queued:
            self._wait_for(self._writing)
        turns, user = self._turns, None
        if shared and turns and (user := turns.take()) is None:
            raise self._busy()
        try:
            with forks.ForksWait(_FORK_PATIENCE_S[self.dialect]):
                pool = self.engine.pool
                try:
                    yield from self._lend(connect, limit_s)
                finally:
                    if pool is not self.engine.pool:  # It was closed meanwhile.
                        pool.dispose()
        finally:
            if queued:
                self._writing.release()
            if turns and user is not None:
                turns.give_back(user)

    def _lend(self, connect: Callable[[], _Loan], limit_s: float | None) -> Iterator[Any]:
        if _unsafe_files and self.file in _unsafe_files:
            raise UnreachableError(
                f"this process was forked while {self.file} was in use, so using it from here "
                "could corrupt it; restart the process"
            )
        try:
            lent, own, give_back = connect()
        except Exception as error:  # Drivers raise anything for an option that they do not know.
            raise store_error(error, self.shown_url, UnreachableError) from None
        if self._is_server:
            timeouts.limit_answers(own, limit_s)
        try:
            yield lent if isinstance(lent, Connection) else own
        except BaseException as error:
            lost = self._is_server and timeouts.is_closed(own)
            if not isinstance(lent, Connection):
                self._abandon(lent)
            if isinstance(error, self._failures):
                raise self._failure(error, lost) from None
            raise
        finally:
            try:
                give_back()
            except self._failures:  # The work is done, and the connection is thrown away.
                self.engine.dispose()

    def _abandon(self, pooled: Any) -> None:
        """Ends a failed transaction on the driver's own connection."""
        if not self._is_server:
            # Closed, it would keep its lock for as long as a traceback holds a cursor.
            with suppress(*self._failures):
                pooled.rollback()
        if not self._in_memory:
            pooled.invalidate()

    def _failure(self, error: BaseException, lost: bool) -> Exception:
        failure = store_error(error, self.shown_url, ConnectionLostError if lost else None)
        if isinstance(failure, SchemaError):
            self._doubt_schema()
        elif not (self._in_memory or isinstance(failure, RowsRejectedError)):
            # The idle connections lead to the same place, which may hang, or be a replica by now.
            # To a file that was read-only when they opened it, they can never write.
            self.engine.dispose()
        return failure

    def _doubt_schema(self) -> None:
        self._prepared = self._prepare is None
        self.generation += 1

    def _run_prepare(self) -> None:
        self._wait_for(self._preparing)
        try:
            if self._prepare is not None and not (self._prepared or self._inside_prepare):
                self._inside_prepare = True
                try:
                    self._prepare(self)
                    self._prepared = True
                finally:
                    self._inside_prepare = False
        finally:
            self._preparing.release()

    def _wait_for(self, lock: threads.Lockable) -> None:
        if not lock.acquire(timeout=engines.WAIT_S):
            raise self._busy()

    def _busy(self) -> Exception:
        return unusable(self.shown_url, "it is busy", UnreachableError)

    def _leave_parent(self) -> None:
        if not self._in_memory:
            pool = self.engine.pool
            if self.file:
                self.release_reserved()
            if self.file and isinstance(pool, QueuePool) and pool.checkedout():
                # SQLite's notes of its locks were copied, and the locks themselves were not.
                _unsafe_files.add(self.file)
            elif self.file:
                pool.dispose()
            _inherited.append((self.engine, self._reserved))
            self.engine = build_engine(self.url, frugal=self._frugal)
        self._belong_here()

    def _belong_here(self) -> None:
        self._preparing, self._writing = threads.RLock(), threads.RLock()
        self._turns = Turns() if self._frugal and self._is_server else None
        self._reserved: list[_Reserved] = []
        self._inside_prepare = False
        self._pid = os.getpid()


def _all() -> list[Database]:
    return [db for reference in _databases.valuerefs() if (db := reference()) is not None]


def _adopt_all() -> None:
    """After a fork. All at once, since SQLite keeps one set of notes for each file."""
    pid = os.getpid()
    with _adopting.setdefault(pid, threads.Lock()):
        for db in _all():
            if db._pid != pid:
                db._leave_parent()


def _close_files() -> None:
    """No SQLite connection may cross a fork."""
    for db in _all():
        pool = db.engine.pool
        if db.file:
            db.release_reserved()
        if db.file and isinstance(pool, QueuePool) and not pool.checkedout():
            db.close()


forks.when_quiet.append(_close_files)
