"""The audit trail: who changed the control state, when, why, and on what evidence."""

import getpass
import json
import socket
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, select, update

from decision.core.clock import from_micros
from decision.core.vocabulary import Mode
from decision.evidence.model import Figures
from decision.rollout.state import FLEET, Control
from decision.store.database import Database
from decision.store.rows import compact
from decision.store.tables import audit


class AuditEntry(Figures):
    """One change, and the state that it left. `scenario` is `None` for the whole fleet."""

    id: int
    scenario: str | None
    action: str
    who: str
    reason: str
    at: datetime
    mode: Mode
    percent: float
    version: str | None
    workspaces: list[str] | None
    evidence: dict[str, Any] | None
    """The gate's judgment at that moment."""


def operator() -> str:
    """Who is running this process."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        user = "unknown"
    return f"{user}@{socket.gethostname()}"[:128]


def columns_of(state: Control) -> dict[str, Any]:
    """What the control table and the trail both keep."""
    return {
        "scenario": state.scenario,
        "mode": state.mode.value,
        "percent": state.percent,
        "version": state.version,
        "workspaces": None if state.workspaces is None else compact(sorted(state.workspaces)),
    }


def append(
    connection: Connection, state: Control, *, action: str, who: str, reason: str, now_us: int
) -> AuditEntry:
    row = columns_of(state) | {"action": action, "who": who, "reason": reason, "created_us": now_us}
    key: Any = connection.execute(audit.insert(), row).inserted_primary_key
    return _entry(row | {"id": key[0], "evidence": None})


def attach_evidence(connection: Connection, entry: AuditEntry, evidence: Figures) -> AuditEntry:
    plain = evidence.model_dump(mode="json")
    connection.execute(update(audit).where(audit.c.id == entry.id).values(evidence=compact(plain)))
    return entry.model_copy(update={"evidence": plain})


def trail(db: Database, scenario: str | None = None, *, limit: int = 50) -> list[AuditEntry]:
    """The latest changes first. A scenario's trail includes the changes to the whole fleet."""
    query = select(audit).order_by(audit.c.id.desc()).limit(limit)
    if scenario is not None:
        query = query.where(audit.c.scenario.in_([scenario, FLEET]))
    with db.read() as connection:
        return [_entry(dict(row)) for row in connection.execute(query).mappings()]


def _entry(row: Mapping[str, Any]) -> AuditEntry:
    documents = {name: json.loads(row[name] or "null") for name in ("workspaces", "evidence")}
    named = {"scenario": row["scenario"] or None, "at": from_micros(row["created_us"])}
    return AuditEntry.model_validate({**row, **documents, **named})
