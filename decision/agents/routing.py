"""`AGENT_ROUTING`: which agent takes this step of a plan?"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import StrEnum
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import UUID

from decision import Choice, Mode, Request
from decision.agents.names import Names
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

AgentId = int | str | UUID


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
            baseline_ineligible="ea452d26676e",
            goal_names_agent="1825596c377d",
            blank_step="e534ed222527",
            step_too_long="13720faac78d",
            description_too_long="8f3a0239834d",
            request_too_long="de77c5be43c5",
            too_many_candidates="3580e6ac2005",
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


_Card = tuple[AgentId, str, str | None, Sequence[str], str | None]
"""All of an agent that a provider is told: its id, name, description, tags and type."""


class _Roster:
    """What follows from a workspace's agents, which seldom change."""

    def __init__(
        self, parent: _Card | None, candidates: tuple[_Card, ...], names: tuple[str, ...]
    ) -> None:
        self.options = {LOCAL: _describe(parent) if parent else _ANY_PARENT}
        self.options.update((code_of(card[0]), _describe(card)) for card in candidates)
        sizes = [len(description) for description in self.options.values()]
        self.longest, self.total = max(sizes), sum(sizes)
        self.names = Names(names)

    @cached_property
    def question(self) -> Choice[str]:
        return Choice(_PROMPT, self.options, version=_VERSION)


_roster = lru_cache(maxsize=256)(_Roster)


def _inputs(baseline: str, step: Step, agents: Iterable[Agent]) -> Inputs:
    known = _of_workspace(agents, step) + ([step.parent] if step.parent else [])
    candidates = tuple(map(_card, _eligible(known, step)))
    # A goal that names any of them has made its choice, even one that cannot be followed.
    names = tuple(agent.name for agent in known if agent.name)
    roster = _roster(_card(step.parent) if step.parent else None, candidates, names)
    if baseline not in roster.options:
        inputs = guarded("baseline_ineligible", LOCAL)
    elif step.goal and roster.names.any_in(step.goal):
        inputs = guarded("goal_names_agent")
    elif not step.text.strip():
        inputs = guarded("blank_step")
    elif len(step.text) > MAX_STEP_CHARS:
        inputs = guarded("step_too_long")
    elif roster.longest > MAX_DESCRIPTION_CHARS:
        inputs = guarded("description_too_long")
    elif len(step.text) + roster.total > MAX_TOTAL_CHARS:
        inputs = guarded("request_too_long")
    elif len(candidates) > MAX_CANDIDATES:
        inputs = guarded("too_many_candidates")
    else:
        return {"evidence": step.text, "question": roster.question}
    return inputs | {"question": Choice(_PROMPT, {LOCAL: "", baseline: ""}, version=_VERSION)}


def _of_workspace(agents: Iterable[Agent], step: Step) -> list[Agent]:
    workspace = str(step.workspace)
    return [agent for agent in agents if str(agent.workspace) == workspace]


def _eligible(agents: Iterable[Agent], step: Step) -> list[Agent]:
    eligible = [agent for agent in _of_workspace(agents, step) if agent.enabled]
    return [agent for agent in eligible if agent.id != step.parent.id] if step.parent else eligible


def _card(agent: Agent) -> _Card:
    tags = (agent.tags,) if isinstance(agent.tags, str) else tuple(agent.tags or ())
    return agent.id, agent.name, agent.description, tags, agent.type


def _describe(card: _Card) -> str:
    _, name, description, tags, kind = card
    text = f"{name}: {description}" if description else name
    text += f"; tags: {', '.join(tags)}" if tags else ""
    return f"{text}; type: {kind}" if kind else text
