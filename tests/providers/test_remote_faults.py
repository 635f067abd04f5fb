import socket
import time

import pytest

from decision import Reason
from decision.providers.remote.wire import MAX_RESPONSE_BYTES
from tests.support.needs import eventually
from tests.support.openai_mock import Hang, Reply, Stream, completion, failure, usage
from tests.support.remote import money, records, serve

ERROR, UNAVAILABLE, INVALID = Reason.PROVIDER_ERROR, Reason.UNAVAILABLE, Reason.INVALID_RESULT
OVERFLOW = failure(400, code="context_length_exceeded")
JEV_OVERFLOW = Reply({"detail": {"error_type": "max_tokens_exceeded"}}, 400)
GOOD = completion(top={"B": 1})


def test_each_failure_has_its_reason_after_exactly_one_request(make_layer, server, kind):
    cases = [
        (failure(401), ERROR, "AuthenticationError", None),
        (failure(402), ERROR, "PaymentRequiredError", None),
        (failure(429, code="insufficient_quota"), ERROR, "PaymentRequiredError", None),
        (failure(429, retry_after=0, x_should_retry="true"), ERROR, "RateLimitError", None),
        (failure(404), ERROR, "BadRequestError", None),
        (failure(307, location="/v1/elsewhere"), ERROR, "VendorError", None),
        (failure(408), ERROR, "VendorError", "VendorError"),
        (failure(500), ERROR, "ServerError", "ServerError"),
        (Reply(b"<html>Bad gateway</html>", 502), ERROR, "ServerError", "ServerError"),
        (Stream([], end="cut"), ERROR, "ConnectionLostError", "ConnectionLostError"),
        (Reply(b"<html>Too large</html>", 413), UNAVAILABLE, "TOO_LARGE", None),
        (JEV_OVERFLOW if kind == "jev" else OVERFLOW, UNAVAILABLE, "CONTEXT_OVERFLOW", None),
        (Reply(b'{"choices": ['), INVALID, None, "NO_USAGE"),
        (Reply([1]), INVALID, None, "NO_USAGE"),
        (Reply({"choices": [], "answers": {}}), INVALID, None, "NO_USAGE"),
        (Reply(b" " * MAX_RESPONSE_BYTES + b"{}"), INVALID, None, "NO_USAGE"),
    ]
    held = []
    for number, (reply, reason, detail, note) in enumerate(cases, 1):
        server.reply = reply
        # A layer each, so that no case meets a breaker that the others opened.
        layer, scenario = serve(make_layer, server.base_url, kind)
        assert scenario.decide("billing").value == "billing"
        record = records(layer)[-1]
        held += [note] if note else []
        assert (record.reason, detail and record.detail) == (reason, detail)
        assert (len(server.requests), money(layer)) == (number, (0, held))
        layer.close()


@pytest.mark.parametrize(
    ("reply", "reason", "detail"),
    [
        (completion(None, refusal="I cannot help."), Reason.ABSTAIN, "REFUSED"),
        (completion("", finish="content_filter"), Reason.ABSTAIN, "REFUSED"),
        (completion("B"), UNAVAILABLE, "NO_LOGPROBS"),
        (completion("B", top={"B": 7}), INVALID, None),
    ],
)
def test_a_response_with_no_answer_is_still_paid_for(make_layer, server, reply, reason, detail):
    server.reply = reply
    layer, scenario = serve(make_layer, server.base_url, logprobs=True)
    assert scenario.decide("billing").value == "billing"
    [record] = records(layer)
    assert (record.reason, detail and record.detail, record.cost_micros) == (reason, detail, 104)
    assert (len(server.requests), money(layer)) == (1, (104, []))


@pytest.mark.parametrize("reply", [Hang(), Reply(GOOD.body, drip_s=0.2)], ids=["hang", "trickle"])
def test_a_slow_server_is_left_at_the_deadline_and_the_money_stays_held(
    make_layer, server, kind, reply
):
    server.reply = reply
    layer, scenario = serve(make_layer, server.base_url, kind, layer={"timeout_ms": 1500})
    started = time.monotonic()
    assert scenario.decide("billing").reason is Reason.TIMEOUT
    assert time.monotonic() - started < 10
    eventually(lambda: money(layer) == (0, ["TIMEOUT"]))
    [held] = layer.services.ledger.pending()
    [request] = server.requests
    assert request.headers["x-client-request-id"] == held.id


def test_a_call_that_was_never_sent_costs_nothing(make_layer, kind):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        layer, scenario = serve(make_layer, f"http://127.0.0.1:{deaf.getsockname()[1]}", kind)
        scenario.decide("billing")
    assert (records(layer)[0].detail, money(layer)) == ("UnreachableError", (0, []))


def test_a_deadline_that_passes_while_connecting_costs_nothing(make_layer):
    with socket.create_server(("127.0.0.1", 0)) as no_handshake:
        url = f"https://127.0.0.1:{no_handshake.getsockname()[1]}"
        layer, scenario = serve(make_layer, url, layer={"timeout_ms": 1000})
        assert scenario.decide("billing").reason is Reason.TIMEOUT
        eventually(lambda: layer.services.ledger.balances() and money(layer) == (0, []))


@pytest.mark.parametrize("counted", [usage(10, 1, cached=11), usage(0, 0), None])
def test_usage_that_cannot_be_trusted_is_not_zero(make_layer, server, counted):
    server.reply = completion(top={"B": 1}, usage=counted)
    layer, scenario = serve(make_layer, server.base_url)
    assert scenario.decide("billing").value == "tech"
    assert records(layer)[0].cost_micros is None
    assert layer.services.ledger.balances()[0].held_micros > 500


def test_a_request_over_the_size_limit_is_declined_and_not_cut(make_layer, server, kind):
    layer, scenario = serve(make_layer, server.base_url, kind, max_request_bytes=2000)
    scenario.decide("billing", evidence="字" * 700)
    assert (records(layer)[0].detail, server.requests) == ("TOO_LARGE", [])


@pytest.mark.parametrize("reply", [failure(500), Reply(b"garbage")])
def test_five_failures_in_a_row_open_the_breaker(make_layer, server, kind, reply):
    server.reply = reply
    _, scenario = serve(make_layer, server.base_url, kind)
    reasons = [scenario.decide("billing").reason for _ in range(8)]
    assert (reasons[5:], len(server.requests)) == ([Reason.CIRCUIT_OPEN] * 3, 5)


def test_cached_answers_do_not_keep_the_breaker_closed(make_layer, server):
    _, scenario = serve(make_layer, server.base_url, cache={})
    assert scenario.decide("billing", evidence="common").reason is Reason.PROPOSED
    server.reply = failure(500)
    for number in range(8):
        scenario.decide("billing", evidence="common")
        last = scenario.decide("billing", evidence=f"rare {number}")
    assert (last.reason, len(server.requests)) == (Reason.CIRCUIT_OPEN, 6)


@pytest.mark.parametrize(
    ("reply", "usd"),
    [(failure(413), 5), (OVERFLOW, 5), (completion(None, refusal="No."), 5), (GOOD, 0)],
    ids=["too large", "overflow", "abstaining", "no money"],
)
def test_declines_do_not_open_the_breaker(make_layer, server, reply, usd):
    server.reply = reply
    _, scenario = serve(make_layer, server.base_url, budget={"usd": usd})
    [reason] = {scenario.decide("billing").reason for _ in range(8)}
    assert reason in (UNAVAILABLE, Reason.ABSTAIN, Reason.BUDGET_DENIED)
