"""Runs the dashboard by itself."""

import os
import signal
import socket
import threading
from collections.abc import Iterable
from contextlib import suppress

import uvicorn

from decision.core.clock import SYSTEM_CLOCK
from decision.core.errors import ConfigError
from decision.dashboard.access import TOKEN_VARIABLE, Authorize, this_machine
from decision.dashboard.app import build_app
from decision.dashboard.security import is_loopback
from decision.dashboard.sessions import Token
from decision.store.db.database import Database

DEFAULT_PORT = 8765


class Server:
    """Listens from the moment it is built, so its `url` can be printed before it runs."""

    def __init__(
        self,
        db: Database,
        host: str,
        port: int | None,
        allowed_hosts: Iterable[str] = (),
        show_inputs: bool = False,
    ) -> None:
        hosts = list(allowed_hosts)
        authorize: Authorize = this_machine
        if token := os.environ.get(TOKEN_VARIABLE):
            authorize = Token(token, lambda: db, SYSTEM_CLOCK, show_inputs)
        elif outside := [name for name in (host, *hosts) if not is_loopback(name)]:
            raise ConfigError(
                f"under {outside[0]!r} others can reach the dashboard, so it needs a token; set "
                f"{TOKEN_VARIABLE}, for example to the output of: openssl rand -hex 24"
            )
        app = build_app(lambda: db, SYSTEM_CLOCK, authorize, [host, *hosts])
        self._socket = _listen(host, port)
        self._server = uvicorn.Server(
            uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=2)
        )
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"

    def run(self) -> None:
        """Returns after Ctrl-C, SIGTERM or `stop`, so that the caller can clean up."""
        if threading.current_thread() is threading.main_thread():
            # Uvicorn raises the signal again once it has stopped.
            signal.signal(signal.SIGTERM, signal.default_int_handler)
        with self._socket, suppress(KeyboardInterrupt):
            self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True


def _listen(host: str, port: int | None) -> socket.socket:
    """With no port named, the usual one or else any that is free."""
    if port is None:
        with suppress(ConfigError):
            return _listen(host, DEFAULT_PORT)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port or 0), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise ConfigError(f"cannot listen on {host}, port {port or 'any'}: {cause}") from None
    # Accepted sockets inherit it. Without it, each reply on a kept connection waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
