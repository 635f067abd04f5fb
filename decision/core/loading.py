"""Spares large imports the garbage collector, which would go through them again and again."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Not `gc.disable`: a child that another thread forks meanwhile must still collect.
_THRESHOLD = 200_000


@contextmanager
def few_collections() -> Iterator[None]:
    """It leaves the collector's settings, and what the host has frozen, as they were."""
    (own, *_), modules = gc.get_threshold(), len(sys.modules)
    if not 0 < own < _THRESHOLD:
        yield
        return
    gc.set_threshold(_THRESHOLD)
    try:
        yield
    finally:
        if len(sys.modules) > modules and not gc.get_freeze_count():
            # Modules last, so this moves them to the oldest generation without a search.
            gc.freeze()
            gc.unfreeze()
        if gc.get_threshold()[0] == _THRESHOLD:
            gc.set_threshold(own)
