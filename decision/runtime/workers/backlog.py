"""How many calls a sender keeps while Celery's workers are behind.

A sample that is drawn here has known chances, which calls that expire in the broker have not.
"""

from collections import deque
from math import ceil, inf, log2

from decision.store.write.sent import Waiting

# Shares of the expiry, and of the most that the broker may hold.
_UNTAKEN, _WAIT, _FULL = 1 / 240, 1 / 8, 1 / 3
_BLIND_HALVINGS, _MOST_HALVINGS = 4, 10


class Backlog:
    """It sends as much as the workers finish, and more or less to keep their backlog bounded."""

    def __init__(self, expiry_s: float, most_bytes: int) -> None:
        self._expiry_s, self._most_bytes = expiry_s, most_bytes
        self._bytes = self._calls = 0
        self._looks: deque[tuple[float, int]] = deque()
        """When it looked, and how many bytes were finished by then."""
        self._offered, self._rate = 0, 0.0

    def add(self, calls: int, size: int) -> None:
        self._calls += calls
        self._bytes += size

    def kept(self, waiting: Waiting, offered: int, now: float) -> float:
        """`offered` counts all calls so far. `now` is on the clock of `waiting`, in seconds."""
        wait_s, looks = self._expiry_s * _WAIT, self._looks
        if looks and (seconds := now - looks[-1][0]) > 0:
            self._rate = max((offered - self._offered) / seconds, self._rate / 2)
        self._offered = offered
        looks.append((now, self._bytes - waiting.own_size))
        while len(looks) > 2 and now - looks[0][0] > wait_s:
            looks.popleft()
        full = waiting.size / (self._most_bytes * _FULL)
        due = (waiting.own_untaken_due_us or inf) / 1e6
        if now < due - self._expiry_s * (1 - _UNTAKEN) and full < 1:
            return 1
        (since, before), (_, finished) = looks[0], looks[-1]
        if finished <= before or now <= since:  # A first batch is slow, or no worker runs.
            return 0.5**_BLIND_HALVINGS
        speed = (finished - before) / (now - since)
        allowed = speed * max(2 - max(full, waiting.own_size / (speed * wait_s)), 1 / 2)
        excess = self._rate * self._bytes / self._calls / allowed
        return 0.5 ** min(ceil(log2(max(excess, 1))), _MOST_HALVINGS)
