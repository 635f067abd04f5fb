"""Reads typed JSON as a rule or a model would meet it, where the host's classes are not loaded."""

import json
import keyword
from dataclasses import make_dataclass
from enum import Enum, IntEnum
from functools import lru_cache
from typing import Any

from decision.core.kinds import LeftOut
from decision.core.typed_json.reading import decode, loads
from decision.core.typed_json.scalars import TAG

_CLOSED = LeftOut("an object that only its own class can read")


def with_stand_ins(text: str) -> Any:
    """An enum's member is one again, and a dataclass or a model is a dataclass.

    Any other object is a `LeftOut`, since a rule cannot look into it.
    """
    if '"class"' not in text:
        return loads(text)
    objects: dict[int, Any] = {}

    def replaced(data: dict[str, Any]) -> Any:
        tag = data.get(TAG)
        if tag == "enum":
            return _member(
                data["class"], str(data["name"]), json.dumps(data["v"], default=str), "int" in data
            )
        if tag == "object":
            return objects.setdefault(data["n"], _object(data))
        return objects.get(data["v"], _CLOSED) if tag == "same" else data

    return decode(json.loads(text, object_hook=replaced), classes=False)


def _object(data: dict[str, Any]) -> Any:
    if "dataclass" not in data and "set" not in data:
        return _CLOSED
    held = decode(data["v"], classes=False) | decode(data.get("extra", {}), classes=False)
    fields = {k: v for k, v in held.items() if k.isidentifier() and not keyword.iskeyword(k)}
    return _dataclass(data["class"], tuple(fields))(*fields.values())


@lru_cache(maxsize=1024)
def _dataclass(name: str, fields: tuple[str, ...]) -> Any:
    return make_dataclass(_own_name(name), fields, eq=False)


@lru_cache(maxsize=4096)
def _member(name: str, member: str, value: str, is_int: bool) -> Enum:
    kind: Any = IntEnum if is_int else Enum
    made: Enum = kind(_own_name(name), {"member": loads(value, classes=False)}).member
    made._name_ = member  # Set afterwards, as a class would refuse some.
    return made


def _own_name(name: str) -> str:
    return name.rpartition(":")[2].rpartition(".")[2]
