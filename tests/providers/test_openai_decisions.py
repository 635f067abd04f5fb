import json
import sys

import pytest

from decision import Boolean, Choice, ConfigError, Reason, Score
from tests.support import vendors
from tests.support.remote import TEAMS, money, records, serve

pytestmark = pytest.mark.usefixtures("decisions_sdk")

KIND = "openai-decisions"
STARS = Score("How urgent?", 1, 5)
SPAM = Boolean("Is this spam?")


@pytest.mark.parametrize(
    ("question", "baseline", "value", "asked"),
    [
        (TEAMS, "billing", "tech", "choice"),
        (Choice("哪个？", [f"选项 {n}" for n in range(255)]), "选项 0", "选项 1", "choice"),
        (SPAM, True, False, "predicate"),
        (STARS, 1, 2, "score"),
    ],
)
def test_each_kind_of_question_is_answered_with_its_distribution(
    make_layer, server, question, baseline, value, asked
):
    server.reply = vendors.decisions
    layer, scenario = serve(make_layer, server.base_url, KIND, question=question)
    decision = scenario.decide(baseline, facts={"plan": "pro", "email": "x"}, evidence="It crashes")
    assert (decision.value, decision.proposal.confidence) == (value, pytest.approx(0.9))
    assert sum(decision.proposal.probabilities.values()) == pytest.approx(1)
    [request] = server.requests
    assert (request.path, request.body["questions"][0]["type"]) == ("/v1/decisions", asked)
    assert json.loads(request.body["input"]) == {"plan": "pro", "evidence": "It crashes"}
    assert (records(layer)[0].model, money(layer)) == ("gpt-6-luna", (200 + 50, []))


def shares(*pairs):
    return {"probabilities": [{"value": value, "probability": share} for value, share in pairs]}


@pytest.mark.parametrize(
    ("question", "baseline", "change", "reason"),
    [
        (TEAMS, "billing", {"type": "refusal"}, Reason.ABSTAIN),
        (TEAMS, "billing", {"choice": "sales"}, Reason.INVALID_RESULT),
        (TEAMS, "billing", shares(("tech", 1)), Reason.INVALID_RESULT),
        (TEAMS, "billing", shares(("tech", 0.9), ("billing", 0.9)), Reason.INVALID_RESULT),
        (TEAMS, "billing", {"type": "predicate", "probability": 1}, Reason.INVALID_RESULT),
        (SPAM, True, {"probability": 1.2}, Reason.INVALID_RESULT),
        (SPAM, True, {"probability": False}, Reason.INVALID_RESULT),
        (SPAM, True, {"probability": None}, Reason.INVALID_RESULT),
        (STARS, 1, shares((0, 1)), Reason.INVALID_RESULT),
    ],
)
def test_a_refusal_or_a_broken_answer_keeps_the_baseline_and_is_paid_for(
    make_layer, server, question, baseline, change, reason
):
    def reply(body):
        whole = vendors.decisions(body)
        whole.body["answers"][0] |= change
        return whole

    server.reply = reply
    layer, scenario = serve(make_layer, server.base_url, KIND, question=question)
    decision = scenario.decide(baseline)
    assert (decision.value, decision.reason, money(layer)) == (baseline, reason, (250, []))


def test_no_call_is_sent_without_money(make_layer, server):
    _, scenario = serve(make_layer, server.base_url, KIND, budget={"usd": 0.0001})
    assert (scenario.decide("tech").reason, server.requests) == (Reason.BUDGET_DENIED, [])


def test_an_sdk_from_before_the_api_is_named(make_layer, server, monkeypatch):
    monkeypatch.delitem(sys.modules, "decision.providers.openai_decisions.provider", raising=False)
    monkeypatch.setitem(sys.modules, "openai.resources.decisions", None)
    with pytest.raises(ConfigError, match=r'openai 3.26 or later.*".\[openai-decisions\]"'):
        serve(make_layer, server.base_url, KIND)
