"""A misspelt fact, where a wrapped function tells which facts there are."""

from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from decision import Boolean, ConfigError


@dataclass
class Order:
    amount: int


class Refund(BaseModel):
    amount: int


def by_name(amount, note): ...
def by_order(order: Order): ...
def by_refund(refund: "Refund"): ...
def by_anything(**facts): ...


@pytest.fixture(params=["table", "cascade"])
def declare(make_layer, request):
    def make(when, **table):
        written = {
            "table": {"type": "rule", "rules": [{"when": when, "then": True}], **table},
            "cascade": {"type": "cascade", "steps": ["table"]},
        }
        layer = make_layer({"mode": "SHADOW", "provider": request.param, "providers": written})
        return layer.scenario("S", Boolean("Large?"))

    return make


@pytest.mark.parametrize(
    ("function", "facts"),
    [(by_name, None), (by_name, ["amount"]), (by_order, "order"), (by_refund, "refund")],
)
def test_a_misspelt_fact_is_an_error_at_decoration(declare, function, facts):
    declare("amount > 500 and baseline and evidence").wrap(function, facts=facts)
    with pytest.raises(ConfigError, match=r"'amuont', which is not a fact .* mean 'amount'"):
        declare("amuont > 500").wrap(function, facts=facts)


def test_a_parameter_that_is_the_evidence_is_no_fact(declare):
    with pytest.raises(ConfigError, match="'note', which is not a fact of by_name"):
        declare("'refund' in note").wrap(by_name, evidence="note")


def test_a_fact_that_other_calls_may_have_is_no_error(declare):
    declare("coupon").wrap(by_anything)
    declare("coupon").wrap(by_name, facts=lambda amount, note: {})
    declare("coupon").wrap(by_name, facts="note")
    declare("coupon", optional_facts=["coupon"]).wrap(by_name)
    shared = declare("amount > 500")
    shared.wrap(by_name)
    assert shared.wrap(by_order).scenario is shared


@pytest.mark.parametrize("name", ["user-agent", "class", "evidence", "true", "ﬁle", "'", "amount"])
def test_a_fact_of_any_name_can_be_named_in_quotes(declare, name):
    scenario = declare(f"lower(fact({name!r})) == 'x' and evidence == 'text'")
    for facts in ({name: "X"}, {name: "y"}, {"file": "X"}):
        scenario.decide(False, facts=facts, evidence="text")
    assert scenario.layer.flush()
    assert [record.effective for record in scenario.layer.records("S")] == [True, False, False]


def test_a_quoted_name_must_be_written_out(declare):
    with pytest.raises(ConfigError, match="takes a name in quotes"):
        declare("fact(name) == 1")
