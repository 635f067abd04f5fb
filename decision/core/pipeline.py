"""The rules that turn a guard's, a provider's and an override's answers into one value."""

import inspect
import signal
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from traceback import walk_tb
from typing import Any

from decision.core.codes import is_category, is_code
from decision.core.errors import ConfigError
from decision.core.kinds import NotCopiedError
from decision.core.places import place_of
from decision.core.questions import NONE, Question, finite_number
from decision.core.request import Decline, Guard, Override, Proposal, Request, Usage
from decision.core.results import Result
from decision.core.vocabulary import DECLINES, Reason

_MAX_NAME_CHARS = 128
_PROPOSED = Reason.PROPOSED  # Python 3.11 is slow to look up a member.

Catching = type[BaseException] | tuple[type[BaseException], ...]
"""`USERS_ERRORS` on the host's thread, so that Ctrl-C gets through; `BaseException` on our own."""

USERS_ERRORS = (Exception, SystemExit)
"""Whoever catches these calls `pass_on_stop`."""


@dataclass(frozen=True, slots=True)
class Failure:
    """Stands in for the answer of a provider that gave none."""

    reason: Reason
    detail: str | None = None
    usage: Usage | None = field(default=None, kw_only=True)
    place: str | None = field(default=None, kw_only=True, compare=False)


@dataclass(slots=True)
class Evaluation:
    """What one candidate made of one call. `answer` is its own `Proposal`, if it gave one."""

    value: Any
    reason: Reason
    detail: str | None = None
    proposed: Any = None
    confidence: float | None = None
    usage: Usage | None = None
    answer: Proposal | None = None
    override_reason: str | None = None
    place: str | None = None
    """Where a guard or the override raised: see `place_of`."""

    @property
    def proposal(self) -> Proposal | None:
        if self.confidence is None:
            return None
        value = None if self.proposed is NONE else self.proposed
        if type(value) is Result:
            value = value.own
        if self.answer is None:
            return Proposal(value, self.confidence)
        return self.answer if self.answer.value is value else replace(self.answer, value=value)


class Pipeline:
    def __init__(
        self, guards: Guard | Sequence[Guard] | None, override: Override | None, threshold: float
    ) -> None:
        listed: Any = guards if isinstance(guards, list | tuple | None) else [guards]
        self.guards: tuple[Guard, ...] = tuple(listed or ())
        self.override = override
        self.threshold = threshold
        for guard in self.guards:
            check_hook(guard, "guard(request)", 1)
        self._passes_proposal = override is not None and "proposal" in check_hook(
            override, "override(request, value)", 2
        )

    def guard(self, request: Request, catching: Catching) -> Evaluation | None:
        """The final evaluation if a guard answers or fails, else `None`."""
        place = None
        for guard in self.guards:
            try:
                answer = guard(request)
                if answer is None:
                    continue
                value = request.question.accept(answer)
            except catching as error:
                pass_on_stop(error)
                value, place = None, place_of(error)
            if value is None:
                return Evaluation(request.baseline, Reason.GUARD_ERROR, _name(guard), place=place)
            return Evaluation(value, Reason.GUARD, _name(guard))
        return None

    def judge(self, request: Request, answer: object) -> Evaluation:
        """What the provider's answer, or a `Failure`, comes to before the override."""
        return judge(request, answer, self.threshold)

    def overrule(self, request: Request, judged: Evaluation, catching: Catching) -> Evaluation:
        """The evaluation once the override has had its say."""
        assert self.override is not None
        place, given = None, None if judged.value is NONE else judged.value
        try:
            if self._passes_proposal:
                accepted = judged.proposal if judged.reason is Reason.PROPOSED else None
                answer = self.override(request, given, proposal=accepted)
            else:
                answer = self.override(request, given)
            if answer is None:
                return judged
            value = request.question.accept(answer)
        except catching as error:
            pass_on_stop(error)
            value, place = None, place_of(error)
        name = _name(self.override)
        if value is None:
            return Evaluation(
                request.baseline, Reason.OVERRIDE_ERROR, name, usage=judged.usage, place=place
            )
        if value != judged.value:
            judged.value, judged.override_reason = value, name
        return judged


def pass_on_stop(error: BaseException) -> None:
    """Raises a `SystemExit` again if a signal handler of the host raised it, as gunicorn's do."""
    if isinstance(error, SystemExit):
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        codes = {getattr(getattr(one, "func", one), "__code__", None) for one in handlers}
        if any(frame.f_code in codes for frame, _ in walk_tb(error.__traceback__)):
            raise error


def raised(error: BaseException) -> Failure:
    """A provider's exception. Its message is not kept: it may hold the user's text."""
    if type(error) is NotCopiedError:  # Ours, which holds only names.
        said = str(error)[:_MAX_NAME_CHARS]
        return Failure(Reason.PROVIDER_ERROR, said, place=f"{place_of(error)}: {said}")
    return Failure(
        Reason.PROVIDER_ERROR, type(error).__name__[:_MAX_NAME_CHARS], place=place_of(error)
    )


def judge(request: Request, answer: object, threshold: float) -> Evaluation:
    try:
        judged = _judge(request.question, request.baseline, answer, threshold)
        if judged.usage is not None and (step := _code(judged.usage.step)):
            judged.detail = f"{step}:{judged.detail}"[:_MAX_NAME_CHARS] if judged.detail else step
    except Exception:  # An answer of a strange type may raise when it is compared.
        return Evaluation(request.baseline, Reason.INVALID_RESULT)
    return judged


def _code(text: object) -> str | None:
    return text if isinstance(text, str) and is_category(text) else None


def _judge(question: Question[Any], baseline: Any, answer: object, threshold: float) -> Evaluation:
    if isinstance(answer, Proposal):
        usage = answer.usage if isinstance(answer.usage, Usage) else None
        value, confidence = question.accept(answer.value), finite_number(answer.confidence)
        if value is None or confidence is None or not 0 <= confidence <= 1:
            return Evaluation(baseline, Reason.INVALID_RESULT, usage=usage)
        why = _code(answer.why)
        if confidence < threshold:
            return Evaluation(
                baseline, Reason.LOW_CONFIDENCE, why, value, confidence, usage, answer
            )
        return Evaluation(value, _PROPOSED, why, value, confidence, usage, answer)
    if answer is None:
        return Evaluation(baseline, Reason.ABSTAIN)
    if type(answer) is Reason:
        return Evaluation(baseline, answer if answer in DECLINES else Reason.INVALID_RESULT)
    if type(answer) is Failure:
        return Evaluation(baseline, answer.reason, answer.detail, usage=answer.usage)
    if type(answer) is Decline and answer.reason in DECLINES:
        detail = answer.detail if answer.detail and is_code(answer.detail) else None
        usage = answer.usage if isinstance(answer.usage, Usage) else None
        return Evaluation(baseline, Reason(answer.reason), detail, usage=usage)
    value = question.accept(answer)
    if value is None:
        return Evaluation(baseline, Reason.INVALID_RESULT)
    return Evaluation(value, _PROPOSED, None, value, 1.0)


def _name(function: object) -> str:
    function = getattr(function, "func", function)
    return str(getattr(function, "__name__", type(function).__name__))[:_MAX_NAME_CHARS]


def check_hook(function: Any, form: str, arguments: int) -> set[str]:
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise ConfigError(f"{_name(function)} must be a plain def, called as {form}")
    return check_call(function, form, arguments)


def check_call(function: Any, form: str, arguments: int) -> set[str]:
    """The function's parameter names. Raises `ConfigError` if it cannot be called in this form."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # A built-in that does not tell.
        return set()
    keywords = {"proposal": None} if "proposal" in signature.parameters else {}
    try:
        signature.bind(*[None] * arguments, **keywords)
    except TypeError:
        if not hasattr(function, "__wrapped__"):  # A decorator may supply the other arguments.
            raise ConfigError(f"{_name(function)}{signature} cannot be called as {form}") from None
    return set(signature.parameters)
