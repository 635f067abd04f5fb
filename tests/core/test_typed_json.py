import json
import re
import sys
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag, IntEnum
from fractions import Fraction
from ipaddress import ip_address, ip_interface, ip_network
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, PrivateAttr, SecretStr

from decision import Choice
from decision.core.call import Call
from decision.core.kinds import NotCopiedError
from decision.core.questions import NONE
from decision.core.results import Result
from decision.core.signatures import Parameters
from decision.core.typed_json import TypedJsonError, Unloaded, dumps, loads
from decision.core.typed_json.calls import dump_call, load_call


class Plan(Enum):
    FREE = "free"
    PRO = "pro"


class Level(IntEnum):
    LOW = 1


class Right(Flag):
    READ = 1
    WRITE = 2


@dataclass(frozen=True, slots=True)
class Line:
    price: Decimal


@dataclass
class Order:
    lines: list
    plan: Plan = Plan.PRO
    parent: object = field(default=None, compare=False, repr=False)


@attrs.define
class Box:
    size: tuple


class Point(NamedTuple):
    x: int
    y: date


class User(BaseModel):
    model_config = ConfigDict(extra="allow")
    name: str
    age: int = 3
    _seen: int = PrivateAttr(default=7)


class Safe(str):
    pass


class Basket(dict):
    pass


class Loud:
    made = 0

    def __new__(cls):
        Loud.made += 1
        return super().__new__(cls)

    def __setattr__(self, name, value):
        Loud.made += 1


def back(value):
    return loads(dumps(value), strict=True)


VALUES = [
    *(
        Decimal("1.50"),
        Decimal("NaN"),
        float("nan"),
        float("-inf"),
        -0.0,
        2**70,
        1j,
        Fraction(1, 3),
    ),
    *(date(2024, 2, 29), time(1, 2, tzinfo=UTC), timedelta(-1, 2, 3), datetime(2024, 1, 1), UTC),
    datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    *(UUID(int=5), b"\0\xff", bytearray(b"a"), "\0\ud800 שלום", range(1, 9, 2), re.compile("a", 2)),
    *(Path("a/b"), PurePosixPath("/a"), ip_address("::1"), ip_network("10.0.0.0/8")),
    *(ip_interface("10.0.0.1/8"), (1, (2,)), {1}, frozenset({"a"}), deque([1], 4), Counter("aab")),
    *(OrderedDict(b=1, a=2), defaultdict(list, a=[1]), {1: "a", (1, 2): None, Plan.PRO: 3}),
    *({"$": "decimal", "v": "1"}, Plan.FREE, Level.LOW, Right.READ | Right.WRITE, Right(0)),
    *(Order([Line(Decimal(2))]), Box((1,)), Point(1, date.min), User(name="a", more=(1,))),
    *(SimpleNamespace(a=1), Safe("<b>"), Basket(a=1), Order, KeyError, {Line(Decimal(1))}),
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_value_comes_back_as_it_went_in(value):
    found = back({"fact": value})["fact"]
    assert (type(found), repr(found)) == (type(value), repr(value))


LEAVES = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.binary()),
    *(st.text(), st.just("$"), st.decimals(allow_nan=False), st.datetimes(), st.uuids()),
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.recursive(LEAVES, lambda v: st.lists(v) | st.tuples(v, v) | st.dictionaries(LEAVES, v)))
def test_any_nesting_comes_back_through_strict_json(value):
    assert repr(loads(json.dumps(json.loads(dumps(value)), allow_nan=False))) == repr(value)


def test_numpy_keeps_its_types_and_shapes():
    np = pytest.importorskip("numpy")
    scalars = [np.float32(0.1), np.float64("nan"), np.bool_(1), np.datetime64("2024-01-01")]
    for value in [*scalars, np.str_("a"), np.zeros((0, 3)), np.eye(2, dtype="int8")]:
        assert (type(back(value)), repr(back(value))) == (type(value), repr(value))


def test_objects_that_refer_to_each_other_still_do():
    order = Order([])
    order.lines.append(Order([], parent=order))
    found = back(order)
    assert found.lines[0].parent is found


def test_a_model_keeps_what_was_set_and_what_is_private():
    found = back(User(name="a"))
    assert (found.model_dump(exclude_unset=True), found._seen) == ({"name": "a"}, 7)


def test_a_class_that_a_function_made_is_found():
    @dataclass
    class Local:
        a: int

    assert back(Local(1)) == Local(1)


def test_what_is_no_data_is_left_out_and_says_so_when_used():
    text = dumps({"key": SecretStr("hunter2"), "lock": threading.Lock(), "call": print})
    assert "hunter2" not in text
    for value in [*loads(text).values(), back(defaultdict(lambda: 1)).default_factory]:
        with pytest.raises(NotCopiedError, match="left out"):
            value()


def test_reading_runs_no_code_of_the_class():
    loud = Loud()
    vars(loud)["a"] = 1
    before = Loud.made
    assert back(loud).a == 1
    assert Loud.made == before


@pytest.mark.parametrize("name", ["this:Thing", "subprocess:Popen", "os:system", "builtins:int"])
def test_a_class_that_is_not_loaded_or_is_no_plain_object_is_not_made(name):
    text = json.dumps({"$": "object", "class": name, "n": 0, "v": {"a": 1}})
    assert isinstance(loads(text), Unloaded)
    assert loads(text).a == 1
    with pytest.raises(TypedJsonError, match=name):
        loads(text, strict=True)
    assert "this" not in sys.modules


def test_without_their_classes_values_keep_their_contents():
    text = dumps([Plan.PRO, Point(1, date.min), Safe("a"), Basket(a=1), User(name="n", more=1)])
    plan, point, safe, basket, user = loads(text.replace(f"{__name__}:", "gone:"))
    assert (plan, point.y, safe, basket, user.more) == ("pro", date.min, "a", {"a": 1}, 1)


@pytest.mark.parametrize("text", ["{", '{"$":"what"}', '{"$":"date","v":"secret"}', "[" * 99999])
def test_damaged_text_is_an_error_that_repeats_none_of_it(text):
    with pytest.raises(TypedJsonError) as caught:
        loads(text)
    assert "secret" not in str(caught.value)


def test_a_call_comes_back_with_its_own_options():
    asked, own = Choice("Which?", ["a", None]), Choice("Which?", ["b", None])
    call = Call("1", 2.5, NONE, {"n": Decimal(1)}, "hi", "s", "w", {"a": "b"}, asked, None, 7, 0.5)
    assert load_call(dump_call(call, asked), asked) == call
    found = load_call(dump_call(call._replace(question=own), asked), asked)
    assert found.baseline is NONE
    assert list(found.question.options) == ["b", "None"]


def test_a_compared_call_brings_its_result_and_how_its_arguments_were_given():
    asked, legacy = Choice("Which?", ["a"]), Result()
    legacy.answer, legacy.own = Order([]), threading.Lock()
    legacy.call = (Parameters(lambda a, b: 0, {"main": lambda a, c: 0}), 1, ("b",))
    call = Call("1", 2.5, legacy, {"a": 1, "b": 2}, "", None, "w", None, asked, None, None)
    found = load_call(dump_call(call, asked), asked)
    parameters, *given = found.baseline.call
    assert (found.baseline.answer, found.baseline.own) == (Order([]), None)
    assert parameters.arguments(found.facts, *given, "main") == ((1,), {"c": 2})
