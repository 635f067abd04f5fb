"""An `async def` that `inspect` does not see as one."""

import asyncio
import functools

import pytest

from tests.support.layers import TEAM, stored_reasons


async def legacy(text):
    await asyncio.sleep(0)
    return {"fine": "billing", "vip": "billing"}[text]


def plain(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


def as_task(function):
    return functools.wraps(function)(lambda *args: asyncio.create_task(function(*args)))


class Client:
    async def __call__(self, text):
        return await legacy(text)


FORMS = [plain(legacy), as_task(legacy), lambda text: legacy(text), Client()]


def declare(layer):
    def guard(request):
        return "sales" if request.facts["text"] == "vip" else None

    return layer.scenario("S", TEAM, rule=lambda _: "tech", guard=guard)


@pytest.mark.parametrize("form", FORMS, ids=["wraps", "task", "lambda", "object"])
@pytest.mark.parametrize("mode", ["OFF", "SHADOW", "ACTIVE"])
def test_it_is_judged_by_what_it_gives_when_awaited(make_layer, form, mode):
    layer = make_layer(mode=mode)
    route = declare(layer).wrap(form)

    async def calls():
        with pytest.raises(KeyError):
            await route("unknown")
        later = route("fine")
        assert isinstance(later, asyncio.Task) == (form is FORMS[1])
        return await later, (await route.decide("vip")).value

    assert asyncio.run(calls()) == (("tech", "sales") if mode == "ACTIVE" else ("billing",) * 2)
    if mode != "OFF":
        assert stored_reasons(layer) == {"PROPOSED": 1, "GUARD": 1, "LEGACY_RAISED": 1}


def test_a_decorator_that_runs_it_to_the_end_still_gives_a_plain_function(make_layer):
    blocking = functools.wraps(legacy)(lambda text: asyncio.run(legacy(text)))
    assert declare(make_layer(mode="ACTIVE")).wrap(blocking)("vip") == "sales"
