"""The one way in which the control state changes: a transaction, with its audit entry."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypedDict, Unpack

from decision.core.clock import SYSTEM_CLOCK, Clock
from decision.core.errors import DecisionError, InputError
from decision.core.questions import storable
from decision.core.record import Declaration
from decision.core.vocabulary import Mode
from decision.rollout import audit
from decision.rollout.audit import AuditEntry
from decision.rollout.state import revision_of
from decision.store import control
from decision.store.control import FLEET, Control
from decision.store.db.database import Database

MAX_REASON_CHARS = 2000
CHANGED = "The state has changed since you looked, so nothing was done. Check it again."


class RolloutRefusedError(DecisionError):
    """The evidence, or a kill, does not allow this rollout."""


class StateChangedError(RolloutRefusedError):
    """What is served has changed since the author of this change looked at it."""


class Author(TypedDict, total=False):
    """Why a change is made, by whom (by default this process's user), and by which clock."""

    reason: str
    who: str | None
    clock: Clock


class Move(NamedTuple):
    """The next state, and its audit entry. That is about `version`, by default the state's own."""

    action: str
    state: Control
    summary: str
    version: str | None = None
    evidence: object = None


@dataclass(frozen=True, slots=True)
class Change(control.Change):
    who: str
    reason: str
    now_us: int

    def state_of(self, scenario: str) -> Control:
        """The scenario's row. Without one, SHADOW."""
        return self.controls.get(scenario, Control(scenario))

    def active_scenarios(self) -> list[str]:
        """Those that are ACTIVE, or would be but for a kill of the fleet."""
        rolled_out = [name for name, own in self.controls.items() if own.mode is Mode.ACTIVE]
        return sorted(self.active_by_configuration().difference(self.controls)) + rolled_out

    def refuse_if_killed(self, declared: Declaration) -> None:
        name = declared.scenario
        for row, who_is in ((FLEET, "the whole fleet is"), (name, f"{name} is")):
            if self.state_of(row).mode is Mode.OFF:
                raise RolloutRefusedError(
                    f"{who_is} killed; first run: decision resume {row}".strip()
                )
        if declared.mode is Mode.OFF:
            raise RolloutRefusedError(f"{name} is OFF in its configuration; set it to SHADOW first")

    def refuse_if_changed(self, scenario: str, seen: int | None) -> None:
        if seen not in (None, revision_of(scenario, self.controls)):
            raise StateChangedError(CHANGED)

    def write(self, move: Move) -> AuditEntry:
        self.put(move.state, self.now_us)
        if self.state_of(move.state.scenario).ramp and not move.state.ramp:
            move = move._replace(summary=f"{move.summary} The ramp has ended.")
        return self.note(move)

    def note(self, move: Move) -> AuditEntry:
        """The audit entry alone."""
        row = self.log(
            move.state,
            move.version or move.state.version,
            move.evidence,
            action=move.action,
            summary=move.summary,
            who=self.who,
            reason=self.reason,
            created_us=self.now_us,
        )
        return audit.entry_of(row)


def transition(
    db: Database,
    scenario: str,
    seen_revision: int | None,
    next_move: Callable[[Change], Move],
    **by: Unpack[Author],
) -> AuditEntry:
    """Makes the move that `next_move` gives for the present state, while all others wait.

    Raises `StateChangedError` unless that is still at `seen_revision`, so of many who saw one
    state, one acts. Whatever `next_move` raises leaves everything as it was.
    """
    with changing(db, **by) as change:
        move = next_move(change)
        change.refuse_if_changed(scenario, seen_revision)
        return change.write(move)


@contextmanager
def changing(
    db: Database, reason: str = "", who: str | None = None, clock: Clock = SYSTEM_CLOCK
) -> Iterator[Change]:
    """For a change of several scenarios, or of none."""
    who = (who or audit.operator())[:128]
    if not isinstance(reason, str) or len(reason) > MAX_REASON_CHARS or not storable(reason + who):
        raise InputError(f"the reason must be text of at most {MAX_REASON_CHARS:,} characters")
    with control.changing(db) as change:
        yield Change(change.connection, change.controls, who, reason, clock.micros())
