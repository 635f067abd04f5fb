"""A call as it waits in a queue, and the `Call` that one candidate makes of it."""

from collections.abc import Callable
from contextvars import Context
from copy import copy
from typing import Any

from decision.core.call import Call, record_id
from decision.core.kinds import LeftOut
from decision.core.questions import Question
from decision.core.results import Result
from decision.core.shapes import FactsShape
from decision.core.snapshot import Facts, by_name

Input = tuple[Facts, str, str | None, str, Any, Question[Any], Context | None, object, float, int]
"""A `Call` from its facts on. Plain tuples are the cheapest for a caller."""

Job = tuple[int, float, Any, Input, int | None]
"""A call's number, time, baseline and input, and the place of the candidate that served it."""

CALL_BYTES = 560
"""What a call takes in the queue, beside its facts and evidence."""

_UNCOPIED = LeftOut("the input could not be copied for each candidate")
_new = tuple.__new__


def call_of(id_: str, at: float, baseline: object, given: Input) -> Call:
    facts, text, subject, tenant, refs, asked, context, unit, chance, size = given
    facts = by_name(facts)
    return _new(
        Call,
        (id_, at, baseline, facts, text, subject, tenant, refs, asked, context, unit, chance, size),
    )


def own_call(id_of: Callable[[int], str], job: Job) -> Call:
    """For a scenario's only candidate."""
    return call_of(id_of(job[0]), job[1], job[2], job[3])


def shared_call(id_of: Callable[[int], str], shape: FactsShape, place: int, job: Job) -> Call:
    """For one of several. It gets copies of all that it could edit."""
    number, at, baseline, given, server = job
    id_ = id_of(number) if place == (server or 0) else record_id(id_of(number), place)
    try:
        facts = by_name(shape.copy(given[0], "")[0])
    except Exception:
        facts = dict.fromkeys(by_name(given[0]), _UNCOPIED)
    baseline = copy(baseline) if type(baseline) is Result else baseline
    return _new(Call, (id_, at, baseline, facts, *given[1:]))


def with_chance(job: Job, chance: float) -> Job:
    number, at, baseline, given, server = job
    return (number, at, baseline, (*given[:8], chance, given[9]), server)


def unawaited(baseline: Any) -> Any:
    """A served call's baseline, for candidates that run once its caller has gone on."""
    if type(baseline) is Result:
        baseline = copy(baseline)
        baseline.own, baseline.awaited = None, False
    return baseline
