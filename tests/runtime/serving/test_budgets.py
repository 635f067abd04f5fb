"""What SHADOW may take from its host: CPU time and memory."""

import asyncio
import threading
import tracemalloc
from itertools import count
from time import monotonic, sleep, thread_time

import pytest

from decision.runtime.serving.pacing import CpuBudget, Pacer
from decision.runtime.setup.forced import Forced
from decision.store.read.counts import read_counts
from tests.support.layers import TEAM, stored_reasons
from tests.support.needs import eventually


class Busy:
    """A candidate that computes, and counts how many of its calls have run at once."""

    def __init__(self, seconds):
        self.seconds, self.running, self.most, self.calls = seconds, 0, 0, 0

    def plain(self, _):
        self.running += 1
        self.most, until = max(self.most, self.running), thread_time() + self.seconds
        while thread_time() < until:
            pass
        self.running -= 1
        self.calls += 1
        return "tech"

    async def on_the_loop(self, request):
        return await asyncio.create_task(self._step(request))

    async def in_a_thread(self, request):
        return await asyncio.to_thread(self.plain, request)

    async def _step(self, request):
        return self.plain(request)


@pytest.mark.parametrize("form", ["plain", "on_the_loop", "in_a_thread"])
def test_past_its_share_calls_are_kept_by_a_stored_chance(make_layer, caplog, form):
    busy = Busy(0.005)
    layer = make_layer(provider="own", providers={"own": getattr(busy, form)})
    scenario = layer.scenario("S", TEAM)
    assert layer.ready()
    started, skipped = monotonic(), 0
    for sent in count(1):
        skipped += scenario.decide("billing").reason == "SAMPLED_OUT"
        if skipped == 50:
            break
        sleep(0.02 if sent > 300 else 0)
    assert busy.calls * 0.005 < 0.02 * (monotonic() - started) * 1.2 + 0.1
    busy.seconds = 0
    assert stored_reasons(layer) == {"PROPOSED": sent - 50, "SAMPLED_OUT": 50}
    assert "raise shadow-cpu-share" in caplog.text
    [note] = layer.report(scenario).notes
    assert note.count == 50 and note.text.endswith("raise shadow-cpu-share")
    assert scenario.decide("billing").reason is None


def test_a_kept_call_stands_for_those_that_were_not(make_layer, monkeypatch):
    monkeypatch.setattr(Pacer, "review", lambda *_: None)
    layer = make_layer(sample_rate=0.5)
    scenario = layer.scenario("S", TEAM, rule=lambda _: "tech")
    assert layer.ready()
    for kept in (1, 1 / 4):
        scenario._handle.current().lane.pacer.kept = kept
        for _ in range(4000):
            scenario.decide("billing")
    assert layer.flush()
    counts = read_counts(layer.database, "S", workspace=None, by=["reason", "chance"])
    kept = {c.chance: c.n for c in counts if c.tally == "calls" and c.reason == "PROPOSED"}
    assert {chance: n / chance for chance, n in kept.items()} == pytest.approx(
        {1 / 2: 4000, 1 / 8: 4000}, rel=0.25
    )


def test_an_exit_with_too_much_to_compute_keeps_a_random_part(make_layer):
    layer = make_layer()
    scenario = layer.scenario("S", TEAM, rule=Busy(0.005).plain)
    assert layer.ready()
    for number in range(4000):
        scenario.decide("billing", subject=number)
    layer.close(3)
    reasons = stored_reasons(layer)
    assert reasons.total() == 4000 and reasons["SAMPLED_OUT"] > 3000 and reasons["DROPPED"] < 50
    assert max(int(record.subject) for record in layer.records("S")) > 2000


class Costs:
    def __init__(self, seconds):
        self.lap, self.skip = lambda: seconds, lambda _: None


def simulate(loads, seconds=600):
    """For each pair of a cost and a rate: the share of the time that it took, and its `kept`."""
    budget = CpuBudget(0.04)
    lanes = [[Pacer(budget, 0.25), 0.0, 0.0] for _ in loads]
    for step in range(1, seconds * 20):
        now = step / 20
        for lane, (cost, rate) in zip(lanes, loads, strict=True):
            pacer, meter = lane[0], Costs(cost)
            lane[1] += rate * pacer.kept / 20
            while lane[1] >= 1 and pacer.begin(meter, now):
                lane[1:] = lane[1] - 1, lane[2] + pacer.end(meter, cost, now)
            pacer.review(int(rate * now), int(lane[1]), now)
    assert all(lane[1] * cost < 5 for lane, (cost, _) in zip(lanes, loads, strict=True))
    return [(spent / seconds, pacer.kept) for pacer, _, spent in lanes]


def test_scenarios_share_the_budget_and_a_modest_one_loses_nothing():
    heavy, busy, modest, cheap = simulate([(0.05, 100), (0.005, 250), (0.002, 2), (0.0001, 100)])
    assert 0.025 < heavy[0] + busy[0] + modest[0] < 0.05
    assert min(heavy[0], busy[0]) > 0.01
    assert (modest[1], cheap[1]) == (1, 1) and modest[0] == pytest.approx(0.004, rel=0.02)


@pytest.mark.parametrize("forced", [Forced(), Forced(lossless=True)], ids=["flush", "replay"])
def test_calls_that_compute_take_turns_across_scenarios_and_all_are_kept(make_layer, forced):
    busy = Busy(0.04)
    with forced:
        layer = make_layer()
        scenarios = [layer.scenario(name, TEAM, rule=busy.plain) for name in "ST"]
        assert layer.ready()
        scenarios[0].decide("billing"), scenarios[1].decide("billing")
        assert layer.flush()
        busy.most = 0
        for scenario in scenarios * 8:
            scenario.decide("billing")
        if forced.lossless:
            eventually(lambda: busy.calls == 18)
        assert stored_reasons(layer, "S") == stored_reasons(layer, "T") == {"PROPOSED": 9}
    # A runner that a busy machine leaves unscheduled looks like one that waits.
    assert busy.most <= 2


@pytest.mark.parametrize("form", ["plain", "async"])
def test_calls_that_wait_get_every_slot_and_none_is_sampled_out(make_layer, form):
    async def wait(_):
        return await asyncio.sleep(0.05, "tech")

    provider = wait if form == "async" else lambda _: sleep(0.05) or "tech"
    layer = make_layer(provider="own", providers={"own": provider}, provider_threads=64)
    scenario = layer.scenario("S", TEAM)
    assert layer.ready()
    for _ in range(600):
        scenario.decide("billing")
        sleep(0.002)
    eventually(lambda: not len(scenario._handle.current().lane))
    assert stored_reasons(layer) == {"PROPOSED": 600}


def test_a_batch_loop_of_small_calls_loses_none(make_layer):
    layer = make_layer()
    scenario = layer.scenario("S", TEAM, rule=lambda _: "tech")
    for number in range(10_000):
        scenario.decide("billing", facts={"n": number, "plan": "pro"}, subject=number)
    assert stored_reasons(layer) == {"PROPOSED": 10_000}


@pytest.mark.parametrize(
    "given",
    [
        lambda n: [{"id": n + row, "sku": f"sku-{row}", "price": row / 3} for row in range(1000)],
        lambda n: f"{n}" + "😀" * 5000,
        lambda n: n + 0.5,
    ],
    ids=["rows", "wide text", "a number"],
)
def test_the_queue_is_bounded_in_bytes_and_a_drop_names_the_setting(make_layer, caplog, given):
    release = threading.Event()
    layer = make_layer(queue_megabytes=2, timeout_ms=60_000, provider_threads=1)
    scenario = layer.scenario("S", TEAM, rule=lambda _: release.wait(60) and "tech")
    route = scenario.wrap(lambda order: "billing")
    assert layer.ready()
    tracemalloc.start()
    try:
        kept = next(n for n in count() if route.decide(given(n)).reason == "DROPPED")
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 0.7e6 < held < 3e6
    for number in range(kept // 10 + 1):
        route(given(number))
    assert "raise queue-megabytes" in caplog.text
    release.set()
    assert layer.flush()
    report = layer.report(scenario)
    assert "queue-megabytes" in report.notes[0].text and "queue-megabytes" in report.next_step
    assert route.decide(given(0)).reason is None
