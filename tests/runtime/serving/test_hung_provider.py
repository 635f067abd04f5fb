import asyncio
import subprocess
import sys
import threading
import time
import tracemalloc

import pytest

from decision import Reason
from tests.support.layers import TEAM, MovableClock, stored_reasons, stored_records
from tests.support.needs import eventually


@pytest.fixture
def hung():
    """A provider that does not return while the test lasts."""
    release = threading.Event()

    def provider(request):
        provider.calls += 1
        release.wait()

    provider.calls = 0
    yield provider
    release.set()


def test_shadow_callers_do_not_wait_and_threads_and_memory_stay_bounded(make_layer, hung):
    threads = threading.active_count()
    layer = make_layer(timeout_ms=60_000, queue_capacity=500)
    scenario = layer.scenario("S", TEAM, rule=hung)
    assert layer.ready()
    tracemalloc.start()
    for n in range(20_000):
        assert scenario.decide("billing", evidence=f"{n:01000}").value == "billing"
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 3_000_000
    eventually(lambda: hung.calls == 4)
    # Six of the layer's and four runners, and spare ones if a busy machine starts those slowly.
    assert threading.active_count() - threads <= 20
    assert not layer.flush(timeout=0.05)


def test_every_shadow_call_is_accounted_for(make_layer, hung):
    layer = make_layer(timeout_ms=200, provider_threads=2)
    scenario = layer.scenario("S", TEAM, rule=hung)
    for _ in range(50):
        scenario.decide("billing")
    assert stored_reasons(layer) == {"TIMEOUT": 2, "SATURATED": 48}
    assert hung.calls == 2


def test_active_falls_back_on_time_and_a_call_that_was_given_up_keeps_its_slot(make_layer, hung):
    layer = make_layer(mode="ACTIVE", timeout_ms=100, provider_threads=2)
    scenario = layer.scenario("S", TEAM, rule=hung)
    assert layer.ready()
    started = time.monotonic()
    decisions = [scenario.decide("billing"), asyncio.run(scenario.adecide("billing"))]
    decisions += [scenario.decide("billing"), asyncio.run(scenario.adecide("billing"))]
    assert 0.4 <= time.monotonic() - started < 5
    assert [d.reason for d in decisions] == [Reason.TIMEOUT] * 2 + [Reason.SATURATED] * 2
    assert {d.value for d in decisions} == {"billing"}


@pytest.mark.parametrize("where", ["rule", "guard"])
def test_other_scenarios_keep_working(make_layer, hung, where):
    layer = make_layer(timeout_ms=60_000, shadow_threads=1, scenarios={"ACTIVE": "ACTIVE"})
    for name in ("H1", "H2", "H3"):
        stuck = layer.scenario(name, TEAM, **{where: hung})
        for _ in range(20):
            stuck.decide("billing")
    eventually(lambda: hung.calls == 12)
    layer.scenario("S", TEAM, rule=lambda request: "tech").decide("billing")
    assert layer.scenario("ACTIVE", TEAM, rule=lambda r: "tech").decide("billing").value == "tech"
    assert [r.effective for r in eventually(lambda: list(layer.records("S")))] == ["tech"]
    layer.close(timeout=0.5)


def test_one_hung_call_does_not_slow_the_rest_of_its_scenario(make_layer, hung):
    layer = make_layer(timeout_ms=1000)
    scenario = layer.scenario("S", TEAM, rule=lambda r: hung(r) if r.evidence else "tech")
    scenario.decide("billing", evidence="hang")
    for _ in range(4000):
        scenario.decide("billing")
    assert layer.flush(timeout=15)
    assert stored_reasons(layer) == {"TIMEOUT": 1, "PROPOSED": 4000}


def test_slow_calls_fill_all_the_slots_and_the_wait_in_the_queue_is_no_timeout(make_layer):
    together = threading.Barrier(16, timeout=10)
    layer = make_layer(provider_threads=16)
    scenario = layer.scenario("S", TEAM, rule=lambda r: together.wait() >= 0 and "tech")
    for _ in range(64):
        scenario.decide("billing")
    assert stored_reasons(layer) == {"PROPOSED": 64}


@pytest.mark.parametrize("blocks", [False, True])
def test_an_async_provider_is_timed_out_even_if_it_blocks_its_loop(make_layer, hung, blocks):
    cancelled = threading.Event()

    async def provider(request):
        try:
            await asyncio.sleep(hung(request) if blocks else 60)
        finally:
            cancelled.set()

    layer = make_layer(mode="ACTIVE", timeout_ms=200)
    assert layer.scenario("S", TEAM, rule=provider).decide("billing").reason is Reason.TIMEOUT
    assert blocks or cancelled.wait(10)
    layer.close(timeout=0.5)


def test_a_cancelled_caller_is_cancelled_and_counted(make_layer, hung):
    layer = make_layer(mode="ACTIVE")
    scenario = layer.scenario("S", TEAM, rule=hung)
    assert layer.ready()
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(scenario.adecide("billing"), 0.05))
    assert stored_reasons(layer) == {"DROPPED": 1}


def test_close_counts_what_it_abandons(make_layer, hung, caplog):
    layer = make_layer(timeout_ms=60_000)
    scenario = layer.scenario("S", TEAM, rule=hung)
    assert layer.ready()
    for _ in range(30):
        scenario.decide("billing")
    layer.close(timeout=3)
    assert "30 calls" in caplog.text
    assert stored_reasons(layer) == {"DROPPED": 30}


def test_the_process_exits():
    program = """
import threading
from decision import Boolean, DecisionLayer
layer = DecisionLayer({"scenarios": {"B": "ACTIVE"}})
for name in "AB":
    layer.scenario(name, Boolean("Yes?"), rule=lambda r: threading.Event().wait()).decide(True)
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=60).returncode == 0


def test_a_remote_providers_breaker_opens_after_five_failures_and_probes_once(make_layer):
    def provider(request):
        return {"fail": "nobody", "abstain": None, "work": "tech"}[request.evidence]

    provider.remote = True
    time_ = MovableClock()
    layer = make_layer(
        provider="p", providers={"p": provider}, provider_threads=1, clock=time_.clock
    )
    scenario = layer.scenario("S", TEAM)

    def reasons(*calls):
        for evidence in calls:
            scenario.decide("billing", evidence=evidence)
        return [record.reason for record in stored_records(layer)[-len(calls) :]]

    assert reasons(*["fail"] * 4, "work", *["fail"] * 4, "abstain", "fail")[-1] == "INVALID_RESULT"
    assert reasons("work") == ["CIRCUIT_OPEN"]
    time_.skip(seconds=31)
    assert reasons("fail", "work") == ["INVALID_RESULT", "CIRCUIT_OPEN"]
    time_.skip(seconds=31)
    assert reasons("work", "fail", "work") == ["PROPOSED", "INVALID_RESULT", "PROPOSED"]
