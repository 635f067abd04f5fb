from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, IntEnum
from ipaddress import ip_address
from random import Random
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel
from ruamel.yaml import YAML

from decision import Boolean, Proposal, Request
from decision.core.typed_json import dumps
from decision.core.typed_json.stand_ins import with_stand_ins
from decision.evidence.weak_spots.model import Scored
from decision.providers.rule import create
from tests.support.needs import module

QUESTION = Boolean("Approve?")
WORDS = [f"w{n}x" for n in range(300)]


@pytest.fixture(scope="module")
def find():
    module("sklearn")
    return module("decision.evidence.weak_spots.finding").find


def request(facts, text=""):
    return Request("S", QUESTION, False, facts, text)


def rule(when):
    """As it is pasted into a file, with no quotes around it."""
    table = create(YAML(typ="safe").load(f"rules:\n  - when: {when}\n    then: true"), None)
    return lambda one: isinstance(table(one), Proposal)


def order(random):
    facts = {
        "country": random.choice(["BR", "US", "DE", "FR", "JP"]),
        "amount": round(random.uniform(0, 1000), 2),
        "age": random.randint(18, 80),
        "plan": random.choice(["free", "pro"]),
    }
    return request(facts, " ".join(random.choices(WORDS, k=6)))


def traffic(seed, wins, size=1000):
    random = Random(seed)
    orders = [order(random) for _ in range(size)]
    return [
        Scored(one, f"{seed}-{n}", 1 if random.random() < wins(one) else -1)
        for n, one in enumerate(orders)
    ]


def is_weak(one):
    return one.facts["country"] == "BR" and one.facts["amount"] > 500


@pytest.mark.parametrize("elsewhere", [0.55, 0.8])
def test_a_tenth_that_loses_nine_in_ten_is_found_from_a_thousand_labels(find, elsewhere):
    for seed in range(5):
        calls = traffic(seed, lambda one: 0.1 if is_weak(one) else elsewhere)
        [spot] = find(calls)
        matches = rule(spot.when)
        scores = [call.score for call in calls if matches(call.request)]
        assert (spot.wins, spot.losses) == (scores.count(1), scores.count(-1))
        assert sum(matches(call.request) != is_weak(call.request) for call in calls) < 30


def test_two_slices_are_both_found_with_the_worse_first(find):
    def wins(one):
        return 0.1 if one.facts["age"] > 65 or "w7x" in one.evidence else 0.8

    found = find(traffic(0, wins, 4000))
    assert [spot.when for spot in found] == ["age > 65", "contains_any(lower(evidence), ['w7x'])"]


@pytest.mark.parametrize("wins", [0.5, 0.3])
def test_noise_yields_nothing_even_if_the_candidate_is_worse_throughout(find, wins):
    assert sum(bool(find(traffic(seed, lambda _: wins, 400))) for seed in range(20)) <= 1


def test_customers_who_come_again_and_again_are_no_finding(find):
    def repeated(seed, as_one):
        customers = traffic(seed, lambda _: 0.5, 40)
        return [
            one._replace(unit=one.unit if as_one else f"{one.unit}-{n}")
            for one in customers
            for n in range(25)
        ]

    assert find(repeated(0, as_one=False))
    assert sum(bool(find(repeated(seed, as_one=True))) for seed in range(20)) <= 1


class Tier(Enum):
    GOLD, IRON = 1, 2


class Level(IntEnum):
    LOW, HIGH = 1, 2


@dataclass
class Cart:
    total: Decimal


class Buyer(BaseModel):
    tier: Tier


class Opaque:
    def __init__(self, inside):
        self.inside = inside


def planted(find, weak, sound):
    """What is found where all calls with `weak` lose, after their way through the store."""
    calls = [
        Scored(request(*with_stand_ins(dumps(list(given(n))))), f"{score}-{n}", score)
        for given, score in ((weak, -1), (sound, 1))
        for n in range(60)
    ]
    return find(calls)


NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("weak", "sound"),
    [
        (True, False),
        (None, 3),
        ("it's: #1\n", "b"),
        (-0.25, 1e-7),
        (10**400, 1),
        (float("inf"), 2.5),
        (float("nan"), 2.5),
        (Decimal("19.99"), Decimal("20.01")),
        (date(2024, 1, 31), date(2024, 2, 1)),
        (NOON, NOON - timedelta(seconds=1)),
        (time(23, 30), time(9)),
        (timedelta(days=3), timedelta(hours=1)),
        (UUID(int=1), UUID(int=2)),
        (ip_address("10.0.0.1"), ip_address("10.0.0.2")),
        (Tier.GOLD, Tier.IRON),
        (Level.HIGH, Level.LOW),
        (["vip", 3], ["new", 3]),
        ({"vip"}, {"new"}),
        ({"a b": {7: "x"}}, {"a b": {7: "y"}}),
        ({Tier.GOLD: 1}, {Tier.GOLD: 9}),
        (Cart(Decimal(900)), Cart(Decimal(5))),
        (Buyer(tier=Tier.GOLD), Buyer(tier=Tier.IRON)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_condition_matches_a_live_fact_of_any_type(find, weak, sound):
    [spot] = planted(find, lambda _: [{"x": weak}], lambda _: [{"x": sound}])
    matches = rule(spot.when)
    assert (spot.wins, spot.losses) == (0, 60)
    assert matches(request({"x": weak}))
    assert not matches(request({"x": sound}))


def test_nothing_is_named_that_a_rule_cannot_look_into(find):
    assert planted(find, lambda _: [{"x": Opaque(1)}], lambda _: [{"x": Opaque(2)}]) == []


@settings(max_examples=25)
@given(
    st.text(max_size=8) | st.sampled_from(["evidence", "class", "true", "{}", "a: b"]),
    st.text(max_size=8),
)
def test_the_condition_matches_whatever_the_name_and_the_value(find, name, value):
    [spot] = planted(find, lambda _: [{name: value}], lambda _: [{name: f"{value}!"}])
    assert rule(spot.when)(request({name: value}))
    assert not rule(spot.when)(request({name: f"{value}!"}))


@pytest.mark.parametrize("word", ["Battery", "البطارية", "बैटरी", "电池", "İzmir", "ΟΔΟΣ", "e_42"])
@pytest.mark.parametrize("place", ["evidence", "note"])
def test_a_word_is_found_in_any_script(find, word, place):
    def saying(text):
        return lambda n: [{}, text.format(n)] if place == "evidence" else [{place: text.format(n)}]

    weak, sound = saying(f"order {{}}: ({word})!"), saying("order {}: (...)!")
    [spot] = planted(find, weak, sound)
    assert word.lower() in spot.when
    assert rule(spot.when)(request(*weak(99)))
    assert not rule(spot.when)(request(*sound(99)))


def test_with_costs_many_small_losses_that_a_few_wins_make_up_for_are_no_finding(find):
    def priced(seed):
        calls = traffic(seed, lambda _: 0.1, 400)
        return [one._replace(score=9 if one.score > 0 else -1) for one in calls]

    assert sum(bool(find(priced(seed), in_cost=True)) for seed in range(20)) <= 1
