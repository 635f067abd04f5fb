"""Sends batches through the host's Celery app, on a connection that its own tasks do not use."""

from contextlib import suppress
from time import time
from types import SimpleNamespace
from typing import Any

from celery import Celery

from decision.runtime.setup.resolved import Parcel

TASK = "decision.evaluate"

_WAIT_S = 5
_TIMEOUTS = ("socket_timeout", "socket_connect_timeout", "read_timeout", "write_timeout")
"""Redis takes the first two, and RabbitMQ the others."""

_SPARE_S = 120
# Celery logs the first 1,024 characters of a message that it cannot place, and of each at DEBUG.
_NOT_LOGGED = " " * 1024

# Redis expires only whole keys, and the queue is one. Its oldest message is the last.
_EXPIRE_IN_REDIS = """
for _ = 1, 1000 do
    local oldest = redis.call('LINDEX', KEYS[1], -1)
    local expires = oldest and string.match(oldest, '"decision_expires_ms": ?(%d+)')
    if not expires or tonumber(expires) > tonumber(ARGV[1]) then break end
    redis.call('RPOP', KEYS[1])
end
redis.call('PEXPIRE', KEYS[1], ARGV[2])
"""


class CeleryBroker:
    """For use by one thread."""

    def __init__(self, app: Celery, queue: str) -> None:
        self._app, self._queue = app, queue
        self._connection: Any = None

    def connect(self) -> None:
        if self._connection is None:
            options = {"confirm_publish": True, "max_retries": 0} | dict.fromkeys(
                _TIMEOUTS, _WAIT_S
            )
            connection = self._app.connection_for_write(
                connect_timeout=_WAIT_S, transport_options=options
            )
            # Once for each address that the app may fail over to.
            connection.ensure_connection(
                max_retries=max(len(connection.alt) - 1, 0), interval_start=0, interval_step=0
            )
            self._connection = connection

    def send(self, parcel: Parcel, expiry_s: float, longest_s: float) -> None:
        """Tries twice, since a broker may have closed an idle connection."""
        for is_last in (False, True):
            try:
                self.connect()
                self._publish(parcel, expiry_s, longest_s)
                return
            except Exception:
                self.close()
                if is_last:
                    raise

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(Exception):
                connection.collect(socket_timeout=_WAIT_S)

    def _publish(self, parcel: Parcel, expiry_s: float, longest_s: float) -> None:
        now_ms, expiry_ms = round(time() * 1000), round(expiry_s * 1000)
        queues = self._app.amqp.queues
        self._app.send_task(
            TASK,
            [_NOT_LOGGED, parcel._asdict()],
            argsrepr=f"({parcel.scenario!r}, {parcel.id!r})",
            # By its name it would join the app's queues, which a worker with no -Q consumes.
            queue=queues.get(self._queue) or queues.new_missing(self._queue),
            priority=0,
            serializer="json",
            connection=self._connection,
            retry=False,
            confirm_timeout=_WAIT_S,
            expires=expiry_s,
            headers={"decision_expires_ms": now_ms + expiry_ms},
            # The app's own limits are meant for tasks that do one thing.
            soft_time_limit=longest_s + _SPARE_S,
            time_limit=longest_s + 2 * _SPARE_S,
            ignore_result=True,
            result_cls=lambda _: SimpleNamespace(),
            add_to_parent=False,
        )
        if self._connection.transport.driver_type == "redis":
            channel = self._connection.default_channel
            key = f"{channel.global_keyprefix}{self._queue}"
            with channel.conn_or_acquire() as client:
                client.eval(_EXPIRE_IN_REDIS, 1, key, now_ms, expiry_ms)
