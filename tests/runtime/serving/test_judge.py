import threading

import pytest

from decision import Boolean, ConfigError, Decline, Proposal, Reason
from tests.support import needs
from tests.support.dashboards import client_of
from tests.support.layers import TEAM, stored_records
from tests.support.needs import eventually
from tests.support.openai_mock import MockServer, completion, usage
from tests.support.remote import config, money


def proposing(request):
    return request.facts["new"]


def opinion(request):
    return Proposal(request.facts["opinion"], 0.3)


def judged(make_layer, judge=opinion, /, *, guard=None, providers=(), **settings):
    layer = make_layer(
        providers={"wise": judge, **dict(providers)},
        **{"judge": "wise", "costs": "equal"} | settings,
    )
    return layer.scenario("S", TEAM, rule=proposing, guard=guard)


def send(scenario, new="tech", opinion="tech", **given):
    return scenario.decide("billing", facts={"new": new, "opinion": opinion}, **given)


def report(scenario):
    assert scenario.layer.flush()
    return scenario.layer.report("S")


@pytest.mark.parametrize("mode", ["SHADOW", "ACTIVE"])
def test_it_is_asked_about_changes_alone_and_sees_neither_answer(make_layer, mode):
    asked = []
    scenario = judged(make_layer, lambda request: asked.append(request) or "sales", mode=mode)

    send(scenario, "billing")
    send(scenario, "tech", evidence="my printer")

    records = stored_records(scenario.layer)
    assert [(one.model_label, one.label) for one in records] == [(None, None), ("sales", None)]
    assert [(one.baseline, one.evidence, one.question) for one in asked] == [
        (None, "my printer", TEAM)
    ]


def test_the_report_says_how_often_it_agrees_with_people(make_layer, database_url):
    scenario = judged(make_layer, database_url=database_url)
    for number, said in enumerate(["tech"] * 6 + ["billing"] * 3 + ["sales"]):
        send(scenario, opinion=said, subject=number)
    scenario.label("tech", subject=0)  # Perhaps before the judge has answered.
    assert report(scenario).labelled == 1

    send(scenario, opinion="tech", subject=5)  # A retry.
    scenario.label("tech", subject=6)
    scenario.label("tech", subject=7)
    scenario.label("billing", subject=7)
    scenario.layer.flush()
    scenario.layer.erase(subject=0)

    found = report(scenario)
    assert (found.judge.answered, found.judge.wins, found.judge.losses) == (10, 6, 3)
    assert (found.judge.compared, found.judge.agreed, found.labelled) == (3, 2, 3)
    assert "It agrees with people on 2 of 3 (67%)." in found.judge.text
    assert found.judge.text in found.why and found.verdict == "INSUFFICIENT"


def test_its_answers_are_shown_as_model_labelled_and_never_in_review(make_layer):
    needs.module("starlette")
    pages = []
    for number, said in enumerate(["tech", "billing"]):
        scenario = judged(make_layer, lambda _, said=said: said, database_url=f"sqlite:///{number}")
        decision = send(scenario, subject="one")
        assert scenario.layer.flush()
        client = client_of(scenario.layer)
        assert "Model-labelled by the judge: 1 of 1 change" in client.get("/scenarios/S").text
        shown = client.get(f"/scenarios/S/records/{decision.id}").text
        assert f'Model-labelled by the judge: <bdi class="answer">{said}' in shown
        pages.append(client.post("/scenarios/S/review").text)

    assert all("one" in page and "odel-labelled" not in page for page in pages)
    assert len({(page.count("tech"), page.count("billing")) for page in pages}) == 1


@pytest.mark.parametrize(
    "terms", [{}, {"costs": {"billing": {"tech": 1.1}}}], ids=["plain", "cost"]
)
def test_it_brings_a_pass_with_fewer_labels_which_stands_as_traffic_goes_on(make_layer, terms):
    def labelled(name, **settings):
        scenario = judged(make_layer, database_url=f"sqlite:///{name}.db", **terms | settings)
        truths = ["tech", "billing", "tech", "billing", "tech"] * 740
        # Two of those that are labelled are of one unit.
        ids = [send(scenario, opinion=one, unit=max(n, 37)).id for n, one in enumerate(truths)]
        assert scenario.layer.flush()
        for n in range(0, len(ids), 37):
            scenario.label(truths[n], id=ids[n], sampled=True)
        return scenario

    alone, helped = report(labelled("alone", judge=None)), labelled("helped")
    assert (alone.verdict, report(helped).verdict) == ("INSUFFICIENT", "PASS")

    for _ in range(1000):
        send(helped)
    assert report(helped).verdict == "PASS"


def test_it_is_asked_once_for_a_call_that_several_candidates_changed(make_layer):
    asked = []
    others = {"same": lambda _: "tech", "other": lambda _: "sales", "idle": lambda _: "billing"}
    scenario = judged(
        make_layer,
        lambda request: asked.append(request.subject) or "sales",
        providers=others,
        challengers=[*others],
    )

    for number in range(50):
        send(scenario, subject=number)

    records = stored_records(scenario.layer)
    assert sorted(map(int, asked)) == [*range(50)]
    assert {(one.changed, one.model_label) for one in records} == {(True, "sales"), (False, None)}


def test_what_it_misses_is_counted_and_is_no_fault_of_the_candidate(make_layer, caplog):
    async def judge(request):
        if request.subject == "spent":
            return Decline(Reason.BUDGET_DENIED)
        return {"fine": "tech", "odd": "nonsense"}[request.subject]

    scenario = judged(make_layer, judge)
    for subject in ("fine", "odd", "spent", "private"):
        send(scenario, subject=subject)

    found = report(scenario)
    assert {(one.kind, one.key) for one in found.notes} == {
        ("judge_missed", why) for why in ("INVALID_RESULT", "BUDGET_DENIED", "PROVIDER_ERROR")
    }
    assert (found.judge.answered, found.lost) == (1, 0) and "private" not in caplog.text


def test_what_a_guard_answered_is_not_sent_to_it(make_layer):
    asked = []
    scenario = judged(make_layer, asked.append, guard=lambda request: "sales")

    send(scenario)

    assert (report(scenario).changed, asked) == (1, [])


def test_one_that_hangs_holds_up_no_call_no_record_and_no_exit(make_layer, caplog):
    asked, go = [], threading.Event()
    scenario = judged(
        make_layer, lambda _: asked.append(1) or go.wait(), mode="ACTIVE", provider_threads=1
    )
    try:
        assert [send(scenario).value for _ in range(3)] == ["tech"] * 3
        eventually(lambda: asked)
        scenario.layer.close(timeout=600)
        assert len([*scenario.layer.records("S")]) == 3 and "abandoned" not in caplog.text
    finally:
        go.set()


def test_a_kill_stops_it_too(make_layer):
    asked, go = [], threading.Event()
    scenario = judged(make_layer, lambda _: asked.append(1) or go.wait(), provider_threads=1)
    for _ in range(5):
        send(scenario)
    eventually(lambda: asked and scenario.layer.report("S").changed == 5)

    scenario.kill(reason="stop")
    go.set()

    assert scenario.layer.flush() and asked == [1]


def test_it_answers_for_a_compared_function_and_not_for_a_value(make_layer):
    settings = {"providers": {"wise": lambda request: request.facts["n"] > 5}, "judge": "wise"}
    layer = make_layer(**settings)
    large = layer.compare(lambda n: n > 3, name="S", question=Boolean("Large?"))(lambda n: n > 8)
    layer.compare(lambda n: n, name="V")(lambda n: n + 1)(1)

    assert [large(n) for n in (1, 4, 7)] == [False] * 3

    assert [one.model_label for one in stored_records(layer)] == [None, False, True]
    assert layer.report("V").judge is None
    with pytest.raises(ConfigError, match="a judge answers a Choice"):
        own = make_layer(scenario_policies={"V": {"judge": "wise"}}, **settings)
        own.compare(lambda n: n, name="V")(lambda n: n)


def test_an_unknown_judge_is_named_at_the_start(make_layer):
    with pytest.raises(ConfigError, match="unknown provider 'wize'; did you mean 'wise'"):
        judged(make_layer, judge="wize")


def test_a_language_model_judges_until_its_budget_is_spent(make_layer):
    needs.module("openai")
    with MockServer() as server:
        server.reply = completion(top={"B": 1}, usage=usage(100, 1))
        paid = {"price": {"input": 0, "output": 10_000}, "budget": {"usd": 0.02}}
        own = {"provider": "rule", "judge": "triage", "provider_threads": 1}
        layer = make_layer(config(server.base_url, layer=own, **paid))
        scenario = layer.scenario("S", TEAM, rule=lambda request: "sales")
        for _ in range(5):
            scenario.decide("billing", evidence="my printer")
        found = report(scenario)

    assert (found.judge.answered, len(server.requests), found.lost) == (2, 2, 0)
    assert [(one.key, one.count) for one in found.notes] == [("BUDGET_DENIED", 3)]
    assert money(layer) == (20_000, [])


def test_it_leaves_half_of_a_budget_to_the_candidates_that_share_it(make_layer):
    needs.module("openai")
    with MockServer() as server:
        server.reply = completion(top={"B": 1}, usage=usage(100, 1))
        paid = {"price": {"input": 0, "output": 10_000}, "budget": {"usd": 0.1}}
        policies = {"S": {"provider": "rule", "judge": "triage", "provider_threads": 1}}
        layer = make_layer(config(server.base_url, layer={"scenario_policies": policies}, **paid))
        ruled, asking = layer.scenario("S", TEAM, rule=lambda _: "sales"), layer.scenario("T", TEAM)
        for _ in range(12):
            ruled.decide("billing", evidence="my printer")
        assert report(ruled).judge.answered == 6
        for _ in range(4):
            asking.decide("billing", evidence="my printer")
        assert layer.flush() and layer.report("T").lost == 0
