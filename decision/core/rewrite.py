"""A candidate with the legacy function's signature, as a provider and its pipeline."""

import inspect
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from time import monotonic
from typing import Any

from decision.core import stopwatch
from decision.core.differences import WHOLE, Comparison, IncomparableError
from decision.core.errors import ConfigError
from decision.core.fingerprint import fingerprint
from decision.core.kinds import LeftOut, NotCopiedError
from decision.core.pipeline import (
    USERS_ERRORS,
    Catching,
    Evaluation,
    Failure,
    Pipeline,
    pass_on_stop,
    raised,
)
from decision.core.questions import Question
from decision.core.request import Guard, Override, Provider, Request
from decision.core.result_copies import copy_result
from decision.core.results import Reading, Result
from decision.core.settings import MAIN
from decision.core.shapes import FactsShape
from decision.core.signatures import check_result, is_async
from decision.core.snapshot import InvalidRequestError
from decision.core.vocabulary import Reason

PROVIDER = "candidate"

Arguments = tuple[Sequence[Any], dict[str, Any]]
_Runs = Generator[None, Result, Result | Failure]
"""Yields whenever it wants the candidate run, and is sent the result."""

_DESCRIPTORS = (staticmethod, classmethod)
_EXACTLY = Comparison()
_NOT_RUN = LeftOut("the legacy function was skipped, so there is no baseline")


def attempt(function: Any, args: Any, kwargs: Any, timed: bool, catching: Any) -> Result:
    """Both sides run through this, so that both are timed alike."""
    result = Result()
    started = stopwatch.start() if timed else None
    try:
        result.own = function(*args, **kwargs)
    except catching as error:
        pass_on_stop(error)
        result.own, result.error = error, type(error)
    if started:
        result.seconds = stopwatch.seconds_since(started)
    return result


async def awaited(result: Result, catching: Any) -> Result:
    """The rest of an `attempt`, if the function is async."""
    if hasattr(type(result.own), "__await__"):
        started = None if result.seconds is None else stopwatch.start()
        try:
            result.own = await result.own
        except catching as error:
            pass_on_stop(error)
            result.own, result.error = error, type(error)
        if started and result.seconds is not None:
            result.seconds += stopwatch.seconds_since(started)
    return result


class Rewrite:
    """`inline` says that the wrapper runs it, on the caller's thread and with live arguments."""

    def __init__(self, functions: Mapping[str, Any], question: Question[Any], inline: bool) -> None:
        """It runs the main one of the `functions`, which are by their candidates' names."""
        plain = {k: f.__func__ if type(f) in _DESCRIPTORS else f for k, f in functions.items()}
        for name, function in plain.items():
            if not callable(function):
                who = "the candidate" if name == MAIN else f"the challenger {name}"
                raise ConfigError(f"{who} must be a function with the legacy one's signature")
            check_result(function, None)
        if inline and len(plain) > 1:
            raise ConfigError(
                "challengers run in the background on copies of the arguments, which inline=True "
                "does not make; leave out one or the other"
            )
        self.name, self.function = MAIN, plain[MAIN]
        self.inline, self.reading = inline, Reading(question, plain)
        self._shape = FactsShape()

    def __reduce__(self) -> Any:
        return Rewrite, (self.reading.candidates, self.reading.question, self.inline)

    def of(self, name: str) -> "Rewrite":
        """The one that runs that candidate."""
        other = object.__new__(Rewrite)
        vars(other).update(vars(self), name=name, function=self.reading.candidates[name])
        return other

    def provider(self) -> Provider:
        def answer(request: Request) -> Any:
            legacy = request.baseline
            if self.inline and legacy.call:
                return legacy.inline_answer
            return self.run(legacy, lambda: self._arguments(request), request.deadline)

        async def answer_later(request: Request) -> Any:
            found = answer(request)
            return await found if inspect.isawaitable(found) else found

        # Inline, the answer is there already.
        awaits = inspect.iscoroutinefunction(self.function) and not self.inline
        provider: Provider = answer_later if awaits else answer
        vars(provider).update(
            version=fingerprint(self.function),
            inline=self.inline,
            may_await=is_async(self.function),
        )
        return provider

    def run(self, legacy: Result, arguments: Callable[[], Arguments], deadline: float) -> Any:
        """The candidate's `Result` or a `Failure`, to be awaited if the candidate is async."""
        runs = self._runs(legacy, deadline)

        def once() -> Result:
            return attempt(self.function, *arguments(), legacy.seconds is not None, USERS_ERRORS)

        async def later(result: Result) -> Any:
            try:
                while True:
                    runs.send(await awaited(result, USERS_ERRORS))
                    result = once()
            except StopIteration as end:
                return end.value

        next(runs)
        try:
            while not hasattr(type((result := once()).own), "__await__"):
                runs.send(result)
        except StopIteration as end:
            return end.value
        return later(result)

    def _runs(self, legacy: Result, deadline: float) -> _Runs:
        begun = monotonic()
        first = yield
        if first.error is NotCopiedError:
            return raised(first.own)
        try:
            self._read(first)
            first.differences = self.reading.differences(legacy, first)
        except (InvalidRequestError, IncomparableError) as error:  # Ours, which name no value.
            place = f"INVALID_RESULT: {error}"
            return Failure(Reason.INVALID_RESULT, str(error)[:128], place=place)
        except Exception as error:
            return replace(raised(error), reason=Reason.INVALID_RESULT)
        legacy.candidate, now = first, monotonic()
        # A second run must not hold up a caller, nor turn a difference into a timeout.
        in_time = now + 2 * (now - begun) < deadline
        if first.differences and self.reading.value and in_time and not legacy.awaited:
            second = yield
            try:
                self._read(second)
                unsteady = self.reading.differences(first, second)
            except Exception:
                return first
            first.noise = tuple(path for path in first.differences if path in unsteady)
        return first

    def _read(self, result: Result) -> None:
        if result.error is None:
            result.answer = self.reading.read(result.own)

    def _arguments(self, request: Request) -> Arguments:
        """A copy for each run, since the candidate may edit what it is given."""
        facts, _ = self._shape.copy(dict(request.facts), "")
        if request.baseline.call is None:  # From `decide`.
            return (), facts
        parameters, positional, named = request.baseline.call
        return parameters.arguments(facts, positional, named, self.name)  # type: ignore[no-any-return]


class RewritePipeline(Pipeline):
    """Carries `Result`s, and shows guards and the override the values in them."""

    def __init__(
        self, guards: Guard | Sequence[Guard] | None, override: Override | None, reading: Reading
    ) -> None:
        super().__init__(guards, override, 0)
        self._reading = reading
        self.guards = tuple(map(self._as_guard, self.guards))
        self.override = self.override and self._as_override(self.override)

    def guard(self, request: Request, catching: Catching) -> Evaluation | None:
        if not self._reading.is_answer(request.baseline):
            return None
        return super().guard(request, catching)

    def judge(self, request: Request, answer: object) -> Evaluation:
        legacy, judged = request.baseline, super().judge(request, answer)
        new = judged.proposed
        if new is None:
            return judged
        if new is not legacy.candidate:  # A test's stand-in gave it.
            self._compared(legacy, new)
        if not self._reading.is_answer(new) and new.error is not legacy.error:
            failure = raised(new.own)
            judged.reason, judged.detail = failure.reason, failure.detail
            judged.value, judged.place = legacy, failure.place
        elif not self._reading.is_answer(legacy):
            judged.value = legacy
            judged.reason = Reason.BASELINE if new.differences else judged.reason
        return judged

    def overrule(self, request: Request, judged: Evaluation, catching: Catching) -> Evaluation:
        if not self._reading.is_answer(request.baseline):
            return judged
        return super().overrule(request, judged, catching)

    def _as_guard(self, guard: Guard) -> Guard:
        @wraps(getattr(guard, "func", guard), updated=())
        def on_results(request: Request) -> object:
            shown = self._shown(request)
            answer = guard(shown)
            if answer is None:
                return None
            if answer is shown.baseline and not self._has_copy(request.baseline):
                return request.baseline
            return self._result(request.baseline, answer)

        return on_results

    def _as_override(self, override: Override) -> Override:
        @wraps(getattr(override, "func", override), updated=())
        def on_results(request: Request, result: Result, **more: Any) -> object:
            shown, value = self._shown(request), self._value(result)
            if more.get("proposal"):
                more["proposal"] = replace(more["proposal"], value=value)
            answer = override(shown, value, **more)
            if answer is None or (answer is value and not self._has_copy(result)):
                return None
            if answer is shown.baseline and not self._has_copy(request.baseline):
                return request.baseline
            new = self._result(request.baseline, answer)
            same = self._has_copy(result) and not _EXACTLY.paths(result.answer, new.answer, bool)
            return None if same else new

        return on_results

    def _shown(self, request: Request) -> Request:
        baseline = self._value(request.baseline)
        return request._replace(question=self._reading.question, baseline=baseline)

    def _has_copy(self, result: Result) -> bool:
        return self._reading.value is not None and result.ran and result.error is None

    def _value(self, result: Result) -> Any:
        """A copy, so that an edit in place changes nothing unseen. For an exception, its class."""
        if not result.ran or result.error:
            return result.error or _NOT_RUN
        if self._reading.value is not None:
            return copy_result(result.answer)
        return self._reading.question.shown(result.answer)

    def _result(self, legacy: Result, returned: object) -> Result:
        result = Result()
        result.own, result.answer = returned, self._reading.read(returned)
        return self._compared(legacy, result)

    def _compared(self, legacy: Result, result: Result) -> Result:
        try:
            result.differences = self._reading.differences(legacy, result)
        except Exception:
            result.differences = (WHOLE,)
        return result
