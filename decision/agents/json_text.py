"""JSON as it is sent to a model, and as it must come back."""

import json
from typing import Any, NoReturn

_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def compact(value: object) -> str:
    """JSON with no spaces, and with every script written as itself."""
    return _COMPACT.encode(value)


def utf8_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def parse_strict(text: str) -> Any:
    """One JSON value with nothing after it, no repeated key and no NaN. Raises `ValueError`."""
    try:
        return _STRICT.decode(text)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def _with_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("a key is repeated")
    return members


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


_STRICT = json.JSONDecoder(object_pairs_hook=_with_unique_keys, parse_constant=_refuse_constant)
