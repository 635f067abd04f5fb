import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from ipaddress import ip_address, ip_network
from uuid import UUID

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from decision import Boolean, Choice, ConfigError, Proposal, Reason, Request, Score
from decision.core.clock import Clock
from decision.providers.rule import create
from decision.providers.services import Services

TEAM = Choice("Which team?", ["billing", "tech", "404"])
NOW = datetime(2026, 3, 9, 18, tzinfo=UTC)
ID = UUID("ab" * 16)


class Plan(Enum):
    PRO = "pro"


class Customer(BaseModel):
    plan: Plan


@dataclass(slots=True)
class Order:
    total: Decimal


def table(*rules):
    return create({"rules": list(rules)}, Services("", None, Clock(NOW.timestamp)))


def ask(provider, **facts):
    return provider(Request("ROUTING", TEAM, "tech", facts, "Please REFUND me"))


def matches(when, **facts):
    return ask(table({"when": when, "then": "billing"}), **facts) == Proposal("billing", 1)


def test_the_first_matching_row_answers_and_none_declines_with_baseline():
    provider = table(
        {"when": "seats > 9", "then": "billing", "confidence": 0.9},
        {"when": "seats > 1", "then": "tech"},
    ).for_scenario(TEAM, lambda request: "404")
    answers = [ask(provider, seats=seats) for seats in (10, 2, 1)]
    assert answers == [Proposal("billing", 0.9), Proposal("tech", 1), Reason.BASELINE]
    assert provider.inline


@pytest.mark.parametrize(
    ("when", "facts"),
    [
        ("plan == 'pro' and 'refund' in lower(evidence)", {"plan": "pro"}),
        ("baseline == 'tech' and len(evidence) == 16", {}),
        (True, {}),
        ("email is null or endswith(lower(email), '.test')", {"email": None}),
        ("seen > '2026-03-09T14:30:00Z' and seen == '2026-03-10T03:00+09:00'", {"seen": NOW}),
        ("seen == '2026-03-09 18:00'", {"seen": NOW.astimezone(timezone(timedelta(hours=9)))}),
        ("'2026-03' <= day < seen and startswith(day, '2026-')", {"day": NOW.date(), "seen": NOW}),
        ("a + b <= c", {"a": Decimal("1.10"), "b": Decimal("2.20"), "c": Decimal("3.30")}),
        ("seats * 1.1 == order['total']", {"seats": 3, "order": Order(Decimal("3.30"))}),
        ("a % 2 == 0.5 and a // 2 == -2 and -a == abs(a)", {"a": Decimal("-3.5")}),
        ("1 < wei == 1.000000000000000001", {"wei": Decimal("1.000000000000000001")}),
        ("n * 3 % 10 == 1", {"n": 10**30 + 7}),
        ("risk is null", {"risk": float("nan")}),
        ("flag is true and share == 0.1", {"flag": np.bool_(True), "share": np.float32(0.1)}),
        (f"id == '{ID.hex.upper()}' and id in seen", {"id": ID, "seen": {ID: 1}}),
        ("'pro' in limits and limits['pro'] == 1", {"limits": {Plan.PRO: 1}}),
        ("tags == ['b', 'a'] and tags == ['a', 'b']", {"tags": {"a", "b"}}),
        ("pair in [['a', 1], ['b', 2]]", {"pair": ("b", 2)}),
        ("'09:00' <= at < '17:00:00'", {"at": time(9)}),
        ("ip == '::1' and ip in net", {"ip": ip_address("0::1"), "net": ip_network("::/64")}),
        ("thing is not null", {"thing": object()}),
        ("days_since(day) == 30", {"day": date(2026, 2, 7)}),
        ("days_since(at) == 30.75 and hours_since(at) == 738", {"at": "2026-02-07T00:00:00Z"}),
        (
            "minutes_since(at) == -1 and seconds_since(at) == -60",
            {"at": datetime(2026, 3, 9, 18, 1)},
        ),
        ("years_since(a) == 18 and years_since(b) == 17", {"a": "2008-03-09", "b": "2008-03-10"}),
        ("hours(1.5) < wait <= minutes(91)", {"wait": timedelta(seconds=5401)}),
        ("b - a > days(3) and a + days(9) < now()", {"a": date(2026, 1, 1), "b": NOW}),
        ("datetime(a) < datetime(b)", {"a": "2026-03-09T18:00+09:00", "b": "2026-03-09T10:00Z"}),
        ("'2.9' < version(app) < version('2.10.1')", {"app": "v2.10"}),
        ("version(app) in ['1', '2.10.0']", {"app": "2.10+build.5"}),
        ("'1.0.dev1' < version('1.0-beta.2') < version(a) < '1.0rc1'", {"a": "1.0.0-beta.11"}),
        ("'1.0rc1' < version(a) < '1.0.post1'", {"a": 1}),
        ("vip == true and note is null\nand not banned", {"vip": True, "note": None, "banned": 0}),
        ("-1 < a * 2 - b / 4 <= 3 and abs(min(a, -3)) == 3", {"a": 2, "b": 4}),
        ("user % 10 == 7", {"user": 2**70 * 10 + 7}),
        ("country not in ['DE', 'FR'] and 'pro' in plans", {"country": "US", "plans": {Plan.PRO}}),
        ("amount >= 19.99 and amount <= 19.99 and amount * 0.5 < 10", {"amount": Decimal("19.99")}),
        ("day >= '2024-01-31'", {"day": date(2024, 1, 31)}),
        ("at > '2024-01-31 09:00'", {"at": datetime(2024, 1, 31, 10, tzinfo=UTC)}),
        ("customer['plan'] == 'pro'", {"customer": Customer(plan=Plan.PRO)}),
        ("orders[-1]['total'] == 0.1", {"orders": [Order(Decimal("0.1"))]}),
        ("contains_any(lower(evidence), ['charge', 'refund'])", {}),
        ("startswith(code, ['A', 'B']) and endswith(upper(code), 'X')", {"code": "B1x"}),
        (
            "tags == ['a'] and größe > 1 and request == 1",
            {"tags": ("a",), "größe": 2, "request": 1},
        ),
    ],
)
def test_a_condition_means_what_it_says(when, facts):
    assert matches(when, **facts)
    assert not matches(f"not ({when})", **facts)


@pytest.mark.parametrize(
    "when",
    [
        "absent",
        "not absent",
        "absent != 'x'",
        "absent is not None",
        "n == 1 or absent",
        "lower(absent) != 'x'",
        "lower(n) != 'x'",
        "text > 3",
        "not (text > 3)",
        "n / 0 > 1",
        "nested['absent'] != 1",
        "text['__class__']",
        "text * 1000000000000",
        "n * text",
        "text % n",
        "text + text",
        "not nan > 0.8",
        "not none > 0.8",
        "lower(none) is null",
        "not (inf - inf > 0)",
        "thing != 'x'",
        "thing not in ['x']",
        "not thing",
        "day * n",
        "n * day",
        "day > 'soon'",
        "not days_since(text) > 1",
        "not version(text) > '1'",
        "not version(inf) > '1'",
    ],
)
def test_a_missing_fact_or_a_wrong_type_passes_to_the_next_row(when):
    provider = table({"when": when, "then": "billing"}, {"when": "n", "then": "tech"})
    odd = {"nan": float("nan"), "inf": float("inf"), "none": None, "thing": object(), "day": NOW}
    assert ask(provider, n=1, text="%9999999999d", nested={}, **odd).value == "tech"


@pytest.mark.parametrize("rows", [8, 9, 100])
def test_a_numpy_number_matches_in_a_table_of_any_size(rows):
    provider = table(*({"when": f"region == {n}", "then": "tech"} for n in range(rows)))
    assert ask(provider, region=np.int64(3)).why == "4"


@pytest.mark.parametrize(
    ("when", "cause"),
    [
        ("plan = 'pro'", "invalid syntax at column 6"),
        ("plan.__class__", "attribute access"),
        ("evidence.lower() == 'a'", "attribute access"),
        ("lowr(plan)", "did you mean 'lower'"),
        ("__import__('os')", "unknown function"),
        ("len(a, b)", "takes 1 argument"),
        ("9 ** 9 ** 9", "Pow is not allowed"),
        ("1 << n", "LShift is not allowed"),
        ("'a' * n", "arithmetic is for numbers"),
        ("[x for x in y]", "ListComp is not allowed"),
        ("f'{a}'", "JoinedStr is not allowed"),
        ("(a := 1)", "NamedExpr is not allowed"),
        ("a is 'x'", "use =="),
        ("a in [b]", "written out"),
        ("a > 1e999", "too large"),
        ("version(app) >= 2.10", "not a version in quotes"),
        ("days_since('last week') > 1", "not a time"),
        ("days_since(opened) > days(3)", "is a number"),
        pytest.param(" or ".join("a" * 400), "over 300 terms", id="wide"),
        pytest.param("-" * 50_000 + "a", "nested too deeply", id="deep"),
        pytest.param("a" * 200_000, "over 100,000 characters", id="long"),
    ],
)
def test_a_bad_condition_is_refused_with_its_row_and_cause(when, cause):
    with pytest.raises(ConfigError, match=f"^rule 2: when: .*{cause}"):
        table({"when": "a", "then": "tech"}, {"when": when, "then": "tech"})


@pytest.mark.parametrize(
    ("question", "rule", "cause"),
    [
        (TEAM, {"then": "biling"}, "did you mean 'billing'"),
        (TEAM, {"then": 404}, "put it in quotes"),
        (Boolean("?"), {"then": 1}, "true or false"),
        (Score("?", 0, 5), {"then": 6}, "from 0 to 5"),
        (TEAM, {"then": "tech", "confidence": 90}, "confidence: should be less"),
        (TEAM, {"then": "tech", "name": "big refund"}, "name: should be one word"),
        (TEAM, {"than": "tech"}, "did you mean 'then'"),
    ],
)
def test_a_bad_answer_is_refused_at_start(question, rule, cause):
    with pytest.raises(ConfigError, match=f"^rule 1: .*{cause}"):
        table({"when": "a", **rule}).for_scenario(question, None)


def test_the_version_follows_the_meaning_and_not_the_layout():
    rule = {"when": "a > 1 and b == 'x'", "then": "tech"}
    assert table(rule).version == table(rule | {"when": ' (a>1)\n and b=="x"'}).version
    assert table(rule).version == table(rule | {"name": "large"}).version
    changes = [{}, {"when": "a > 2 and b == 'x'"}, {"then": "billing"}, {"confidence": 0.9}]
    assert len({table(rule | change).version for change in changes}) == 4


CONDITIONS = st.builds(
    str.format,
    st.sampled_from(
        ["a == {} and b > {}", "b < {1} and a in [{0}, 9]", "a == {}"] * 8 + ["b == {}"]
    ),
    st.integers(0, 12),
    st.integers(0, 12),
)
FACTS = st.integers(0, 12) | st.sampled_from(["x", None, [1], {}, 2.0, True])


@given(
    st.lists(CONDITIONS, min_size=20, max_size=60), st.fixed_dictionaries({"a": FACTS, "b": FACTS})
)
def test_a_long_table_answers_as_python_would_row_by_row(conditions, facts):
    expected = Reason.BASELINE
    for number, condition in reversed(list(enumerate(conditions))):
        with suppress(TypeError):
            expected = Proposal(number, 1) if eval(condition, {}, facts) else expected
    rules = ({"when": when, "then": number} for number, when in enumerate(conditions))
    assert ask(table(*rules), **facts) == expected


def test_with_no_table_the_scenarios_function_answers_and_none_means_baseline():
    def rule(request):
        return request.facts["answer"]

    async def later(request):
        return rule(request)

    provider, async_provider = (table().for_scenario(TEAM, f) for f in (rule, later))
    for given_answer, expected in [(False, False), (None, Reason.BASELINE)]:
        assert ask(provider, answer=given_answer) is expected
        assert asyncio.run(ask(async_provider, answer=given_answer)) is expected
    assert not provider.inline
    assert provider.version != async_provider.version
    rule.version = "7"
    assert table().for_scenario(TEAM, rule).version == "7"
    assert ask(table().for_scenario(TEAM, None)) is Reason.BASELINE
