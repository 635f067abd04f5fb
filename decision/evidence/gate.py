"""The verdict on one version of a scenario."""

from decision.core.clock import SYSTEM_CLOCK, Clock
from decision.evidence.model import Judgment
from decision.evidence.scope import meant_version
from decision.evidence.verdict import judgment_of
from decision.store.db.database import Database


def gate(
    db: Database,
    scenario: str,
    *,
    version: str | None = None,
    candidate: str | None = None,
    clock: Clock = SYSTEM_CLOCK,
) -> Judgment:
    """Judges a version, by default the current one, over all workspaces and its whole history."""
    declared = meant_version(db, scenario, version, clock, candidate)
    return judgment_of(db, declared)
