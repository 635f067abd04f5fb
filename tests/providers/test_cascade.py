import asyncio
import threading
from dataclasses import replace

import pytest

from decision import ConfigError, Decline, Proposal, Reason, Usage
from decision.providers import cascade, llm, rule
from decision.testing import ProviderContract
from tests.support.layers import MovableClock, raiser
from tests.support.needs import eventually
from tests.support.openai_mock import Hang, MockServer, completion, failure
from tests.support.remote import TEAMS, config

RULES = {"type": "rule", "rules": [{"when": "plan == 'pro'", "then": "tech", "name": "pro"}]}
SURE = completion("A", top={"A": 0.99, "B": 0.01})


def local(request):
    return Proposal("tech", request.facts.get("sure", 0.5))


def later(function):
    async def step(request):
        return function(request)

    return step


def remote(server, **written):
    return config(server.base_url, **written)["providers"]["triage"]


@pytest.fixture
def serve(make_layer):
    def make(steps, given=None, configured=None, *, budget=None, **layer):
        own = {"type": "cascade", "steps": steps, "budget": budget}
        written = {"all": own, "rules": RULES} | (configured or {})
        settings = {"mode": "ACTIVE", "provider": "all", "providers": written}
        made = make_layer(settings, providers={"local": local} | (given or {}), **layer)
        return made.scenario("S", TEAMS)

    return make


def ask(scenario, **facts):
    made = scenario.decide("billing", facts=facts, evidence="help")
    return made.reason, made.detail


def test_each_step_is_asked_in_turn_until_one_is_confident(serve, server):
    server.reply = SURE
    strict = {"provider": "local", "confidence-threshold": 0.95}
    scenario = serve(["rules", strict, "llm"], configured={"llm": remote(server)})
    calls = [ask(scenario, plan="pro"), ask(scenario, sure=0.95), ask(scenario, sure=0.9)]
    assert calls == [(Reason.PROPOSED, detail) for detail in ("rules:pro", "local", "llm")]
    assert len(server.requests) == 1
    records = [(one.detail, one.cost_micros) for one in scenario.layer.records("S")]
    assert records == [("rules:pro", 0), ("local", 0), ("llm", 104)]


@pytest.mark.parametrize("first", [lambda step: step, later])
@pytest.mark.parametrize("second", [lambda step: step, later])
@pytest.mark.parametrize(
    ("one", "two", "result"),
    [
        (None, "tech", (Reason.PROPOSED, "two")),
        (KeyError(), Proposal("tech", 0.9, why="sure"), (Reason.PROPOSED, "two:sure")),
        ("no such team", "tech", (Reason.PROPOSED, "two")),
        (Proposal("tech", 0.7), Proposal("tech", 0.6), (Reason.LOW_CONFIDENCE, "two")),
        (Proposal("tech", 0.7), Decline(Reason.ABSTAIN, "ODD"), (Reason.ABSTAIN, "two:ODD")),
        (KeyError(), Reason.BASELINE, (Reason.PROVIDER_ERROR, "one:KeyError")),
    ],
)
def test_sync_and_async_steps_mix(serve, first, second, one, two, result):
    def step(answer):
        return raiser(answer) if isinstance(answer, Exception) else lambda request: answer

    assert ask(serve(["one", "two"], {"one": first(step(one)), "two": second(step(two))})) == result


def test_an_answer_below_its_steps_threshold_is_never_served(serve):
    scenario = serve([{"provider": "local", "confidence-threshold": 0.95}])
    assert ask(scenario, sure=0.9) == (Reason.ABSTAIN, "local:UNSURE")


def test_a_sync_step_never_runs_on_the_event_loop(serve):
    def blocking(request):
        with pytest.raises(RuntimeError):
            asyncio.get_running_loop()
        return "tech"

    scenario = serve(["one", "two"], {"one": later(lambda request: None), "two": blocking})
    assert ask(scenario) == (Reason.PROPOSED, "two")


def test_steps_share_one_deadline_and_their_costs_add_up(serve):
    deadlines = []

    def paid(request):
        deadlines.append(request.deadline)
        return Proposal("tech", 0.5, usage=Usage(cost_micros=7))

    scenario = serve(["one", "two"], {"one": paid, "two": later(paid)})
    ask(scenario)
    assert deadlines[0] == deadlines[1]
    assert [one.cost_micros for one in scenario.layer.records("S")] == [14]


def test_a_step_with_a_time_limit_leaves_time_for_the_next(serve, server):
    server.reply = Hang()
    steps = [{"provider": "llm", "timeout-ms": 50}, "local"]
    assert ask(serve(steps, configured={"llm": remote(server)}), sure=1) == (
        Reason.PROPOSED,
        "local",
    )


def test_a_def_that_hangs_is_left_behind_at_its_time_limit(serve):
    release = threading.Event()
    steps = [{"provider": "hung", "timeout-ms": 20}, "local"]
    scenario = serve(steps, {"hung": lambda request: release.wait(60)})
    try:
        assert ask(scenario, sure=1) == (Reason.PROPOSED, "local")
    finally:
        release.set()


def test_a_failing_step_opens_its_own_breaker_and_the_others_go_on(serve, server):
    server.reply, time = failure(500), MovableClock()
    scenario = serve(["rules", "llm"], configured={"llm": remote(server)}, clock=time.clock)
    calls = [ask(scenario) for _ in range(6)]
    assert calls[4:] == [(Reason.PROVIDER_ERROR, "llm:ServerError"), (Reason.CIRCUIT_OPEN, "llm")]
    assert ask(scenario, plan="pro") == (Reason.PROPOSED, "rules:pro")
    server.reply = SURE
    time.skip(seconds=31)
    assert ask(scenario) == (Reason.PROPOSED, "llm")


def test_a_remote_def_that_hangs_opens_its_breaker_before_it_returns(serve):
    release = threading.Event()

    def hung(request):
        release.wait(60)

    hung.remote = True
    scenario = serve(["hung"], {"hung": hung}, timeout_ms=30, provider_threads=64)
    try:
        eventually(lambda: ask(scenario) == (Reason.CIRCUIT_OPEN, "hung"))
    finally:
        release.set()


def test_one_budget_holds_for_all_the_paid_steps(serve, server):
    server.reply = completion("A", top={"A": 0.6, "B": 0.4})
    paid = remote(server, budget=None, price={"input": 0, "output": 10_000})
    scenario = serve(["a", "b"], configured={"a": paid, "b": paid}, budget={"usd": 0.03})
    assert scenario.provider.paid
    assert [ask(scenario), ask(scenario)] == [
        (Reason.LOW_CONFIDENCE, "b"),
        (Reason.BUDGET_DENIED, "b"),
    ]
    [balance] = scenario.layer.services.ledger.balances()
    assert (balance.name, balance.spent_micros) == ("all", 30_000)


def test_the_version_follows_the_steps(serve):
    edited = RULES | {"rules": [{"when": "plan == 'max'", "then": "tech"}]}
    versions = [
        serve(["rules", "local"]).version,
        serve(["local", "rules"]).version,
        serve(["rules", {"provider": "local", "confidence-threshold": 0.9}]).version,
        serve(["rules", "local"], configured={"rules": edited}).version,
        serve(["rules", "local"], {"local": lambda request: None}).version,
    ]
    assert len(set(versions)) == 5
    assert serve(["rules", {"provider": "local", "timeout-ms": 9}]).version == versions[0]


def test_a_step_may_be_the_scenarios_function_or_another_cascade(make_layer):
    inner = {"type": "cascade", "steps": ["rule"]}
    written = {"all": {"type": "cascade", "steps": ["inner"]}, "inner": inner}
    layer = make_layer({"mode": "ACTIVE", "provider": "all", "providers": written})
    scenario = layer.scenario("S", TEAMS, rule=later(lambda request: Proposal("tech", 1, why="a")))
    assert ask(scenario) == (Reason.PROPOSED, "inner:rule:a")


@pytest.mark.parametrize(
    ("steps", "configured", "cause"),
    [
        (["locl"], {}, "providers.all.steps: unknown provider 'locl'; did you mean 'local'"),
        (["all"], {}, "its own step: all -> all"),
        (
            ["b"],
            {"b": {"type": "cascade", "steps": ["all"]}},
            "^providers.b.steps: .*all -> b -> all",
        ),
        ([], {}, "list 1 to 8 providers"),
        ("rules", {}, "steps: should be a list"),
        (["rules", "rules"], {}, "'rules' is listed twice"),
        ([{"provider": "rules", "threshold": 1}], {}, "step 1: .*mean 'confidence-threshold'"),
        (["b"], {"b": RULES | {"rules": [{"when": "a", "then": "x"}]}}, "step b: rule 1: then"),
        (["b"], {"b": {"type": "llm", "budget": "unlimited"}}, "'b' has another budget"),
    ],
)
def test_a_mistake_is_told_at_start(serve, steps, configured, cause):
    with pytest.raises(ConfigError, match=cause):
        serve(steps, configured=configured, budget={"usd": 1})


class TestContract(ProviderContract):
    @pytest.fixture(autouse=True)
    def _serving(self):
        with MockServer() as self.server:
            self.server.reply = SURE
            yield

    def make_provider(self, services):
        written = {key: value for key, value in remote(self.server).items() if key != "type"}
        steps = {"rule": rule.create({}, services), "llm": llm.create(written, services)}
        made = cascade.create({"steps": list(steps)}, replace(services, provider=steps.get))
        made.close = steps["llm"].close
        return made
