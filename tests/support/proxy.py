"""A TCP proxy on loopback, in front of a database server, that fails on cue."""

import socket
import threading
from contextlib import suppress

from sqlalchemy import make_url


class Proxy:
    """A context manager. `url` is the database's, through the proxy and without TLS."""

    def __init__(self, database_url):
        url = make_url(database_url)
        self._server = (url.host, url.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._port = self._listener.getsockname()[1]
        plain = {"sslmode": "disable"} if "postgres" in url.drivername else {"ssl_disabled": "true"}
        through = url.set(host="127.0.0.1", port=self._port).update_query_dict(plain)
        self.url = through.render_as_string(hide_password=False)
        self.links = []
        self.trapped = threading.Event()
        self._state = "open"
        self._trap = None

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        _shut(self._listener)
        self.stop()

    def stop(self):
        """Drops every connection, and each new one."""
        self._state = "stopped"
        for link in self.links:
            link.cut()

    def hang(self):
        """Nothing more passes on any connection, ever. New ones are accepted, and hang too."""
        self._state = "hung"
        for link in self.links:
            link.flowing.clear()

    def resume(self):
        """New connections work again."""
        self._state = "open"

    def hold_request(self, *marks):
        """Delays, until `release`, the request with which a connection has sent all the marks."""
        self._trap = (marks, "hold")

    def lose_reply(self, *marks):
        """Passes that request on, and drops the connection in place of the reply."""
        self._trap = (marks, "lose")

    def release(self):
        for link in self.links:
            link.flowing.set()

    def open_connections(self):
        return sum(link.is_open for link in self.links)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                link = _Link(client, socket.create_connection(self._server), self._springs)
                self.links.append(link)
                if self._state == "stopped":
                    link.cut()
                else:
                    link.start(flowing=self._state == "open")

    def _springs(self, link, data):
        marks, action = self._trap or ((), None)
        link.marks_seen |= {mark for mark in marks[: len(link.marks_seen) + 1] if mark in data}
        if not marks or len(link.marks_seen) < len(marks):
            return None
        self._trap = None
        self.trapped.set()
        return action


class _Link:
    def __init__(self, client, server, springs):
        self._client, self._server, self._springs = client, server, springs
        self.flowing = threading.Event()
        self.marks_seen = set()
        self.is_open = True
        self._loses_reply = False

    def start(self, flowing):
        if flowing:
            self.flowing.set()
        for ends in ((self._client, self._server), (self._server, self._client)):
            ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def cut(self):
        self.is_open = False
        _shut(self._client)
        _shut(self._server)
        self.flowing.set()

    def _pump(self, source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                if source is self._client:
                    action = self._springs(self, data)
                    self._loses_reply |= action == "lose"
                    if action == "hold":
                        self.flowing.clear()
                elif self._loses_reply:
                    break
                self.flowing.wait()
                target.sendall(data)
            self.flowing.wait()
            if source is self._client:
                # The server finishes what it was sent, and then closes its side.
                target.shutdown(socket.SHUT_WR)
                return
        self.cut()


def _shut(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
    end.close()
