"""Times a function so that a run in the background and one on the caller's thread compare."""

import math
import sys
from time import perf_counter, process_time, thread_time

STEPS_PER_DOUBLING = 6
"""Times are counted in buckets, each an eighth wider than the last."""

Started = tuple[float, float, float]


def start() -> Started:
    return process_time(), thread_time(), perf_counter()


def seconds_since(started: Started) -> float:
    """The time that has passed, less what was spent waiting for the GIL.

    That wait cannot be read. It is taken to be the time in which this thread stood still while the
    process's others ran, up to what the interpreter's turns could have cost it. A function that
    hardly computes can lose only a whole turn, in which the others run throughout.
    """
    passed = perf_counter() - started[2]
    own = thread_time() - started[1]
    others = process_time() - started[0] - own
    waited, turn = passed - own, sys.getswitchinterval()
    if own < turn / 4 and (waited < 0.8 * turn or others < 0.75 * waited):
        return passed
    return passed - max(min(waited, others, turn + 1.5 * own), 0)


def bucket_of(seconds: float) -> int:
    return math.floor(STEPS_PER_DOUBLING * math.log2(max(seconds * 1e9, 1)))


def milliseconds_at(bucket: float) -> float:
    return math.pow(2, bucket / STEPS_PER_DOUBLING) / 1e6
