"""The audit trail: who changed the control state, when, why, and on what evidence."""

import getpass
import json
import socket
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any

from pydantic import BeforeValidator

from decision.core.clock import from_micros
from decision.core.vocabulary import Mode, stored_mode
from decision.evidence.model import Figures
from decision.store.control import FLEET, audit_rows
from decision.store.db.database import Database
from decision.store.write.erasures import NO_SCENARIO

StoredMode = Annotated[Mode, BeforeValidator(stored_mode)]


class AuditEntry(Figures):
    """One change, and what it left `version` with. `scenario` is `None` for the whole fleet."""

    id: int
    scenario: str | None
    action: str
    who: str
    reason: str
    at: datetime
    mode: StoredMode
    percent: float
    version: str | None
    workspaces: list[str] | None
    evidence: dict[str, Any] | None
    """The gate's judgment at that moment."""
    summary: str | None = None
    """What changed, in a sentence. Release 0.1.0 wrote none."""


def operator() -> str:
    """Who is running this process."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        user = "unknown"
    return f"{user}@{socket.gethostname()}"[:128]


def trail(db: Database, scenario: str | None = None, *, limit: int = 50) -> list[AuditEntry]:
    """The latest changes first. A scenario's trail includes the changes to the whole fleet."""
    return [entry_of(row) for row in audit_rows(db, scenario, limit)]


def entry_of(row: Mapping[str, Any]) -> AuditEntry:
    documents = {name: json.loads(row[name] or "null") for name in ("workspaces", "evidence")}
    named = {
        "scenario": None if row["scenario"] in (FLEET, NO_SCENARIO) else row["scenario"],
        "at": from_micros(row["created_us"]),
    }
    return AuditEntry.model_validate({**row, **documents, **named})
