import pytest

from decision import Boolean, Choice, Proposal
from decision.core.costs import Costs
from tests.support.local_models import TEAM, ask, public_model, public_rows, tickets, trained

GOOD = Boolean("Good?")
PUBLISHED = {False: {True: 5}}


def test_on_german_credit_it_costs_less_than_the_accurate_model_and_than_refusing_all(make_layer):
    rows, model = public_rows("german_credit/test.csv"), public_model("german_credit")[0]
    policies = {
        "ACCURATE": {"confidence-threshold": 0},
        "WHEN_SURE": {},
        "CHEAP": {"costs": PUBLISHED},
    }
    layer = make_layer(
        providers={"model": model},
        provider="model",
        scenario_policies=policies,
    )
    scenarios = {name: layer.scenario(name, GOOD) for name in policies}
    for scenario in scenarios.values():
        for row in rows:
            facts = {name: value for name, value in row.items() if name != "label"}
            scenario.label(row["label"] == "true", id=scenario.decide(False, facts=facts).id)
    assert layer.flush(120)
    accurate, when_sure, cheap = (
        sum(
            (5 if one.effective else 1) for one in layer.records(name) if one.effective != one.label
        )
        for name in policies
    )
    refusing = sum(row["label"] == "true" for row in rows)
    assert cheap < 0.9 * min(accurate, refusing) and cheap < when_sure
    assert layer.report("CHEAP").gain.estimate == pytest.approx((refusing - cheap) / len(rows))
    assert scenarios["ACCURATE"].version != scenarios["CHEAP"].version


def test_it_picks_the_least_expected_cost_and_with_even_costs_the_likeliest():
    provider, _ = trained(tickets())
    costs, even = Costs(TEAM, {"tech": {"billing": 40}}), Costs(TEAM, {"tech": {"billing": 1}})
    differed = 0
    for text in ["refund crash", "refund invoice crash", "please refund", "quote my payment error"]:
        plain, cheap = (ask(one, TEAM, text) for one in (provider, provider.with_costs(costs)))
        chances = plain.probabilities
        expected = {a: sum(p * costs.of(t, a) for t, p in chances.items()) for a in chances}
        assert cheap.value == min(expected, key=expected.get) and 0 <= cheap.confidence <= 1
        differed += cheap.value != plain.value
        same = ask(provider.with_costs(even), TEAM, text)
        assert (same.value, same.confidence) == (plain.value, pytest.approx(plain.confidence))
    assert differed
    fewer = Choice("Which team?", ["billing", "tech"])
    assert isinstance(ask(provider.with_costs(costs), fewer, "refund invoice"), Proposal)


def test_a_cascade_passes_the_costs_on_and_only_the_models_version_changes(make_layer):
    trained(tickets())
    providers = {
        "local": {"type": "local", "model": "model"},
        "cascade": {"type": "cascade", "steps": ["local"]},
    }

    def versions(**terms):
        policies = {name: {"provider": name.lower()} for name in ("CASCADE", "RULE")}
        layer = make_layer({"providers": providers}, scenario_policies=policies, **terms)
        return [layer.scenario(name, TEAM, rule=lambda _: "tech").version for name in policies]

    plain, costly = versions(), versions(costs={"tech": {"billing": 40}})
    assert plain[0] != costly[0] and plain[1] == costly[1]
    assert versions(costs="equal", stake={"fact": "amount", "max": 5}) == plain
