"""`get_progress`: a read-only tool with which a model reads what a projection leaves out."""

from collections.abc import Callable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from decision.agents.json_text import compact
from decision.agents.progress import ProgressLedger

MAX_RESULT_CHARS = 2400
PAGE_ENTRIES, MAX_PAGE_ENTRIES = 10, 20
CHUNK_CHARS, MAX_CHUNK_CHARS = 256, 512


class _Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    key: str | None = Field(None, description="Read a field of the entry with this whole key.")
    index: int | None = Field(None, ge=0, description="Read a field of the entry at this index.")
    field: Literal["key", "label", "note"] | None = Field(None, description="By default, note.")
    offset: int | None = Field(None, ge=0, description="The last result's next_offset.")
    limit: int | None = Field(
        None,
        ge=1,
        description=f"At most {MAX_PAGE_ENTRIES} entries, or {MAX_CHUNK_CHARS} characters.",
    )
    version: int | None = Field(None, description="Fail if the ledger is not at this version.")


def _without_null(schema: dict[str, Any]) -> dict[str, Any]:
    # The schema is sent with every request, so it says nothing twice.
    return {**schema["anyOf"][0], "description": schema["description"]}


GET_PROGRESS: dict[str, Any] = {
    "type": "function",
    "function": {
        "name": "get_progress",
        "description": "Read the progress ledger: a page of entries, or with key or index, "
        "one field in full. Indexes may have moved when the version changes.",
        "parameters": {
            "type": "object",
            "properties": {
                name: _without_null(schema)
                for name, schema in _Arguments.model_json_schema()["properties"].items()
            },
            "additionalProperties": False,
        },
    },
}
"""The tool's schema. It has no way to name a conversation: the host supplies the ledger."""


def get_progress(ledger: ProgressLedger, raw_arguments: str = "{}") -> str:
    """The tool's result: at most 2,400 characters of JSON. Bad arguments give an `error` in it."""
    try:
        asked = _Arguments.model_validate_json(raw_arguments.strip() or "{}")
    except ValidationError as invalid:
        first = invalid.errors()[0]
        name = str(first["loc"][0])[:40] if first["loc"] else "arguments"
        return _error(ledger, "INVALID_ARGUMENTS", f"{name}: {first['msg']}")
    if asked.version not in (None, ledger.version):
        return _error(ledger, "VERSION_CHANGED", "the ledger has changed: read from the start")
    if asked.key is not None and asked.index is not None:
        return _error(ledger, "INVALID_ARGUMENTS", "give key or index, not both")
    index = asked.index if asked.key is None else ledger.index_of(asked.key)
    if index is not None and index < len(ledger):
        return _chunk(ledger, index, asked)
    if asked.key is not None or asked.index is not None:
        return _error(ledger, "NOT_FOUND", "no such entry; if its key is cut, give its index")
    if asked.field:
        return _error(ledger, "INVALID_ARGUMENTS", "field needs a key or an index")
    return _page(ledger, asked)


def _page(ledger: ProgressLedger, asked: _Arguments) -> str:
    def entries(start: int, end: int) -> dict[str, Any]:
        return {"entries": [ledger[index].preview(index) for index in range(start, end)]}

    size = min(asked.limit or PAGE_ENTRIES, MAX_PAGE_ENTRIES)
    return _fitting(ledger, entries, asked.offset or 0, size, len(ledger))


def _chunk(ledger: ProgressLedger, index: int, asked: _Arguments) -> str:
    field = asked.field or "note"
    text: str = getattr(ledger[index], field)

    def characters(start: int, end: int) -> dict[str, Any]:
        return {"index": index, "field": field, "text": text[start:end]}

    size = min(asked.limit or CHUNK_CHARS, MAX_CHUNK_CHARS)
    return _fitting(ledger, characters, asked.offset or 0, size, len(text))


def _fitting(
    ledger: ProgressLedger,
    part: Callable[[int, int], dict[str, Any]],
    offset: int,
    size: int,
    total: int,
) -> str:
    """Up to `size` items from `offset`. One always fits, even if every character is escaped."""
    start = min(offset, total)
    end = min(start + size, total)
    while True:
        position = {"total": total, "offset": start, "next_offset": end if end < total else None}
        result = compact({"version": ledger.version, **position, **part(start, end)})
        if len(result) <= MAX_RESULT_CHARS:
            return result
        end = start + max(1, (end - start) * MAX_RESULT_CHARS // len(result))


def _error(ledger: ProgressLedger, code: str, message: str) -> str:
    return compact({"version": ledger.version, "error": code, "message": message})
