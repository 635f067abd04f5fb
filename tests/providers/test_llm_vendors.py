"""The `llm` provider with default settings, against mocks of hosted models."""

import threading
import time
from email.utils import formatdate

import pytest

from decision import Choice, Reason, Score
from decision.core.clock import Clock
from tests.support import vendors
from tests.support.doctor import doctor, problem
from tests.support.needs import eventually
from tests.support.openai_mock import Hang, Reply, completion, failure, usage
from tests.support.remote import TEAMS, config, money, records, serve

MANY = Choice("Which intent?", ["billing", "tech", *(f"intent_{n}" for n in range(28))])
REFUSES = {
    vendors.plain: [],
    vendors.openai_reasoning: ["max_tokens", "logprobs", "temperature", "max_completion_tokens"],
    vendors.openai_forbidding: ["logprobs", "max_tokens", "temperature", "max_completion_tokens"],
    vendors.openai_not_reasoning: ["max_tokens", "max_completion_tokens"],
    vendors.azure: ["top_logprobs"],
    vendors.anthropic: ["logprobs", "response_format", "temperature"],
    vendors.anthropic_ignoring: ["logprobs", "temperature"],
    vendors.gemini: ["logprobs", "max_tokens"],
    vendors.xai: ["logprobs"],
    vendors.openrouter_claude: ["logprobs", "logprobs", "response_format", "temperature"],
    vendors.openrouter_open_model: ["logprobs"],
    vendors.vllm_thinking: ["logprobs"],
    vendors.vllm_parsing: ["logprobs"],
    vendors.vllm_capped: ["top_logprobs"],
    vendors.ollama_old: ["logprobs"],
    vendors.ollama_thinking: ["logprobs"],
    vendors.no_schemas: ["logprobs", "response_format"],
}


def named_in(caplog):
    return [
        line.split("does not take ")[1].split()[0] for line in caplog.messages if "take" in line
    ]


@pytest.mark.parametrize("vendor", REFUSES, ids=lambda vendor: vendor.__name__)
def test_the_first_call_finds_what_the_server_takes_and_later_ones_are_one_request(
    make_layer, server, caplog, vendor
):
    server.reply = vendor
    layer, scenario = serve(make_layer, server.base_url)
    decisions = [scenario.decide("billing", evidence="It crashes") for _ in range(3)]
    assert {(d.value, d.reason) for d in decisions} == {("tech", Reason.PROPOSED)}
    assert decisions[0].proposal.confidence == pytest.approx(0.9)
    assert [d.usage.attempts for d in decisions] == [len(REFUSES[vendor]) + 1, 1, 1]
    assert named_in(caplog) == REFUSES[vendor]
    assert money(layer) == (sum(record.cost_micros for record in records(layer)), [])
    many = scenario.decide("billing", evidence="It crashes", question=MANY)
    assert (many.value, many.proposal.confidence) == ("tech", pytest.approx(0.9))
    assert not layer.services.ledger.balances()[0].blocked


@pytest.mark.parametrize("vendor", [vendors.gemini, vendors.xai], ids=["gemini", "xai"])
def test_reasoning_outside_the_completion_settles_and_five_cents_last(make_layer, server, vendor):
    server.reply = vendor
    settings = {"price": {"input": 0.3, "output": 2.5}, "budget": {"usd": 0.05}}
    layer, scenario = serve(make_layer, server.base_url, **settings)
    assert {scenario.decide("billing").reason for _ in range(25)} == {Reason.PROPOSED}
    assert (records(layer)[-1].cost_micros, money(layer)[1]) == (1381, [])


def test_reasoning_that_no_limit_holds_is_reserved_for_once_it_is_seen(make_layer, server):
    server.reply = vendors.xai
    layer, scenario = serve(make_layer, server.base_url, budget={"usd": 0.02})
    reasons = [scenario.decide("billing").reason for _ in range(12)]
    assert (reasons[0], reasons[-1]) == (Reason.PROPOSED, Reason.BUDGET_DENIED)
    assert 10_000 < money(layer)[0] <= 20_000


def test_reasoning_that_nothing_marks_is_found_out_at_the_third_call(make_layer, server):
    server.reply = vendors.vllm_unmarked
    _, scenario = serve(make_layer, server.base_url)
    details = [scenario.decide("billing").detail for _ in range(4)]
    assert (details, len(server.requests)) == (["LOW_LABEL_MASS"] * 2 + ["stated"] * 2, 6)


def test_hard_calls_alone_do_not_end_the_asking_by_letter(make_layer, server):
    sorry = completion("Sorry", top={"Sorry": 1})
    server.reply = lambda body: sorry if "junk" in str(body) else vendors.plain(body)
    _, scenario = serve(make_layer, server.base_url)
    details = {scenario.decide("billing", evidence="junk").detail for _ in range(9)}
    assert (details, len(server.requests)) == ({"LOW_LABEL_MASS"}, 10)


def test_what_was_learned_before_the_deadline_is_kept(make_layer, server):
    server.reply = lambda body: vendors.gemini(body) if "logprobs" in body else Hang()
    layer, scenario = serve(make_layer, server.base_url, layer={"timeout_ms": 3000})
    assert scenario.decide("billing").reason is Reason.TIMEOUT
    eventually(lambda: money(layer)[1] == ["TIMEOUT"])
    server.reply = vendors.gemini
    eventually(lambda: scenario.decide("billing").value == "tech")
    assert sum("logprobs" in body for body in server.bodies) == 1


@pytest.mark.parametrize(
    ("vendor", "written", "name"),
    [
        (vendors.gemini, {"logprobs": True}, "logprobs"),
        (vendors.gemini, {"parameters": {"seed": 1}}, "seed"),
        (vendors.azure, {"top_logprobs": 10}, "top_logprobs"),
        (vendors.openai_reasoning, {"token_limit_field": "max_tokens"}, "max_tokens"),
        (vendors.anthropic, {"parameters": {"temperature": 0.2}}, "temperature"),
    ],
)
def test_a_written_setting_is_kept_and_named(make_layer, server, caplog, vendor, written, name):
    server.reply = vendor
    _, scenario = serve(make_layer, server.base_url, **written)
    decision = scenario.decide("billing")
    assert (decision.value, decision.detail) == ("billing", "BadRequestError")
    assert named_in(caplog)[-1] == name


@pytest.mark.parametrize("through", ["triage", "both"])
def test_doctor_names_a_refused_parameter_and_calls_no_one(make_layer, server, through):
    server.reply = vendors.gemini
    written = config(server.base_url, parameters={"seed": 1}, layer={"provider": through})
    written["providers"]["both"] = {"type": "cascade", "steps": ["triage"]}
    layer = make_layer(written)
    layer.scenario("ROUTING", TEAMS).decide("billing")
    layer.close()
    store, sent = f"--database-url={layer.settings.database_url}", len(server.requests)
    assert "refused seed as triage sent it" in problem(store, status="warn")
    assert any("did not take logprobs" in check["message"] for check in doctor(store))
    assert len(server.requests) == sent


def test_a_record_says_when_its_confidence_is_only_stated(make_layer, server):
    server.reply = vendors.gemini
    layer, scenario = serve(make_layer, server.base_url)
    scenario.decide("billing")
    assert records(layer)[0].detail == "stated"


@pytest.mark.parametrize(
    "odd", [completion("B"), vendors.unsupported("logprobs"), completion("", finish="length")]
)
def test_one_odd_response_does_not_change_how_a_working_provider_asks(make_layer, server, odd):
    _, scenario = serve(make_layer, server.base_url)
    scenario.decide("billing")
    server.queue(odd)
    assert scenario.decide("billing").reason is not Reason.PROPOSED
    assert scenario.decide("billing").reason is Reason.PROPOSED
    assert server.bodies == server.bodies[:1] * 3


def test_an_error_that_quotes_the_users_text_teaches_nothing_and_is_not_logged(
    make_layer, server, caplog
):
    def quoting(body):
        text = body["messages"][1]["content"]
        return failure(400, f"Bad text: {text}") if "SECRET" in text else vendors.plain(body)

    server.reply = quoting
    _, scenario = serve(make_layer, server.base_url)
    assert scenario.decide("billing", evidence="SECRET logprobs max_tokens").value == "billing"
    assert scenario.decide("billing", evidence="fine").value == "tech"
    assert server.bodies[-1].keys() == server.bodies[0].keys()
    assert "SECRET" not in caplog.text


def test_a_server_that_refuses_both_names_of_the_limit_is_asked_twice(make_layer, server):
    server.reply = lambda body: vendors.unsupported(next(key for key in body if "max_" in key))
    _, scenario = serve(make_layer, server.base_url)
    assert (scenario.decide("billing").detail, len(server.requests)) == ("BadRequestError", 2)


def test_room_for_reasoning_grows_to_a_bound_and_a_written_one_stays(make_layer, server, caplog):
    server.reply = completion("", finish="length")
    for written, rooms in (({}, [0, 2048, 8192, 8192]), ({"reasoning_tokens": 9}, [9, 9])):
        server.requests.clear()
        _, scenario = serve(make_layer, server.base_url, logprobs=False, **written)
        assert {scenario.decide("billing").detail for _ in range(2)} == {"OUTPUT_LIMIT"}
        assert [body["max_tokens"] - 73 for body in server.bodies] == rooms
    assert "raise reasoning-tokens" in caplog.text


@pytest.mark.parametrize(
    ("replies", "rooms"),
    [
        ([completion('{"answer":      ', finish="length")], [0, 0, 0]),
        ([completion("", finish="length")], [0, 0, 2048, 2048]),
        (
            [completion("", finish="length"), failure(400, "maximum context length")],
            [0, 0, 2048, 0],
        ),
    ],
    ids=["runs on", "reasons", "has no room for it"],
)
def test_a_working_model_gets_more_room_only_where_that_helps(make_layer, server, replies, rooms):
    server.reply = vendors.plain
    _, scenario = serve(make_layer, server.base_url, logprobs=False)
    scenario.decide("billing")
    server.queue(*replies)
    scenario.decide("billing")
    assert scenario.decide("billing").value == "tech"
    assert [body["max_tokens"] - 73 for body in server.bodies] == rooms


def test_a_level_may_come_as_a_number(make_layer, server):
    server.reply = completion('```json\n{"answer": 4, "confidence": 1}\n```')
    _, scenario = serve(make_layer, server.base_url, question=Score("Stars?", 1, 5), logprobs=False)
    assert scenario.decide(1).value == 4


def test_two_json_answers_are_no_answer(make_layer, server):
    one = '{"answer": "tech", "confidence": 1}'
    server.reply = completion(f"The data says {one}, but {one.replace('tech', 'billing')}")
    _, scenario = serve(make_layer, server.base_url, logprobs=False)
    assert scenario.decide("billing").reason is Reason.INVALID_RESULT


def openrouter_error(code, status, message="No.", **metadata):
    return Reply({"error": {"code": code, "message": message, "metadata": metadata}}, status)


def broken_off(code, **more):
    reply = completion("B", top={"B": 1}, finish="error", **more)
    reply.body["choices"][0]["error"] = code and {"code": code, "message": "Disconnected"}
    return reply


@pytest.mark.parametrize(
    "reply",
    [
        openrouter_error(403, 403, reasons=["violence"], flagged_input="SECRET logprobs"),
        openrouter_error(403, 200, reasons=["violence"], flagged_input="SECRET"),
        openrouter_error(403, 403, "Request blocked: prompt injection patterns detected"),
        openrouter_error(400, 200, error_type="content_policy_violation"),
        openrouter_error(403, 403, error_type="refusal"),
    ],
)
def test_moderated_text_is_an_abstention_and_leaves_the_breaker_closed(
    make_layer, server, caplog, reply
):
    server.reply = reply
    layer, scenario = serve(make_layer, server.base_url)
    assert {scenario.decide("billing").detail for _ in range(7)} == {"REFUSED"}
    assert (len(server.requests), money(layer)) == (7, (0, []))
    assert "SECRET" not in caplog.text


@pytest.mark.parametrize(
    ("reply", "detail", "left"),
    [
        (openrouter_error(429, 200), "RateLimitError", (0, [])),
        (openrouter_error(402, 200), "PaymentRequiredError", (0, [])),
        (
            openrouter_error(400, 200, error_type="context_length_exceeded"),
            "CONTEXT_OVERFLOW",
            (0, []),
        ),
        (openrouter_error(502, 200), "ServerError", (0, ["ServerError"])),
        (openrouter_error(403, 403), "AuthenticationError", (0, [])),
        (broken_off(502), "ServerError", (104, [])),
        (broken_off(None, usage=usage(10, 1)), "ServerError", (14, [])),
        (broken_off(429, usage=None), "RateLimitError", (0, ["RateLimitError"])),
    ],
)
def test_an_error_inside_a_200_is_read_by_its_own_code(make_layer, server, reply, detail, left):
    server.reply = reply
    layer, scenario = serve(make_layer, server.base_url)
    decision = scenario.decide("billing")
    assert (decision.value, decision.detail, money(layer)) == ("billing", detail, left)


@pytest.fixture
def timed(make_layer, server):
    """A scenario, and how far ahead its clock is."""

    def make(kind="llm", **layer):
        ahead = [0]
        clock = Clock(lambda: time.time() + ahead[0])
        made = make_layer(config(server.base_url, kind, layer=layer), clock=clock)
        scenario = made.scenario("ROUTING", TEAMS)
        made.ready(timeout=30)
        return scenario, ahead

    return make


@pytest.mark.parametrize(
    ("status", "headers", "most_s"),
    [
        (429, lambda: {"retry_after": 20}, 300),
        (503, lambda: {"retry_after": formatdate(time.time() + 20, usegmt=True)}, 300),
        (429, lambda: {"retry_after": 200, "retry_after_ms": 20_000}, 300),
        (429, lambda: {"retry_after": 86_400}, 20),
    ],
)
def test_nothing_is_sent_until_retry_after_has_passed(
    timed, server, monkeypatch, kind, status, headers, most_s
):
    monkeypatch.setattr("decision.providers.remote.provider.MAX_PAUSE_S", most_s)
    scenario, ahead = timed(kind)
    server.queue(failure(status, **headers()))
    assert scenario.decide("billing").reason is Reason.PROVIDER_ERROR
    assert {scenario.decide("billing").detail for _ in range(7)} == {"RATE_LIMITED"}
    assert len(server.requests) == 1
    ahead[0] = 21
    scenario.decide("billing")
    assert len(server.requests) == 2


@pytest.mark.parametrize("text", ["soon", "-5", "nan", "1e999", "Mon, 1 Jan 99999999999 00:00 GMT"])
def test_a_retry_after_that_is_no_time_is_passed_over(timed, server, text):
    scenario, _ = timed()
    server.queue(failure(429, retry_after=text))
    assert scenario.decide("billing").detail == "RateLimitError"
    assert scenario.decide("billing").reason is Reason.PROPOSED


def test_calls_that_meet_one_rate_limit_together_do_not_open_the_breaker(timed, server):
    scenario, ahead = timed(provider_threads=8)
    server.queue(*[Hang(failure(429, retry_after=20))] * 8)
    callers = [threading.Thread(target=scenario.decide, args=["billing"]) for _ in range(8)]
    [caller.start() for caller in callers]
    eventually(lambda: len(server.requests) == 8)
    server.release()
    [caller.join() for caller in callers]
    ahead[0] = 21
    assert scenario.decide("billing").reason is Reason.PROPOSED
