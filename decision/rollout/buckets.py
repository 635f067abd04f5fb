"""Which units a rollout serves. The same in every process and release: tests pin it."""

from collections.abc import Callable
from hashlib import blake2b

BUCKETS = 10_000


def bucketer(scenario: str) -> Callable[[str], int]:
    """A function from a unit to its bucket, 0 to 9,999, independent of any other scenario's.

    A unit is served while its bucket is below 100 times the percent.
    """
    copy = blake2b(scenario.encode() + b"\0", digest_size=8).copy
    from_bytes = int.from_bytes

    def bucket(unit: str) -> int:
        state = copy()
        state.update(unit.encode())
        return from_bytes(state.digest()) % BUCKETS

    return bucket
