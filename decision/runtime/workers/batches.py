"""Calls on their way to a worker: one line of typed JSON each."""

from collections.abc import Sequence
from contextvars import Context, ContextVar
from typing import Any

from decision.core.call import TRACE, Call, SentCall
from decision.core.fingerprint import digest
from decision.core.typed_json import dumps, loads
from decision.core.typed_json.calls import dump_call, load_call
from decision.runtime.setup.plan import Candidate, Plan
from decision.runtime.setup.resolved import Setup

MOST_CALLS = 512
MOST_BYTES = 800_000
"""As the queue counts them, which is more than JSON takes."""


def code_of(plan: Plan, candidate: Candidate) -> str:
    """The hash of all that a worker runs: the candidate, and the `answer=` that reads it."""
    rewrite, version = plan.definition.rewrite, candidate.declaration.version
    if rewrite is None or rewrite.reading.answer is None:
        return version
    return digest(version, plan.definition.legacy.hash_of(rewrite.reading.answer))


def find(setup: Setup, scenario: str, code: str) -> tuple[Plan, Candidate] | None:
    if (plan := setup.plans.get(scenario)) is None:
        return None
    own = (one for one in plan.candidates if one.provider and code_of(plan, one) == code)
    return next(((plan, one) for one in own), None)


def write_call(plan: Plan, call: Call, input_key: int | None) -> str:
    """Raises `TypedJsonError`."""
    context = dumps({one.name: v for one, v in call.context.items()}) if call.context else ""
    return f"{dump_call(call, plan.asked)}\t{context}\t{input_key or 0}"


def read_call(plan: Plan, variables: Sequence[ContextVar[Any]], line: str) -> Call:
    """Raises `TypedJsonError`."""
    text, passed_on, input_key = line.split("\t")
    call = load_call(text, plan.asked)
    if passed_on:
        context, values = Context(), loads(passed_on, strict=True)
        for variable in (*variables, TRACE):
            if variable.name in values:
                context.run(variable.set, values[variable.name])
        call = call._replace(context=context)
    sent = SentCall._make(call)
    sent.input_key = int(input_key)
    return sent
