"""Runs one call's pipeline and makes its record. SHADOW and ACTIVE differ only in how they wait."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping
from contextvars import Context
from enum import Enum
from time import monotonic
from types import MappingProxyType
from typing import Any

from decision.core.pipeline import Catching, Failure, Verdict, raised
from decision.core.questions import Question, finite_number, is_short_code
from decision.core.request import Request, Usage
from decision.core.snapshot import Facts, by_name
from decision.core.vocabulary import Mode, Reason
from decision.runtime.evaluation.breaker import Breaker
from decision.runtime.setup.plan import Plan
from decision.runtime.threads.event_loop import EventLoop
from decision.store.rows import Cell, Entry, RecordRow, cell_id, compact, retry_key

Call = tuple[Facts, str, str | None, str, dict[str, str] | None, Question[Any], Context | None]
"""Facts, evidence, subject, workspace, refs, question and context. A tuple, as it is cheapest."""

TIMED_OUT = Failure(Reason.TIMEOUT)
SATURATED = Failure(Reason.SATURATED)
_UNKNOWN_PROVIDER = Failure(Reason.UNAVAILABLE)
_CIRCUIT_OPEN = Failure(Reason.CIRCUIT_OPEN)

OTHER_SEGMENT = "(other)"
_MAX_SEGMENT_VALUES = 100
_MAX_COST_MICROS = 10**12

_new = tuple.__new__


class Evaluator:
    def __init__(
        self,
        plan: Plan,
        loop: EventLoop,
        breaker: Breaker | None,
        observer: Callable[[Entry], None] | None,
    ) -> None:
        declared = plan.declaration
        self.policy = declared.policy
        self.timeout_s = declared.policy.timeout_ms / 1000
        self.inline = bool(getattr(plan.provider, "inline", False))
        self._scenario, self._version = declared.scenario, declared.version
        self._pipeline, self._set_inside = plan.pipeline, plan.inside.set
        self._provider: Any = plan.provider
        self._loop, self._breaker, self._observer = loop, breaker, observer
        self._plain_retry_key = retry_key(declared.scenario, declared.version, None)
        self._segments: dict[str, set[str]] = {name: set() for name in declared.policy.segments}

    def begin(
        self, call: Call, baseline: Any, catching: Catching
    ) -> tuple[Request, Verdict | None]:
        """The request, and its final verdict if a guard has settled it."""
        facts, evidence, subject, workspace, _, question, context = call
        fields = (
            self._scenario,
            question,
            baseline,
            MappingProxyType(by_name(facts)),
            evidence,
            workspace,
            subject,
        )
        request = _new(Request, (*fields, monotonic() + self.timeout_s))
        if not self._pipeline.guards:
            return request, None
        verdict = self._fresh(context).run(self._pipeline.guard, request, catching)
        # The provider's time starts when the guards are done.
        return _new(Request, (*fields, monotonic() + self.timeout_s)), verdict

    def refusal(self) -> Failure | None:
        """Why the provider will not be asked, if it will not."""
        if self._provider is None:
            return _UNKNOWN_PROVIDER
        return None if self._breaker is None or self._breaker.allows() else _CIRCUIT_OPEN

    def ask(self, call: Call, request: Request, catching: Catching) -> object:
        """The provider's answer or a `Failure`. It takes as long as a sync provider does."""
        try:
            if self.inline:
                return self._provider(request)
            context = self._fresh(call[6])
            answer = context.run(self._provider, request)
            if hasattr(type(answer), "__await__"):
                answer = self._loop.run(_in_time(answer, request.deadline), context)
        except catching as error:
            answer = raised(error)
        return answer if self.inline or monotonic() < request.deadline else TIMED_OUT

    def conclude(self, call: Call, request: Request, answer: object, catching: Catching) -> Verdict:
        verdict = self._pipeline.judge(request, answer)
        if self._breaker is not None:
            self._breaker.note(verdict.reason, verdict.usage)
        if self._pipeline.override is None:
            return verdict
        return self._fresh(call[6]).run(self._pipeline.conclude, request, verdict, catching)

    def entry(
        self,
        id_: str,
        at: float,
        mode: str,
        call: Call,
        baseline: Any,
        verdict: Verdict,
        seconds: float,
    ) -> Entry:
        """The record. Of the call's input, only ids and the chosen segments are in it."""
        facts, _, subject, workspace, refs, question, _ = call
        value, proposed, reason = verdict.value, verdict.proposed, verdict.reason._value_
        model, cost = (None, None) if verdict.usage is None else _billing(verdict.usage)
        cell = _new(
            Cell,
            (
                self._scenario,
                workspace,
                self._version,
                mode,
                reason,
                self.policy.provider,
                model,
                question.band(baseline),
                question.band(value),
                None if proposed is None else question.agree(baseline, proposed),
                not question.agree(baseline, value),
                self._segments_of(by_name(facts)) if self._segments else None,
            ),
        )
        retries = retry_key(self._scenario, self._version, refs) if refs else self._plain_retry_key
        row = _new(
            RecordRow,
            (
                round(at * 1e6),
                cell_id(cell),
                round(seconds * 1e6) / 1000,
                verdict.confidence,
                cost,
                None if subject is None else retries,
                id_,
                self._scenario,
                workspace,
                subject,
                compact(refs) if refs else None,
                self._version,
                mode,
                reason,
                question.encode(baseline),
                None if proposed is None else question.encode(proposed),
                question.encode(value),
                verdict.detail,
                verdict.override_reason,
            ),
        )
        if self._observer is not None:
            self._observer((row, cell))
        return row, cell

    def skipped_cell(self, workspace: str, mode: Mode, reason: Reason) -> Cell:
        provider = self.policy.provider
        return Cell(self._scenario, workspace, self._version, mode.value, reason.value, provider)

    def _fresh(self, chosen: Context | None) -> Context:
        """Holds, of the host's variables, only those that the layer was told to pass on."""
        context = Context() if chosen is None else chosen.copy()
        context.run(self._set_inside, True)
        return context

    def _segments_of(self, facts: Mapping[str, Any]) -> str | None:
        chosen = {}
        for name, seen in self._segments.items():
            if (value := facts.get(name)) is not None:
                code = _segment_code(value)
                # A fact with endless values would make the rollup as large as the records.
                if len(seen) < _MAX_SEGMENT_VALUES:
                    seen.add(code)
                chosen[name] = code if code in seen else OTHER_SEGMENT
        return compact(chosen) if chosen else None


def is_async(provider: object) -> bool:
    return any(map(inspect.iscoroutinefunction, (provider, type(provider).__call__)))


async def _in_time(answer: Awaitable[object], deadline: float) -> object:
    limit = asyncio.timeout(deadline - monotonic())
    try:
        async with limit:
            return await answer
    except BaseException as error:
        return TIMED_OUT if limit.expired() else raised(error)


def _billing(usage: Usage) -> tuple[str | None, int | None]:
    model, cost = usage.model, usage.cost_micros
    return (
        model if isinstance(model, str) and is_short_code(model) else None,
        cost if type(cost) is int and 0 <= cost <= _MAX_COST_MICROS else None,
    )


def _segment_code(value: object) -> str:
    """A boolean, a number or a short code. Prose is never stored, even from a listed fact."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, bool):
        return "true" if value else "false"
    text = str(value) if isinstance(value, str) or finite_number(value) is not None else ""
    return text if is_short_code(text) else OTHER_SEGMENT
