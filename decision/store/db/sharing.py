"""How a layer's threads share one connection to a server, and when one of them opens another.

A fleet has many processes, and a server takes few connections. The pool keeps one that is idle,
so any other is closed as soon as the crowd is gone.
"""

import threading
from contextvars import ContextVar
from time import monotonic
from typing import NamedTuple

from decision.core import threads
from decision.store.db import engines

# With the poller's and the committer's, that makes five.
_MOST_IN_USE = 3
_LOOK_AGAIN_S = 0.002


class Manner(NamedTuple):
    """How a thread uses the database."""

    patience_s: float = 0.02
    """How long it waits for a connection that is in use, before it opens another."""
    urgent: bool = False
    """Whether it opens one however many are in use."""
    reserves: bool = False
    """Whether its inserts have a connection to themselves."""


BACKGROUND = Manner(0.25)
POLLING = BACKGROUND._replace(urgent=True)
COMMITTING = Manner(0, urgent=True, reserves=True)

manner: ContextVar[Manner] = ContextVar("manner", default=Manner())  # noqa: B039 (immutable)


class Turns:
    """It holds no lock, so nothing that hangs or is interrupted can keep an urgent thread out."""

    def __init__(self) -> None:
        self._users: list[int] = []
        self._queue: list[object] = []
        self._has_idle = False

    def take(self) -> int | None:
        """What to `give_back`, or `None` if the connections stayed busy."""
        me = threading.get_ident()
        if (self._users or self._queue) and me not in self._users and not self._wait():
            return None
        self._users.append(me)
        self._has_idle = False
        return me

    def give_back(self, user: int) -> None:
        self._users.remove(user)
        self._has_idle = True

    def _wait(self) -> bool:
        own, started, ticket = manner.get(), monotonic(), object()
        self._queue.append(ticket)
        try:
            while (waited_s := monotonic() - started) < engines.WAIT_S:
                is_free = (self._has_idle or not self._users) and self._queue[0] is ticket
                has_room = own.urgent or len(self._users) < _MOST_IN_USE
                if has_room and (is_free or waited_s >= own.patience_s):
                    return True
                threads.sleep(_LOOK_AGAIN_S)
            return False
        finally:
            self._queue.remove(ticket)
