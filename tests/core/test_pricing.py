import math
from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types import CompletionUsage

from decision import ConfigError
from decision.core.pricing import InvalidUsageError, Price, Tokens, chat_tokens, to_micro_usd
from decision.core.settings import validated
from tests.support.openai_mock import usage

PRICE = validated(Price, {"input": 0.15, "cached-input": 0.075, "output": 0.60})
rates = st.decimals(0, 1000, places=6)
counts = st.integers(0, 10**7)


def test_cached_tokens_come_out_of_the_prompt_and_reasoning_is_not_extra():
    tokens = chat_tokens(usage(1000, 100, cached=400, reasoning=80))
    assert PRICE.cost(tokens) == 90 + 30 + 60


def test_the_sdks_usage_object_reads_like_its_json():
    counted = usage(10, 5, cached=3)
    assert chat_tokens(CompletionUsage(**counted)) == chat_tokens(counted) == Tokens(10, 5, 3)


def test_a_fraction_of_a_micro_dollar_is_rounded_up_and_a_whole_one_is_not():
    assert PRICE.cost(Tokens(1, 0)) == 1
    assert Price(input=0.07, output=0).cost(Tokens(100, 0)) == 7  # 7.000000000000001 in floats
    assert [to_micro_usd(usd) for usd in (0.07, "0.0000001", Decimal(5))] == [70_000, 1, 5_000_000]


def test_missing_usage_is_unknown_and_not_zero():
    assert chat_tokens(None) is None


@pytest.mark.parametrize(
    "counted",
    [
        usage(10, 5, cached=11),
        usage(10, 5, reasoning=6),
        usage(-1, 5),
        usage(10.5, 5),
        usage(True, 5),
        usage(10**12, 5),
        usage(10, 5) | {"total_tokens": 14},
        usage(10, 5, reasoning=3) | {"total_tokens": 99},
        usage(10, 5) | {"completion_tokens_details": {"reasoning_tokens": "many"}},
        {"prompt_tokens": 10},
        "lots",
    ],
)
def test_usage_that_contradicts_itself_is_invalid(counted):
    with pytest.raises(InvalidUsageError):
        chat_tokens(counted)


@pytest.mark.parametrize("rate", [-1, float("nan"), float("inf"), True, "cheap"])
def test_a_price_must_be_an_amount_of_money(rate):
    with pytest.raises(ConfigError, match="input"):
        validated(Price, {"input": rate, "output": 1})


@given(st.tuples(rates, rates, rates, rates), st.tuples(counts, counts, counts, counts))
def test_cost_is_exact_and_never_above_the_worst_case(prices, parts):
    price = Price(input=prices[0], cached_input=prices[1], cache_write=prices[2], output=prices[3])
    tokens = Tokens(sum(parts[:3]), parts[3], cached=parts[1], cache_write=parts[2])
    exact = sum(Fraction(rate) * count for rate, count in zip(prices, parts, strict=True))
    assert price.cost(tokens) == math.ceil(exact) <= price.worst_case(tokens.input, tokens.output)


@pytest.mark.parametrize("details", [None, {"reasoning_tokens": 504}], ids=["gemini", "xai"])
def test_reasoning_outside_the_completion_is_paid_as_output(details):
    counted = {"prompt_tokens": 27, "completion_tokens": 45, "total_tokens": 576}
    tokens = chat_tokens(counted | {"completion_tokens_details": details})
    assert tokens == Tokens(27, 549, reasoning=504)


TIERS = [{"above": 1000, "input": 5, "output": 50}, {"above": 100, "input": 2, "output": 20}]


@pytest.mark.parametrize(("tokens", "cost"), [(100, 110), (101, 222), (1000, 2020), (1001, 5055)])
def test_a_long_input_puts_the_whole_call_in_its_tier(tokens, cost):
    price = Price(input=1, output=10, tiers=TIERS)
    assert price.cost(Tokens(tokens, 1)) == price.worst_case(tokens, 1) == cost


def test_a_price_with_a_paid_tier_is_not_free_and_two_tiers_cannot_start_together():
    assert not Price(input=0, output=0, tiers=TIERS).free
    with pytest.raises(ConfigError, match="same `above`"):
        validated(Price, {"input": 1, "output": 1, "tiers": TIERS[:1] * 2})


@given(st.tuples(rates, rates, rates, rates), st.tuples(counts, counts, counts))
def test_no_shorter_input_costs_more_than_the_worst_case_in_any_tiers(prices, sizes):
    tier = {"above": sizes[0] + 1, "input": prices[2], "output": prices[3]}
    price = Price(input=prices[0], output=prices[1], tiers=[tier])
    assert price.cost(Tokens(sizes[1], 9)) <= price.worst_case(sizes[1] + sizes[2], 9)
