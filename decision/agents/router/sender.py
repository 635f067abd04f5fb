"""The calls in flight: their connections, their event loop, and shutting them down."""

import atexit
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import Any

from openai import AsyncOpenAI

from decision import ConfigError, InputError, StoreError
from decision.agents.router.call import Routed
from decision.agents.router.errors import Code, RouterError
from decision.agents.router.paid_call import PaidCall
from decision.agents.router.settings import Route, RouterSettings
from decision.agents.router.task import Task
from decision.toolkit import EventLoop, Ledger
from decision.toolkit.chat import Wire, openai_client

_DISCONNECT_S = 1

_Endpoint = tuple[str, str | None, str | None]


class Sender:
    """Starts no thread and opens no connection before the first call."""

    def __init__(self, settings: RouterSettings, ledger: Callable[[], Ledger]) -> None:
        self._ledger = ledger
        self._wires: dict[_Endpoint, Wire] = {}
        self._closed = False
        self.configure(settings)
        self._start_anew()

    def configure(self, settings: RouterSettings) -> None:
        for name, route in settings.routes.items():
            if _endpoint(route) not in self._wires:
                try:
                    self._wires[_endpoint(route)] = Wire(route)
                except ConfigError as error:
                    raise ConfigError(f"routes.{name}: {error}") from None
        self.settings = settings

    @contextmanager
    def sending(
        self, routed: Routed, stream: bool, emit: Callable[[Any], object]
    ) -> Iterator[None]:
        """The call is in flight during the block, which reads what is emitted up to `END`.

        Leaving early stops the call. Otherwise its error, if it has one, is raised.
        """
        paid = PaidCall(routed, self._ledger(), lambda: self.settings, stream, emit)
        self._launch(paid)
        try:
            yield
        finally:
            paid.stop()
        if paid.error:
            raise paid.error

    def stop(self, task: Task) -> None:
        for paid in list(self._in_flight):
            other = paid.routed.task
            if (other.workspace, other.id) == (task.workspace, task.id):
                paid.stop()

    def close(self, timeout: float = 5) -> None:
        self._after_any_fork()
        with self._lock:
            if self._closed:
                return
            self._closed, flights = True, self._in_flight.copy()
        atexit.unregister(self.close)
        # First, since the process may not live to see the calls end.
        if entries := [entry for paid in flights if (entry := paid.entry(Code.CANCELLED))]:
            with suppress(StoreError):
                self._ledger().record(entries)
        for paid in flights:
            paid.stop()
        wait(flights.values(), timeout)
        for paid in list(self._in_flight):
            paid.abandon()
        self._loop.close(_DISCONNECT_S, self._disconnect)

    async def _disconnect(self) -> None:
        for client in self._clients.values():
            await client.close()

    def _launch(self, paid: PaidCall) -> None:
        routed = paid.routed
        self._after_any_fork()
        with self._lock:
            if routed.used:
                raise InputError("a routed call is sent once: route it again to retry")
            routed.used = True
            if self._closed:
                routed.decision.not_applied(value=Code.CANCELLED.value)
                raise RouterError(Code.CANCELLED)
            if not self._clients:
                atexit.register(self.close)
            ended = self._loop.submit(paid.run(self._client(routed.route)))
            self._in_flight[paid] = ended
        ended.add_done_callback(lambda _: self._in_flight.pop(paid, None))

    def _client(self, route: Route) -> AsyncOpenAI:
        endpoint = _endpoint(route)
        if endpoint not in self._clients:
            http = self._wires[endpoint].client(streaming=True)
            self._clients[endpoint] = openai_client(route.base_url, http)
        return self._clients[endpoint]

    def _after_any_fork(self) -> None:
        if self._pid != os.getpid():
            self._start_anew()

    def _start_anew(self) -> None:
        """A forked child must neither use its parent's connections nor cancel its calls."""
        self._lock = threading.Lock()
        self._loop = EventLoop()
        self._clients: dict[_Endpoint, AsyncOpenAI] = {}
        self._in_flight: dict[PaidCall, Future[None]] = {}
        self._pid = os.getpid()


def _endpoint(route: Route) -> _Endpoint:
    return route.base_url, route.api_key_env, route.proxy_env
