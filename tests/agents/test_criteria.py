import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from decision.agents.goal import Criteria, parse_criteria

INVALID = Criteria(present=True, valid=False, count=0, verified=0)
ENTRY = '{"id":"a","text":"t","passed":true}'


def entry(number=0, **fields):
    return {"id": str(number), "text": "t", "passed": False} | fields


def one(**fields):
    return json.dumps([entry(**fields)])


def test_none_invalid_and_empty_are_three_states():
    assert parse_criteria(None) == Criteria(present=False, valid=False, count=0, verified=0)
    assert parse_criteria("") == INVALID
    assert parse_criteria("[]") == Criteria(present=True, valid=True, count=0, verified=0)


@pytest.mark.parametrize(
    ("fields", "verified"),
    [
        ({"passed": True, "evidence": "tests pass"}, 1),
        ({"passed": True, "evidence": "通过"}, 1),
        ({"passed": True, "evidence": " \n\u3000"}, 0),
        ({"passed": True, "evidence": ""}, 0),
        ({"passed": True, "evidence": None}, 0),
        ({"passed": True}, 0),
        ({"passed": False, "evidence": "tests fail"}, 0),
    ],
)
def test_verified_means_passed_with_evidence(fields, verified):
    assert parse_criteria(one(**fields)) == (True, True, 1, verified)


def test_a_thousand_entries_are_the_most():
    assert parse_criteria(json.dumps([entry(n) for n in range(1000)])) == (True, True, 1000, 0)
    assert parse_criteria(json.dumps([entry(n) for n in range(1001)])) == INVALID


def test_the_limit_is_in_characters_not_bytes():
    def of_length(length):
        frame = '[{"id":"a","text":"%s","passed":false}]'
        return frame % ("字" * (length - len(frame) + 2))

    assert len(of_length(65_536)) == 65_536
    assert parse_criteria(of_length(65_536)).valid
    assert parse_criteria(of_length(65_537)) == INVALID


MALFORMED = {
    "blank": "  ",
    "null": "null",
    "an object": ENTRY,
    "a second value": "[] []",
    "words after it": f"[{ENTRY}] ok",
    "cut short": f"[{ENTRY}",
    "an entry that is no object": '["a"]',
    "a null entry": "[null]",
    "a repeated key": '[{"id":"a","text":"t","passed":false,"passed":true}]',
    "a key repeated by an escape": '[{"id":"a","\\u0069d":"b","text":"t","passed":true}]',
    "a repeated id": f"[{ENTRY},{ENTRY}]",
    "an unknown key": one(note="x"),
    "an unknown key beside evidence": one(note="x", evidence="e"),
    "no id": '[{"text":"t","passed":true,"evidence":"e"}]',
    "no text": '[{"id":"a","passed":true}]',
    "no passed": '[{"id":"a","text":"t"}]',
    "a blank id": one(id=" "),
    "a number for an id": one(id=1),
    "a list for an id": one(id=["a"]),
    "blank text": one(text="\t"),
    "1 for true": one(passed=1),
    "0 for false": one(passed=0),
    "a quoted true": one(passed="true"),
    "null for passed": one(passed=None),
    "NaN for passed": one(passed=float("nan")),
    "NaN for evidence": one(evidence=float("nan")),
    "a number for evidence": one(evidence=1),
    "a very long number": "[" + "9" * 60_000 + "]",
    "deep arrays": "[" * 30_000 + "]" * 30_000,
    "deep objects": '[{"id":' * 7000,
    "bytes": b"[]",
}


@pytest.mark.parametrize("text", MALFORMED.values(), ids=MALFORMED)
def test_malformed_criteria_count_for_nothing(text):
    assert parse_criteria(text) == INVALID


def test_one_bad_entry_spoils_the_good_ones():
    good = entry(0, passed=True, evidence="e")
    assert parse_criteria(json.dumps([good, entry(1, passed=1)])) == INVALID


@given(st.text(alphabet='[]{}",:\\ idtexpasrulNn01', max_size=60) | st.text())
def test_no_text_makes_it_raise(text):
    criteria = parse_criteria(text)
    assert criteria.present
    assert criteria.valid or criteria == INVALID
