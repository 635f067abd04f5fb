import json
import math
from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from decision import Boolean, Choice, Proposal, Reason, Request
from decision.agents.goal import QUESTION, SCENARIO, Evaluation, Goal, goal_facts, goal_rule
from decision.agents.goal_snapshot import SCHEMA, is_snapshot

NOW = datetime(2030, 1, 1, 12, tzinfo=UTC)
GOAL = Goal("active", True, True, 1, 10, 1, 1, 100, "[]", 60, NOW - timedelta(hours=1), 3)
ACTUAL = Evaluation("continue", False, "judge", 1, 0.5, 3)
SYNTHETIC = Evaluation("continue", False, None, 0, 0.0, 3)
DECLINED = Reason.BASELINE


def answer_to(facts, **changes):
    answer = goal_rule(Request(SCENARIO, QUESTION, "CONTINUE", facts)._replace(**changes))
    if isinstance(answer, Proposal):
        assert answer.confidence == 1
        return answer.value
    return answer


def ruled(evaluation=ACTUAL, now=NOW, **changes):
    return answer_to(goal_facts(replace(GOAL, **changes), evaluation, now))


@pytest.mark.parametrize(
    ("persistent", "budget", "used", "room"),
    [
        (True, 0, 0, True),
        (True, 0, 10**9, True),
        (True, 10, 9, True),
        (True, 10, 10, False),
        (True, 1, 0, True),
        (False, 0, 0, False),
        (False, 10, 8, True),
        (False, 10, 9, False),
        (False, 1, 0, False),
        (False, 2, 0, True),
        (None, 10, 9, False),
    ],
)
def test_turns_have_room(persistent, budget, used, room):
    answer = ruled(persistent=persistent, turn_budget=budget, turns_used=used)
    assert answer == ("CONTINUE" if room else DECLINED)


@pytest.mark.parametrize(
    ("persistent", "budget", "agent", "evaluator", "room"),
    [
        (True, 0, 10**9, 10**9, True),
        (True, 100, 50, 49, True),
        (True, 100, 50, 50, False),
        (False, 0, 0, 0, False),
        (False, 100, 45, 44, True),
        (False, 100, 45, 45, False),
        (False, 100, 0, 90, False),
        (False, 15, 12, 0, True),
        (False, 15, 13, 0, False),
        (False, 1, 0, 0, False),
        (False, 10**18 + 10, 9 * 10**17 + 8, 0, True),
        (False, 10**18 + 10, 9 * 10**17 + 9, 0, False),
    ],
)
def test_calls_have_room(persistent, budget, agent, evaluator, room):
    answer = ruled(
        persistent=persistent, call_budget=budget, agent_calls=agent, eval_calls=evaluator
    )
    assert answer == ("CONTINUE" if room else DECLINED)


@pytest.mark.parametrize(
    "name", ["turns_used", "turn_budget", "agent_calls", "eval_calls", "call_budget"]
)
@pytest.mark.parametrize("count", [None, -1, True, "1", 1.5, math.nan])
def test_usage_and_budgets_must_be_known_and_not_negative(name, count):
    assert ruled(**{name: count}) == DECLINED


def test_a_sum_from_the_database_is_a_count():
    assert ruled(agent_calls=Decimal(4)) == "CONTINUE"


@pytest.mark.parametrize(
    "change",
    [
        {"status": "paused"},
        {"status": None},
        {"auto_followup": False},
        {"auto_followup": None},
        {"criteria": "["},
        {"criteria": None},
    ],
)
def test_the_goal_must_be_active_with_followups_on_and_valid_criteria(change):
    assert ruled(**change) == DECLINED


@pytest.mark.parametrize(
    ("last", "seconds", "now", "remaining"),
    [
        (NOW - timedelta(seconds=60), 60, NOW, 0),
        (NOW - timedelta(seconds=60, microseconds=-1), 60, NOW, 1e-6),
        (NOW + timedelta(seconds=5), 0, NOW, 5),
        (None, 60, NOW, 0),
        (NOW.replace(tzinfo=None), 60, NOW, 60),
        (NOW.astimezone(timezone(timedelta(hours=8))), 60, NOW.replace(tzinfo=None), 60),
        (None, 60, None, None),
        (None, None, NOW, None),
        (NOW, -1, NOW, None),
        (NOW, math.inf, NOW, None),
        (NOW, 10**400, NOW, None),
        (datetime.max.replace(tzinfo=UTC), 1, NOW, None),
        ("yesterday", 1, NOW, None),
    ],
)
def test_the_cooldown_must_be_known_and_over(last, seconds, now, remaining):
    facts = goal_facts(replace(GOAL, last_followup_at=last, cooldown_seconds=seconds), None, now)
    assert facts["cooldown_known"] is (remaining is not None)
    assert facts["cooldown_remaining_seconds"] == (remaining or 0)
    assert answer_to(facts) == ("CONTINUE" if remaining == 0 else DECLINED)


def test_the_cooldown_is_elapsed_time_across_a_change_to_summer_time():
    before = datetime(2030, 3, 31, 1, 59, tzinfo=ZoneInfo("Europe/Berlin"))
    goal = replace(GOAL, last_followup_at=before, cooldown_seconds=600)
    facts = goal_facts(goal, None, before.replace(hour=3, minute=0))
    assert facts["cooldown_remaining_seconds"] == 540


@pytest.mark.parametrize(
    ("evaluation", "expected"),
    [
        (None, "CONTINUE"),
        (SYNTHETIC, "CONTINUE"),
        (replace(SYNTHETIC, revision=2), "CONTINUE"),
        (replace(SYNTHETIC, model=" ", calls=None), "CONTINUE"),
        (ACTUAL, "CONTINUE"),
        (replace(ACTUAL, score=0), "CONTINUE"),
        (replace(ACTUAL, score=1), "CONTINUE"),
        (replace(ACTUAL, revision=2), "RETRY"),
        (replace(ACTUAL, revision=None), "RETRY"),
        (replace(ACTUAL, decision="completed", completed=True), DECLINED),
        (replace(ACTUAL, decision="completed", completed=True, revision=2), DECLINED),
        (replace(ACTUAL, decision="fallback"), DECLINED),
    ],
)
def test_a_valid_evaluation_decides(evaluation, expected):
    assert ruled(evaluation) == expected
    assert goal_facts(GOAL, evaluation, NOW)["evaluation_valid"] is (evaluation is not None)


@pytest.mark.parametrize(
    "evaluation",
    [
        Evaluation(),
        replace(ACTUAL, calls=0),
        replace(ACTUAL, calls=-1),
        replace(ACTUAL, model=None),
        replace(ACTUAL, completed=True),
        replace(ACTUAL, decision="completed"),
        replace(ACTUAL, decision="stop"),
        replace(SYNTHETIC, decision="completed", completed=True),
        replace(SYNTHETIC, decision="fallback"),
        replace(SYNTHETIC, score=math.nan),
        *(replace(ACTUAL, score=s) for s in (None, math.nan, math.inf, -0.01, 1.01, True)),
    ],
)
def test_an_invalid_evaluation_is_declined(evaluation):
    facts = goal_facts(GOAL, evaluation, NOW)
    assert (facts["evaluation_present"], facts["evaluation_valid"]) == (True, False)
    assert answer_to(facts) == DECLINED


@pytest.mark.parametrize(
    "change",
    [
        {"question": Boolean("Go on?", version="goal-continuation-v2")},
        {"question": Choice("Go on?", ["CONTINUE"], version="goal-continuation-v1")},
        {"question": Choice("Go on?", ["DEFER"], version="goal-continuation-v2")},
        {"baseline": "DEFER"},
        {"baseline": "COMPLETE"},
        {"evidence": "text"},
    ],
)
def test_any_other_request_is_declined(change):
    assert answer_to(goal_facts(GOAL, ACTUAL, NOW), **change) == DECLINED


@pytest.mark.parametrize(
    "change",
    [
        {"extra": 1},
        {"goal_active": 1},
        {"turns_used": True},
        {"turns_used": 1.0},
        {"criteria_present": False},
        {"criteria_verified": 1},
        {"criteria_count": 1001},
        {"cooldown_remaining_seconds": -1.0},
        {"cooldown_remaining_seconds": math.nan},
        {"evaluation_score": 1.5},
        {"evaluation_present": False},
        {"evaluation_valid": False},
        {"evaluation_actual": False},
        {"evaluation_synthetic": True},
        {"evaluation_completed": True},
    ],
)
def test_facts_that_no_goal_could_give_are_declined(change):
    assert answer_to(goal_facts(GOAL, ACTUAL, NOW) | change) == DECLINED


@pytest.mark.parametrize("name", SCHEMA)
def test_a_missing_fact_is_declined(name):
    facts = goal_facts(GOAL, ACTUAL, NOW)
    del facts[name]
    assert answer_to(facts) == DECLINED


def test_the_rule_has_its_version():
    assert goal_rule.version == "rule-goal-v2"


ODD = st.none() | st.text() | st.integers() | st.floats() | st.booleans() | st.datetimes()
CRITERIA = st.text().map(lambda text: json.dumps([{"id": "a", "text": text, "passed": True}]))


def varied(good, **more):
    """Mostly the good value with a few fields changed, so that the rule does answer."""
    fields = [st.tuples(st.just(name), more.get(name, ODD) | ODD) for name in good.__slots__]
    return st.lists(st.one_of(fields), max_size=3).map(lambda pairs: replace(good, **dict(pairs)))


GOALS = varied(GOAL, criteria=CRITERIA)
COMPLETED = replace(ACTUAL, decision="completed", completed=True)
EVALUATIONS = st.none() | varied(ACTUAL) | varied(SYNTHETIC) | varied(COMPLETED)


@settings(max_examples=300)
@given(GOALS, EVALUATIONS, st.just(NOW) | ODD)
def test_the_facts_hold_no_text_and_the_rule_never_completes(goal, evaluation, now):
    facts = goal_facts(goal, evaluation, now)
    assert {type(fact) for fact in facts.values()} <= {bool, int, float}
    assert is_snapshot(facts)
    offered = Choice("Go on?", [*QUESTION.options, "COMPLETE"], version=QUESTION.version)
    assert answer_to(facts, question=offered) in ("CONTINUE", "RETRY", DECLINED)
