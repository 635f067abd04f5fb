"""What the wrapper does for a legacy function whose candidate has the same signature."""

import inspect
from collections.abc import Callable
from itertools import chain, cycle, repeat
from time import monotonic
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from decision.core.errors import ConfigError
from decision.core.kinds import LeftOut
from decision.core.pipeline import Failure, raised
from decision.core.results import Result
from decision.core.rewrite import Rewrite, attempt, awaited
from decision.core.settings import MAIN
from decision.core.signatures import Parameters, check_result, is_async, title_of
from decision.core.vocabulary import Reason
from decision.runtime.api.wrapping import like_awaitable
from decision.runtime.process.handle import Handle
from decision.runtime.serving.decision import Decision
from decision.runtime.threads.waiting import run_awaiting, run_blocking

if TYPE_CHECKING:
    from decision.runtime.serving.intake import Intake

_UNREAD = LeftOut("the legacy result could not be read")
_SMALL_BYTES = 2000
_ALL_TIMED = 500
_THEN_ONE_IN = 101
"""Reading the clocks of a thread and a process costs as much as all else that a call does."""


class Comparer:
    """Runs the calls of one legacy function. Raises `ConfigError` if the two do not fit."""

    def __init__(
        self, handle: Handle, rewrite: Rewrite, legacy: Any, answer: Callable[[Any], Any] | None
    ) -> None:
        reading, self._parameters = rewrite.reading, self.check(rewrite, legacy, answer)
        if reading.legacy and answer is not reading.answer:
            raise ConfigError(f"{title_of(legacy)}: give all that a scenario wraps one answer=")
        if not reading.legacy:  # A child needs the `answer`, and names paths by this one's words.
            handle.plan.note_origin(needed=answer is not None)
        reading.answer = answer
        if answer is not None:
            handle.wraps(answer)  # Editing it starts the evidence afresh, too.
        reading.legacy.append(legacy)
        self._rewrite, self._reading = rewrite, reading
        self._timed = chain(repeat(True, _ALL_TIMED), cycle([False] * (_THEN_ONE_IN - 1) + [True]))
        self._legacy, self._inside = legacy, handle.plan.definition.inside
        self._handle, self._hides_async = handle, is_async(legacy)
        self._usual = reading.value is not None and not (rewrite.inline or self._hides_async)

    def __reduce__(self) -> Any:
        """Its wrapper was pickled by value. Over there, it belongs to the scenario that arrives."""
        return _arrived, (self._handle, self._legacy, self._reading.answer)

    @staticmethod
    def check(rewrite: Rewrite, legacy: Any, answer: object) -> Parameters:
        legacy = legacy.__func__ if isinstance(legacy, staticmethod | classmethod) else legacy
        reading, title = rewrite.reading, title_of(legacy)
        if answer is not None and (reading.value or not callable(answer)):
            raise ConfigError(f"{title}: answer= is a function, for a Choice, a Boolean or a Score")
        if rewrite.inline and is_async(rewrite.function) and not is_async(legacy):
            raise ConfigError(f"{title} is not async, so it cannot await an inline candidate")
        for function in (legacy, *reading.candidates.values()):
            check_result(function, None if answer or reading.value else reading.question)
        return Parameters(legacy, reading.candidates)

    def call(self, intake: "Intake", taken: Any, args: Any, kwargs: Any, whole: bool) -> Any:
        """With `whole` it returns the `Decision`, and else its value."""
        function, hides_async = self._legacy, self._hides_async
        timed = next(self._timed)
        if timed or whole or intake.may_serve or not (self._usual and type(taken) is tuple):
            legacy = self._begin(intake, taken, args, kwargs, timed, not hides_async)
        else:  # What follows, for the usual call in SHADOW, with no steps between.
            legacy = Result()
            try:
                own = function(*args, **kwargs) if kwargs else function(*args)
            except Exception as error:
                legacy.own, legacy.error = error, type(error)
            else:
                quickly = self._reading.shape.quickly
                if copied := quickly(own, 0):
                    legacy.answer, size = copied
                    legacy.call = (self._parameters, len(args), tuple(kwargs) if kwargs else ())
                    if size > _SMALL_BYTES:
                        taken = intake.heavier(taken, size)
                    intake.shadow(taken, legacy, False)
                    return own
                legacy.own = own
        own = legacy.own
        if type(own) is CoroutineType or (hides_async and inspect.isawaitable(own)):
            return like_awaitable(own, self._later(intake, taken, legacy, args, kwargs, whole))
        made = self._finish(intake, taken, legacy, args, kwargs, whole)
        if not legacy.ran and made.value is legacy:
            own = function(*args, **kwargs)
        try:
            return _delivered(made, legacy, own, whole)
        finally:
            del own  # An exception refers to this frame.

    def acall(self, intake: "Intake", taken: Any, args: Any, kwargs: Any, whole: bool) -> Any:
        legacy = self._begin(intake, taken, args, kwargs, next(self._timed), True)
        return self._later(intake, taken, legacy, args, kwargs, whole)

    def _finish(
        self, intake: "Intake", taken: Any, legacy: Result, args: Any, kwargs: Any, whole: bool
    ) -> Any:
        taken = self._read(intake, taken, legacy, args, kwargs)
        if self._rewrite.inline and type(taken) is tuple:
            with _Inline(self, legacy, args, kwargs) as run:
                run.found = run.start()
        made = intake.finish(taken, legacy, whole or not legacy.ran)
        return made if made is None or type(made) is Decision else run_blocking(made)

    async def _later(
        self, intake: "Intake", taken: Any, legacy: Result, args: Any, kwargs: Any, whole: bool
    ) -> Any:
        own = (await awaited(legacy, Exception)).own
        taken = self._read(intake, taken, legacy, args, kwargs)
        if self._rewrite.inline and type(taken) is tuple:
            with _Inline(self, legacy, args, kwargs) as run:
                found = run.start()
                run.found = await found if inspect.isawaitable(found) else found
        made = intake.finish(taken, legacy, whole or not legacy.ran)
        if made is not None and type(made) is not Decision:
            made = await run_awaiting(made)
        if not legacy.ran and made.value is legacy:
            own = await self._legacy(*args, **kwargs)
        try:
            return _delivered(made, legacy, own, whole)
        finally:
            del own

    def _begin(
        self, intake: "Intake", taken: Any, args: Any, kwargs: Any, timed: bool, may_skip: bool
    ) -> Result:
        """Calls the legacy function, unless the rollout skips it."""
        if intake.served and may_skip and intake.goes_without_legacy(taken):
            return _not_run()
        return attempt(self._legacy, args, kwargs, timed, Exception)

    def _read(self, intake: "Intake", taken: Any, legacy: Result, args: Any, kwargs: Any) -> Any:
        """Copies the legacy result before the caller can edit it. Gives `taken`, or its refusal."""
        own, legacy.own = legacy.own, None  # The queue must not keep the caller's object alive.
        legacy.call = (self._parameters, len(args), tuple(kwargs) if kwargs else ())
        if intake.may_serve:
            legacy.awaited, legacy.own = True, None if legacy.error else own
        elif type(taken) is not tuple:
            return taken
        if legacy.error is None and legacy.ran:
            try:
                if self._reading.value is None:
                    legacy.answer = self._reading.read(own)
                else:
                    legacy.answer, size = self._reading.shape.copy(own)
                    if size > _SMALL_BYTES:
                        taken = intake.heavier(taken, size)
            except Exception as error:
                legacy.answer = _UNREAD
                return intake.spoil(taken, error)
        return taken


class _Inline:
    """One run of the candidate on the caller's thread. Its errors stay in here."""

    def __init__(self, comparer: Comparer, legacy: Result, args: Any, kwargs: Any) -> None:
        self._comparer, self._legacy = comparer, legacy
        self._arguments = (args, comparer._parameters.keywords(kwargs, MAIN))
        self._deadline = monotonic() + comparer._handle.plan.main.policy.timeout_ms / 1000
        self.found: Any = None

    def __enter__(self) -> "_Inline":
        self._token = self._comparer._inside.set(True)
        return self

    def start(self) -> Any:
        return self._comparer._rewrite.run(self._legacy, lambda: self._arguments, self._deadline)

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> bool:
        self._comparer._inside.reset(self._token)
        if isinstance(error, Exception):
            self.found = raised(error)
        elif inspect.iscoroutine(self.found):  # A plain function gave it, and none can await it.
            self.found.close()
            self.found = Failure(Reason.INVALID_RESULT)
        elif monotonic() > self._deadline:
            self.found = Failure(Reason.TIMEOUT)
        new = self._legacy.candidate
        if new and not (new.error or self._legacy.awaited):
            new.own = None
        self._legacy.inline_answer = self.found
        return isinstance(error, Exception)


def _arrived(handle: Handle, legacy: Any, answer: Any) -> Comparer | None:
    rewrite = handle.plan.definition.rewrite  # With none it is OFF, and the wrapper needs nothing.
    if rewrite is None:
        return None
    return Comparer(handle, rewrite, legacy, rewrite.reading.answer or answer)


def _not_run() -> Result:
    result = Result()
    result.ran = False
    return result


def _delivered(made: Decision[Any] | None, legacy: Result, own: Any, whole: bool) -> Any:
    """What the caller gets: the value or the decision, or else an exception that is raised."""
    served = legacy if made is None else made.value
    if type(served) is not Result:
        own = served
    elif served.error is not None:
        own = own if served is legacy else served.own
        context = own.__context__
        try:
            raise own
        finally:
            own.__context__ = context  # Raising it again has made it the caller's.
            del own
    if made is None or not whole:
        return own
    made.value = own
    return made
