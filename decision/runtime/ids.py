"""Record ids: a prefix for the process, then a counter. They sort by time, so inserts append."""

import itertools
import os
import time
from base64 import b32hexencode


class Ids:
    def __init__(self) -> None:
        seed = int(time.time()).to_bytes(4) + os.urandom(5)
        self.prefix = b32hexencode(seed).decode().rstrip("=").lower()
        self.numbers = itertools.count()
        self.of = f"{self.prefix}%010x".__mod__
        """The id that a number stands for."""
