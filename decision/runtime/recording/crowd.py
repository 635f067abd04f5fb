"""Tells when a commit should wait for callers that are about to come back.

Workers that call without a pause fall into two groups, each of which waits out the other's commit
and then its own. In one group they need half the commits. Requests that come at random are never
held, since their number changes from one commit to the next.
"""

from collections import Counter
from time import monotonic, process_time

_COMMITS = 16
_STEADY = 12
# A busier process gains more by running one group while the other is being committed.
_MOST_CPU_SHARE = 0.6


class Crowd:
    def __init__(self) -> None:
        self.size = 1
        """How many callers the next commit should wait for."""
        self._seen: list[int] = []
        self._since, self._cpu_s = monotonic(), process_time()

    def note(self, callers: int) -> None:
        """How many were in a commit, or waiting as it ended."""
        self._seen.append(callers)
        if len(self._seen) == _COMMITS:
            now, cpu_s = monotonic(), process_time()
            [(usual, times)] = Counter(self._seen).most_common(1)
            has_time = cpu_s - self._cpu_s < _MOST_CPU_SHARE * (now - self._since)
            self.size = usual if times >= _STEADY and has_time else 1
            self._seen, self._since, self._cpu_s = [], now, cpu_s
