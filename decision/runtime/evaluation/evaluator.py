"""The one sequence of guard, ask, judge and override. Modes differ only in how they wait."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import Context, ContextVar
from functools import lru_cache
from time import monotonic
from types import MappingProxyType
from typing import Any

from decision.core.breaker import Breaker
from decision.core.call import Call
from decision.core.notes import NoteKind
from decision.core.pipeline import Catching, Evaluation, Failure, pass_on_stop, raised
from decision.core.questions import NONE
from decision.core.request import Request, is_async, is_async_def
from decision.core.vocabulary import Reason
from decision.runtime.setup.plan import Candidate
from decision.runtime.threads import meter
from decision.runtime.threads.event_loop import EventLoop, resume

TIMED_OUT = Failure(Reason.TIMEOUT)
SATURATED = Failure(Reason.SATURATED)
_CIRCUIT_OPEN = Failure(Reason.CIRCUIT_OPEN)

_new = tuple.__new__


class Evaluator:
    """One candidate at work in one process. `tell` gets an error's workspace, kind and place."""

    def __init__(
        self,
        candidate: Candidate,
        inside: ContextVar[bool],
        loop: EventLoop,
        breaker: Breaker | None,
        tell: Callable[[str, NoteKind, str], None],
    ) -> None:
        self._tell = tell
        self.declared, self.policy = candidate.declaration, candidate.declaration.policy
        self.timeout_s = self.policy.timeout_ms / 1000
        self._scenario, self._pipeline = candidate.declaration.scenario, candidate.pipeline
        self._provider: Any = candidate.provider
        self._inline = bool(getattr(candidate.provider, "inline", False))
        self._take_notes = getattr(candidate.provider, "take_notes", None)
        self._unseen_facts = tuple(getattr(candidate.provider, "required_facts", ()))
        self._set_inside, self.loop, self._breaker = inside.set, loop, breaker
        self._empty = self._fresh(Context())
        hooked = self._pipeline.guards or self._pipeline.override or self._inline
        self.fits_loop = is_async_def(self._provider) and not hooked
        """Whether all of the user's code is async, so that a whole call may run on the loop."""
        if is_async(self._provider):
            loop.start()

    def evaluate(self, call: Call, catching: Catching) -> Evaluation | Request:
        """Gives the request if the provider may block: the mode has it `ask`ed, and `conclude`s."""
        if self._unseen_facts:
            self._look_for_facts(call)
        if self._pipeline.guards and (guarded := self.guard(call, catching)):
            return guarded
        request = self._request(call)  # The provider's time starts when the guards are done.
        if self._breaker is not None and not self._breaker.allows():
            return self.conclude(call, request, _CIRCUIT_OPEN, catching)
        if self._inline:
            return self.conclude(call, request, self.ask(call, request, catching), catching)
        return request

    def conclude(
        self, call: Call, request: Request, answer: object, catching: Catching
    ) -> Evaluation:
        pipeline = self._pipeline
        judged = pipeline.judge(request, answer)
        if place := answer.place if type(answer) is Failure else judged.place:
            self._tell(call.workspace, NoteKind.PROVIDER_ERROR, place)
            judged.place = None
        if judged.usage is not None:
            for failure in judged.usage.failed_steps:
                self._tell(call.workspace, NoteKind.STEP_FAILED, failure)
        if self._take_notes is not None:
            for kind, key in self._take_notes(self._scenario):
                self._tell("", kind, key)
        if self._breaker is not None:
            self._breaker.note(judged.reason, judged.usage)
        if pipeline.override is None:
            return judged
        made = self._fresh(call.context).run(pipeline.overrule, request, judged, catching)
        if made.place:
            self._tell(call.workspace, NoteKind.OVERRIDE_ERROR, made.place)
        return made

    def guard(self, call: Call, catching: Catching) -> Evaluation | None:
        made = self._fresh(call.context).run(self._pipeline.guard, self._request(call), catching)
        if made is not None and made.place:
            self._tell(call.workspace, NoteKind.GUARD_ERROR, made.place)
        return made

    def ask(
        self, call: Call, request: Request, catching: Catching, now: Callable[[], float] = monotonic
    ) -> object:
        """The provider's answer or a `Failure`. It takes as long as a sync provider does."""
        try:
            if self._inline:
                return self._provider(request)
            context = self._fresh(call.context)
            answer = context.run(self._provider, request)
            if _is_awaitable(type(answer)):  # type: ignore[arg-type]
                answer = self.loop.run(_in_time(answer, request.deadline, context))
        except catching as error:
            pass_on_stop(error)
            answer = raised(error)
        return answer if self._inline or now() < request.deadline else TIMED_OUT

    async def ask_on_loop(self, call: Call, request: Request) -> object:
        """As `ask`, where the candidate `fits_loop`."""
        try:
            later = self._provider(request)
        except Exception as error:
            return raised(error)
        answer = await _in_time(later, request.deadline, self._fresh(call.context))
        return answer if monotonic() < request.deadline else TIMED_OUT

    def _look_for_facts(self, call: Call) -> None:
        """The report names those that no process has seen. One that has come costs nothing more."""
        unseen = self._unseen_facts
        for name in unseen:
            if name in call.facts:
                self._tell("", NoteKind.SEEN_FACT, name)
            else:
                self._tell(call.workspace, NoteKind.MISSING_FACT, name)
        self._unseen_facts = tuple(name for name in unseen if name not in call.facts)

    def _request(self, call: Call) -> Request:
        baseline, facts, evidence, subject, workspace, _, question = call[2:9]
        fields = (
            self._scenario,
            question,
            None if baseline is NONE else baseline,
            MappingProxyType(facts),
            evidence,
            workspace,
            subject,
            monotonic() + self.timeout_s,
            self._pipeline.threshold,
        )
        return _new(Request, fields)

    def _fresh(self, chosen: Context | None) -> Context:
        """Holds, of the host's variables, only those that the layer was told to pass on."""
        if chosen is None:
            return self._empty.copy()
        context = chosen.copy()
        context.run(self._set_inside, True)
        return context


@lru_cache(maxsize=256)
def _is_awaitable(kind: Any) -> bool:
    """Looking for what a class lacks costs more than a quick provider."""
    return hasattr(kind, "__await__")


async def _in_time(answer: Awaitable[object], deadline: float, context: Context) -> object:
    """A timer costs more than a quick provider, so only one that waits gets one."""
    limit = None
    context.run(meter.current.set, meter.current.get())
    try:
        try:
            waiting = context.run(next, steps := answer.__await__())
        except StopIteration as end:
            return end.value
        async with asyncio.timeout(deadline - monotonic()) as limit:
            return await resume(steps, waiting, context)
    except BaseException as error:
        return TIMED_OUT if limit and limit.expired() else raised(error)
