import re

import pytest

from decision.agents.loop import DecisionLoop
from tests.support.loops import SECRET, Counter, ending
from tests.support.needs import ROOT, module
from tests.support.openai_mock import MockServer, completion, failure
from tests.support.remote import config

SEND = re.search(r"send: \[(.*)\]", (ROOT / "docs/agents/loop.md").read_text("utf-8"))[1].split(
    ", "
)


@pytest.fixture
def run_on(make_layer):
    module("openai")

    def run(base_url, **settings):
        layer = make_layer(config(base_url, send=SEND, **settings), timeout_ms=60_000)
        loop = DecisionLoop(layer)
        layer.ready(timeout=20)
        return loop.run(Counter().task())

    return run


def test_the_documented_list_sends_the_whole_context_and_no_private_value(run_on, rig):
    rig.run(Counter().task())
    assert {name for request in rig.asked for name in request.facts} == set(SEND)
    with MockServer() as server:
        result = run_on(server.base_url)
    assert ending(result) == "done/verified"
    assert sum(call.transport_attempts for call in result.calls) == len(server.requests)
    assert all(b"Add items." in r.raw and SECRET.encode() not in r.raw for r in server.requests)


def test_a_paid_abstention_still_reports_its_usage(run_on):
    with MockServer(completion("Hmm", top={"Hmm": 0.99})) as server:
        result = run_on(server.base_url)
    assert ending(result) == "needs_review/abstain"
    assert result.calls[0].usage.input_tokens > 0


def test_a_real_model_is_asked_and_its_usage_is_reported(run_on, llama):
    result = run_on(llama.base_url, model=llama.model)
    assert result.status != "failed"
    assert result.calls[0].dispatched
    assert result.calls[0].usage.input_tokens > 50


def test_a_decline_says_whether_it_was_sent(run_on):
    with MockServer(failure(413)) as server:
        [denied] = run_on(server.base_url, budget={"usd": 0}).calls
        [refused] = run_on(server.base_url).calls
    assert (denied.dispatched, denied.transport_attempts) == (False, 0)
    assert (refused.dispatched, refused.transport_attempts) == (True, 1)
