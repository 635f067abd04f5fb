import asyncio
import functools
import inspect
import pickle
import random
import subprocess
import sys
import textwrap
import threading
import weakref
from contextvars import ContextVar
from dataclasses import dataclass
from unittest import mock

import pytest
from fastapi import FastAPI, Request
from fastapi.testclient import TestClient
from pydantic import BaseModel
from sqlalchemy.orm import Session

from decision import ConfigError, DecisionLayer, Mode
from tests.support.layers import TEAM, stored_reasons, stored_records


@DecisionLayer({"mode": "OFF"}).scenario("MODULE_LEVEL", TEAM).wrap
def module_level(text):
    return "billing"


class ModuleLevel:
    @module_level.scenario.wrap
    def route(self, text):
        """Routes."""
        return "billing"


@pytest.fixture
def watched(make_layer):
    """An ACTIVE scenario that always says tech, and the requests that it has seen."""
    requests = []
    layer = make_layer(mode="ACTIVE")
    return layer.scenario("S", TEAM, rule=lambda r: requests.append(r) or "tech"), requests


def test_the_facts_are_the_other_arguments_by_name_with_their_defaults(watched):
    scenario, requests = watched

    @scenario.wrap(evidence="text", subject="key", workspace="tenant")
    def route(key, /, text, tenant, plan="free", *rest, urgent=False, **more):
        return "billing"

    assert route(7, text="help", tenant="acme", region="eu") == "tech"
    [request] = requests
    assert request.facts == {"plan": "free", "rest": (), "urgent": False, "region": "eu"}
    assert (request.evidence, request.subject, request.workspace) == ("help", "7", "acme")
    assert (request.scenario, request.baseline) == ("S", "billing")


def test_options_may_be_functions_lists_or_a_parameter_with_fields(watched):
    scenario, requests = watched

    @dataclass
    class Order:
        total: int

    def legacy(order, plan):
        return "billing"

    scenario.wrap(facts=lambda o, p: {"big": o.total > 1}, subject=lambda o, p: p)(legacy)(
        Order(5), plan="pro"
    )
    scenario.wrap(facts=["plan"])(legacy)(Order(5), "pro")
    scenario.wrap(facts="order")(legacy)(Order(5), "pro")
    assert [dict(r.facts) for r in requests] == [{"big": True}, {"plan": "pro"}, {"total": 5}]
    assert requests[0].subject == "pro"


def test_a_models_facts_are_its_fields_and_extras_whatever_their_names(watched):
    class Door(BaseModel, extra="allow"):
        keys: int
        _code: int = 7

    watched[0].decide("billing", facts=Door(keys=2, colour="red"))
    assert watched[1][0].facts == {"keys": 2, "colour": "red"}


def test_methods_keep_their_binding_and_leave_self_out(watched):
    scenario, requests = watched

    class Router:
        @scenario.wrap
        def route(self, plan):
            return "billing"

        @scenario.wrap
        async def aroute(self, plan):
            return "billing"

        @classmethod
        @scenario.wrap
        def croute(cls, plan):
            return "billing"

        @scenario.wrap
        @staticmethod
        def sroute(plan):
            return "billing"

    router = Router()
    assert (
        router.route("a") == Router.route(router, "a") == router.route.decide("a").value == "tech"
    )
    assert asyncio.run(router.aroute("a")) == asyncio.run(router.aroute.decide("a")).value == "tech"
    assert Router.croute("a") == router.sroute("a") == "tech"
    assert all(request.facts == {"plan": "a"} for request in requests)
    assert inspect.iscoroutinefunction(router.aroute)
    assert list(inspect.signature(router.route).parameters) == ["plan"]
    assert router.route == router.route
    assert router.route.__name__ == "route"


def test_fastapi_sees_the_signature(watched):
    app = FastAPI()

    @app.get("/route/{key}")
    @watched[0].wrap(subject="key")
    async def route(key: int, plan: str = "free") -> str:
        return "billing"

    assert TestClient(app).get("/route/3?plan=pro").json() == "tech"
    assert watched[1][0].facts == {"plan": "pro"}


def test_a_wrapped_function_can_be_pickled():
    assert pickle.loads(pickle.dumps(module_level)) is module_level


@pytest.mark.parametrize("annotation", [Session, Request, list[Session] | None, "Session"])
def test_a_live_parameter_is_refused_at_decoration_with_the_fix(watched, annotation):
    def legacy(thing: annotation):
        return "billing"

    with pytest.raises(ConfigError, match=r"thing is a live .*facts=lambda"):
        watched[0].wrap(legacy)
    assert watched[0].wrap(facts=lambda thing: {})(legacy)(None) == "tech"


def test_a_wrong_option_is_refused_at_decoration(watched):
    with pytest.raises(ConfigError, match="did you mean 'text'"):
        watched[0].wrap(evidence="txt")(lambda text: "billing")
    with pytest.raises(ConfigError, match="lambda text, plan"):
        watched[0].wrap(facts=lambda text: {})(lambda text, plan: "billing")


def test_a_live_object_skips_the_call_with_one_log_line(make_layer, caplog):
    layer = make_layer()
    route = layer.scenario("S", TEAM).wrap(lambda ticket: "billing")
    assert [route(Session()) for _ in range(5)] == ["billing"] * 5
    assert stored_reasons(layer) == {"INVALID_REQUEST": 5}
    assert caplog.text.count("facts=") == 1


def test_the_snapshot_is_taken_before_the_legacy_function_runs(watched):
    scenario, requests = watched
    scenario.wrap(lambda items: items.append(2) or "billing")([1])
    assert requests[0].facts == {"items": [1]}


def test_wrong_arguments_raise_the_legacy_functions_own_error(watched):
    def legacy(text):
        return "billing"

    with pytest.raises(TypeError, match=r"legacy\(\) missing 1 required"):
        watched[0].wrap(legacy)()


@pytest.mark.parametrize("mode", ["OFF", "SHADOW"])
@pytest.mark.parametrize(
    "signature",
    [
        "",
        "a, b=[], /, c=3, *rest, d, e=5, **more",
        "a, /, **more",
        "*, a=1, type=2",
        "a: str, b: int = 2, c: Mode = None",
        "wrapper, Exception=1, len=2",
        "a, _taken_=1, _intake_=2, _function_=3",
    ],
)
def test_the_legacy_function_gets_any_call_as_it_would_unwrapped(make_layer, mode, signature):
    scope = {"seen": (seen := []), "Mode": Mode}
    exec(f"def legacy({signature}): return seen.append(locals()) or 'billing'", scope)
    legacy, pick = scope["legacy"], random.Random(1)
    wrapped = make_layer(mode=mode).scenario("S", TEAM).wrap(legacy)
    names = [*inspect.signature(legacy).parameters, "other"]

    def outcome(function, args, kwargs):
        try:
            return function(*args, **kwargs), seen.pop(), len(seen)
        except TypeError as error:
            return str(error)

    def decided(*args, **kwargs):
        return wrapped.decide(*args, **kwargs).value

    for _ in range(100):
        args = pick.sample(["x", 1, None, [2], Mode.OFF], pick.randrange(5))
        call = args, {name: name for name in names if pick.random() < 0.3}
        assert outcome(wrapped, *call) == outcome(decided, *call) == outcome(legacy, *call)


def test_a_decorator_may_take_other_arguments_than_its_function(watched):
    def legacy(text, db=None):
        return db

    @functools.wraps(legacy)
    def with_db(*args, **kwargs):
        return legacy(*args, db="billing", **kwargs)

    assert watched[0].wrap(with_db)("x") == "tech"
    assert watched[1][0].baseline == "billing"


@pytest.mark.parametrize("mode", ["SHADOW", "ACTIVE"])
@pytest.mark.parametrize("is_async", [False, True])
def test_hooks_see_only_the_listed_context_variables(make_layer, mode, is_async):
    trace, session, seen = ContextVar("trace"), ContextVar("session"), []

    def look(request, *_):
        seen.append((trace.get(None), session.get(None)))

    async def look_later(request):
        look(request)

    layer = make_layer(mode=mode, context=[trace])
    scenario = layer.scenario(
        "S", TEAM, guard=look, rule=look_later if is_async else look, override=look
    )
    trace.set("t-1"), session.set("the host's")
    scenario.decide("billing")
    assert layer.flush()
    assert seen == [("t-1", None)] * 3


def test_off_starts_no_thread_and_makes_no_file(make_layer, tmp_path):
    threads = set(threading.enumerate())
    layer = make_layer(mode="OFF")
    scenario = layer.scenario("S", TEAM, guard=lambda request: pytest.fail("ran"))
    decision = scenario.wrap(lambda: "billing").decide()
    decision.applied()
    assert (decision.id, decision.value, decision.mode) == (None, "billing", Mode.OFF)
    assert layer.ready() and layer.flush() and stored_records(layer) == []
    assert set(threading.enumerate()) <= threads
    assert list(tmp_path.iterdir()) == []


def test_after_close_calls_return_the_baseline(watched):
    scenario, _ = watched
    route = scenario.wrap(lambda: "billing")
    assert route() == "tech"
    scenario.layer.close()
    scenario.layer.close()
    assert route() == scenario.decide("billing").value == "billing"
    assert len(stored_records(scenario.layer)) == 1


def test_a_type_checker_sees_through_the_wrapper(tmp_path):
    (tmp_path / "host.py").write_text(
        textwrap.dedent("""
        from enum import Enum
        from typing import assert_type
        from decision import Choice, Decision, DecisionLayer

        class Team(Enum):
            A = "a"

        routing = DecisionLayer().scenario("S", Choice("Which?", Team))

        @routing.wrap(evidence="text")
        def route(text: str) -> Team:
            return Team.A

        class Router:
            @routing.wrap
            async def route(self, text: str) -> Team:
                return Team.A

        async def use() -> None:
            assert_type(route("x"), Team)
            assert_type(route.decide("x"), Decision[Team])
            assert_type(await Router().route("x"), Team)
            assert_type((await Router().route.decide("x")).value, Team)
            assert_type(routing.decide(Team.A).value, Team)
            route(3)  # type: ignore[arg-type]
        """)
    )
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "host.py"]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


@pytest.mark.parametrize("is_async", [False, True])
def test_decide_is_sampled_once(make_layer, is_async):
    layer = make_layer(sample_rate=0.5)

    async def later():
        return "billing"

    async def send(route):
        for _ in range(1000):
            await route.decide() if is_async else route.decide()

    asyncio.run(send(layer.scenario("S", TEAM).wrap(later if is_async else lambda: "billing")))
    assert 390 < stored_reasons(layer)["SAMPLED_OUT"] < 610


def test_a_pydantic_models_method_can_be_wrapped(watched):
    scenario, requests = watched

    class Order(BaseModel):
        total: int

        @scenario.wrap(facts="self")
        def route(self):
            return "billing"

    assert Order(total=3).route() == Order(total=3).route.decide().value == "tech"
    assert requests[0].facts == {"total": 3}


def test_a_wrapped_method_goes_wherever_the_legacy_one_went():
    router = ModuleLevel()
    assert pickle.loads(pickle.dumps(router.route))("x") == "billing"
    assert pickle.loads(pickle.dumps(ModuleLevel.route))(router, "x") == "billing"
    assert weakref.WeakMethod(router.route)() == router.route
    assert router.route.__doc__ == "Routes."
    with mock.patch.object(ModuleLevel, "route", autospec=True) as patched:
        router.route("x")
    patched.assert_called_once_with(router, "x")


@pytest.mark.parametrize("annotation", [int, float, bool, "int", str, list[int], Mode])
def test_an_argument_is_copied_whatever_its_annotation_says(make_layer, annotation):
    seen, edited = [], threading.Event()

    def rule(request):
        edited.wait(60)
        seen.append(request.facts["amount"])

    def legacy(amount: annotation):
        return "billing"

    layer, amount = make_layer(timeout_ms=60_000), [1]
    layer.scenario("S", TEAM, rule=rule).wrap(legacy)(amount)
    amount.append(2)
    edited.set()

    assert layer.flush()
    assert seen == [[1]]
