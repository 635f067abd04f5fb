"""Each row of the pipeline, through every mode and calling style."""

import asyncio
import math
import threading

import pytest

from decision import Boolean, ConfigError, Decline, Mode, Proposal, Reason, Score, Usage
from tests.support.layers import TEAM, raiser, stored_records


def vip(request):
    return "sales"


def passes(request):
    return None


def no_tech(request, value):
    return "sales" if value == "tech" else None


def answers(answer):
    return lambda request: answer


async def says_tech(request):
    return Proposal("tech", 0.9)


async def async_failure(request):
    raise KeyError


ROWS = {
    "guard": (
        {"guard": [passes, vip], "override": raiser(KeyError())},
        raiser(KeyError()),
        "GUARD",
        "sales",
        None,
        "vip",
    ),
    "guard raises": (
        {"guard": raiser(KeyError()), "override": lambda r, v: "sales"},
        answers("tech"),
        "GUARD_ERROR",
        "billing",
        None,
        "fail",
    ),
    "guard illegal": (
        {"guard": answers("nobody")},
        answers("tech"),
        "GUARD_ERROR",
        "billing",
        None,
        "<lambda>",
    ),
    "raises": ({}, raiser(KeyError()), "PROVIDER_ERROR", "billing", None, "KeyError"),
    "exits": ({}, raiser(SystemExit()), "PROVIDER_ERROR", "billing", None, "SystemExit"),
    "async raises": ({}, async_failure, "PROVIDER_ERROR", "billing", None, "KeyError"),
    "abstains": ({}, answers(None), "ABSTAIN", "billing", None, None),
    "declines": ({}, answers(Reason.BUDGET_DENIED), "BUDGET_DENIED", "billing", None, None),
    "declines with detail": (
        {},
        answers(Decline(Reason.UNAVAILABLE, "TOO_LARGE")),
        "UNAVAILABLE",
        "billing",
        None,
        "TOO_LARGE",
    ),
    "claims a guard": ({}, answers(Reason.GUARD), "INVALID_RESULT", "billing", None, None),
    "unknown option": ({}, answers("nobody"), "INVALID_RESULT", "billing", None, None),
    "wrong type": ({}, answers(["tech"]), "INVALID_RESULT", "billing", None, None),
    "no confidence": ({}, answers(Proposal("tech", None)), "INVALID_RESULT", "billing", None, None),
    "nan": ({}, answers(Proposal("tech", math.nan)), "INVALID_RESULT", "billing", None, None),
    "over one": ({}, answers(Proposal("tech", 1.01)), "INVALID_RESULT", "billing", None, None),
    "under threshold": (
        {},
        answers(Proposal("tech", 0.79)),
        "LOW_CONFIDENCE",
        "billing",
        "tech",
        None,
    ),
    "at threshold": ({}, answers(Proposal("tech", 0.8)), "PROPOSED", "tech", "tech", None),
    "bare": ({}, answers("tech"), "PROPOSED", "tech", "tech", None),
    "async": ({}, says_tech, "PROPOSED", "tech", "tech", None),
    "overridden": ({"override": no_tech}, answers("tech"), "PROPOSED", "sales", "tech", None),
    "override raises": (
        {"override": raiser(KeyError())},
        answers("tech"),
        "OVERRIDE_ERROR",
        "billing",
        None,
        "fail",
    ),
    "override illegal": (
        {"override": lambda r, v: 7},
        answers("tech"),
        "OVERRIDE_ERROR",
        "billing",
        None,
        "<lambda>",
    ),
}


@pytest.mark.parametrize("mode", ["SHADOW", "ACTIVE"])
@pytest.mark.parametrize("row", ROWS)
def test_each_row_gives_its_reason_and_value_sync_and_async(make_layer, mode, row):
    hooks, provider, reason, effective, proposed, detail = ROWS[row]
    layer = make_layer(mode=mode, provider="p", providers={"p": provider})
    scenario = layer.scenario("S", TEAM, **hooks)
    decisions = [scenario.decide("billing"), asyncio.run(scenario.adecide("billing"))]
    records = stored_records(layer)
    assert [record.id for record in records] == [decision.id for decision in decisions]
    for decision, record in zip(decisions, records, strict=True):
        assert (record.reason, record.effective) == (reason, effective)
        assert (record.proposed, record.detail, record.mode) == (proposed, detail, mode)
        assert record.override_reason == ("no_tech" if row == "overridden" else None)
        served = (decision.value, decision.reason, decision.proposal and decision.proposal.value)
        assert served == (
            (effective, reason, proposed) if mode == "ACTIVE" else ("billing", None, None)
        )


def test_an_unknown_provider_is_an_error_at_start(make_layer):
    layer = make_layer(mode="ACTIVE", scenario_policies={"S": {"provider": "rul"}})
    with pytest.raises(ConfigError, match=r"S names the unknown provider 'rul'.*'rule'"):
        layer.scenario("S", TEAM, rule=vip)


def test_false_and_zero_are_answers_and_come_back_typed(make_layer):
    layer = make_layer(mode="ACTIVE")
    assert layer.scenario("S", Boolean("Yes?"), guard=answers(False)).decide(True).value is False
    assert layer.scenario("N", Score("N?", 0, 9), rule=answers(0)).decide(2.5).value == 0
    [yes], [number] = stored_records(layer), stored_records(layer, "N")
    assert (yes.baseline, yes.effective) == (True, False)
    assert (number.baseline, number.proposed, number.confidence) == (2.5, 0, 1)


def test_an_override_also_sees_a_fallback_and_can_tell_it_from_a_proposal(make_layer):
    def doubt(request, value, proposal):
        return "sales" if proposal is None else None

    def provider(request):
        return Proposal("tech", request.facts["sure"])

    layer = make_layer(mode="ACTIVE", provider="p", providers={"p": provider})
    scenario = layer.scenario("S", TEAM, override=doubt)
    assert [scenario.decide("billing", facts={"sure": s}).value for s in (1, 0.1)] == [
        "tech",
        "sales",
    ]


def test_a_late_answer_is_ignored(make_layer):
    release = threading.Event()
    layer = make_layer(
        timeout_ms=20, provider="p", providers={"p": lambda r: release.wait() and "tech"}
    )
    layer.scenario("S", TEAM).decide("billing")
    assert layer.flush()
    release.set()
    assert [(r.reason, r.effective) for r in stored_records(layer)] == [(Reason.TIMEOUT, "billing")]


def test_a_call_may_bring_its_own_options(make_layer):
    layer = make_layer(mode="ACTIVE")
    scenario = layer.scenario("S", TEAM, rule=lambda request: list(request.question.options)[-1])
    assert scenario.decide("x", question=type(TEAM)("Who?", ["x", "y"])).value == "y"
    assert scenario.decide("billing", question=Boolean("Yes?")).reason is Reason.INVALID_REQUEST
    assert [(r.effective, r.version) for r in stored_records(layer)] == [("y", scenario.version)]


@pytest.mark.parametrize(
    "padding", [{"evidence": "x" * 64_001}, {"subject": "x" * 129}, {"refs": {"run": object()}}]
)
def test_a_padded_input_gets_round_no_guard(make_layer, padding):
    layer = make_layer(mode="ACTIVE")
    scenario = layer.scenario(
        "S", TEAM, guard=lambda r: "sales" if r.facts["vip"] else None, rule=answers("tech")
    )
    decisions = [scenario.decide("billing", facts={"vip": v}, **padding) for v in (True, False)]
    assert [d.value for d in decisions] == ["sales", "billing"]
    assert {(d.mode, d.reason) for d in decisions} == {(Mode.ACTIVE, Reason.INVALID_REQUEST)}
    assert stored_records(layer) == []


def test_cost_and_model_are_stored_with_the_record(make_layer):
    answer = Proposal("tech", 1, usage=Usage(cost_micros=42, model="m-1"))
    layer = make_layer(provider="p", providers={"p": answers(answer)})
    layer.scenario("S", TEAM).decide("billing")
    assert [(r.cost_micros, r.model) for r in stored_records(layer)] == [(42, "m-1")]


@pytest.mark.parametrize(
    "hooks", [{"guard": says_tech}, {"guard": "vip"}, {"override": vip}, {"rule": "tech"}]
)
def test_a_hook_that_cannot_be_called_is_refused_at_declaration(make_layer, hooks):
    with pytest.raises(ConfigError):
        make_layer().scenario("S", TEAM, **hooks)


def test_the_version_follows_what_decides_and_nothing_else(make_layer):
    def version(settings=None, **changes):
        declared = {"question": TEAM, "rule": vip} | changes
        return make_layer(settings).scenario("S", **declared).version

    assert version({"timeout-ms": 5, "mode": "ACTIVE", "segments": ["plan"]}) == version()
    changed = [
        version({"confidence-threshold": 0.9}),
        version(question=type(TEAM)("Which team?", ["billing", "sales"])),
        version(rule=passes),
        version(guard=passes),
        version(override=no_tech),
        version(version=2),
    ]
    assert len({version(), *changed}) == 7
