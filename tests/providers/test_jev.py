"""Against `jevcompat`'s reference server, whose model is a hash of the request."""

import pytest

from decision import Boolean, Choice, Reason, Score
from tests.support.needs import module
from tests.support.openai_mock import MockServer, Reply
from tests.support.remote import TEAMS, money, records, serve

STARS = Score("How urgent?", 1, 5)
SPAM = Boolean("Is this spam?")
ANY_CONFIDENCE = {"confidence_threshold": 0}


@pytest.fixture
def jev():
    mock = module("jevcompat.mock")
    return lambda **settings: mock.Running(mock.MockConfig(**settings))


def answered(make_layer, question, baseline, answer):
    usage = {"input_tokens": 300, "output_tokens": 20}
    reply = Reply({"model": "jev-1.13.0", "answers": {"decision": answer}, "usage": usage})
    with MockServer(reply) as server:
        _, scenario = serve(make_layer, server.origin, "jev", question=question)
        return scenario.decide(baseline, evidence="x" * 2000).proposal, server.requests[0]


@pytest.mark.parametrize(
    ("question", "baseline", "count"),
    [
        (TEAMS, "tech", 2),
        (Choice("哪个？", [f"选项 {number}" for number in range(255)]), "选项 0", 255),
        (SPAM, False, 2),
        (STARS, 1, 5),
        (Score("Risk?", 0, 100), 1, 10),
    ],
)
def test_each_kind_of_question_is_answered_with_its_distribution(
    make_layer, jev, monkeypatch, question, baseline, count
):
    monkeypatch.setenv("JEV_KEY", "right")
    with jev(key="right") as server:
        settings = {"question": question, "layer": ANY_CONFIDENCE, "api_key_env": "JEV_KEY"}
        layer, scenario = serve(make_layer, server.url, "jev", **settings)
        decision = scenario.decide(baseline, facts={"plan": "pro"}, evidence="Charged twice")
    assert decision.reason is Reason.PROPOSED
    shares = decision.proposal.probabilities
    assert (len(shares), sum(shares.values())) == (count, pytest.approx(1))
    assert decision.proposal.confidence == pytest.approx(max(shares.values()))
    [record] = records(layer)
    assert (record.model, money(layer)) == ("jevcompat-mock-0.1", (record.cost_micros, []))
    assert not layer.services.ledger.balances()[0].blocked


def test_confidence_comes_from_the_rounded_probabilities_and_not_from_its_own_field(make_layer):
    shares = {"billing": 0.83, "tech": 0.2}
    answer = {"type": "choice", "choice": "billing", "confidence": 0.3, "probabilities": shares}
    proposal, request = answered(make_layer, TEAMS, "tech", answer)
    assert (proposal.value, proposal.confidence) == ("billing", pytest.approx(0.83 / 1.03))
    assert request.path == "/v1/systemone"
    assert request.body["questions"]["decision"]["criteria"] == dict(TEAMS.options)


def test_a_low_noul_is_a_confident_no(make_layer):
    proposal, _ = answered(make_layer, SPAM, True, {"type": "noul", "noul": 0.04})
    assert (proposal.value, proposal.confidence) == (False, pytest.approx(0.96))


def test_a_score_is_put_on_the_questions_own_scale(make_layer):
    shares = {"0": 0, "1": 0, "2": 0, "3": 0.3, "4": 0.7}
    answer = {
        "type": "score",
        "score": 3.7,
        "confidence": 0.5,
        "legend": {},
        "probabilities": shares,
    }
    proposal, _ = answered(make_layer, Score("Urgent?", 1, 5, tolerance=1), 1, answer)
    assert (proposal.value, proposal.confidence) == pytest.approx((4.7, 1))


@pytest.mark.parametrize(
    ("fault", "question", "baseline"),
    [
        ("choice-sum", TEAMS, "tech"),
        ("choice-key-case", Choice("Which?", ["Billing", "Tech"]), "Tech"),
        ("noul-range", SPAM, False),
        ("boolean-type", SPAM, False),
        ("score-sum", STARS, 1),
        ("score-keys-1-based", STARS, 1),
    ],
)
def test_an_answer_that_breaks_the_protocol_is_invalid_and_still_paid_for(
    make_layer, jev, fault, question, baseline
):
    with jev(faults=frozenset([fault])) as server:
        layer, scenario = serve(make_layer, server.url, "jev", question=question)
        assert scenario.decide(baseline).reason is Reason.INVALID_RESULT
    spent, pending = money(layer)
    assert (spent > 0, pending) == (True, [])


@pytest.mark.parametrize(
    ("fault", "note"), [("no-usage", "NO_USAGE"), ("float-usage", "INVALID_USAGE")]
)
def test_an_answer_of_unknown_cost_is_used_and_its_money_stays_held(make_layer, jev, fault, note):
    with jev(faults=frozenset([fault])) as server:
        layer, scenario = serve(make_layer, server.url, "jev", layer=ANY_CONFIDENCE)
        assert scenario.decide("tech").reason is Reason.PROPOSED
    assert (records(layer)[0].cost_micros, money(layer)) == (None, (0, [note]))
