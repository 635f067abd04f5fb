"""What a call returns."""

from typing import TYPE_CHECKING, Any, Generic, TypeVar

from decision.core.pipeline import Evaluation
from decision.core.questions import Question
from decision.core.request import Proposal, Usage
from decision.core.vocabulary import Mode, Outcome, Reason

if TYPE_CHECKING:
    from decision.runtime.recording.outcomes import Outcomes

T_co = TypeVar("T_co", covariant=True)

_WHEN_APPLIED = dict.fromkeys(Mode, Outcome.OBSERVED) | {Mode.ACTIVE: Outcome.APPLIED}


class Decision(Generic[T_co]):
    """`value` is what the host should act on. `id` is `None` in OFF.

    `reason`, `detail` and `proposal` are `None` until known, as in SHADOW.
    """

    __slots__ = ("_evaluation", "_id", "_outcomes", "_question", "mode", "reason", "value")

    def __init__(
        self,
        id: str | None,
        value: T_co,
        mode: Mode,
        reason: Reason | None = None,
        evaluation: Evaluation | None = None,
        outcomes: "Outcomes | None" = None,
        question: Question[Any] | None = None,
    ) -> None:
        self._id: Any = id
        """Or the call's number: spelling it out is left to the few callers that read it."""
        self.value = value
        self.mode = mode
        self.reason = reason
        self._evaluation = evaluation
        self._outcomes = outcomes
        self._question = question

    @property
    def id(self) -> str | None:
        if type(self._id) is int and self._outcomes is not None:
            return self._outcomes.id_of(self._id)
        return self._id  # type: ignore[no-any-return]

    @property
    def proposal(self) -> Proposal | None:
        return None if self._evaluation is None else self._evaluation.proposal

    @property
    def detail(self) -> str | None:
        """The name of the guard that answered, or of the exception that the provider raised."""
        return None if self._evaluation is None else self._evaluation.detail

    @property
    def usage(self) -> Usage | None:
        """What the provider's call used, whether or not it led to a proposal."""
        return None if self._evaluation is None else self._evaluation.usage

    def applied(self, session: object = None, *, value: object = None) -> None:
        """Notes that the host acted: `APPLIED` in ACTIVE, `OBSERVED` in SHADOW. Never blocks.

        With a SQLAlchemy `Session` or `AsyncSession`, it holds only if that transaction commits.
        `value` is an answer or a short code, by default the decision's own. The first outcome is
        final. A decision that left no record has none.
        """
        self._note(_WHEN_APPLIED[self.mode], session, value)

    def not_applied(self, session: object = None, *, value: object = None) -> None:
        """Notes that the host did not act on it. Otherwise as `applied`."""
        self._note(Outcome.NOT_APPLIED, session, value)

    def _note(self, outcome: Outcome, session: object, value: object) -> None:
        if (
            self._outcomes is not None
            and (id_ := self.id) is not None
            and self._question is not None
        ):
            answer = self.value if value is None else value
            self._outcomes.note(id_, outcome, self.mode, self._question, answer, session)

    def __repr__(self) -> str:
        return f"Decision({self.value!r}, id={self.id!r}, mode={self.mode}, reason={self.reason})"
