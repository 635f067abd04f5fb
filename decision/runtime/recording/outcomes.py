"""Takes a decision's outcome to the store: at once, or with the host's transaction."""

from collections.abc import Callable
from enum import Enum
from typing import TYPE_CHECKING, Any

from decision.core.questions import Question, is_short_code
from decision.core.vocabulary import Mode, Outcome
from decision.runtime.fork_check import fork_check
from decision.runtime.logs import cause
from decision.store.db.errors import TransactionLostError
from decision.store.rows import OutcomeRow

if TYPE_CHECKING:
    from decision.runtime.process.process import Process

INVALID_VALUE = "INVALID_VALUE"
"""Stored in place of a value that is neither an answer nor a short code, and so may be prose."""


class HeldOutcome:
    """An outcome that waits for the host's transaction.

    Glue for a framework is an object with a method `hold_outcome(held)`, passed to `applied` in
    place of a session. It calls `write` inside the transaction if `shared` is true, and
    `committed` after the commit. After a rollback it calls nothing.
    """

    __slots__ = ("_outcomes", "_written", "row", "shared")

    def __init__(self, outcomes: "Outcomes", row: OutcomeRow, shared: bool) -> None:
        self.row, self.shared = row, shared
        self._outcomes = outcomes
        self._written = False

    def write(self, insert: Callable[[OutcomeRow], int]) -> None:
        """`insert` ignores a conflict, runs in a savepoint, and returns how many rows it added."""
        try:
            self._written = insert(self.row) == 1
        except TransactionLostError:
            raise
        except Exception as error:
            self._outcomes.failed(f"it could not join the transaction ({cause(error)})")

    def committed(self) -> None:
        """What did not go in with the transaction is stored, or found to conflict, from here."""
        self._outcomes.hand_over(self.row, self._written)


class Outcomes:
    """One scenario's. These run inside the host's request, so only a lost transaction raises."""

    def __init__(self, scenario: str, process: "Process") -> None:
        self._scenario, self._process = scenario, process
        self._here = fork_check(process.pid)

    def note(
        self,
        record_id: str,
        outcome: Outcome,
        mode: Mode,
        question: Question[Any],
        value: object,
        session: Any,
    ) -> None:
        setup = self._process.setup
        try:
            code = self._code(question, value)
            fields = (record_id, outcome._value_, code, setup.clock.micros(), self._scenario)
            row = tuple.__new__(OutcomeRow, fields)
            if setup.host.session is not None:
                session = setup.host.session(session)
            if session is None:
                self.hand_over(row, written=False)
                return
            held = HeldOutcome(self, row, mode is Mode.ACTIVE and setup.settings.shared_database)
            if hold := getattr(type(session), "hold_outcome", None):
                hold(session, held)
            else:
                from decision.runtime.recording.sqlalchemy_session import hold_outcome

                hold_outcome(session, held)
        except TransactionLostError as lost:
            raise lost.error from None
        except Exception as error:
            self.failed(cause(error))

    def hand_over(self, row: OutcomeRow, written: bool) -> None:
        process = self._process
        try:
            if not (process.pid and self._here[0]):
                process = process.in_this_process()
            if written:
                process.writer.note_outcome(self._scenario)
            else:
                process.writer.add_outcome(row)
        except Exception as error:
            self.failed(cause(error))

    def failed(self, why: str) -> None:
        self._process.setup.metrics.failed(self._scenario, "outcome")
        self._process.warnings.warn(
            ("outcome", self._scenario), "%s: an outcome failed: %s", self._scenario, why
        )

    def _code(self, question: Question[Any], value: object) -> str:
        if (answer := question.accept(value)) is not None:
            return question.encode(answer)
        word = value.value if isinstance(value, Enum) else value
        if isinstance(word, str | int) and is_short_code(code := f"{word}"):
            return code
        self.failed("its value must be an answer or a short code such as STALE_ATTEMPT")
        return INVALID_VALUE
