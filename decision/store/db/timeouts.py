"""Notices a server connection that hangs, or that the server has closed."""

from collections.abc import Generator
from contextlib import suppress
from functools import cache, cached_property
from selectors import EVENT_READ, DefaultSelector
from time import monotonic
from typing import Any

from sqlalchemy import Engine, event
from sqlalchemy.exc import DisconnectionError

_TRUSTED_S = 0.1
_CANCEL_S = 1


def watch(engine: Engine, limit_s: float) -> None:
    """`limit_s` holds for the statements that set a new connection up."""
    event.listen(engine, "checkin", _note_last_use)
    event.listen(engine, "checkout", _replace_if_closed)
    if engine.dialect.name == "postgresql":

        @event.listens_for(engine, "do_connect")
        def connect(_: object, __: object, arguments: Any, options: Any) -> Any:
            connection = _impatient_psycopg().connect(*arguments, **options)
            limit_answers(connection, limit_s)
            return connection


def limit_answers(connection: Any, seconds: float | None) -> None:
    """How long each later statement may take. PyMySQL has no public way to change it."""
    connection._read_timeout = seconds


def is_closed(connection: Any) -> bool:
    return bool(connection.closed if hasattr(connection, "pgconn") else not connection.open)


def socket_of(connection: Any) -> Any:
    return getattr(connection, "_sock", connection)


def said_goodbye(connection: Any, used_at: float) -> bool:
    """A server speaks unasked only for that. Unlike a ping, this look cannot hang."""
    return monotonic() - used_at > _TRUSTED_S and _is_ready(socket_of(connection), EVENT_READ)


def _note_last_use(_: object, record: Any) -> None:
    record.info["used_at"] = monotonic()


def _replace_if_closed(connection: Any, record: Any, _: object) -> None:
    if said_goodbye(connection, record.info.get("used_at", monotonic())):
        raise DisconnectionError


def _is_ready(socket: Any, events: int) -> bool:
    with DefaultSelector() as selector:
        selector.register(socket, events)
        return bool(selector.select(0))


@cache
def _impatient_psycopg() -> Any:
    """psycopg has no time limit of its own, but wakes its waits several times a second."""
    import psycopg

    class Connection(psycopg.Connection[Any]):
        _read_timeout: float | None = None

        @cached_property
        def kept_cursor(self) -> Any:
            """A new one would look up how to send each value, at a third of an insert's cost."""
            return self.cursor()

        def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
            if self._read_timeout is not None:
                gen = _until(monotonic() + self._read_timeout, gen, self)
            try:
                return super().wait(gen, *args, **kwargs)
            except _NoAnswerError:
                # Statements left waiting for a lock would use up the server's connections.
                if psycopg.capabilities.has_cancel_safe():
                    with suppress(psycopg.Error):
                        self.cancel_safe(timeout=_CANCEL_S)
                self.close()
                raise psycopg.errors.ConnectionTimeout from None

    return Connection


class _NoAnswerError(Exception):
    pass


def _until(
    deadline: float, steps: Generator[Any, Any, Any], socket: Any
) -> Generator[Any, Any, Any]:
    try:
        wanted = next(steps)
        while True:
            ready = yield wanted
            # Early releases of psycopg 3.2 say `ready` when they have only woken up.
            if monotonic() > deadline and not (ready and _is_ready(socket, int(wanted))):
                raise _NoAnswerError
            wanted = steps.send(ready)
    except StopIteration as end:
        return end.value
