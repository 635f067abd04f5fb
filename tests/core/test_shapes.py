"""The code that is written for a shape must copy exactly as the general copier does."""

import copy
import threading
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum, StrEnum
from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict

from decision.core.kinds import LeftOut
from decision.core.result_copies import ResultShape
from decision.core.shapes import FactsShape
from decision.core.snapshot import InvalidRequestError, by_name


class Tier(Enum):
    GOLD = 1


class Plan(StrEnum):
    PRO = "pro"


@dataclass(frozen=True, slots=True)
class Slotted:
    held: Any


@dataclass
class Line:
    item: Any
    note: Any = None


@dataclass(frozen=True)
class Frozen:
    held: Any


class Model(BaseModel):
    model_config = ConfigDict(extra="ignore")
    held: Any
    count: int = 1


KEYS = st.sampled_from(["a", "b", 'it\'s "x"\n'])
VALUES = st.recursive(
    st.sampled_from([None, True, 1, 1.5, "", "text", Decimal("1.10"), Tier.GOLD, Plan.PRO])
    | st.sampled_from([b"raw", bytearray(b"raw")]),
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.lists(inner, max_size=2).map(tuple),
        st.dictionaries(KEYS | st.integers(0, 1), inner, max_size=3),
        st.sets(st.integers(0, 3), max_size=2),
        st.builds(Line, inner, inner),
        st.builds(Frozen, inner),
        st.builds(Slotted, inner),
        st.builds(Model, held=inner),
    ),
    max_leaves=10,
)


def mutable_parts(value):
    if isinstance(value, Line | Frozen | Model):
        yield from (id(value), *mutable_parts(vars(value)))
    elif isinstance(value, Slotted | bytearray):
        yield from (id(value), *mutable_parts(getattr(value, "held", None)))
    elif isinstance(value, dict | list | tuple | set):
        yield from [] if isinstance(value, tuple) else [id(value)]
        for item in value.values() if isinstance(value, dict) else value:
            yield from mutable_parts(item)


def taught(shape, *samples, evidence=()):
    for sample in samples:
        for _ in range(100):
            shape.copy(copy.copy(sample), *evidence)
        assert shape.quickly(sample, 0) is not None
    return shape


@given(st.lists(VALUES, min_size=1, max_size=3), VALUES)
def test_a_copy_equals_its_source_and_shares_nothing_whatever_was_seen_before(seen, other):
    shape = ResultShape()
    for value in [*(one for one in seen for _ in range(6)), other, *seen]:
        copied, _ = shape.copy(value)
        assert repr(copied) == repr(value)
        assert not {*mutable_parts(copied)} & {*mutable_parts(value)}


@given(VALUES, VALUES)
def test_facts_are_copied_by_name_and_as_a_tuple(one, other):
    for facts in ({"one": one, "other": other}, (one, other, ("one", "other"))):
        shape = taught(FactsShape(), facts, evidence=[""])
        copied = by_name(shape.copy(facts, "")[0])
        assert repr(copied) == repr({"one": one, "other": other})
        assert not {*mutable_parts(copied)} & {*mutable_parts(facts)}


def test_an_object_that_is_met_twice_is_copied_once():
    def order():
        first = Line("a")
        whole = Line([first, first])
        first.note = whole
        return whole

    copied, _ = taught(ResultShape(), order()).quickly(order(), 0)
    assert copied.item[0] is copied.item[1] and copied.item[0].note is copied


def test_a_slot_that_is_not_set_stays_so_in_a_known_shape():
    copied, _ = taught(ResultShape(), Slotted(1)).copy(object.__new__(Slotted))
    assert type(copied) is Slotted and not hasattr(copied, "held")


def test_a_models_copy_keeps_which_fields_were_set():
    copied, _ = taught(ResultShape(), Model(held=[1])).quickly(Model(held=[2]), 0)
    copied.count = 3
    assert copied.model_dump(exclude_unset=True) == {"held": [2], "count": 3}


@pytest.mark.parametrize(
    "call",
    [
        lambda over: ({f"f{n}": n for n in range(256 + over)}, ""),
        lambda over: ({"a": ["x" * 32_000]}, "x" * (32_000 + over)),
        lambda over: ({"a": [{"k": "x"}] * 1000, "b": "x" * (62_000 + over)}, ""),
        lambda over: ({"a": [Plan.PRO] * 1000, "b": b"x" * (61_000 + over)}, ""),
        lambda over: ({"a": [0] * (64_000 + over)}, ""),
        lambda over: ({"a": [{1}], "b": {"x" * (64_000 + over)}}, ""),
    ],
)
def test_the_limits_hold_for_a_shape_that_is_known(call):
    shape = FactsShape()
    for _ in range(20):
        assert shape.copy(*call(0))[0] == call(0)[0]
    with pytest.raises(InvalidRequestError):
        shape.copy(*call(1))


def test_a_shared_structure_that_would_explode_is_refused_in_a_known_shape():
    shape, bomb = taught(ResultShape(), [[[[[0]]]]]), [0]
    for _ in range(4):
        bomb = [bomb] * 1000
    with pytest.raises(InvalidRequestError):
        shape.copy(bomb)


def test_what_is_live_is_left_out_in_a_known_shape():
    shape = taught(ResultShape(), Line({1}), Line("a"))
    assert type(shape.copy(Line(threading.Lock()))[0].item) is LeftOut


@pytest.mark.parametrize("name", ["extra", "class", "not a name", "__debug__", "ﬁ"])
def test_an_attribute_of_any_name_is_kept_also_in_place_of_one_with_a_default(name):
    odd = Line("a")
    del odd.note
    setattr(odd, name, [1])
    for shape in (taught(ResultShape(), Line("a")), taught(ResultShape(), odd)):
        copied, _ = shape.copy(odd)
        assert vars(copied) == vars(odd) and getattr(copied, name) is not getattr(odd, name)


def test_copying_runs_none_of_a_classs_code():
    class Lazy:
        def __getattr__(self, name):
            ran.append(name)

    class Checked:
        total = property(lambda self: ran.append("get"), lambda self, value: ran.append("set"))

    for cls in (Lazy, Checked):
        ran, full = [], cls()
        vars(full)["total"] = 1
        shape = ResultShape()
        copies = [vars(shape.copy(one)[0]) for one in [full] * 10 + [cls()]]
        assert (copies[-2:], ran) == ([{"total": 1}, {}], [])
