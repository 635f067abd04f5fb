import asyncio
import subprocess
import sys
import time
from pathlib import Path

import pytest

from decision import ConfigError, Outcome, Proposal, Reason
from decision.agents.loop import (
    Action,
    Candidate,
    DecisionLoop,
    Limits,
    NotExecutedError,
    Parameter,
)
from tests.support.loops import SECRET, Counter, Rig, ending, first_option, offering, raising
from tests.support.needs import ROOT


def test_each_pick_is_a_stored_decision_and_the_verifier_says_done(either):
    result = either.run(Counter().task())
    assert ending(result) == "done/verified"
    assert result.actions == (Action(1, "add", {"item": "one"}), Action(2, "add", {"item": "one"}))
    stages = ["tool_selection", "parameter_selection"] * 2
    assert [request.facts["decision_stage"] for request in either.asked] == stages
    records = either.records()
    assert [record.id for record in records] == [call.decision_id for call in result.calls]
    assert {(r.outcome, r.refs["run"]) for r in records} == {(Outcome.APPLIED, result.run_id)}


def test_a_goal_that_is_already_met_asks_nothing(rig):
    assert ending(rig.run(Counter(0).task())) == "done/verified"
    assert rig.asked == []


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("DONE", "needs_review/completion_not_verified"),
        ("BLOCKED", "blocked/provider_blocked"),
        ("NEEDS_CONTEXT", "needs_context/provider_needs_context"),
        ("NEEDS_REVIEW", "needs_review/provider_needs_review"),
        (None, "needs_review/abstain"),
        ("rm", "needs_review/invalid_result"),
        (Reason.BUDGET_DENIED, "needs_review/budget_denied"),
        (Proposal("add", 0.54), "needs_review/low_confidence"),
        (Proposal("add", 0.9, probabilities={"add": 0.5}), "needs_review/low_confidence"),
        (
            Proposal("add", 0.55, probabilities={"add": 0.55, "DONE": 0.46}),
            "needs_review/small_lead",
        ),
    ],
)
def test_an_answer_that_is_no_clear_pick_executes_nothing(rig, answer, expected):
    counter = Counter()
    assert ending(rig.run(counter.task(), lambda request: answer)) == expected
    assert counter.added == []
    assert [record.outcome for record in rig.records()] == [Outcome.NOT_APPLIED]


def test_a_pick_at_exactly_the_least_probability_and_lead_passes(rig):
    result = rig.run(Counter().task(), lambda request: Proposal(first_option(request), 0.55))
    assert result.status == "done"


def test_a_threshold_that_someone_wrote_applies_too(rig):
    result = rig.run(Counter().task(), lambda _: Proposal("add", 0.7), confidence_threshold=0.8)
    assert ending(result) == "needs_review/low_confidence"


@pytest.mark.parametrize("mode", ["OFF", "SHADOW"])
def test_outside_active_nothing_is_asked_or_executed(rig, mode):
    result = rig.run(Counter().task(), mode=mode)
    assert (ending(result), result.details) == ("needs_review/not_active", {"mode": mode})
    assert rig.layer.flush(timeout=20)
    assert (rig.asked, result.actions) == ([], ())


TOO_MANY = [Candidate(str(n), "", n) for n in range(251)]
BROKEN = raising(OSError(SECRET))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"tool": {"irreversible": True}}, "needs_confirmation/irreversible_tool"),
        (
            {"tool": {"irreversible": True}, "confirm": lambda action: "no"},
            "needs_confirmation/irreversible_tool",
        ),
        ({"observe": time.monotonic_ns}, "stale/observation_changed"),
        ({"tool": offering([])}, "needs_context/no_candidates"),
        ({"tool": offering(TOO_MANY)}, "needs_context/too_many_candidates"),
        ({"tool": offering(TOO_MANY[:1] * 2)}, "failed/invalid_candidates"),
        ({"tool": offering([Candidate("DONE", "", 1)])}, "failed/invalid_candidates"),
        ({"tool": {"execute": BROKEN}}, "execution_uncertain/tool_error"),
        ({"tool": {"execute": raising(NotExecutedError(SECRET))}}, "failed/tool_failed"),
        ({"observe": BROKEN}, "failed/observe_error"),
        ({"observe": object}, "failed/observe_error"),
        ({"verify": BROKEN}, "failed/verify_error"),
    ],
)
def test_the_hosts_side_can_stop_a_run(either, changes, expected):
    counter = Counter()
    result = either.run(counter.task(**changes))
    assert ending(result) == expected
    assert (counter.added, result.actions) == ([], ())
    assert SECRET not in repr(result)


def test_250_candidates_are_offered(rig):
    assert rig.run(Counter().task(offering(TOO_MANY[:250]))).status == "done"


def test_a_confirmation_is_for_one_action(rig):
    task = Counter().task({"irreversible": True}, confirm=lambda action: action.step == 1)
    result = rig.run(task)
    assert (len(result.actions), result.pending) == (1, Action(2, "add", {"item": "one"}))


def test_a_change_while_confirmation_is_awaited_is_stale(rig):
    counter = Counter()
    task = counter.task({"irreversible": True}, confirm=lambda _: not counter.added.append("other"))
    assert rig.run(task).status == "stale"
    assert counter.added == ["other"]


def test_an_action_whose_summary_fails_is_still_reported(rig):
    result = rig.run(Counter().task({"result_context": BROKEN}))
    assert (ending(result), len(result.actions)) == ("failed/result_context_error", 1)


@pytest.mark.parametrize(("target", "status"), [(20, "done"), (21, "max_steps")])
def test_there_are_twenty_steps_and_the_last_eight_results_are_kept(rig, target, status):
    result = rig.run(Counter(target).task())
    assert (result.status, len(result.actions)) == (status, 20)
    facts = rig.asked[-1].facts
    assert list(facts["history"]["earlier"]) == [f"step:{n}" for n in range(1, 12)]
    assert [step["result"] for step in facts["history"]["recent"]] == list(range(12, 20))
    assert facts["remaining"]["steps"] == 1


def test_a_pick_that_comes_after_the_time_limit_is_not_executed(rig):
    def slow(request):
        time.sleep(0.3)
        return first_option(request)

    counter = Counter()
    result = rig.run(counter.task({"parameters": {}}), slow, limits=Limits(seconds=0.2))
    assert (ending(result), counter.added) == ("budget_exceeded/time_limit", [])


@pytest.mark.parametrize("value", [lambda: {"a": [1]}, lambda: Path("a")])
def test_the_same_values_in_the_same_state_never_execute_twice_whatever_their_ref(rig, value):
    counter, refs = Counter(), iter("ab")
    parameter = Parameter("Which?", lambda bound: [Candidate(next(refs), "", value())])
    result = rig.run(counter.task({"parameters": {"item": parameter}}, observe=lambda: "same"))
    assert (ending(result), len(counter.added)) == ("blocked/repeated_action_state", 1)


def test_a_live_object_that_is_built_anew_is_a_repeat_by_its_ref(rig):
    parameter = Parameter("Which?", lambda bound: [Candidate("a", "", object())])
    result = rig.run(Counter().task({"parameters": {"item": parameter}}, observe=lambda: "same"))
    assert (result.status, len(result.actions)) == ("blocked", 1)


def test_a_state_that_comes_round_again_is_a_repeat(rig):
    counter = Counter(9)
    result = rig.run(counter.task(observe=lambda: len(counter.added) % 2))
    assert (result.status, len(counter.added)) == ("blocked", 2)


def test_another_value_in_the_same_state_is_no_repeat(rig):
    counter = Counter()
    parameter = Parameter("Which?", lambda bound: [Candidate("next", "", len(counter.added))])
    result = rig.run(counter.task({"parameters": {"item": parameter}}, observe=lambda: "same"))
    assert (result.status, counter.added) == ("done", [0, 1])


def test_async_host_functions_serve_arun_and_are_refused_by_run(make_layer):
    counter = Counter()

    async def add(item):
        await asyncio.sleep(0)
        return counter.tool.execute(item)

    assert Rig(make_layer, True).run(counter.task({"execute": add})).status == "done"
    with pytest.raises(ConfigError, match="add is async"):
        Rig(make_layer, False).run(Counter().task({"execute": add}))


@pytest.mark.parametrize(
    ("flags", "last_lines"),
    [
        ([], ["1. move scan-1.txt invoices", "needs_confirmation: irreversible_tool"]),
        (["--yes"], ["4. move scan-4.txt invoices", "done: verified"]),
    ],
)
def test_the_example_files_its_inbox(flags, last_lines):
    command = [sys.executable, ROOT / "examples/file_loop.py", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.splitlines()[-2:] == last_lines, done.stderr
    assert done.returncode == (not flags)


def test_a_kill_between_the_pick_and_the_execution_stops_it(rig):
    def confirm(action):
        rig.layer.scenarios["DECISION_LOOP"].kill(reason="test")
        return True

    counter = Counter()
    result = rig.run(counter.task({"irreversible": True}, confirm=confirm))
    assert (ending(result), counter.added) == ("needs_review/not_active", [])


def test_a_run_is_wholly_in_a_partial_rollout_or_wholly_out_of_it(make_layer):
    layer = make_layer(provider="picker", providers={"picker": first_option})
    loop = DecisionLoop(layer)
    layer.ready(timeout=20)
    loop.scenario.rollout(50, reason="test", force=True)
    results = [loop.run(Counter().task()) for _ in range(40)]
    assert {(r.reason, len(r.calls)) for r in results} == {("verified", 4), ("not_active", 1)}
