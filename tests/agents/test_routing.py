import asyncio
from dataclasses import replace

import pytest

from decision import Outcome, Reason
from decision.agents.routing import SCENARIO, Agent, AgentRouting, Origin, Step
from tests.support.scenarios import layer_answering, stored

QA = Agent(1, "QA", "tests things", tags=["tests", "bugs"], type="react")
WRITER = Agent(2, "Writer")
AGENTS = [QA, WRITER, Agent(3, "Retired", enabled=False), Agent(4, "Stranger", workspace="other")]
STEP = Step("Check the release", plan_id=9, id=1, goal="Ship to Qatar")


def many(count, description=None):
    return [Agent(number, "x", description) for number in range(1, count + 1)]


def test_a_provider_chooses_among_the_workspaces_enabled_agents_by_the_step_alone(make_layer):
    layer, asked = layer_answering(make_layer, "AGENT:1")
    assert AgentRouting(layer).decide(None, STEP, AGENTS).commit(AGENTS) == 1
    [request] = asked
    assert list(request.question.options) == ["LOCAL", "AGENT:1", "AGENT:2"]
    assert request.question.options["AGENT:1"] == "QA: tests things; tags: tests, bugs; type: react"
    assert (request.evidence, dict(request.facts)) == ("Check the release", {})
    [record] = stored(layer, SCENARIO)
    assert (record.subject, record.refs) == ("9/1", {"plan": "9", "step": "1"})
    assert (record.outcome, record.outcome_value) == (Outcome.APPLIED, "AGENT:1")


def test_the_parent_describes_local_and_is_no_candidate(make_layer):
    layer, asked = layer_answering(make_layer, "LOCAL")
    step = replace(STEP, parent=WRITER)
    assert asyncio.run(AgentRouting(layer).adecide(1, step, AGENTS)).commit(AGENTS) is None
    assert asked[0].question.options["LOCAL"] == "Writer"
    assert "AGENT:2" not in asked[0].question.options


@pytest.mark.parametrize("answer", ["AGENT:3", "AGENT:4", "AGENT:99"])
def test_an_agent_that_was_not_offered_is_never_chosen(make_layer, answer):
    layer, _ = layer_answering(make_layer, answer)
    assignment = AgentRouting(layer).decide(2, STEP, AGENTS)
    assert (assignment.commit(AGENTS), assignment.decision.reason) == (2, Reason.INVALID_RESULT)


@pytest.mark.parametrize("baseline", [3, 4, 99])
def test_a_baseline_that_is_not_eligible_forces_local_before_any_other_guard(make_layer, baseline):
    layer, _ = layer_answering(make_layer, "AGENT:1")
    decision = AgentRouting(layer).decide(baseline, replace(STEP, goal="Ask QA"), AGENTS).decision
    assert (decision.value, decision.detail) == ("LOCAL", "baseline_ineligible")


PARENT = Agent(0, "p")  # With it, LOCAL's description is one character.


@pytest.mark.parametrize(
    ("change", "agents", "guard"),
    [
        ({"goal": "请QA检查"}, AGENTS, "goal_names_agent"),
        ({"goal": "Have retired do it"}, AGENTS, "goal_names_agent"),
        ({"goal": "Planner, do it", "parent": Agent(0, "Planner")}, AGENTS, "goal_names_agent"),
        ({"goal": "Ask Stranger"}, AGENTS, None),
        ({"text": " "}, AGENTS, "blank_step"),
        ({"text": "s" * 2048}, AGENTS, None),
        ({"text": "s" * 2049}, AGENTS, "step_too_long"),
        ({"text": "s" * 10**6}, AGENTS, "step_too_long"),
        ({}, many(2, "d" * 1021), None),
        ({}, many(2, "d" * 1022), "description_too_long"),
        ({"text": "s" * 1023, "parent": PARENT}, many(7, "d" * 1021), None),
        ({"text": "s" * 1024, "parent": PARENT}, many(7, "d" * 1021), "request_too_long"),
        ({}, many(63), None),
        ({}, many(64), "too_many_candidates"),
        ({}, many(300), "too_many_candidates"),
    ],
)
def test_the_guards_keep_the_baseline_from_just_past_each_limit(make_layer, change, agents, guard):
    layer, asked = layer_answering(make_layer, "AGENT:1")
    assignment = AgentRouting(layer).decide(2, replace(STEP, **change), agents)
    assert (assignment.decision.detail, bool(asked)) == (guard, not guard)
    assert assignment.commit(agents) == (2 if guard else 1)


@pytest.mark.parametrize("origin", [Origin.TEAM_LEAD, Origin.CHANNEL_BINDING, Origin.DELEGATION])
def test_only_the_planners_guess_is_routed(make_layer, origin):
    layer, asked = layer_answering(make_layer, "AGENT:1")
    routing, step = AgentRouting(layer), replace(STEP, origin=origin)
    assert routing.decide(2, step, AGENTS).commit(AGENTS) == 2
    assert asyncio.run(routing.adecide(2, step, AGENTS)).commit(AGENTS) == 2
    assert (asked, stored(layer, SCENARIO)) == ([], [])


@pytest.mark.parametrize(
    ("at_commit", "assigned", "value"),
    [
        ([WRITER], 2, "AGENT:2"),
        ([replace(QA, workspace="other"), WRITER], 2, "AGENT:2"),
        ([replace(QA, enabled=False), replace(WRITER, enabled=False)], None, "LOCAL"),
    ],
)
def test_commit_falls_back_to_the_baseline_and_then_to_local(
    make_layer, at_commit, assigned, value
):
    layer, _ = layer_answering(make_layer, "AGENT:1")
    assert AgentRouting(layer).decide(2, STEP, AGENTS).commit(at_commit) == assigned
    [record] = stored(layer, SCENARIO)
    assert (record.outcome, record.outcome_value) == (Outcome.NOT_APPLIED, value)


@pytest.mark.parametrize("mode", ["OFF", "SHADOW"])
def test_outside_active_the_baseline_stands_whatever_it_is(make_layer, mode):
    layer, _ = layer_answering(make_layer, "AGENT:1", mode)
    assert AgentRouting(layer).decide(3, STEP, AGENTS).commit(AGENTS) == 3


def test_a_workspace_may_be_a_number_and_an_agent_may_be_a_label(make_layer):
    layer, _ = layer_answering(make_layer, "AGENT:1", "SHADOW")
    routing = AgentRouting(layer)
    routing.decide(None, replace(STEP, workspace=5), [replace(QA, workspace="5")])
    routing.scenario.label("AGENT:1", subject="9/1", workspace="5")
    assert layer.flush(timeout=30)
    assert layer.report(SCENARIO, workspace="5").wins == 1
