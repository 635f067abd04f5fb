"""Tells the same input from another, without keeping anything that it could be guessed from."""

import marshal
import os
import pickle
from typing import Any

# The key is never stored, so only this process and its forks can test a guess.
_KEY = os.urandom(32)
_NO_SHARED_OBJECTS = 2


def input_key(given: tuple[Any, ...]) -> int:
    """31 bits, equal for equal input. Input that cannot be read is like no other."""
    try:
        data = marshal.dumps(given, _NO_SHARED_OBJECTS)
    except ValueError:
        try:
            data = pickle.dumps(given)
        except Exception:
            data = os.urandom(8)
    return hash(_KEY + data) & 0x7FFFFFFF  # SipHash, at a fifth of what `hashlib` takes.
