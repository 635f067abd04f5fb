"""Sets a candidate to work in this process, be that a host or one that works for a host."""

from collections.abc import Callable

from decision.core.breaker import Breaker, needs_breaker
from decision.core.clock import Clock
from decision.core.notes import NoteKind
from decision.runtime.evaluation.evaluator import Evaluator
from decision.runtime.evaluation.records import RecordMaker
from decision.runtime.evaluation.rewrites import RewriteRecordMaker
from decision.runtime.setup.plan import Candidate, Plan
from decision.runtime.threads.event_loop import EventLoop


def parts_of(
    plan: Plan,
    candidate: Candidate,
    loop: EventLoop,
    breakers: dict[str, Breaker],
    clock: Clock,
    tell: Callable[[str, NoteKind, str], None],
) -> tuple[Evaluator, RecordMaker]:
    """`breakers` are the process's. `tell` is given each note's workspace, kind and key."""
    declared, breaker = candidate.declaration, None
    if needs_breaker(candidate.provider):
        name = declared.policy.provider
        if declared.candidate_name in plan.definition.challengers:
            name = declared.version
        breaker = breakers.setdefault(name, Breaker(clock))
    evaluator = Evaluator(candidate, plan.definition.inside, loop, breaker, tell)
    if plan.definition.rewrite is not None:
        return evaluator, RewriteRecordMaker(declared, plan.forced, tell)
    rule_rows = getattr(candidate.provider, "rule_rows", 0)
    return evaluator, RecordMaker(declared, plan.forced.observer, rule_rows)
