"""A version that changes puts its users' rollouts back in SHADOW, so these are held."""

import pytest

from decision import Boolean
from decision.agents.goal import GoalContinuation
from decision.agents.loop import DecisionLoop
from decision.agents.router import ModelRouter
from decision.agents.routing import AgentRouting
from decision.agents.worker import WorkerResults
from tests.support.routes import routes


@pytest.mark.parametrize(
    ("ready", "version"),
    [
        (GoalContinuation, "e469d425aaeb"),
        (WorkerResults, "35f500f0a6b8"),
        (AgentRouting, "90a11ac9f01c"),
        (DecisionLoop, "5e42e1a187e1"),
    ],
)
def test_a_ready_scenario_keeps_its_version(make_layer, ready, version):
    assert ready(make_layer()).scenario.version == version


def test_the_model_router_keeps_its_version(make_layer):
    with ModelRouter(make_layer(), routes("http://127.0.0.1:1/v1")) as router:
        assert router.scenario.version == "f303adc0eb72"


@pytest.mark.parametrize(
    ("provider", "version"),
    [({"type": "llm", "model": "m"}, "894968c7cb70"), ({"type": "jev"}, "064d14a8c153")],
)
def test_a_remote_provider_keeps_its_version(make_layer, provider, version):
    server = {"base-url": "http://127.0.0.1:1/v1", "send": ["evidence"], "budget": "unlimited"}
    layer = make_layer({"provider": "p", "providers": {"p": provider | server}})
    assert layer.scenario("S", Boolean("Yes?")).version == version
