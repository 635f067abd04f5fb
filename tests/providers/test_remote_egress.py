import logging
import ssl
import subprocess
import sys
import time
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import httpx2
import pytest

from decision import Choice, ConfigError, DecisionLayer, Reason
from decision.core.clock import Clock
from tests.support.needs import program
from tests.support.openai_mock import MockServer, Reply, completion, failure
from tests.support.remote import config, records, serve

OUR_HEADERS = {"host", "content-length", "content-type", "accept", "accept-encoding", "user-agent"}


def test_a_request_depends_on_nothing_but_the_question_and_what_send_lists(
    make_layer, server, kind
):
    _, scenario = serve(make_layer, server.base_url, kind, send=["plan"])
    for baseline, word in (("billing", "SECRET-one"), ("tech", "SECRET-two")):
        facts = {"plan": "platinum", "email": word}
        ids = {"subject": word, "workspace": word, "refs": {"run": word}}
        scenario.decide(baseline, facts=facts, evidence=word, **ids)
    first, second = server.requests
    assert first.raw == second.raw
    assert b"platinum" in first.raw
    assert "SECRET" not in repr(server.requests)
    assert "ROUTING" not in repr(server.requests)


def test_facts_of_any_plain_type_are_sent_as_json(make_layer, server):
    @dataclass
    class Plan:
        price: Decimal
        since: date
        seats: list

    _, scenario = serve(make_layer, server.base_url, "jev", send=["plan"])
    plan = Plan(Decimal("9.90"), date(2030, 1, 2), [{"use": float("nan")}])
    scenario.decide("billing", facts={"plan": plan})
    sent = {"price": "9.90", "since": "2030-01-02", "seats": [{"use": None}]}
    assert server.bodies[0]["state"] == {"plan": sent}


def test_a_call_with_nothing_to_send_is_not_paid_for(make_layer, server, caplog):
    layer, scenario = serve(make_layer, server.base_url, send=["text"])
    for _ in range(2):
        scenario.decide("billing", evidence="The parameter is named text.")
    assert (records(layer)[0].detail, server.requests) == ("NOTHING_TO_SEND", [])
    assert caplog.text.count("check their names") == 1


def test_text_that_was_not_passed_as_the_evidence_is_not_guessed_at(make_layer, server, kind):
    _, scenario = serve(make_layer, server.base_url, kind)
    decision = scenario.decide("tech", facts={"text": "A refund, please."})
    assert (decision.value, decision.detail, server.requests) == ("tech", "NOTHING_TO_SEND", [])


def test_a_fact_named_evidence_is_sent_when_the_call_has_no_other(make_layer, server):
    _, scenario = serve(make_layer, server.base_url, "jev")
    scenario.decide("tech", facts={"evidence": "A refund, please."})
    assert server.bodies[0]["state"] == {"evidence": "A refund, please."}


def test_text_that_is_not_unicode_is_declined_without_tripping_the_breaker(make_layer, server):
    _, scenario = serve(make_layer, server.base_url)
    for _ in range(6):
        assert scenario.decide("billing", evidence="\udc80").value == "billing"
    assert scenario.decide("billing", evidence="fine").reason is Reason.PROPOSED


@pytest.mark.parametrize("keyed", [False, True])
def test_the_environment_sends_nothing_anywhere(make_layer, server, monkeypatch, kind, keyed):
    with MockServer() as other:
        for name in ("OPENAI_BASE_URL", "TYPESAFE_BASE_URL", "HTTP_PROXY", "http_proxy"):
            monkeypatch.setenv(name, other.origin)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
            monkeypatch.setenv(f"OPENAI_{name}", "AMBIENT")
        monkeypatch.setenv("TYPESAFE_API_KEY", "AMBIENT")
        monkeypatch.setenv("TYPESAFE_DEFAULT_MODEL", "AMBIENT")
        monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-A: AMBIENT\nAuthorization: AMBIENT")
        monkeypatch.setenv("OUR_KEY", "ours")
        server.reply = failure(307, location=other.base_url)
        _, scenario = serve(
            make_layer, server.base_url, kind, api_key_env="OUR_KEY" * keyed or None
        )
        scenario.decide("billing")
    [request] = server.requests
    assert other.requests == []
    assert "AMBIENT" not in repr(request)
    assert request.headers.pop("authorization", None) == ("Bearer ours" if keyed else None)
    assert request.headers.keys() == OUR_HEADERS | {"x-client-request-id"}


def test_https_reaches_only_a_server_whose_certificate_is_trusted(make_layer, monkeypatch):
    making = "req -x509 -newkey rsa:2048 -nodes -subj /CN=mock -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl"), *making.split(), "-keyout", "key.pem", "-out", "cert.pem"]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain("cert.pem", "key.pem")
    secure = MockServer()
    secure.socket = tls.wrap_socket(secure.socket, server_side=True)
    url = secure.base_url.replace("http:", "https:")
    with secure:
        assert serve(make_layer, url)[1].decide("billing").detail == "UnreachableError"
        monkeypatch.setenv("SSL_CERT_FILE", "cert.pem")
        assert serve(make_layer, url)[1].decide("billing").reason is Reason.PROPOSED
    assert len(secure.requests) == 1


def test_a_proxy_is_used_when_the_configuration_names_one(make_layer, server, monkeypatch):
    with MockServer() as proxy:
        monkeypatch.setenv("OUR_PROXY", proxy.origin)
        _, scenario = serve(make_layer, server.base_url, proxy_env="OUR_PROXY")
        assert scenario.decide("billing").reason is Reason.PROPOSED
    assert [request.path for request in proxy.requests] == [f"{server.base_url}/chat/completions"]


def test_no_key_evidence_or_response_reaches_a_log_or_a_row(
    make_layer, server, monkeypatch, caplog, capfd, tmp_path, kind
):
    monkeypatch.setenv("OUR_KEY", "SECRET-key")
    caplog.set_level(logging.DEBUG)
    for name in ("openai", "typesafe_sdk"):
        caplog.set_level(logging.DEBUG, name)
    server.queue(
        completion("SECRET-text", top={"SECRET-token": 0.1, "A": 0.9}, model="SECRET prose"),
        failure(400, "SECRET-message", code="SECRET-code", x_note="SECRET-header"),
        completion(None, refusal="SECRET-refusal"),
        Reply({"answers": {"SECRET-name": {"type": "SECRET-type"}}, "choices": "SECRET"}),
        Reply(b"SECRET-garbage"),
    )
    layer, scenario = serve(make_layer, server.base_url, kind, api_key_env="OUR_KEY")
    for _ in range(5):
        scenario.decide("billing", facts={"plan": "SECRET-fact"}, evidence="SECRET-evidence")
    assert len(records(layer)) == len(server.requests) == 5
    layer.close()
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("decision.db*"))
    assert b"triage" in stored
    assert b"SECRET" not in stored
    assert "SECRET" not in caplog.text + "".join(capfd.readouterr())
    httpx2.post(server.base_url, json={}, trust_env=False)
    assert "HTTP Request: POST" in caplog.text  # The host's own calls are still logged.


def test_the_cache_is_off_unless_asked_for_and_is_kept_apart_by_workspace(make_layer, server):
    _, plain = serve(make_layer, server.base_url)
    plain.decide("billing"), plain.decide("billing")
    assert len(server.requests) == 2
    server.requests.clear()
    layer, scenario = serve(make_layer, server.base_url, cache={"size": 10})
    server.queue(failure(500))
    sent = []
    for call in (
        {},
        {},
        {"facts": {"unsent": 1}, "subject": "other"},
        {"workspace": "other"},
        {"evidence": "other"},
        {"question": Choice("Which?", ["billing", "sales"])},
    ):
        scenario.decide("billing", **{"evidence": "A refund."} | call)
        sent.append(len(server.requests))
    assert sent == [1, 2, 2, 3, 4, 5]
    miss, hit = records(layer)[3:5]
    assert (hit.cost_micros, hit.confidence, hit.model) == (0, miss.confidence, miss.model)


def test_a_cached_answer_expires(make_layer, server):
    ahead = [0]
    clock = Clock(lambda: time.time() + ahead[0])
    layer = make_layer(config(server.base_url, cache={"ttl-s": 20}), clock=clock)
    scenario = layer.scenario("ROUTING", Choice("Which?", ["billing", "tech"]))
    scenario.decide("billing"), scenario.decide("billing")
    ahead[0] = 21
    scenario.decide("billing")
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"send": None}, r"triage.*send is required"),
        ({"budget": None}, r"budget is required.*unlimited"),
        ({"budget": 5}, r"budget: \{usd: 5"),
        ({"budget": {}}, r"budget.usd"),
        ({"budget": {"usd": 5, "per": "year"}}, r"'day'"),
        ({"price": None}, r"needs a price"),
        ({"send": "evidence"}, r"should be a list"),
        ({"send": ["baseline"]}, r"remove baseline"),
        ({"send": None, "sned": []}, r"did you mean 'send'"),
        ({"api_key": "sk-SECRET"}, r"did you mean 'api-key-env'"),
        ({"api_key_env": "sk_SECRET"}, r"name of an environment variable"),
        ({"api_key_env": "NOT_SET_ANYWHERE"}, r"NOT_SET_ANYWHERE is not set"),
        ({"base_url": "http://me:SECRET@127.0.0.1/v1"}, r"no password"),
        ({"base_url": "127.0.0.1:8080"}, r"http or https"),
        ({"levels": 50}, r"levels"),
    ],
)
def test_a_mistake_is_refused_at_start_with_the_fix(make_layer, server, kind, settings, message):
    with pytest.raises(ConfigError, match=message) as caught:
        serve(make_layer, **{"base_url": server.base_url, "kind": kind} | settings)
    assert "SECRET" not in str(caught.value)


def test_parameters_cannot_lift_the_limits_that_the_reservation_rests_on(make_layer, server):
    with pytest.raises(ConfigError, match="remove max_tokens, n"):
        serve(make_layer, server.base_url, parameters={"n": 5, "max_tokens": 9999})


def test_a_remote_provider_needs_a_timeout_that_someone_wrote(server):
    with pytest.raises(ConfigError, match="timeout-ms"):
        DecisionLayer(config(server.base_url)).scenario("ROUTING", Choice("Which?", ["a", "b"]))


def test_a_missing_extra_gives_the_install_command(make_layer, server, monkeypatch, kind):
    module = f"decision.providers.{kind.replace('-', '_')}.provider"
    monkeypatch.delitem(sys.modules, module, raising=False)
    monkeypatch.setitem(sys.modules, "httpx2", None)
    with pytest.raises(ConfigError, match=rf'pip install ".\[{kind}\]"'):
        serve(make_layer, server.base_url, kind)
