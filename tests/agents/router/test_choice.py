"""Which route a call gets."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from decision import ConfigError, InputError, Outcome, Proposal, Reason
from decision.agents.router import (
    SCENARIO,
    Call,
    Code,
    Failure,
    ModelRouter,
    RouterSettings,
    Task,
    Verification,
    checkpoint,
)
from decision.agents.router.task import take_verification
from tests.support.openai_mock import completion
from tests.support.routes import EASY, ECONOMY_WORST, STRONG_WORST, routes, said
from tests.support.scenarios import stored

TOOL = {"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}
IMAGE = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]
THOUGHT = [*said(), {"role": "assistant", "content": "x", "reasoning_content": "hm"}, *said()]


@pytest.mark.parametrize("mode", ["OFF", "SHADOW"])
@pytest.mark.parametrize(("model", "answer"), [("large", "economy"), ("small", "strong")])
def test_off_and_shadow_keep_the_hosts_model_even_after_failures(make_host, mode, model, answer):
    host = make_host(answer, mode, limits={"hold-back-usd": 2})
    assert host.send(model=model).name == model
    host.fail("a", "b")
    assert host.send(model=model).name == model


@pytest.mark.parametrize(("model", "answer"), [("large", "economy"), ("small", "strong")])
def test_a_pinned_model_wins_and_leaves_the_tasks_route_open(make_host, model, answer):
    host = make_host(answer)
    assert host.send(model=model, pinned=True).name == model
    assert (host.asked, host.task.route) == ([], None)


def test_a_stored_task_is_the_same_in_shadow_as_in_off(make_host):
    hosts = [make_host(mode=mode) for mode in ("OFF", "SHADOW")]
    for host in hosts:
        host.send(model="small")
        host.fail("a", "b")
    assert hosts[0].task == hosts[1].task


def test_a_pinned_model_that_cannot_take_the_call_is_not_replaced(make_host):
    assert make_host().refusal(model="small", pinned=True, tools=[TOOL]) is Code.NO_ELIGIBLE_ROUTE


def test_the_provider_is_asked_once_and_sees_the_task_but_no_message(make_host):
    host = make_host(task={"phase": "edit", "facts": {"files": 1}})
    first, second = host.send(said("private")), host.send()
    assert (first.name, second.name, second.decision.detail) == ("small",) * 2 + (
        "task_keeps_route",
    )
    [request] = host.asked
    assert request.evidence == "Fix it"
    seen = {"files": 1, "language": "en", "phase": "edit", "failed_attempts": 0}
    assert dict(request.facts) == seen | {"verifications": request.facts["verifications"]}
    host.router.scenario.label("economy", subject="t")
    labels = [(record.subject, record.label) for record in stored(host.layer, SCENARIO)]
    assert labels == [("t", "economy"), ("t/2", None)]


def broken(request):
    raise RuntimeError


@pytest.mark.parametrize("model", ["small", "large"])
@pytest.mark.parametrize(
    ("answer", "name"),
    [
        (Proposal("economy", 0.8), "small"),
        (Proposal("economy", 0.79), "large"),
        (Proposal("economy", 0.2), "large"),
        (None, "large"),
        ("cheapest", "large"),
        (broken, "large"),
    ],
)
def test_any_doubt_means_strong_whatever_the_threshold(make_host, model, answer, name):
    host = make_host(answer, layer={"confidence_threshold": 0.5})
    assert host.route(model=model).name == name


def test_shadow_records_the_strong_that_doubt_would_give(make_host):
    host = make_host(None, "SHADOW")
    host.send(model="small")
    [record] = stored(host.layer, SCENARIO)
    assert (record.effective, record.outcome) == ("strong", Outcome.OBSERVED)


@pytest.mark.parametrize(
    ("task", "guard"),
    [
        ({"language": "EN_gb"}, None),
        ({"language": "zh"}, "unsupported_language"),
        ({"language": "eng"}, "unsupported_language"),
        ({"facts": {"enough_information": False}}, "known_hard"),
        ({"goal": "g" * 7900}, None),
        ({"goal": "字" * 2700}, "state_too_large"),
        ({"facts": {"log": "x" * 100_000}}, "state_too_large"),
        ({"facts": {f"f{n}": n for n in range(17)}}, "state_too_large"),
        ({"facts": {"guard": "pinned_model"}}, None),
    ],
)
def test_a_task_that_the_provider_cannot_judge_is_strong(make_host, task, guard):
    host = make_host(task=task)
    routed = host.route(model="small")
    assert (routed.decision.detail, bool(host.asked)) == (guard, not guard)
    assert routed.name == ("large" if guard else "small")


@pytest.mark.parametrize(("facts", "name"), [(EASY, "small"), ({"simple": True}, "large")])
def test_the_built_in_rule_needs_the_hosts_word_on_all_three(make_layer, server, facts, name):
    with ModelRouter(make_layer(mode="ACTIVE"), routes(server.base_url)) as router:
        task = router.start(1, "Fix it", language="en", facts=facts)
        routed = asyncio.run(router.aroute(task, Call(said(), step=1), model="large"))
    assert (routed.name, routed.decision.reason) == (name, Reason.PROPOSED)


@pytest.mark.parametrize(
    ("call", "settings"),
    [
        ({"messages": said("字" * 950)}, {}),
        ({"max_output_tokens": 101}, {}),
        ({"tools": [TOOL]}, {}),
        ({"tools": [TOOL] * 40}, {"small": {"capabilities": ["tools"]}}),
        ({"messages": said(IMAGE)}, {"small": {"context_window": 8000}}),
        ({"capabilities": ["vision"]}, {}),
        ({}, {"limits": {"min-quality": 0.7}, "large": {"quality": 0.7}}),
        ({}, {"limits": {"usd": 0.2, "hold-back-usd": 0.199}}),
        ({"messages": THOUGHT}, {}),
    ],
)
def test_a_route_that_cannot_take_the_whole_request_is_not_offered(make_host, call, settings):
    host = make_host(**settings)
    routed = host.route(**call)
    assert (routed.name, routed.decision.detail, host.asked) == ("large", "one_tier_left", [])


def test_a_tier_is_read_in_any_letter_case(make_host):
    assert make_host(small={"tier": "Economy"}).route().name == "small"


def test_economy_serves_when_only_it_is_affordable(make_host):
    assert make_host("strong", limits={"usd": (STRONG_WORST - 1) / 1e6}).route().name == "small"


@pytest.mark.parametrize("mode", ["OFF", "SHADOW", "ACTIVE"])
@pytest.mark.parametrize(
    ("call", "usd", "code"),
    [
        ({"messages": said("字" * 8000)}, 2, Code.NO_ELIGIBLE_ROUTE),
        ({"capabilities": ["audio"]}, 2, Code.NO_ELIGIBLE_ROUTE),
        ({}, (ECONOMY_WORST - 1) / 1e6, Code.BUDGET_DENIED),
    ],
)
def test_with_no_route_left_nothing_is_sent(make_host, server, mode, call, usd, code):
    host = make_host(mode=mode, limits={"usd": usd})
    assert (host.refusal(**call), server.requests, host.money) == (code, [], (0, 0))
    if mode != "OFF":
        assert host.outcomes == [(Outcome.NOT_APPLIED, code)]


def test_within_a_tier_the_hosts_route_comes_first_and_then_the_cheapest(make_host):
    cheap = {"price": {"input": 5, "output": 5}}
    host = make_host("strong", more={"cheap": cheap})
    assert [host.route(model=model).name for model in ("large", "small")] == ["large", "cheap"]


def test_a_task_never_goes_down(make_host):
    answers = iter(["economy", "strong"])
    host = make_host(lambda request: next(answers))
    names = []
    for _ in range(3):
        names.append(host.send().name)
        host.task.reevaluate()
    assert (names, len(host.asked)) == (["small", "large", "large"], 2)


def test_a_strong_task_that_runs_short_of_money_stops_rather_than_go_down(make_host):
    host = make_host("strong", limits={"usd": STRONG_WORST / 1e6})
    host.send()
    assert host.refusal() is Code.BUDGET_DENIED


def test_two_failed_repairs_escalate_and_the_state_survives_storage(make_host):
    host = make_host()
    host.send()
    assert host.fail("a") == [False]
    host.task = Task.model_validate_json(host.task.model_dump_json())
    assert host.fail("a", "b") == [False, True]
    assert (host.send().name, len(host.asked)) == ("large", 1)


def failed(event, attempt, failure=Failure.RESULT, goal_revision=None):
    return Verification(event, attempt, False, failure, goal_revision)


@pytest.mark.parametrize(
    "events",
    [
        [failed("1", "a"), failed("1", "b")],
        [failed("1", "a"), failed("2", "a")],
        [failed("1", "a"), Verification("2", "b", True), failed("3", "c")],
        [failed("1", "a"), failed("2", "b", goal_revision=7)],
        *(
            [failed("1", "a"), failed("2", "b", failure)]
            for failure in ("network", "auth", "permission", "environment")
        ),
    ],
)
def test_these_are_not_two_failures(make_host, events):
    host = make_host()
    host.send()
    assert not any(host.router.verified(host.task, event) for event in events)
    assert host.route().name == "small"


def test_a_kind_of_task_has_its_own_limits_and_inherits_the_rest(make_host):
    kinds = {"patient": {"failures-to-escalate": 3}}
    host = make_host(task={"kind": "patient"}, kinds=kinds, limits={"steps": 1})
    host.send()
    assert host.fail("a", "b", "c") == [False, False, True]
    assert host.refusal() is Code.STEP_LIMIT


def test_a_new_goal_resets_failures_but_neither_spend_nor_escalations(make_host):
    host = make_host(more={"best": {"quality": 0.9}})
    host.send()
    host.fail("a")
    host.task.new_goal("Another")
    assert host.fail("b", "c") == [False, True]
    host.task.new_goal("A third")
    assert (host.fail("d", "e"), host.money) == ([False, False], (120, 0))
    assert host.route().name == "large"


EVENTS = st.builds(
    Verification, *[st.sampled_from("abcdef")] * 2, st.booleans(), st.sampled_from(Failure)
)


@given(st.lists(EVENTS, max_size=30), st.integers(0, 2))
def test_events_told_twice_count_once_and_only_ever_raise_the_route(events, escalations):
    written = routes("http://127.0.0.1/v1", more={"best": {"quality": 1}})
    settings = RouterSettings.load(written | {"limits": {"escalations": escalations}})
    once, twice = (
        Task(id=1, goal="", language="en", config_sha256="", route="small") for _ in "12"
    )
    for event in events:
        take_verification(once, event, settings)
        take_verification(twice, event, settings)
        assert not take_verification(twice, event, settings)
    assert once == twice
    assert once.escalations <= escalations
    assert once.route == ["small", "large", "best"][once.escalations]


def test_a_checkpoint_moves_a_task_whose_reasoning_cannot_be_replayed(make_host, server):
    host = make_host()
    host.send()
    history = [{"role": "system", "content": "Be brief"}, *THOUGHT]
    assert host.send(history).name == "small"
    host.fail("a", "b")
    assert host.refusal(history) is Code.REASONING_HISTORY_INCOMPATIBLE
    server.queue(completion("x", reasoning_content="my own"))
    assert host.send(checkpoint(host.task, history, evidence=["2 tests fail"])).name == "large"
    sent = server.requests[-1].raw.decode()
    assert all(text in sent for text in ("Be brief", "Fix it", "2 tests fail"))
    assert "reasoning" not in sent
    assert host.send(THOUGHT).name == "large"


def test_models_of_one_family_replay_each_others_reasoning(make_host):
    family = {"reasoning-family": "f"}
    assert make_host(small=family, large=family).route(THOUGHT).name == "small"


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ({"options": {"n": 5}}, "cannot hold n"),
        ({"options": {"max_tokens": 10**6}}, "cannot hold max_tokens"),
        ({"max_output_tokens": 0}, "above 0"),
        ({"messages": [object()]}, "plain JSON"),
        ({"messages": ["hello"]}, "plain JSON"),
        ({"messages": said("\ud800")}, "plain JSON"),
        ({"model": "lagre"}, "did you mean 'large'"),
    ],
)
def test_a_bad_call_names_its_cause(make_host, call, cause):
    with pytest.raises(InputError, match=cause):
        make_host().route(**call)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"limits": {"step": 1}}, "did you mean 'steps'"),
        ({"small": {"max_output_tokens": 1000}}, "less than context-window"),
        ({"small": {"api-key-env": "NO_SUCH_KEY"}}, "routes.small.*NO_SUCH_KEY is not set"),
    ],
)
def test_a_bad_configuration_names_its_cause(make_host, settings, cause):
    with pytest.raises(ConfigError, match=cause):
        make_host(**settings)
