"""JSON from which values come back as the types that went in.

What JSON lacks is written as `{"$": tag, "v": ...}`. Reading imports nothing that the data names,
and calls no constructor: an object is rebuilt from its attributes, if its class is loaded already.
Only as a key or in a set does it meet its own code, in `__hash__` and `__eq__`.

What is no data, such as a function, a session or a `SecretStr`, comes back as a `LeftOut`.
"""

from decision.core.typed_json.classes import Unloaded
from decision.core.typed_json.plain import plain
from decision.core.typed_json.reading import decode, loads
from decision.core.typed_json.scalars import NotLoadedError, TypedJsonError
from decision.core.typed_json.writing import dumps, encode

__all__ = [
    "NotLoadedError",
    "TypedJsonError",
    "Unloaded",
    "decode",
    "dumps",
    "encode",
    "loads",
    "plain",
]
