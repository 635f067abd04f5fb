import asyncio
import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from decision import ConfigError, InputError, Usage
from decision.agents.final_check import FinalCheck
from decision.agents.messages import goal_messages, injected, split_turns, text_of
from decision.agents.receipts import Receipts
from decision.agents.replies import Reply
from decision.agents.run import Incomplete, Run
from decision.agents.tokens import request_tokens
from decision.agents.window import Window
from tests.support.conversations import (
    assistant,
    batch,
    calls_match_results,
    conversations,
    holds,
    system,
    user,
)
from tests.support.needs import module
from tests.support.openai_mock import usage

TOOLS = [{"type": "function", "function": {"name": "search", "description": "查" * 50}}]
SIZES = {"context_tokens": 2500, "output_tokens": 500}


def long_conversation(steps=30):
    return [system(), user(), *(m for n in range(steps) for m in batch(n, f"<{n}>" + "字" * 200))]


def summarizing(conversation, summarize, **options):
    return Window(conversation, summarize=summarize, summary_tokens=100, **SIZES, **options)


@given(conversations(), st.integers(600, 3000), st.booleans())
def test_every_view_fits_keeps_calls_with_results_and_changes_nothing(whole, limit, summarize):
    def wordy(messages):
        assert request_tokens(messages) <= limit
        return Reply("摘要" * 500)

    stored, progress = [], injected("progress")
    window = Window(
        stored,
        context_tokens=limit + 100,
        output_tokens=100,
        tools=TOOLS,
        summarize=wordy if summarize else None,
        summary_tokens=100,
        media_tokens=50,
    )
    before = copy.deepcopy(whole)
    for turn in split_turns(whole):
        stored += turn
        try:
            view = window.view(progress)
        except Incomplete as end:
            assert end.code == "CONTEXT_OVERFLOW"
            break
        assert request_tokens(view, TOOLS, media_tokens=50) <= limit
        assert calls_match_results(view)
        assert holds(view, [*turn, *goal_messages(stored), progress])
        assert holds(view, [message for message in stored if message["role"] == "system"])
        assert window.view(progress) == view
    assert stored == before[: len(stored)]


def test_each_part_is_counted_once_to_the_last_token():
    conversation, progress = [system(), user(), *batch(1, "result")], injected("progress")
    needed = request_tokens([*conversation, progress], TOOLS) + 500
    exact = Window(conversation, context_tokens=needed, output_tokens=500, tools=TOOLS)
    assert exact.view(progress) == [*conversation, progress]
    short = Window(conversation, context_tokens=needed - 1, output_tokens=500, tools=TOOLS)
    with pytest.raises(Incomplete, match=f"CONTEXT_OVERFLOW.* need {needed - 500} tokens"):
        short.view(progress)


def test_a_required_part_that_cannot_fit_ends_the_run_before_any_call():
    run = Run()
    window = summarizing([*long_conversation(), user("长" * 3000)], pytest.fail, run=run)
    with pytest.raises(Incomplete, match="CONTEXT_OVERFLOW"):
        window.view()
    assert run.model_calls == 0
    with pytest.raises(Incomplete, match="CONTEXT_OVERFLOW"):
        run.next_iteration()


def test_the_goal_outlives_old_history_and_injected_memory_is_not_the_goal():
    goal, memory = user("Migrate the tables."), injected("记" * 900)
    conversation = [system(), goal, memory, *long_conversation()[2:], user("Go on.")]
    view = Window(conversation, **SIZES).view()
    assert view[1] is goal
    assert "left out" in text_of(view[2])
    assert memory not in view


def test_all_that_is_left_out_is_summarised_once_and_a_retry_reuses_it():
    read, run = [], Run()

    def summarize(messages):
        read.append(text_of(messages[-1]).split("History:\n")[1])
        return Reply(f"summary {len(read)}", usage=Usage(input_tokens=10, output_tokens=2))

    window = summarizing(long_conversation(), summarize, run=run)
    view = window.view()
    assert window.view() == view
    assert f"summary {len(read)}" in text_of(view[2])
    everything = "".join([*read, *map(text_of, view)])
    assert all(everything.count(f"<{n}>") == 1 for n in range(30))
    assert run.model_calls == len(read) > 1
    assert run.input_tokens == 10 * len(read)


def test_a_summary_is_counted_though_the_run_is_cancelled_after_it():
    calls = []

    def summarize(messages):
        calls.append(messages)
        return {
            "choices": [{"message": {"content": "short"}}],
            "usage": {"prompt_tokens": 70, "completion_tokens": 5},
        }

    run = Run(cancelled=lambda: bool(calls))
    with pytest.raises(Incomplete, match="CANCELLED"):
        summarizing(long_conversation(), summarize, run=run).view()
    assert (run.model_calls, run.input_tokens, run.output_tokens) == (1, 70, 5)


@pytest.mark.parametrize(
    ("limit", "checked", "summaries"), [(1, False, 0), (2, False, 1), (2, True, 0), (3, True, 1)]
)
def test_summaries_leave_the_calls_that_the_answer_needs(limit, checked, summaries):
    run, conversation = Run(max_model_calls=limit), long_conversation()
    if checked:
        FinalCheck(print, conversation, Receipts(), input_tokens=1000, run=run)
    view = summarizing(conversation, lambda messages: Reply("short"), run=run).view()
    assert (run.model_calls, request_tokens(view) <= 2000) == (summaries, True)
    assert run.call(lambda messages: "answer", view) == "answer"


def test_a_loaded_skill_stays_once_however_old_and_too_many_are_an_error():
    first, again = (batch(label, "How to migrate", name="load_skill") for label in "ab")
    conversation = [system(), user(), *first, *again, *long_conversation()[2:]]
    window = Window(conversation, **SIZES)
    view = window.view()
    assert (holds(view, again), holds(view, first)) == (True, False)
    assert not holds(Window(conversation, **SIZES, skill_tools=()).view(), again)
    for label in "cd":
        conversation += [*batch(label, label + "字" * 1000, name="load_skill"), user("Go on.")]
    with pytest.raises(Incomplete, match=r"CONTEXT_OVERFLOW.*skills"):
        window.view()


def test_a_run_counts_cached_tokens_and_reasoning_that_only_the_total_shows():
    run = Run()
    run.call(lambda messages: {"usage": usage(27, 45, cached=20) | {"total_tokens": 576}}, [])
    assert (run.input_tokens, run.cached_input_tokens, run.output_tokens) == (27, 20, 549)


def test_history_is_trimmed_when_the_summary_fails(caplog):
    def broken(messages):
        raise OSError("private text")

    run = Run()
    view = summarizing(long_conversation(), broken, run=run).view()
    assert request_tokens(view) <= 2000
    assert (run.model_calls, run.calls_without_usage) == (1, 1)
    assert "OSError" in caplog.text
    assert "private" not in caplog.text


def test_a_rewound_conversation_does_not_keep_the_summary_of_what_was_undone():
    conversation = long_conversation()
    window = summarizing(conversation, lambda messages: Reply("undone"))
    window.view()
    del conversation[4:]
    assert window.view() == conversation


def test_an_async_summariser_serves_aview_and_is_refused_by_view():
    async def summarize(messages):
        await asyncio.sleep(0)
        return Reply("the summary")

    assert "the summary" in text_of(
        asyncio.run(summarizing(long_conversation(), summarize).aview())[2]
    )
    with pytest.raises(ConfigError, match="summarize is async"):
        summarizing(long_conversation(), summarize).view()


def test_a_message_that_is_not_a_dict_is_named():
    with pytest.raises(InputError, match=r"message 1 .*model_dump"):
        Window([system(), object()], **SIZES).view()


def test_a_replaced_system_message_is_sent():
    conversation = long_conversation()
    window = Window(conversation, **SIZES)
    window.view()
    conversation[0] = system("New rules.")
    assert window.view()[0] == system("New rules.")


def test_a_result_that_arrives_after_its_call_was_left_out_is_never_sent_alone():
    call, late = batch("slow", "done at last")
    conversation = [system(), user(), call, *long_conversation()[2:]]
    window = Window(conversation, **SIZES)
    assert call not in window.view()
    conversation += [late, user("Go on.")]
    assert calls_match_results(window.view())


def test_a_real_server_takes_the_view_of_a_conversation_that_it_refuses(llama):
    openai = module("openai")
    create = openai.OpenAI(base_url=llama.base_url, api_key="none").chat.completions.create
    conversation = [system(), user()]
    for n in range(60):
        conversation += [
            assistant(f"Order {n}?"),
            user(f'{{"order": {n * 7919}, "paid": true}} ' * 3),
        ]
    with pytest.raises(openai.BadRequestError):
        create(model=llama.model, messages=conversation, max_tokens=1)
    view = Window(conversation, context_tokens=llama.context_tokens, output_tokens=500).view()
    used = create(model=llama.model, messages=view, max_tokens=1).usage.prompt_tokens
    assert used <= request_tokens(view) < 2 * used
