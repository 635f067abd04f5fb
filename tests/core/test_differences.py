import enum
import random
import threading
from collections import OrderedDict, UserDict, namedtuple
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from types import SimpleNamespace

import attrs
import numpy as np
import pytest
from deepdiff import DeepDiff
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from decision.core.differences import MAX_PATHS, MORE, Comparison, IncomparableError
from decision.core.result_copies import copy_result
from decision.core.written import words_of
from tests.core.test_copies import Line, Order

Pair = namedtuple("Pair", "ok why")
Tier = enum.IntEnum("Tier", "LOW HIGH")
NAN = float("nan")
FIELDS = ("net", "gross")
CACHE = {}


@dataclass
class Quote:
    total: object
    lines: object = ()


@attrs.define
class Box:
    size: int


class Model(BaseModel, extra="allow"):
    size: int


class Plain:
    def __init__(self, size):
        self.size = size


class Page(Plain, list):
    pass


class Money(Plain):
    def __eq__(self, other):
        return abs(self.size) == abs(other.size)

    __hash__ = None


def paths(old, new, **options):
    found = Comparison(**options).paths(
        copy_result(old), copy_result(new), "size a b tax".__contains__
    )
    return list(found)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        *[(1, other, ["."]) for other in (True, "1", 1.0, Decimal(1), Tier.LOW, None, [1])],
        ({"a": None}, {}, ["a"]),
        ({}, {"a": None}, ["a"]),
        ({1: 0}, {True: 0}, ["*"]),
        ({1}, {True}, ["*"]),
        ({1, 2}, {2, 1}, []),
        ([1], (1,), ["."]),
        ([1, 2], [1], ["."]),
        ({"a": 1, "b": 2}, OrderedDict(b=2, a=1), []),
        ({"jane": {"tax": 1}}, {"jane": {"tax": 2}}, ["*.tax"]),
        ([NAN, Decimal("NaN")], [float("nan"), Decimal("NaN")], []),
        (NAN, 0.0, ["."]),
        (Decimal("1.0"), Decimal("1.00"), []),
        (date(2030, 1, 1), datetime(2030, 1, 1), ["."]),
        (Quote(1, [{"tax": 1}] * 2), Quote(2, [{"tax": 2}] * 2), ["lines.*.tax", "total"]),
        (Pair(True, []), Pair(True, ["x"]), ["why"]),
        (ValueError("a"), ValueError("a"), []),
        (ValueError("a"), ValueError("b"), ["args.*"]),
        (object(), object(), ["."]),
        (Page(1), Page(2), ["size"]),
        (UserDict(a=1), UserDict(a=True), ["a"]),
        ({Tier.LOW: 1}, {Tier.LOW: 2}, ["LOW"]),
        (Box(1), Box(2), ["size"]),
        (Box(1), Model(size=1), ["."]),
        (Model(size=1, jane=1), Model(size=2, jane=2), ["*", "size"]),
        (Plain([1]), Plain([1]), []),
        (Plain(1), Plain(True), ["size"]),
        (SimpleNamespace(jane=1), SimpleNamespace(jane=True), ["*"]),
        (Money(1), Money(-1), []),
        (Money(1), Money(2), ["."]),
        (np.array([1, NAN]), np.array([1, NAN]), []),
        (np.array([[1, 2]]), np.array([[1, 3]]), ["*.*"]),
        (np.array([1, 2]), np.array([[1, 2]]), ["."]),
        (np.float64(0.5), 0.5, []),
        (Order(id=1, note="a"), Order(id=1, note="b"), []),
        ([Order(id=1)], [Order(id=2)], ["*"]),
        (Order(id=1), Line(id=1), ["."]),
        (Line(cents=1), Line(cents=2), ["cents"]),
    ],
)
def test_values_are_compared_by_structure(old, new, expected):
    assert paths(old, new) == paths(new, old) == expected


def test_ignored_and_unordered_paths_and_a_tolerance():
    old = Quote(0.3, [{"id": 1, "tax": 1}, {"id": 2, "tax": 2}])
    new = Quote(0.4, [{"id": 3, "tax": 2}, {"tax": 1}])
    assert paths(old, new, ignore=["lines.*.id"], tolerance=0.1) == ["lines.*.tax"]
    assert paths(old, new, ignore=["lines.*.id"], unordered=["lines"]) == ["total"]
    assert paths([1, 1, 2], [1, 2, 2], unordered=["."]) == ["*"]
    assert paths([True], [False], tolerance=5) == ["*"]


def test_a_long_shuffled_list_is_matched_quickly():
    rows = [{"a": n, "b": [n]} for n in range(5000)]
    assert paths(rows, random.Random(1).sample(rows, 5000), unordered=["."]) == []


def test_an_object_may_refer_to_itself_and_a_live_part_is_never_taken_for_equal():
    old, new = Plain(None), Plain(None)
    old.size, new.size = old, new
    assert paths(old, new) == []
    old.lock, new.lock = threading.Lock(), threading.Lock()
    with pytest.raises(IncomparableError):
        paths(old, new)
    assert paths(old, new, ignore=["lock"]) == []


def test_the_number_of_paths_is_bounded():
    old, new = ({f"k{n}": value for n in range(100)} for value in (0, 1))
    found = Comparison().paths(old, new, lambda key: True)
    assert (len(found), found[-1]) == (MAX_PATHS + 1, MORE)


def helper():
    return dict(inner=Plain(1), **dict.fromkeys(FIELDS), **CACHE)


def test_only_words_in_the_code_that_a_function_uses_count_as_written():
    CACHE["jane"] = secret = "jane"
    words = words_of([lambda: {"outer": helper(), secret: 1}])
    assert {"outer", "inner", "size", "net", "gross"} <= words
    assert "jane" not in words


VALUES = st.recursive(
    st.sampled_from([None, True, False, 0, 1, 1.0, 0.5, "1", "", Decimal(1), date.min]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.sampled_from("ab"), inner)
    ),
    max_leaves=8,
)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(VALUES, VALUES, VALUES)
def test_it_finds_a_difference_exactly_where_deepdiff_does(shared, old, new):
    old, new = {"a": shared, "b": [old]}, {"a": copy_result(shared), "b": [new]}
    theirs = DeepDiff(old, new, view="tree", zip_ordered_iterables=True, threshold_to_diff_deeper=0)
    expected = set()
    for kind, changes in theirs.items():
        for change in changes:
            keys = change.path(output_format="list")[: -1 if "iterable_item" in kind else None]
            expected.add(".".join(key if isinstance(key, str) else "*" for key in keys))
    assert paths(old, new) == sorted(expected)
