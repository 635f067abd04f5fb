import asyncio
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from decision import Outcome, Reason
from decision.agents.goal import SCENARIO, Evaluation, Goal, GoalContinuation, record_followup
from tests.support.scenarios import layer_answering, stored

NOW = datetime(2030, 1, 1, tzinfo=UTC)
GOAL = Goal("active", True, True, 1, 10, 1, 1, 100, "[]", 60, None, 3)
STALE = Evaluation("continue", False, "judge", 1, 0.5, 2)


def answering(make_layer, answer, mode="ACTIVE"):
    layer, asked = layer_answering(make_layer, answer, mode)
    return layer, GoalContinuation(layer), asked


@pytest.mark.parametrize(("mode", "served"), [("SHADOW", "CONTINUE"), ("ACTIVE", "RETRY")])
def test_the_built_in_rule_retries_a_stale_evaluation(make_layer, mode, served):
    layer = make_layer(mode=mode)
    goals = GoalContinuation(layer)
    assert goals.decide("CONTINUE", GOAL, STALE, now=NOW, subject=7).value == served
    assert asyncio.run(goals.adecide("CONTINUE", GOAL, STALE, now=NOW, subject=7)).value == served
    assert [
        (r.effective, r.confidence, r.provider_version, r.question_version, r.subject)
        for r in stored(layer, SCENARIO)
    ] == [("RETRY", 1, "rule-goal-v2", "goal-continuation-v2", "7")] * 2


@pytest.mark.parametrize("baseline", ["COMPLETE", "DEFER", "RETRY", "BUDGET_LIMITED"])
def test_any_baseline_but_continue_is_guarded(make_layer, baseline):
    _, goals, asked = answering(make_layer, "CONTINUE")
    decision = goals.decide(baseline, GOAL, now=NOW)
    assert (decision.value, decision.reason, asked) == (baseline, Reason.GUARD, [])


def test_no_provider_can_complete_a_goal(make_layer):
    _, goals, _ = answering(make_layer, "COMPLETE")
    decision = goals.decide("CONTINUE", GOAL, now=NOW)
    assert (decision.value, decision.reason) == ("CONTINUE", Reason.INVALID_RESULT)


def test_a_provider_gets_no_text(make_layer):
    _, goals, asked = answering(make_layer, "DEFER")
    goal = replace(GOAL, criteria='[{"id":"a","text":"secret","passed":false}]')
    assert goals.decide("CONTINUE", goal, STALE, now=NOW).value == "DEFER"
    assert asked[0].evidence == ""
    assert not any(isinstance(fact, str) for fact in asked[0].facts.values())


@pytest.mark.parametrize(
    ("mode", "reasons"),
    [("OFF", []), ("SHADOW", [Reason.GUARD_ERROR]), ("ACTIVE", [Reason.GUARD_ERROR])],
)
def test_a_goal_that_cannot_be_read_keeps_the_baseline_in_every_mode(make_layer, mode, reasons):
    layer, goals, asked = answering(make_layer, "DEFER", mode)
    assert goals.decide("CONTINUE", None, now=NOW).value == "CONTINUE"
    assert ([r.reason for r in stored(layer, SCENARIO)] if reasons else [], asked) == (reasons, [])


@pytest.mark.parametrize(
    ("answer", "submitted", "outcome", "value"),
    [
        ("CONTINUE", True, Outcome.APPLIED, "FOLLOWUP_SUBMITTED"),
        ("CONTINUE", False, Outcome.NOT_APPLIED, "FOLLOWUP_SUPPRESSED"),
        ("DEFER", False, Outcome.APPLIED, "FOLLOWUP_SUPPRESSED"),
        ("DEFER", True, Outcome.NOT_APPLIED, "FOLLOWUP_SUBMITTED"),
        ("RETRY", False, Outcome.APPLIED, "FOLLOWUP_SUPPRESSED"),
    ],
)
def test_the_outcome_says_whether_a_followup_went_out(
    make_layer, answer, submitted, outcome, value
):
    layer, goals, _ = answering(make_layer, answer)
    record_followup(goals.decide("CONTINUE", GOAL, now=NOW), submitted=submitted)
    assert [(r.outcome, r.outcome_value) for r in stored(layer, SCENARIO)] == [(outcome, value)]
