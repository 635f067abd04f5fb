"""An outcome that holds only if the host's transaction commits."""

from collections.abc import Callable
from dataclasses import dataclass

from decision.runtime.logs import cause
from decision.runtime.recording.recorder import Recorder
from decision.store.db.errors import TransactionLostError
from decision.store.rows import OutcomeRow


@dataclass(slots=True)
class HeldOutcome:
    """Glue for a framework is an object with a method `hold_outcome(held)`, passed to `applied` in
    place of a session. It calls `write` inside the transaction if `shared` is true, and
    `committed` after the commit. After a rollback it calls nothing.
    """

    recorder: Recorder
    row: OutcomeRow
    shared: bool
    _written: bool = False

    def write(self, insert: Callable[[OutcomeRow], int]) -> None:
        """`insert` ignores a conflict, runs in a savepoint, and returns how many rows it added."""
        try:
            self._written = insert(self.row) == 1
        except TransactionLostError:
            raise
        except Exception as error:
            self._failed(f"it could not join the transaction ({cause(error)})")

    def committed(self) -> None:
        """What did not go in with the transaction is stored, or found to conflict, from here."""
        try:
            self.recorder.outcome(self.row, self._written)
        except Exception as error:
            self._failed(cause(error))

    def _failed(self, why: str) -> None:
        self.recorder.outcome_failed(self.row.scenario, why)
