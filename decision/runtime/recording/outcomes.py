"""Takes a decision's outcome to the store: at once, or with the host's transaction."""

from enum import Enum
from typing import Any

from decision.core.codes import is_category, is_code
from decision.core.questions import Question
from decision.core.vocabulary import Mode, Outcome
from decision.runtime.logs import cause
from decision.runtime.recording.held_outcome import HeldOutcome
from decision.runtime.recording.recorder import Recorder
from decision.store.db.errors import TransactionLostError
from decision.store.rows import OutcomeRow

INVALID_VALUE = "INVALID_VALUE"
"""Stored in place of a value that is neither an answer nor a code: it may be a person's data."""

_new = tuple.__new__


class Outcomes:
    """One scenario's. These run inside the host's request, so only a lost transaction raises."""

    def __init__(self, scenario: str, recorder: Recorder) -> None:
        self._scenario, self._recorder = scenario, recorder
        self.id_of = recorder.ids.of

    def note(
        self,
        record_id: str,
        outcome: Outcome,
        mode: Mode,
        question: Question[Any],
        value: object,
        session: Any,
    ) -> None:
        setup = self._recorder.setup
        try:
            answer = question.accept(value)
            code = self._other_code(value) if answer is None else question.encode(answer)
            fields = (record_id, outcome._value_, code, setup.clock.micros(), self._scenario)
            row = _new(OutcomeRow, fields)
            if setup.hooks.session is not None:
                session = setup.hooks.session(session)
            if session is None:
                self._recorder.outcome(row, written=False)
                return
            held = HeldOutcome(
                self._recorder, row, mode is Mode.ACTIVE and setup.settings.shared_database
            )
            if hold := getattr(type(session), "hold_outcome", None):
                hold(session, held)
            else:
                from decision.runtime.recording.sqlalchemy_session import hold_outcome

                hold_outcome(session, held)
        except TransactionLostError as lost:
            raise lost.error from None
        except Exception as error:
            self._recorder.outcome_failed(self._scenario, cause(error))

    def _other_code(self, value: object) -> str:
        # An Enum's words are the program's own.
        word, fits = (value.value, is_category) if isinstance(value, Enum) else (value, is_code)
        if isinstance(word, str | int) and fits(code := f"{word}"):
            return code
        self._recorder.outcome_failed(
            self._scenario, "its value must be an answer, an Enum or a code such as STALE_ATTEMPT"
        )
        return INVALID_VALUE
