"""Quick async calls follow each other on the event loop, and must not notice."""

import asyncio
from contextvars import ContextVar
from random import Random

from tests.support.layers import TEAM
from tests.support.needs import eventually

own = ContextVar("own", default=None)


def test_each_of_a_mix_of_async_calls_gets_its_own_variables_and_its_own_answer(make_layer):
    async def read():
        return own.get()

    async def rule(request):
        assert own.get() is None
        own.set(request.subject)
        match request.evidence:
            case "raises":
                raise KeyError
            case "yields":
                await asyncio.sleep(0)
            case "starts a task":
                assert await asyncio.create_task(read()) == request.subject
            case "has a timeout":
                try:
                    async with asyncio.timeout(0):
                        await asyncio.Event().wait()
                except TimeoutError:
                    pass
            case "cancels its task":
                asyncio.current_task().cancel()
        assert own.get() == request.subject
        return "tech"

    layer = make_layer(timeout_ms=60_000)
    scenario = layer.scenario("S", TEAM, rule=rule)
    kinds = ["raises", "yields", "starts a task", "has a timeout", "cancels its task"]
    calls = Random(1).choices(kinds + ["returns"] * 10, k=600)
    for number, kind in enumerate(calls):
        scenario.decide("billing", evidence=kind, subject=number)
    assert layer.flush(60)

    found = {int(one.subject): one.reason for one in layer.records(scenario)}
    assert sorted(found) == list(range(len(calls)))
    for number, kind in enumerate(calls):
        if kind != "cancels its task":  # That one may fail, but must take no other with it.
            assert found[number] == ("PROVIDER_ERROR" if kind == "raises" else "PROPOSED")


def test_an_async_call_that_hangs_among_quick_ones_is_cancelled_and_costs_them_nothing(make_layer):
    cancelled = []

    async def rule(request):
        if request.subject == "50":
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.append(request.subject)
        return "tech"

    layer = make_layer(timeout_ms=1000)
    scenario = layer.scenario("S", TEAM, rule=rule)
    for number in range(100):
        scenario.decide("billing", subject=number)
    assert layer.flush(60)

    reasons = {one.subject: one.reason for one in layer.records(scenario)}
    assert reasons == {str(n): "TIMEOUT" if n == 50 else "PROPOSED" for n in range(100)}
    eventually(lambda: cancelled == ["50"])


def test_guards_and_the_override_of_an_async_provider_never_run_on_the_loop(make_layer):
    async def rule(request):
        return "tech"

    def blocks(*_):
        asyncio.run(asyncio.sleep(0))  # It raises on a running loop.

    layer = make_layer(timeout_ms=60_000)
    for name, hook in (("GUARDED", {"guard": blocks}), ("OVERRIDDEN", {"override": blocks})):
        scenario = layer.scenario(name, TEAM, rule=rule, **hook)
        for _ in range(20):
            scenario.decide("billing")
        assert layer.flush(60)
        assert [one.reason for one in layer.records(scenario)] == ["PROPOSED"] * 20
