import copy
from collections import Counter, defaultdict, namedtuple
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from uuid import uuid4

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel
from sqlalchemy import inspect
from sqlalchemy.orm import DeclarativeBase, Mapped, MappedAsDataclass, mapped_column

from decision.core.snapshot import InvalidRequestError, as_id, snapshot
from tests.support.needs import module

PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5) | st.dates() | st.uuids(),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=12,
)


def wreck(value):
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, list | dict | tuple):
            wreck(item)
    if not isinstance(value, tuple):
        value.clear()


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@given(st.dictionaries(st.text(max_size=3), PLAIN, max_size=5))
def test_a_snapshot_equals_its_source_and_shares_nothing_mutable_with_it(facts):
    before = copy.deepcopy(facts)
    taken = snapshot(dict(facts), "")
    wreck(facts)
    assert taken == before


@given(st.lists(st.lists(PLAIN, max_size=2), min_size=9, max_size=12))
def test_so_does_that_of_a_long_table(rows):
    before = copy.deepcopy(rows)
    taken = snapshot({"rows": rows}, "")["rows"]
    wreck(rows)
    assert repr(taken) == repr(before)


def test_models_dataclasses_and_named_tuples_keep_their_types():
    @dataclass(frozen=True, slots=True)
    class Line:
        tags: list = field(default_factory=lambda: ["a"])

    class Order(BaseModel):
        total: Decimal
        days: set[date]

    pair = namedtuple("Pair", "line order")(Line(), Order(total=1, days={date.min}))
    taken = snapshot({"pair": pair}, "")["pair"]
    assert taken == pair
    pair.line.tags.clear()
    pair.order.days.clear()
    assert (taken.line.tags, taken.order.days) == (["a"], {date.min})


def test_an_orm_row_is_copied_as_a_row_even_when_it_is_a_dataclass():
    class Base(MappedAsDataclass, DeclarativeBase):
        pass

    class Ticket(Base):
        __tablename__ = "ticket"
        id: Mapped[int] = mapped_column(primary_key=True)

    row = Ticket(1)
    (copied,) = snapshot({"rows": [row]}, "")["rows"]
    assert copied == row
    assert inspect(copied) is not inspect(row)


def test_a_lazy_proxy_is_refused_without_being_loaded():
    class Lazy:
        @property
        def __class__(self):
            raise AssertionError("loaded")

    with pytest.raises(InvalidRequestError):
        snapshot({"user": Lazy()}, "")


@pytest.mark.parametrize(
    "call",
    [
        lambda over: ({f"f{n}": n for n in range(256 + over)}, ""),
        lambda over: ({"deep": nested(16 + over)}, ""),
        lambda over: ({}, "x" * (64_000 + over)),
        lambda over: ({"a": "x" * 32_000}, "x" * (32_000 + over)),
        lambda over: ({"a": ["x" * 32_000]}, "x" * (32_000 + over)),
        lambda over: ({"rows": [nested(15 + over)] * 20}, ""),
        lambda over: ({"rows": [{"k": "x"}] * 1000, "a": "x" * (62_000 + over)}, ""),
        lambda over: ({"a": [0] * (64_000 + over)}, ""),
    ],
)
def test_each_limit_passes_and_one_more_does_not(call):
    assert snapshot(*call(0)) == call(0)[0]
    with pytest.raises(InvalidRequestError):
        snapshot(*call(1))


def test_a_cycle_and_a_shared_structure_that_would_explode_are_refused():
    cycle = []
    cycle.append(cycle)
    bomb = [0]
    for _ in range(15):
        bomb = [bomb] * 10
    for value in (cycle, bomb, [cycle] * 20, [[iter(())]] * 20):
        with pytest.raises(InvalidRequestError):
            snapshot({"value": value}, "")


def test_ids_are_strings_numbers_or_uuids_that_a_database_can_hold():
    key = uuid4()
    assert [as_id(7), as_id(key), as_id("x" * 128)] == ["7", str(key), "x" * 128]
    for bad in ("x" * 129, "a\0", "\ud800", object(), ["a"]):
        with pytest.raises(InvalidRequestError):
            as_id(bad)


def test_a_counter_and_a_defaultdict_still_answer_for_a_missing_key():
    lists = defaultdict(list, a=[1])
    copied = snapshot({"counts": Counter("aab"), "lists": lists}, "")
    lists["a"].append(2)
    assert (copied["counts"]["z"], copied["counts"].most_common(1)) == (0, [("a", 2)])
    assert (copied["lists"]["z"], copied["lists"]["a"], list(lists)) == ([], [1], ["a"])


def test_a_numpy_boolean_is_plain_data():
    assert snapshot({"large": module("numpy").True_}, "") == {"large": True}
