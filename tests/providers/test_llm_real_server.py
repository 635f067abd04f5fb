"""Against llama.cpp. Its small model proves the protocol, and says nothing of quality."""

import pytest

from decision import Boolean, Choice, Reason, Score
from tests.support.remote import TEAMS, money, records, serve

PATIENT = {"timeout_ms": 60_000, "confidence_threshold": 0}
TICKET = "I was charged twice for my order."


@pytest.mark.parametrize(
    ("question", "baseline", "answers"),
    [
        (TEAMS, "tech", {"billing", "tech"}),
        (Boolean("Is this about money?"), False, {True, False}),
        (Score("How urgent is this, from 1 to 5?", 1, 5), 1, {1, 2, 3, 4, 5}),
    ],
)
def test_each_kind_of_question_gets_probabilities_from_logprobs(
    make_layer, llama, question, baseline, answers
):
    layer, scenario = serve(make_layer, llama.base_url, question=question, layer=PATIENT)
    decision = scenario.decide(baseline, evidence=TICKET)
    assert decision.reason is Reason.PROPOSED
    shares = decision.proposal.probabilities
    assert shares.keys() == answers
    assert sum(shares.values()) == pytest.approx(1)
    assert 0 < min(shares.values()) < max(shares.values()) == shares[decision.value]
    other = scenario.decide(baseline, evidence="The app crashes.").proposal.probabilities
    assert other != shares
    first, second = records(layer)
    assert (first.model, decision.proposal.usage.output_tokens) == (llama.model, 1)
    assert money(layer) == (first.cost_micros + second.cost_micros, [])


@pytest.mark.parametrize("settings", [{"top_logprobs": 2}, {"logprobs": False}])
def test_structured_output_keeps_to_the_options(make_layer, llama, settings):
    question = Choice("Which team?", ["billing", "tech", "退款"])
    _, scenario = serve(make_layer, llama.base_url, question=question, layer=PATIENT, **settings)
    decision = scenario.decide("tech", evidence=TICKET)
    assert decision.reason is Reason.PROPOSED
    assert decision.value in question.options
    assert decision.proposal.usage.output_tokens > 1


def test_text_beyond_the_context_window_is_declined_and_costs_nothing(make_layer, llama):
    layer, scenario = serve(make_layer, llama.base_url, layer=PATIENT)
    scenario.decide("tech", evidence="word " * llama.context_tokens)
    [record] = records(layer)
    assert (record.reason, record.detail) == (Reason.UNAVAILABLE, "CONTEXT_OVERFLOW")
    assert money(layer) == (0, [])
