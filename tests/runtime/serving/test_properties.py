"""The promises that hold whatever guard, provider, override and store do."""

import asyncio
import random
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry

from decision import DecisionLayer, Proposal, Reason, StoreError
from decision.core.vocabulary import SKIPS
from decision.store.write.records import Inserter
from tests.support.layers import TEAM, metric, stored_reasons

TEAMS = st.sampled_from(list(TEAM.options))
ERRORS = st.sampled_from([KeyError("k"), ValueError("v"), StopAsyncIteration()])
FATAL = st.sampled_from([SystemExit(3), KeyboardInterrupt(), asyncio.CancelledError()])
JUNK = st.sampled_from([7, "nobody", [], object(), float("nan"), b"tech"])
HOOK = st.none() | TEAMS | JUNK | ERRORS
ANSWER = (
    HOOK
    | st.sampled_from(Reason)
    | st.builds(Proposal, TEAMS | JUNK, st.floats() | st.floats(0, 1))
)
PAYLOAD = st.sampled_from([[1], {"a": [2]}, object(), "x" * 70_000, None])
STEP = st.fixed_dictionaries({"guard": HOOK, "provider": ANSWER, "override": HOOK})
WILD_STEP = st.fixed_dictionaries(
    {
        "legacy": TEAMS | JUNK | ERRORS | FATAL | st.none(),
        "payload": PAYLOAD,
        "guard": HOOK | FATAL,
        "provider": ANSWER | FATAL,
        "override": HOOK | FATAL,
    }
)

quick = settings(max_examples=30)


def act(what):
    if isinstance(what, BaseException):
        raise what
    return what


def scripted(steps, registry=None, **config):
    """A layer whose hooks do what the call's step says, and try to spoil the call's input."""

    def hook(name):
        def run(request, *_):
            if isinstance(payload := request.facts.get("payload"), list | dict):
                payload.clear()
            return act(steps[request.facts["n"]][name])

        return run

    written = {"database-url": "sqlite://", "provider": "p", "timeout-ms": 20_000}
    layer = DecisionLayer(
        written | {"store-timeout-ms": 20_000, "guardrails": {"enabled": False}} | config,
        providers={"p": hook("provider")},
        registry=registry or CollectorRegistry(),
    )
    return layer, layer.scenario("S", TEAM, guard=hook("guard"), override=hook("override"))


def host_run(scenario, steps):
    """All that the host can observe of these calls."""
    seen = []

    @scenario.wrap
    def legacy(n, payload):
        seen.append(("ran", n, repr(payload), random.random()))
        return act(steps[n]["legacy"])

    random.seed(0)
    for n, step in enumerate(steps):
        try:
            seen.append(("returned", id(legacy(n, step["payload"]))))
        except BaseException as error:
            seen.append(("raised", id(error)))
    return seen


@quick
@given(st.lists(WILD_STEP, max_size=15), st.none() | ERRORS | st.just(StoreError("down")))
def test_shadow_returns_and_raises_exactly_what_off_does(steps, store_fault):
    payloads = [repr(step["payload"]) for step in steps]
    layer, scenario = scripted(steps, mode="OFF")
    expected = host_run(scenario, steps)
    layer, scenario = scripted(steps, **{"sample-rate": 0.9})
    insert = mock.Mock(side_effect=store_fault) if store_fault else Inserter.insert
    with layer:
        with mock.patch.object(Inserter, "insert", insert):
            assert host_run(scenario, steps) == expected
            layer.flush(timeout=0.02)
        assert layer.flush()
    assert [repr(step["payload"]) for step in steps] == payloads


@quick
@given(st.lists(st.tuples(TEAMS, STEP), max_size=10))
def test_sync_async_shadow_and_active_agree_and_no_override_breaks_a_guard(calls):
    steps = [step for _, step in calls]
    layer, scenario = scripted(steps, mode="ACTIVE")
    shadow_layer, shadow = scripted(steps)
    served = []
    with layer, shadow_layer:
        for n, (baseline, step) in enumerate(calls):
            one = scenario.decide(baseline, facts={"n": n})
            other = asyncio.run(scenario.adecide(baseline, facts={"n": n}))
            assert (one.value, one.reason, one.proposal) == (
                other.value,
                other.reason,
                other.proposal,
            )
            if step["guard"] is not None:
                assert one.value == (TEAM.accept(step["guard"]) or baseline)
            served.append((one.value, one.reason))
            shadow.decide(baseline, facts={"n": n})
        assert shadow_layer.flush()
        assert [(r.effective, r.reason) for r in shadow_layer.records("S")] == served


@quick
@given(
    st.lists(WILD_STEP, min_size=1, max_size=40),
    st.sampled_from([0, 0.5, 1]),
    st.sampled_from([1, 5, 100]),
)
def test_eligible_is_recorded_plus_skipped_in_store_and_metrics(steps, sample_rate, capacity):
    registry = CollectorRegistry()
    config = {"sample-rate": sample_rate, "queue-capacity": capacity}
    layer, scenario = scripted(steps, registry, **config)
    with layer:
        assert layer.ready()
        host_run(scenario, steps)
        ends = [step["legacy"] for step in steps]
        eligible = sum(isinstance(e, Exception) or not isinstance(e, BaseException) for e in ends)
        reasons = stored_reasons(layer)
        skipped = sum(reasons[reason] for reason in SKIPS)
        assert eligible == len(list(layer.records("S"))) + skipped == reasons.total()
    for reason in Reason:
        assert metric(registry, "decision_total", reason=reason) == reasons[reason]
