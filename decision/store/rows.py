"""What is written, in the order of each table's columns. Answers are codes."""

import hashlib
import json
import zlib
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from decision.core.vocabulary import DEFAULT_WORKSPACE

POOLED = ""
"""The workspace of cells that count all workspaces but the default one together.

So a report on all of them reads as few rows as one on two, and a host with no tenants pays nothing.
"""

ATTEMPT = "attempt"
"""The ref that tells the tries of one decision apart."""

_FIRST_FIELDS = 12


class Cell(NamedTuple):
    """One combination of all that a report is cut by. A skipped call has no answers.

    Add a field at the end, with the default `None`: unset, it leaves the id as it was.
    """

    scenario: str
    workspace: str
    version: str
    mode: str
    reason: str
    provider: str
    model: str | None = None
    baseline: str | None = None
    effective: str | None = None
    agreed: bool | None = None
    changed: bool = False
    segments: str | None = None
    chance: float | None = None
    detail: str | None = None
    differences: str | None = None
    trial: bool | None = None
    staked: str | None = None
    stake_band: float | None = None
    spread: int | None = None
    facet: bool | None = None


class RecordRow(NamedTuple):
    created_us: int
    cell_id: int
    duration_ms: float
    confidence: float | None
    cost_micros: int | None
    retry_key: int | None
    id: str
    scenario: str
    workspace: str
    subject: str | None
    refs: str | None
    version: str
    mode: str
    reason: str
    baseline: str
    proposed: str | None
    effective: str
    detail: str | None
    override_reason: str | None
    input_key: int | None = None
    unit_key: int | None = None
    options: str | None = None
    trace_id: str | None = None
    stake: float | None = None
    segments: str | None = None


UnrecordedRow = tuple[str, str, str, int]
"""The subject, workspace, scenario and time of a call that left no record."""


class OutcomeRow(NamedTuple):
    record_id: str
    outcome: str
    value: str
    created_us: int
    uncounted_in: str

    @property
    def scenario(self) -> str:
        return self.uncounted_in


class LabelRow(NamedTuple):
    """A label for a `subject` or a `record_id`.

    With no `value` it marks a record as drawn, or, if it is not `sampled`, withdraws its label.
    """

    scenario: str
    workspace: str
    subject: str | None
    record_id: str | None
    value: str | None
    sampled: bool
    who: str | None
    created_us: int


INPUT = ""
"""The `part` of a case that holds the call's input."""


class CaseRow(NamedTuple):
    scenario: str
    id: str
    part: str
    workspace: str
    subject: str | None
    unit_key: int | None
    created_us: int
    expires_us: int
    chance: float
    records: int
    size: int
    document: str

    def __repr__(self) -> str:
        return f"CaseRow(id={self.id!r})"  # Error trackers log the locals of a failing frame.


class TrialCall(NamedTuple):
    """A call in one of a trial's groups. `opened` is 1 as it comes in, and -1 with its answer."""

    scenario: str
    version: str
    unit: str
    workspace: str
    served: bool
    at_us: int
    opened: int
    changed: bool
    window_us: int = 0
    """With a change: the longest window of a KPI."""


class UnitRow(NamedTuple):
    """It is touched from its first change on, served or not. `open_calls` have had no answer."""

    scenario: str
    unit: int
    version: str
    workspace: str
    served: bool
    seen_us: int
    touched_us: int | None
    open_calls: int


class Tracked(NamedTuple):
    """An event that the host has told of."""

    scenario: str
    unit: str
    kpi: str
    at_us: int
    value: float


UNDATED = 0
"""The time of a unit's total, which a file gave with none."""


class EventRow(NamedTuple):
    """It happened up to `leeway_us` after `at_us`, since a file may name only the day."""

    scenario: str
    unit: int
    kpi: str
    at_us: int
    exported: bool
    leeway_us: int
    value: float
    stored_us: int


class Recorded(NamedTuple):
    """A record, and the cell that counts it."""

    row: RecordRow
    cell: Cell


@lru_cache(maxsize=1 << 15)
def cell_id(cell: Cell) -> int:
    added = [pair for pair in [*cell._asdict().items()][_FIRST_FIELDS:] if pair[1] is not None]
    text = json.dumps([*cell[:_FIRST_FIELDS], *sorted(added)])
    digest = hashlib.blake2b(text.encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


@lru_cache(maxsize=1 << 15)
def pooled(cell: Cell) -> Cell | None:
    return (
        None if cell.workspace in (DEFAULT_WORKSPACE, POOLED) else cell._replace(workspace=POOLED)
    )


def other_refs(refs: Mapping[str, str] | None) -> str:
    """Equal for refs that differ at most in their attempt."""
    return str(sorted(item for item in (refs or {}).items() if item[0] != ATTEMPT) or "")


def retry_key(scenario: str, version: str, refs: Mapping[str, str] | None) -> int:
    """Equal for calls about one subject that differ at most in their attempt."""
    return zlib.crc32(f"{scenario}{version}{other_refs(refs)}".encode()) >> 1


_ALIAS = "(erased)"


def unit_key(unit: str) -> int:
    """Too short to name a unit. Two that share one count as one, which errs on the safe side."""
    if unit[:8] == _ALIAS and unit[8:].isdecimal():
        return int(unit[8:18]) % (1 << 31)
    return zlib.crc32(unit.encode()) >> 1


def alias(subject: str) -> str:
    """What an erased subject's queued work is stored under, until that is erased too."""
    return f"{_ALIAS}{unit_key(subject)}"


def wide_unit_key(unit: str) -> int:
    """For trials, where two units that shared a key would mix their groups and their events."""
    return int.from_bytes(hashlib.blake2b(unit.encode(), digest_size=8).digest()) >> 1


def compact(data: object) -> str:
    """JSON as it is stored."""
    return json.dumps(data, ensure_ascii=False, separators=(",", ":"))
