"""`AGENT_ROUTING`: which agent takes this step of a plan?"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import StrEnum
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from decision import Choice, Mode, Request
from decision.agents.names import names_any
from decision.agents.ready import AnySession, Inputs, guarded, guards, inputs_for

if TYPE_CHECKING:
    from decision import Decision, DecisionLayer

SCENARIO = "AGENT_ROUTING"
LOCAL = "LOCAL"
MAX_STEP_CHARS = 2048
MAX_DESCRIPTION_CHARS = 1024
MAX_TOTAL_CHARS = 8192
MAX_CANDIDATES = 63

_PROMPT = "Which agent should carry out this step of a plan?"
_VERSION = "agent-routing-v1"
_ANY_PARENT = "the agent that made the plan: general work that no other agent is meant for"
QUESTION = Choice(_PROMPT, {LOCAL: _ANY_PARENT}, version=_VERSION, open=True)

AgentId = int | str


@dataclass(frozen=True, slots=True)
class Agent:
    """An agent as the host knows it. A provider sees its name, description, tags and type."""

    id: AgentId
    name: str
    description: str | None = None
    _: KW_ONLY
    tags: Sequence[str] = ()
    type: str | None = None
    workspace: object = "default"
    enabled: bool = True


class Origin(StrEnum):
    """Where a step's baseline came from. Only the planner's own guess is routed."""

    PLANNER = "PLANNER"
    TEAM_LEAD = "TEAM_LEAD"
    CHANNEL_BINDING = "CHANNEL_BINDING"
    DELEGATION = "DELEGATION"


@dataclass(frozen=True, slots=True, repr=False)
class Step:
    """One step of a plan. Of its texts, only `text` reaches a provider."""

    text: str
    _: KW_ONLY
    plan_id: object
    id: object
    goal: str = ""
    parent: Agent | None = None
    workspace: object = "default"
    origin: Origin = Origin.PLANNER


class Assignment(NamedTuple):
    """A routed step that is yet to be committed. `decision` is `None` if it was not routed."""

    decision: "Decision[str] | None"
    baseline: AgentId | None
    step: Step

    def commit(self, agents: Iterable[Agent], session: AnySession = None) -> AgentId | None:
        """The id of the agent to write to the step, `None` for `LOCAL`. Stores the outcome.

        Read `agents` under a lock, in the plan's transaction. Outside ACTIVE it gives the baseline.
        """
        decision = self.decision
        if decision is None:
            return self.baseline
        if decision.mode is not Mode.ACTIVE:
            decision.applied(session)
            return self.baseline
        open_to = {LOCAL: None} | {code_of(a.id): a.id for a in _eligible(agents, self.step)}
        code = next(c for c in (decision.value, code_of(self.baseline), LOCAL) if c in open_to)
        record = decision.applied if code == decision.value else decision.not_applied
        record(session, value=code)
        return open_to[code]


def code_of(agent_id: AgentId | None) -> str:
    """An agent as it is stored and labelled: `AGENT:<id>`, or `LOCAL` for `None`."""
    return LOCAL if agent_id is None else f"AGENT:{agent_id}"


class AgentRouting:
    """Declares the scenario on a layer. A record's subject is `<plan id>/<step id>`."""

    def __init__(self, layer: "DecisionLayer", *, rule: Callable[[Request], Any] | None = None):
        checks = guards(
            "baseline_ineligible",
            "goal_names_agent",
            "blank_step",
            "step_too_long",
            "description_too_long",
            "request_too_long",
            "too_many_candidates",
        )
        self.scenario = layer.scenario(SCENARIO, QUESTION, rule=rule, guard=checks)

    def decide(self, baseline: AgentId | None, step: Step, agents: Iterable[Agent]) -> Assignment:
        """`baseline` is the id of the agent that the host chose, or `None` for the parent."""
        if step.origin != Origin.PLANNER:
            return Assignment(None, baseline, step)
        decision = self.scenario.decide(code_of(baseline), **self._call(baseline, step, agents))
        return Assignment(decision, baseline, step)

    async def adecide(
        self, baseline: AgentId | None, step: Step, agents: Iterable[Agent]
    ) -> Assignment:
        if step.origin != Origin.PLANNER:
            return Assignment(None, baseline, step)
        call = self._call(baseline, step, agents)
        return Assignment(await self.scenario.adecide(code_of(baseline), **call), baseline, step)

    def _call(self, baseline: AgentId | None, step: Step, agents: Iterable[Agent]) -> Inputs:
        inputs = inputs_for(self.scenario, _inputs, code_of(baseline), step, agents)
        return inputs | {
            "subject": f"{step.plan_id}/{step.id}",
            "workspace": step.workspace,
            # A plan is rolled out whole.
            "unit": step.plan_id,
            "refs": {"plan": step.plan_id, "step": step.id},
        }


def _inputs(baseline: str, step: Step, agents: Iterable[Agent]) -> Inputs:
    candidates = _eligible(agents, step)
    options = {LOCAL: _describe(step.parent) if step.parent else _ANY_PARENT}
    options.update((code_of(agent.id), _describe(agent)) for agent in candidates)
    sizes = [len(description) for description in options.values()]
    if baseline not in options:
        inputs = guarded("baseline_ineligible", LOCAL)
    elif step.goal and names_any(step.goal, (agent.name for agent in candidates)):
        inputs = guarded("goal_names_agent")
    elif not step.text.strip():
        inputs = guarded("blank_step")
    elif len(step.text) > MAX_STEP_CHARS:
        inputs = guarded("step_too_long")
    elif max(sizes) > MAX_DESCRIPTION_CHARS:
        inputs = guarded("description_too_long")
    elif len(step.text) + sum(sizes) > MAX_TOTAL_CHARS:
        inputs = guarded("request_too_long")
    elif len(candidates) > MAX_CANDIDATES:
        inputs = guarded("too_many_candidates")
    else:
        return {"evidence": step.text, "question": _question(tuple(options.items()))}
    return inputs | {"question": _question(((LOCAL, ""), (baseline, "")))}


def _eligible(agents: Iterable[Agent], step: Step) -> list[Agent]:
    workspace, parent = str(step.workspace), step.parent and str(step.parent.id)
    return [
        a for a in agents if a.enabled and str(a.workspace) == workspace and str(a.id) != parent
    ]


def _describe(agent: Agent) -> str:
    text = f"{agent.name}: {agent.description}" if agent.description else agent.name
    if agent.tags:
        text += f"; tags: {agent.tags if isinstance(agent.tags, str) else ', '.join(agent.tags)}"
    return f"{text}; type: {agent.type}" if agent.type else text


@lru_cache(maxsize=256)
def _question(options: tuple[tuple[str, str], ...]) -> Choice[str]:
    return Choice(_PROMPT, dict(options), version=_VERSION)
