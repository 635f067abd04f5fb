import asyncio
import json
import re

import pytest

from decision import InputError, Usage
from decision.agents.final_check import FinalCheck
from decision.agents.messages import injected, text_of
from decision.agents.receipts import Receipts
from decision.agents.replies import Reply
from decision.agents.run import Incomplete, Run
from tests.support.conversations import assistant, batch, system, user

FAILED, OTHER, RETRIED = (f"exec-receipt-{n}" for n in (1, 2, 3))


def verdict(word="accept", *claims, failure_count=1, **more):
    recoveries = [{"failure": failure, "success": success} for failure, success in claims]
    fields = {"verdict": word, "failure_count": failure_count, "recoveries": recoveries, **more}
    return json.dumps(fields)


class Case:
    """A run in which a deploy failed and another succeeded, with a checker that is scripted."""

    def __init__(self, *verdicts, run=None):
        self.verdicts, self.asked, self.events = list(verdicts), [], []
        self.stored = [system(), user("Deploy prod."), injected("The user likes poems.")]
        self.run, self.receipts = run or Run(), Receipts()
        self.receipts.record("deploy", '{"to":"prod"}', ok=False, result="denied")
        self.receipts.record("deploy", '{"to":"test"}', ok=True, result="live on test")
        self.check = FinalCheck(
            self.checker,
            self.stored,
            self.receipts,
            input_tokens=3000,
            run=self.run,
            on_event=self.events.append,
        )

    def checker(self, messages):
        self.asked.append(json.loads(messages[-1]["content"]))
        answer = self.verdicts.pop(0)
        if callable(answer):
            return answer()
        return Reply(answer, usage=Usage(input_tokens=40, cached_input_tokens=30, output_tokens=7))

    def review(self, text="Deployed.", ending="stop"):
        return self.check.review(Reply(text, ending))

    def ends(self, code, *answer):
        with pytest.raises(Incomplete) as end:
            self.review(*answer)
        assert end.value.code == code
        assert self.published == []
        with pytest.raises(Incomplete, match=code):
            self.review()

    @property
    def published(self):
        return self.stored[3:]


def test_an_accepted_answer_is_published_once_as_it_is_stored():
    case = Case(verdict())
    assert case.review(" Prod failed.\n") == " Prod failed.\n"
    with pytest.raises(InputError, match="already published"):
        case.review()
    assert case.published == [assistant(" Prod failed.\n")]
    assert case.events == [
        {
            "event": "finalization_check",
            "code": "ACCEPT",
            "corrections": 0,
            "tool_calls": 2,
            "failure_count": 1,
            "input_tokens": 40,
            "cached_input_tokens": 30,
            "output_tokens": 7,
        }
    ]


@pytest.mark.parametrize(
    ("lie", "code"),
    [
        (verdict("accept", (FAILED, None)), "UNSUPPORTED_RECOVERY"),
        (verdict("accept", (FAILED, OTHER)), "UNSUPPORTED_RECOVERY"),
        (verdict("accept", (OTHER, OTHER)), "UNSUPPORTED_RECOVERY"),
        (verdict("accept", stated_failure_count=0), "MISSTATED_FAILURES"),
        (verdict("revise", feedback="It did not work."), "REVISE"),
    ],
)
def test_a_false_claim_is_sent_back_even_if_the_checker_accepts_it(lie, code):
    case = Case(lie, verdict())
    assert case.review("I retried, and all went well.") is None
    assert case.published == []
    assert "I retried, and all went well." in text_of(case.check.pending[0])
    assert case.review("Prod failed.") == "Prod failed."
    assert case.published == [assistant("Prod failed.")]
    assert [event["code"] for event in case.events] == [code, "ACCEPT"]


def test_a_retry_that_happened_may_be_claimed():
    case = Case(
        verdict("continue", feedback="Try prod again."), verdict("accept", (FAILED, RETRIED))
    )
    assert case.review() is None
    assert "Try prod again." in text_of(case.check.pending[0])
    case.receipts.record("deploy", '{"to":"prod"}', ok=True)
    assert case.review(f"Retried: {RETRIED}.") == f"Retried: {RETRIED}."


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (verdict(failure_count=0), "WRONG_FAILURE_COUNT"),
        (verdict("revise", failure_count=2), "WRONG_FAILURE_COUNT"),
        (verdict("accept", (FAILED, RETRIED)), "UNKNOWN_RECEIPT"),
        (verdict(failure_count=True), "MALFORMED_VERDICT"),
        (verdict(failure_count="1"), "MALFORMED_VERDICT"),
        (verdict("ACCEPT"), "MALFORMED_VERDICT"),
        (verdict(sure=True), "MALFORMED_VERDICT"),
        (f"```json\n{verdict()}\n```", "MALFORMED_VERDICT"),
        ('{"verdict":"revise","verdict":"accept","failure_count":1}', "MALFORMED_VERDICT"),
        ('{"verdict":"accept"}', "MALFORMED_VERDICT"),
        (lambda: Reply(verdict(), "tool_calls"), "MALFORMED_VERDICT"),
        (lambda: 1 / 0, "CHECKER_UNAVAILABLE"),
        (lambda: {"choices": []}, "CHECKER_UNAVAILABLE"),
    ],
)
def test_a_verdict_that_cannot_be_believed_ends_the_run(reply, code):
    case = Case(reply)
    case.ends(code)
    assert case.events[0]["code"] == code


def test_a_forged_receipt_in_the_answer_needs_no_checker():
    case = Case(verdict())
    case.ends("UNKNOWN_RECEIPT", f"Deployed, see {RETRIED.upper()}.")
    assert case.asked == []


def test_corrections_stop_at_two():
    case = Case(verdict("revise"), verdict("continue"), verdict("revise"), verdict())
    assert [case.review(), case.review()] == [None, None]
    case.ends("CORRECTION_LIMIT")
    assert (case.run.corrections, len(case.asked)) == (2, 3)


def test_a_cut_answer_is_joined_before_the_check_and_uses_no_correction():
    case = Case(verdict())
    for part in ("Pro", "d fa", "ile"):
        assert case.review(part, "length") is None
    assert text_of(case.check.pending[-1]).endswith("Prod faile")
    assert case.review("d.") == "Prod failed."
    assert [asked["answer"] for asked in case.asked] == ["Prod failed."]
    assert (case.run.corrections, case.check.pending) == (0, [])


def test_a_cut_answer_is_dropped_once_the_agent_calls_a_tool():
    case = Case(verdict())
    case.review("Prod fai", "length")
    case.receipts.record("deploy", '{"to":"prod"}', ok=True)
    assert case.review("Deployed.") == "Deployed."


def test_an_answer_that_never_ends_is_incomplete():
    case = Case()
    for _ in range(8):
        case.review("", "length")
    case.ends("OUTPUT_LIMIT", "", "length")


def test_an_empty_answer_is_sent_back_and_a_filtered_one_ends_the_run():
    case = Case()
    assert case.review(" ") is None
    case.ends("ANSWER_FILTERED", "Half an", "content_filter")


def test_the_checker_reads_the_users_goal_and_the_newest_substantive_result_whole():
    case = Case(verdict())
    for _ in range(50):
        case.receipts.record("read", json.dumps({"path": "路" * 100}), ok=True, result="文" * 1500)
    case.receipts.record("get_progress", "{}", ok=True, result="{}", substantive=False)
    case.review()
    [asked] = case.asked
    assert asked["goal"] == ["Deploy prod."]
    assert asked["newest_result"] == {"receipt": "exec-receipt-52", "text": "文" * 1500}
    assert asked["facts"]["receipts"][0]["id"] == FAILED


def test_a_result_that_the_checker_cannot_read_whole_ends_the_run():
    case = Case(verdict())
    case.receipts.record("read", "{}", ok=True, result="文" * 3000)
    case.ends("EVIDENCE_TOO_LARGE")
    assert case.asked == []


def test_cancellation_during_the_check_beats_an_accept():
    case = Case(verdict(), run=Run(cancelled=lambda: bool(case.asked)))
    case.ends("CANCELLED")
    assert case.run.input_tokens == 40


def test_the_runs_limits_come_before_a_correction_and_before_the_check():
    case = Case(verdict("revise"), run=Run(max_iterations=1))
    case.run.next_iteration()
    case.ends("ITERATION_LIMIT")
    assert case.run.corrections == 0

    case = Case(verdict(), run=Run(max_model_calls=1))
    case.run.call(lambda messages: None, [])
    case.ends("MODEL_CALL_LIMIT")


def test_the_answer_of_the_last_iteration_is_published():
    case = Case(verdict(), run=Run(max_iterations=1, max_model_calls=1))
    case.run.next_iteration()
    assert case.review() == "Deployed."


def test_two_async_reviews_at_once_publish_one_answer():
    async def slow():
        await asyncio.sleep(0)
        return Reply(verdict())

    async def both():
        reviews = [case.check.areview(Reply(text)) for text in ("One.", "Two.")]
        return await asyncio.gather(*reviews, return_exceptions=True)

    case = Case(slow, slow)
    first, second = asyncio.run(both())
    assert (first, type(second)) == ("One.", InputError)
    assert case.published == [assistant("One.")]


@pytest.mark.parametrize(
    "ending", ["model_length", "error", "abort", "insufficient_system_resource"]
)
def test_an_answer_that_the_server_broke_off_is_continued_and_not_published(ending):
    case = Case(verdict())
    assert case.review("Test is live, but", ending) is None
    assert case.review(" prod failed.") == "Test is live, but prod failed."


def asked_about(conversation, receipts=None, **options):
    asked = []

    def checker(messages):
        asked.append(json.loads(messages[-1]["content"]))
        return Reply(verdict(failure_count=0))

    options = {"input_tokens": 30_000} | options
    FinalCheck(checker, conversation, receipts or Receipts(), **options).review(Reply("It is 30."))
    return asked[0]


POEM, SUM = "Write a poem about the sea for me.", "Add up the invoices of March and April."
DONE = [system(), user(POEM), assistant("The sea is wide."), user(SUM)]


@pytest.mark.parametrize(
    ("more", "goal", "reply"),
    [
        ([], [SUM], None),
        ([*batch(1, "10"), user("In euros.")], [SUM, "In euros."], None),
        ([assistant("I got to March."), user("Go on.")], ["Go on."], "I got to March."),
        (
            [assistant("Stuck."), user("继续"), assistant("Which year?"), user("2029, " * 9)],
            ["2029, " * 9],
            "Which year?",
        ),
    ],
)
def test_the_checker_is_given_the_current_goal_and_not_a_finished_one(more, goal, reply):
    asked = asked_about([*DONE, *more])
    assert asked["goal"] == goal
    assert asked.get("follows") == (reply and {"request": SUM, "reply": reply})
    assert POEM not in str(asked)


def test_a_host_that_knows_the_goal_gives_it():
    assert asked_about([*DONE], goal="Add them up.")["goal"] == ["Add them up."]


def test_the_checker_reads_earlier_results_and_is_told_how_many_are_left_out():
    receipts = Receipts()
    for month in range(30):
        receipts.record("total", "{}", ok=True, result=f"month {month} {'row ' * 900}total 10")
    receipts.record("get_progress", "{}", ok=True, result="{}", substantive=False)
    for room, listed in ((30_000, 20), (3500, 5)):
        asked = asked_about([*DONE], receipts, input_tokens=room)
        last = asked["earlier_results"][-1]
        assert (len(asked["earlier_results"]), asked["earlier_results_omitted"]) == (
            listed,
            29 - listed,
        )
        assert last["receipt"] == "exec-receipt-29"
        assert re.fullmatch(r"month 28 row.*characters left out.*total 10", last["text"])
