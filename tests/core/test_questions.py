import math
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum

import pytest
from hypothesis import given
from hypothesis import strategies as st

from decision import Boolean, Choice, ConfigError, InputError, Score
from decision.core.questions import question_from
from tests.support.needs import module


class Team(Enum):
    BILLING = "billing"
    TECH = "tech"


class Level(IntEnum):
    LOW = 1
    HIGH = 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "1 to 255"),
        ([str(n) for n in range(256)], "1 to 255"),
        (["a", "a"], "'a' is repeated"),
        (["x" * 81], "1 to 80 characters"),
        ([" "], "1 to 80 characters"),
        (["a\0"], "1 to 80 characters"),
        ([1.5], "must be a string"),
        ("abc", "a mapping, a list"),
    ],
)
def test_bad_options_are_refused_with_the_cause(options, cause):
    with pytest.raises(ConfigError, match=cause):
        Choice("Which?", options)


def test_the_limits_themselves_are_allowed():
    assert len(Choice("Which?", [f"{n:账>80}" for n in range(255)]).options) == 255


def test_an_enum_gives_members_for_members_and_for_codes():
    question = Choice("Which?", Team)
    assert question.accept(Team.TECH) is question.accept("tech") is Team.TECH
    assert question.decode(question.encode(Team.TECH)) is Team.TECH
    assert question.accept(Level.LOW) is None


def test_an_enum_of_numbers_is_stored_by_name_and_takes_no_bare_number():
    question = Choice("Which?", Level)
    assert question.encode(Level.HIGH) == "HIGH"
    assert question.accept(2) is None


def test_one_is_no_boolean_and_true_is_no_score():
    assert Boolean("Yes?").accept(1) is None
    assert Boolean("Yes?").accept(False) is False
    assert Score("How much?", 0, 5).accept(True) is None


@pytest.mark.parametrize(
    "value", [math.nan, math.inf, -0.001, 5.001, "3", 10**400, Decimal("sNaN")]
)
def test_a_score_outside_its_bounds_is_illegal(value):
    assert Score("How much?", 0, 5).accept(value) is None


@pytest.mark.parametrize(
    "arguments", [{"high": math.inf}, {"low": 9}, {"tolerance": -1}, {"low": "0"}]
)
def test_a_score_needs_finite_ordered_bounds(arguments):
    with pytest.raises(ConfigError, match="a Score's"):
        Score("How much?", **{"low": 0, "high": 5} | arguments)


def test_scores_exactly_a_tolerance_apart_agree():
    question = Score("How much?", 0, 1, tolerance=0.1)
    assert question.agree(0.4, 0.3)
    assert not question.agree(0.41, 0.3)


@given(st.floats(-1e308, 1e308))
def test_any_score_survives_storage_and_falls_in_a_band_at_or_below_it(value):
    question = Score("How much?", -1e308, 1e308)
    assert question.decode(question.encode(value)) == value
    assert float(question.band(value)) <= value + 1e300


def test_an_answer_takes_the_type_that_the_legacy_code_returns():
    class Name(StrEnum):
        A = "a"
        B = "b"

    assert Choice("Which?", ["a", "b"]).like("b", Name.A) is Name.B
    assert Choice("Which?", Team).like(Team.TECH, "billing") == "tech"
    assert Score("How much?", 0, 5).like(0.1, Decimal(2)) == Decimal("0.1")


def test_typed_labels_are_read_in_any_case_unless_that_is_ambiguous():
    assert Choice("Which?", Team).parse(" Tech ") is Team.TECH
    assert Boolean("Yes?").parse("TRUE") is True
    with pytest.raises(InputError, match="expected one of Ab, ab"):
        Choice("Which?", ["Ab", "ab"]).parse("AB")


def test_an_open_choice_takes_any_code_as_a_label_but_not_as_a_proposal():
    question = Choice("Who?", ["LOCAL"], open=True)
    assert question.accept_label("AGENT:7") == "AGENT:7"
    assert question.accept_label("some prose") is None
    assert question.accept("AGENT:7") is None


@pytest.mark.parametrize(
    "question",
    [Choice("Which?", {"a": "one"}, version=2), Boolean("Yes?"), Score("N?", 1, 2, tolerance=0.5)],
)
def test_a_description_builds_the_same_question(question):
    assert question_from(question.describe()).describe() == question.describe()


@pytest.mark.parametrize(
    ("value", "baseline", "served"), [(4.0, 1, 4), (4, 1.5, 4.0), (4.5, 1, 4.5)]
)
def test_a_score_is_served_in_the_baselines_type_and_never_rounded(value, baseline, served):
    assert repr(Score("How?", 0, 9).like(value, baseline)) == repr(served)


def test_a_comparison_of_numpy_numbers_is_a_boolean():
    numpy = module("numpy")
    assert Boolean("Go?").accept(numpy.float64(0.7) > 0.5) is True
    assert Boolean("Go?").accept(numpy.int64(1)) is None
