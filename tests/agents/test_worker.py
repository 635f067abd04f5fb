import asyncio
import json

import pytest

from decision import Outcome, Reason
from decision.agents.worker import SCENARIO, Attempt, TaskEnd, WorkerResult, WorkerResults
from tests.support.scenarios import layer_answering, stored

ATTEMPT = Attempt(owner=1, dispatch_count=1, conversation="c")
RESULT = WorkerResult("Sum it", "42")


@pytest.mark.parametrize(
    ("baseline", "result", "accepted", "guard"),
    [
        (True, WorkerResult("t", None), False, "blank_reply"),
        (True, WorkerResult("t", " \n"), False, "blank_reply"),
        (True, WorkerResult("t", " ToDo "), False, "placeholder_reply"),
        (True, WorkerResult("t", "r", artifact_missing=True), False, "artifact_missing"),
        (True, WorkerResult("t", "r", asks_clarification=True), False, "asks_clarification"),
        (True, WorkerResult("t", "r", checkpoint_pending=True), False, "checkpoint_pending"),
        (True, WorkerResult("t", "r", explicitly_completed=True), True, "explicitly_completed"),
        (
            True,
            WorkerResult("t", "r", checkpoint_acknowledged=True),
            True,
            "checkpoint_acknowledged",
        ),
        (
            True,
            WorkerResult("t", "r", explicitly_completed=True, artifact_missing=True),
            False,
            "artifact_missing",
        ),
        (True, WorkerResult("t", None, explicitly_completed=True), True, "explicitly_completed"),
        (True, WorkerResult("t", "...", explicitly_completed=True), True, "explicitly_completed"),
        (False, WorkerResult("t", "", explicitly_completed=True), False, "already_rejected"),
        (True, WorkerResult("t", "", checkpoint_acknowledged=True), False, "blank_reply"),
        (True, WorkerResult(" \n", "r"), True, "blank_task"),
        (True, WorkerResult("", "r", artifact_missing=True), False, "artifact_missing"),
        (False, RESULT, False, "already_rejected"),
        (False, WorkerResult("t", "r", explicitly_completed=True), False, "already_rejected"),
        (True, WorkerResult("t", "字" * 8192), True, "too_long"),
        (True, WorkerResult("t", "r" * 10**6), True, "too_long"),
        (True, WorkerResult("t", "r" * 10**6, artifact_missing=True), False, "artifact_missing"),
    ],
)
def test_the_hosts_checks_answer_with_no_provider(make_layer, baseline, result, accepted, guard):
    layer, asked = layer_answering(make_layer, not accepted)
    decision = WorkerResults(layer).decide(baseline, result, ATTEMPT).decision
    assert (decision.value, decision.reason, decision.detail) == (accepted, Reason.GUARD, guard)
    assert not asked


def test_a_provider_sees_the_task_and_the_reply_whole_up_to_the_limit(make_layer):
    layer, asked = layer_answering(make_layer, False)
    result = WorkerResult('"', "\x01" * 8191)
    assert WorkerResults(layer).decide(True, result, ATTEMPT).decision.value is False
    assert json.loads(asked[0].evidence) == {"task": result.task, "reply": result.reply}
    assert not asked[0].facts


@pytest.mark.parametrize(
    ("answer", "needs_approval", "end"),
    [
        (True, False, TaskEnd.COMPLETED),
        (True, True, TaskEnd.AWAITING_APPROVAL),
        (False, False, TaskEnd.FAILED),
        (False, True, TaskEnd.FAILED),
    ],
)
def test_a_rejection_fails_the_task_and_an_approval_stays(make_layer, answer, needs_approval, end):
    layer, _ = layer_answering(make_layer, answer)
    review = asyncio.run(WorkerResults(layer).adecide(True, RESULT, ATTEMPT))
    assert review.commit(ATTEMPT, needs_approval=needs_approval) is end
    [record] = stored(layer, SCENARIO)
    assert (record.outcome, record.outcome_value) == (Outcome.APPLIED, answer)


@pytest.mark.parametrize("mode", ["OFF", "SHADOW", "ACTIVE"])
@pytest.mark.parametrize(
    "current", [None, Attempt(2, 1, "c"), Attempt(1, 2, "c"), Attempt(1, 1, "other")]
)
def test_a_result_of_an_earlier_attempt_changes_nothing(make_layer, mode, current):
    layer, _ = layer_answering(make_layer, False, mode)
    assert WorkerResults(layer).decide(True, RESULT, ATTEMPT).commit(current) is None
    if mode != "OFF":
        [record] = stored(layer, SCENARIO)
        assert (record.outcome, record.outcome_value) == (Outcome.NOT_APPLIED, "STALE_ATTEMPT")


def test_in_shadow_no_guard_changes_the_hosts_answer(make_layer):
    layer, _ = layer_answering(make_layer, False, "SHADOW")
    review = WorkerResults(layer).decide(True, WorkerResult("t", ""), ATTEMPT)
    assert review.commit(ATTEMPT) is TaskEnd.COMPLETED
    [record] = stored(layer, SCENARIO)
    assert (record.effective, record.outcome) == (False, Outcome.OBSERVED)
