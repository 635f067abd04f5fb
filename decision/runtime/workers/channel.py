"""What a host and its child say to each other. Both are one program, so they may pickle."""

import _socket  # gevent leaves this one alone.
import pickle
from typing import Any, NamedTuple

from decision.core import threads
from decision.core.notes import NoteKind
from decision.runtime.setup.origins import Origin
from decision.runtime.workers.worker import Finished

MARKS = 3
"""The child's descriptor of the file that holds a batch's marks."""

_SIZE_BYTES = 4
_CHUNK = 1 << 18
_SEND_S = 60


class Hello(NamedTuple):
    """It is answered with `None`, or with why the child cannot work."""

    scenario: str
    code: str
    origins: list[Origin]
    script: Origin
    argv: list[str]


class Progress(NamedTuple):
    finished: Finished
    notes: list[tuple[str, NoteKind, str]]
    results: dict[str, str]
    """By a call's id, the candidate's result as typed JSON, if a case may keep it."""
    is_stuck: bool


class Channel:
    def __init__(self, socket: _socket.socket) -> None:
        self._socket, self._held = socket, bytearray()
        self.close = socket.close

    @classmethod
    def at(cls, descriptor: int) -> "Channel":
        return cls(_socket.socket(fileno=descriptor))

    def send(self, message: object) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self._socket.settimeout(_SEND_S)
        self._socket.sendall(len(data).to_bytes(_SIZE_BYTES) + data)

    def receive(self, timeout: float | None) -> Any:
        """Raises `EOFError`, or `TimeoutError`, after which it may be called again."""
        held = self._held
        self._socket.settimeout(timeout)
        while len(held) < (end := _SIZE_BYTES + int.from_bytes(held[:_SIZE_BYTES])):
            threads.before_reading(self._socket)
            if not (data := self._socket.recv(_CHUNK)):
                raise EOFError
            held += data
        message = pickle.loads(held[_SIZE_BYTES:end])
        del held[:end]
        return message
