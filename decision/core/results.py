"""What a function returned or raised, as an answer that the pipeline can carry."""

from collections.abc import Callable, Mapping
from typing import Any

from decision.core.differences import RAISED, WHOLE
from decision.core.questions import NOT_RUN, RAISED_PREFIX, Question
from decision.core.result_copies import ResultShape, with_live_rows
from decision.core.snapshot import InvalidRequestError
from decision.core.value import Value
from decision.core.written import words_of

SAME, OTHER = "value", "other value"
"""What is stored of a `Value`'s result, by whether it agrees with the legacy one."""


class Result:
    """`own` is the object itself, or the exception. `answer` is a copy, or a question's answer.

    What is seldom set has its default on the class, which is cheaper for the caller's thread.
    """

    own: Any = None
    answer: Any = None
    error: type[BaseException] | None = None
    seconds: float | None = None
    differences: tuple[str, ...] = ()
    """From the legacy result."""
    noise: tuple[str, ...] = ()
    """Those of them at which a second run differed from this one."""

    # Of the legacy result alone:
    ran = True
    call: tuple[Any, int, tuple[str, ...]] | None = None
    """The `Parameters`, how many arguments came by position, and the names of the others."""
    awaited = False
    """Whether the caller may be waiting for the candidate."""
    candidate: Any = None
    """The candidate's `Result`, as soon as there is one."""
    inline_answer: Any = None
    """That, or a `Failure`, where the candidate ran on the caller's thread."""

    def __repr__(self) -> str:
        return "Result()"  # Error trackers log the locals of a failing frame.


class Reading(Question[Result]):
    """A scenario's question, as it applies to the results of two functions."""

    __slots__ = ("_words", "answer", "candidates", "legacy", "question", "raises", "shape", "value")

    def __init__(self, question: Question[Any], candidates: Mapping[str, Any]) -> None:
        super().__init__(question.prompt, question.version)
        self.question, self.candidates = question, candidates
        self.shape = ResultShape()
        self.legacy: list[Callable[..., Any]] = []
        self.value = question if isinstance(question, Value) else None
        self.raises: tuple[Any, ...] = self.value.raises if self.value else ()
        self.answer: Callable[[Any], Any] | None = None
        self._words: dict[type, frozenset[str]] = {}

    def read(self, returned: Any) -> Any:
        """What is compared. Raises for a result that cannot be copied, or is no legal answer."""
        if self.value is not None:
            return self.shape.copy(returned)[0]
        answer = self.question.accept(returned if self.answer is None else self.answer(returned))
        if answer is None:
            raise InvalidRequestError("the result is not a legal answer to the question")
        return answer

    def accept(self, value: object) -> Result | None:
        if type(value) is Result:
            return value
        result = Result()
        try:
            result.own, result.answer = value, self.read(value)
        except Exception:
            return None
        return result

    def is_answer(self, result: Result) -> bool:
        """Whether ACTIVE may give or overrule it."""
        return result.error is None or issubclass(result.error, self.raises)

    def differences(self, old: Result, new: Result) -> tuple[str, ...]:
        """Raises if the two cannot be compared."""
        if old is new or not old.ran:
            return ()
        if old.error or new.error:
            return () if old.error is new.error else (RAISED,)
        if self.value is None:
            return () if self.question.agree(old.answer, new.answer) else (WHOLE,)
        if self.value.same_result is not None:
            return () if self.value.same_result(old.answer, new.answer) else (WHOLE,)
        return self.value.comparison.paths(
            old.answer, new.answer, lambda key: key in self._written(type(new.answer))
        )

    def _written(self, result_class: type) -> frozenset[str]:
        # Not before the first difference, by when the host's modules are whole.
        if result_class not in self._words:
            code = [*self.candidates.values(), *self.legacy, result_class]
            self._words[result_class] = words_of(code)
        return self._words[result_class]

    def agree(self, one: Result, other: Result) -> bool:
        """The pipeline has compared each result with the legacy one, which is `one`."""
        return not other.differences

    def same(self, one: Result, other: Result) -> bool:
        if other.differences or self.value or one.error or not one.ran:
            return not other.differences
        return self.question.same(one.answer, other.answer)

    def encode(self, value: Result) -> str:
        return self._code(value) or self.question.encode(value.answer)

    def band(self, value: Result) -> str:
        return self._code(value) or self.question.band(value.answer)

    def _code(self, result: Result) -> str | None:
        if not result.ran:
            return NOT_RUN
        if result.error is not None:
            return f"{RAISED_PREFIX}{result.error.__name__[:64]}"
        return None if self.value is None else OTHER if result.differences else SAME

    def like(self, value: Result, baseline: Any) -> Any:
        """What the caller gets. An exception stays a `Result`, for the wrapper to raise."""
        if value.error is not None:
            return value
        if self.value is None and self.answer is None:
            legacy = baseline.own if type(baseline) is Result else baseline
            return self.question.like(value.answer, value.own if legacy is None else legacy)
        try:
            return with_live_rows(value.own)
        except InvalidRequestError:
            return value.own

    def decode(self, code: str) -> Any:
        return self.question.decode(code)

    def parse(self, text: str) -> Any:
        return self.question.parse(text)

    def describe(self) -> dict[str, Any]:
        return self.question.describe()
