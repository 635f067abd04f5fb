import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from decision import ConfigError, InputError
from decision.agents.receipts import Receipts, operation_id
from decision.agents.run import Incomplete, Run


def test_an_operation_id_is_the_digest_of_the_compact_array():
    digest = hashlib.sha256('["查","{\\"q\\": \\"😀\\"}"]'.encode()).hexdigest()
    assert operation_id("查", '{"q": "😀"}') == f"sha256:{digest}"


def test_other_spacing_or_key_order_is_another_operation():
    spellings = ['{"a":1,"b":2}', '{"a": 1,"b":2}', '{"b":2,"a":1}', ' {"a":1,"b":2}']
    assert len({operation_id("t", raw) for raw in spellings} - {None}) == 4


@pytest.mark.parametrize(
    "raw",
    [
        "",
        "[]",
        "null",
        "{",
        "{} {}",
        '{"a":1,"a":1}',
        '{"a":NaN}',
        '{"a":"\ud800"}',
        "[" * 10**5,
        {},
    ],
    ids=range(10),
)
def test_arguments_that_are_not_one_strict_object_name_no_operation(raw):
    assert operation_id("t", raw) is None


def test_a_blank_name_names_no_operation():
    assert operation_id(" \t", "{}") is None


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from(["{}", "{ }", "?"]), st.booleans()))
)
def test_a_failure_is_recovered_only_by_a_later_success_of_the_same_known_operation(calls):
    receipts = Receipts()
    for tool, raw, ok in calls:
        receipts.record(tool, raw, ok=ok)
    recovered = [
        raw != "?" and (tool, raw, True) in calls[position:]
        for position, (tool, raw, ok) in enumerate(calls)
        if not ok
    ]
    facts = receipts.facts(listed=len(calls))
    assert facts["failure_count"] == len(recovered)
    assert facts["recovered_failures"] == sum(recovered)
    assert [bool(r["recovered_by"]) for r in facts["receipts"] if not r["ok"]] == recovered
    assert [any(s.recovers(f) for s in receipts) for f in receipts if not f.ok] == recovered


def test_an_old_open_failure_stays_listed_among_many_successes():
    receipts = Receipts()
    failure = receipts.record("deploy", "{}", ok=False)
    for _ in range(1000):
        receipts.record("read", "{}", ok=True)
    facts = receipts.facts()
    assert facts["receipts"][0]["id"] == failure.id
    assert (len(facts["receipts"]), facts["receipts_omitted"]) == (21, 980)


def test_zero_failures_are_stated_and_no_limit_is_unlimited():
    run = Run(max_model_calls=5)
    run.next_iteration()
    facts = Receipts().facts(run)
    assert facts["failure_count"] == 0
    assert facts["run"] == {
        "state": "running",
        "iterations": {"used": 1, "remaining": "unlimited"},
        "model_calls": {"used": 0, "remaining": 5},
    }


def test_a_run_stops_after_its_last_iteration():
    run = Run(max_iterations=1)
    run.next_iteration()
    with pytest.raises(Incomplete, match="ITERATION_LIMIT"):
        run.next_iteration()
    assert run.facts()["state"] == "ITERATION_LIMIT"


def test_a_limit_of_zero_is_refused_as_ambiguous():
    with pytest.raises(ConfigError, match="None for no limit"):
        Run(max_iterations=0)


def test_an_outcome_that_is_only_truthy_is_refused():
    with pytest.raises(InputError, match="True or False"):
        Receipts().record("t", "{}", ok="error")
