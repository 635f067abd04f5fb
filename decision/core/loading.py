"""Spares large imports the garbage collector, which would go through them again and again."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Not `gc.disable`: a child that another thread forks meanwhile must still collect.
HIGH_THRESHOLD = 100_000


@contextmanager
def few_collections() -> Iterator[None]:
    """It leaves the collector's settings as they were."""
    own, modules = gc.get_threshold()[0], len(sys.modules)
    if not (gc.isenabled() and 0 < own < HIGH_THRESHOLD):
        yield
        return
    gc.set_threshold(HIGH_THRESHOLD)
    try:
        yield
    finally:
        if len(sys.modules) > modules:
            gc.collect(1)  # Once and now, or the first requests would have to.
        if gc.get_threshold()[0] == HIGH_THRESHOLD:
            gc.set_threshold(own)
