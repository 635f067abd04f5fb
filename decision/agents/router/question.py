"""What a provider is asked about a task, and when it is not asked."""

from collections.abc import Collection

from decision import Choice, Proposal, Request
from decision.agents.json_text import compact, utf8_size
from decision.agents.ready import GUARD_FACT, Inputs, guarded, guards
from decision.agents.router.settings import RouterSettings, Tier
from decision.agents.router.task import Task

SCENARIO = "MODEL_ROUTING"
MAX_VIEW_BYTES = 8000
MAX_FACTS = 16
ECONOMY_CONFIDENCE = 0.8

QUESTION = Choice(
    "Which model does this task need?",
    {
        Tier.ECONOMY.value: "a small model: only if the task is simple, local to one place, "
        "and comes with enough information",
        Tier.STRONG.value: "a strong model: the task is hard, wide or unclear, or there is doubt",
    },
    version="model-routing-v1",
)

GUARDS = guards(
    pinned_model="55147135b74e",
    no_eligible_route="fcd35155b264",
    task_keeps_route="b1abe066f980",
    one_tier_left="d4cd233eef66",
    unsupported_language="86c1bcbd835f",
    known_hard="1af1b2b438f3",
    state_too_large="34dd67d0d69d",
)

ECONOMY_NEEDS = ("simple", "local", "enough_information")


def model_rule(request: Request) -> str:
    """Economy if the host's facts say that it will do, and no repair has failed."""
    facts = request.facts
    will_do = all(facts.get(name) is True for name in ECONOMY_NEEDS)
    return Tier.ECONOMY if will_do and not facts["failed_attempts"] else Tier.STRONG


model_rule.version = "rule-model-v1"  # type: ignore[attr-defined]


def doubt_means_strong(request: Request, value: str, proposal: Proposal | None) -> str | None:
    sure = proposal is not None and proposal.confidence >= ECONOMY_CONFIDENCE
    return Tier.STRONG if value == Tier.ECONOMY and not sure else None


def inputs(task: Task, settings: RouterSettings, tiers: Collection[Tier], pinned: bool) -> Inputs:
    """`tiers` are those with a route that can take the call."""
    if pinned:
        return guarded("pinned_model")
    if not tiers:
        return guarded("no_eligible_route")
    if task.route and not task.undecided and (kept := settings.routes[task.route].tier) in tiers:
        return guarded("task_keeps_route", kept.value)
    if len(tiers) == 1:
        return guarded("one_tier_left", next(iter(tiers)).value)
    if not settings.supports(task.language):
        return guarded("unsupported_language", Tier.STRONG.value)
    if any(task.facts.get(name) is False for name in ECONOMY_NEEDS):
        return guarded("known_hard", Tier.STRONG.value)
    facts = {name: fact for name, fact in task.facts.items() if name != GUARD_FACT} | {
        "language": task.language,
        "phase": task.phase,
        "failed_attempts": len(task.failed_attempts),
        "verifications": tuple(task.recent_verifications),
    }
    if len(task.facts) > MAX_FACTS or _too_large(task.goal, facts):
        return guarded("state_too_large", Tier.STRONG.value)
    return {"facts": facts, "evidence": task.goal}


def _too_large(goal: str, facts: object) -> bool:
    return utf8_size(goal) + utf8_size(compact(facts)) > MAX_VIEW_BYTES
