import re
from pathlib import Path

import pytest

from decision import Boolean, InputError, Mode, Outcome, Proposal, Reason
from decision.testing import Sandbox, ScriptedProvider
from tests.support.needs import ROOT

QUESTION = Boolean("Allow?")


def test_a_sandbox_takes_over_a_running_layer_and_gives_it_back(make_layer):
    layer = make_layer(mode="ACTIVE", sample_rate=0)
    scenario = layer.scenario("ALLOW", QUESTION, rule=lambda request: True)
    scenario.decide(False, subject="before")
    with Sandbox() as sandbox:
        decision = scenario.decide(False, subject="inside", workspace="w")
        decision.applied()
        [record] = sandbox.records("ALLOW")
        assert (decision.value, record.effective, record.outcome) == (False, True, Outcome.OBSERVED)
        with pytest.raises(InputError, match="did you mean 'ALLOW'"):
            sandbox.records("ALOW")
    assert scenario.decide(False, subject="after").mode is Mode.ACTIVE
    assert [r.subject for r in layer.records("ALLOW", workspace=None)] == ["before", "after"]


def test_a_script_is_followed_and_its_last_answer_repeats(make_layer):
    scenario = make_layer().scenario("ALLOW", QUESTION)
    with Sandbox(mode="active") as sandbox:
        provider = sandbox.script(scenario, True, KeyError, Proposal(True, 0.1), None)
        reasons = [scenario.decide(False, facts={"n": n}).reason for n in range(5)]
    assert reasons == ["PROPOSED", "PROVIDER_ERROR", "LOW_CONFIDENCE", "ABSTAIN", "ABSTAIN"]
    assert [request.facts["n"] for request in provider.requests] == [0, 1, 2, 3, 4]
    assert not Path("decision.db").exists()


@pytest.mark.parametrize("answer", [True, Proposal(True, 0.1), KeyError(), "maybe"])
def test_strict_raises_for_a_disagreement_or_a_fault(make_layer, answer):
    scenario = make_layer().scenario("ALLOW", QUESTION)
    script = ScriptedProvider(False, Reason.BASELINE, answer)
    with (
        pytest.raises(AssertionError, match=r"in 1 decision.*\n  ALLOW: subject 2, baseline false"),
        Sandbox(providers={"ALLOW": script}, strict=True),
    ):
        for subject in range(3):
            scenario.decide(False, subject=subject)


def test_a_sandbox_lets_no_provider_spend(make_layer):
    layer = make_layer()
    with Sandbox():
        assert layer.services.ledger.cap.limit_micros == 0
    assert layer.services.ledger.cap is None


def test_the_manuals_tests_pass_and_a_disagreement_fails_a_strict_one(pytester, monkeypatch):
    blocks = re.findall(
        r"(?s)```python\n(.*?)```", (ROOT / "docs/reference/testing.md").read_text()
    )
    more = """
def test_disagrees(strict_decisions):
    routing.decide("tech")

def test_a_layer_of_its_own(decision_layer):
    decision_layer.scenario("NEW", routing.question).decide("tech")
    assert len(list(decision_layer.records("NEW"))) == 1
"""
    pytester.makepyfile("\n".join([*blocks, more]))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("DECISION_TIMEOUT_MS", "60000")
    result = pytester.runpytest_subprocess("-p", "decision.pytest_plugin")
    result.assert_outcomes(passed=3, failed=1)
    result.stdout.fnmatch_lines(["*TICKET_ROUTING: baseline tech, proposed billing*"])
    assert not list(pytester.path.glob("*.db"))


@pytest.mark.parametrize("mode", ["SHADOW", "ACTIVE"])
def test_strict_raises_for_a_call_that_never_reached_the_new_logic(make_layer, mode):
    scenario = make_layer().scenario("ALLOW", QUESTION, rule=lambda request: True)
    with (
        pytest.raises(AssertionError, match=r"ALLOW: INVALID_REQUEST, .* not plain data"),
        Sandbox(mode=mode, strict=True),
    ):
        scenario.decide(False, facts={"order": object()})
