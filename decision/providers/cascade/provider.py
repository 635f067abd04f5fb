"""One call's way through a cascade's steps."""

import asyncio
import math
from collections.abc import Awaitable, Sequence
from dataclasses import replace
from functools import cache
from time import monotonic
from typing import Any, NamedTuple

from decision.core.costs import Costs
from decision.core.fingerprint import digest, fingerprint
from decision.core.pipeline import Evaluation, Failure, judge, raised
from decision.core.request import Decline, Proposal, Request, Usage, is_async
from decision.core.vocabulary import DECLINES, FAULTS, Reason
from decision.providers.cascade.steps import Breakers, Step

_MARGIN_S = 0.01
_FAILURES = FAULTS | {Reason.BUDGET_DENIED}
_COUNTS = ("input_tokens", "cached_input_tokens", "output_tokens", "cost_micros", "attempts")
_TIMED_OUT = Failure(Reason.TIMEOUT)


class Cascade:
    """Asks on the calling thread up to the first async step, and returns the rest to be awaited.

    So an early answer costs no visit to the event loop, and a slow `def` never blocks it.
    """

    def __init__(self, steps: Sequence[Step], breakers: Breakers) -> None:
        self._steps, self.step_breakers = steps, breakers
        self.inline = all(step.has("inline") for step in steps)
        self.remote = any(step.has("remote") for step in steps)
        self.paid = any(step.has("paid") for step in steps)
        self.may_await = any(is_async(step.provider) or step.is_cut_short for step in steps)
        if any(step.has("paid") and getattr(step.provider, "price", 0) is None for step in steps):
            self.price = None
        facts = (name for step in steps for name in getattr(step.provider, "required_facts", ()))
        self.required_facts = tuple(dict.fromkeys(facts))
        self.budgets = [one for step in steps for one in getattr(step.provider, "budgets", ())]
        self.rule_rows = sum(getattr(step.provider, "rule_rows", 0) for step in steps)
        if takers := [
            take for step in steps if (take := getattr(step.provider, "take_notes", None))
        ]:
            self.take_notes = lambda scenario: [note for take in takers for note in take(scenario)]
        if cold := [warm for step in steps if (warm := getattr(step.provider, "warm_up", None))]:
            self.warm_up = lambda: [warm_up() for warm_up in cold]
        self.version = f"cascade:{digest(*map(_logic, steps))}"

    def with_costs(self, costs: Costs) -> "Cascade":
        steps = [
            step._replace(provider=weigh(costs))
            if (weigh := getattr(step.provider, "with_costs", None))
            else step
            for step in self._steps
        ]
        return Cascade(steps, self.step_breakers)

    def __call__(self, request: Request) -> Any:
        run = _Run(request, self.step_breakers)
        for at, step in enumerate(self._steps):
            if asked := run.begin(step):
                if step.is_cut_short:
                    answer = _ask_on_the_loop(step, asked, run.breakers.of(step).hung)
                else:
                    answer = _ask(step, asked)
                if hasattr(type(answer), "__await__"):
                    return _finish(run, step, asked, answer, self._steps[at + 1 :])
                run.end(step, asked, answer)
            if run.answered:
                break
        return run.result()


def _logic(step: Step) -> list[object]:
    stated = getattr(step.provider, "version", None)
    logic = str(stated) if stated else fingerprint(step.provider)
    return [step.name, logic, step.settings.confidence_threshold]


def _ask(step: Step, request: Request) -> Any:
    try:
        return step.provider(request)
    except Exception as error:
        return raised(error)


async def _finish(
    run: "_Run", step: Step, asked: Request, answer: Awaitable[Any], rest: Sequence[Step]
) -> Any:
    run.end(step, asked, await _in_time(answer, asked.deadline))
    for later in rest:
        if not run.answered and (request := run.begin(later)):
            work = _ask_on_the_loop(later, request, run.breakers.of(later).hung)
            limit = math.inf if later.has("inline") else request.deadline
            run.end(later, request, await _in_time(work, limit))
    return run.result()


async def _ask_on_the_loop(step: Step, request: Request, hung: set[object]) -> Any:
    if step.has("inline") or (is_async(step.provider) and not step.has("may_await")):
        answer = _ask(step, request)
    else:
        working = asyncio.ensure_future(asyncio.to_thread(_ask, step, request))
        try:
            answer = await asyncio.shield(working)
        except asyncio.CancelledError:
            hung.add(working)
            working.add_done_callback(hung.discard)
            raise
    return await answer if hasattr(type(answer), "__await__") else answer


async def _in_time(answer: Awaitable[Any], deadline: float) -> Any:
    limit = asyncio.timeout(deadline - monotonic() if math.isfinite(deadline) else None)
    try:
        async with limit:
            return await answer
    except Exception as error:
        return _TIMED_OUT if limit.expired() else raised(error)


@cache
def _nothing_used(step: str) -> Usage:
    zeros: dict[str, Any] = dict.fromkeys(_COUNTS, 0)
    return Usage(**zeros, step=step)


class _Asked(NamedTuple):
    """`sent` is false for a step that was passed over."""

    step: Step
    judged: Evaluation
    place: str | None
    sent: bool

    @property
    def usage(self) -> Usage | None:
        """A local step that tells nothing used nothing. Of a remote one, it is unknown."""
        usage, step = self.judged.usage, self.step
        if usage is None and self.sent and (step.has("remote") or step.has("paid")):
            usage = Usage()
        if usage is None or usage.cost_micros is not None:
            return usage
        is_free = getattr(step.provider, "paid", not step.has("remote")) is False
        return replace(usage, cost_micros=0) if is_free else usage


class _Run:
    """One call's way through the steps."""

    def __init__(self, request: Request, breakers: Breakers) -> None:
        self._request, self.breakers = request, breakers
        # A little early, so that the record can still tell which step ran out of time.
        left_s = max(request.deadline - monotonic(), 0)
        self._deadline = request.deadline - min(_MARGIN_S, left_s / 20)
        self._asked: list[_Asked] = []
        self.answered = False

    def begin(self, step: Step) -> Request | None:
        """What to ask the step, or `None` if it cannot be asked now."""
        request, own = self._request, step.settings
        if own.confidence_threshold > request.threshold:
            request = request._replace(threshold=own.confidence_threshold)
        if step.has("inline"):
            return request
        now, breaker = monotonic(), self.breakers.of(step)
        deadline = min(self._deadline, now + (own.timeout_ms or math.inf) / 1000)
        if refusal := _TIMED_OUT if deadline <= now else breaker.refusal():
            self._asked.append(_Asked(step, judge(request, refusal, 1), None, False))
            return None
        breaker.begin(self, deadline)
        return request._replace(deadline=deadline)

    def end(self, step: Step, request: Request, answer: object) -> None:
        judged = judge(request, answer, request.threshold)
        if not step.has("inline"):
            if monotonic() >= request.deadline:
                judged = Evaluation(request.baseline, Reason.TIMEOUT, usage=judged.usage)
            self.breakers.of(step).end(self, judged.reason, judged.usage)
        place = answer.place if type(answer) is Failure else None
        self._asked.append(_Asked(step, judged, place, True))
        self.answered = judged.reason is Reason.PROPOSED

    def result(self) -> Proposal | Decline | Failure:
        """The confident answer; else the last failure, which guardrails must see; else the last."""
        failed = [one for one in self._asked if one.judged.reason in _FAILURES]
        last = failed.pop() if failed and not self.answered else self._asked[-1]
        judged, usage = last.judged, self._usage(last, failed)
        if (confidence := judged.confidence) is not None:
            if self.answered or confidence < self._request.threshold:
                shares = judged.answer.probabilities if judged.answer else None
                return Proposal(
                    judged.proposed,
                    confidence,
                    probabilities=shares,
                    usage=usage,
                    why=judged.detail,
                )
            return Decline(Reason.ABSTAIN, "UNSURE", usage=usage)
        if judged.reason in DECLINES:
            return Decline(judged.reason, judged.detail, usage=usage)
        return Failure(judged.reason, judged.detail, usage=usage, place=last.place)

    def _usage(self, last: _Asked, failed: list[_Asked]) -> Usage:
        usages = [usage for one in self._asked if (usage := one.usage)]
        if not usages and not failed:
            return _nothing_used(last.step.name)
        totals: dict[str, Any] = {}
        for name in _COUNTS:
            counts = [getattr(usage, name) for usage in usages]
            totals[name] = sum(counts) if all(type(count) is int for count in counts) else None
        failures = [
            f"{one.step.name}: {one.place or one.judged.detail or one.judged.reason}"
            for one in failed
        ]
        return Usage(
            **totals,
            model=last.judged.usage.model if last.judged.usage else None,
            step=last.step.name,
            failed_steps=(*(inner for usage in usages for inner in usage.failed_steps), *failures),
        )
