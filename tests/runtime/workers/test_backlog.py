from collections import deque

import pytest

from decision.runtime.workers.backlog import Backlog
from decision.store.write.sent import Waiting

EXPIRY_S, MOST_BYTES, CALL = 600, 64_000_000, 300


def simulate(rate, speed, seconds):
    """The longest wait, the most bytes in the broker, the calls finished, and the least chance."""
    backlog, batches, kept, least = Backlog(EXPIRY_S, MOST_BYTES), deque(), 1, 1
    longest = largest = finished = work = 0
    for now in range(2, seconds, 2):
        for left in range(round(2 * rate * kept), 0, -512):
            batches.append((now, min(left, 512)))
            backlog.add(batches[-1][1], batches[-1][1] * CALL)
        work += 2 * speed
        while batches and batches[0][1] <= work:
            sent_at, calls = batches.popleft()
            work, finished, longest = work - calls, finished + calls, max(longest, now - sent_at)
        work *= bool(batches)
        size = CALL * sum(calls for _, calls in batches)
        begun = CALL * batches[0][1] if batches else 0
        due_us = (batches[1][0] + EXPIRY_S) * 10**6 if len(batches) > 1 else None
        kept = backlog.kept(Waiting(size, None, None, size - begun // 2, due_us), now * rate, now)
        largest, least = max(largest, size), min(least, kept)
    return longest, largest, finished, least


@pytest.mark.parametrize(("rate", "speed"), [(30, 20), (100, 20), (1000, 20), (20_000, 5000)])
def test_workers_that_are_behind_stay_busy_and_nothing_expires(rate, speed):
    longest, largest, finished, least = simulate(rate, speed, 3600)
    assert longest < EXPIRY_S and largest < MOST_BYTES
    assert finished > 0.8 * speed * 3600
    assert least >= speed / rate / 16  # A rare call with a huge weight would hold up the verdict.


@pytest.mark.parametrize(("rate", "speed"), [(10, 20), (19, 20), (4000, 5000)])
def test_workers_that_keep_up_get_every_call(rate, speed):
    assert simulate(rate, speed, 3600)[2] == 3598 * rate
