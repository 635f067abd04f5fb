import asyncio
import subprocess
import sys
from contextvars import ContextVar
from types import SimpleNamespace

import pytest

from decision import Boolean, Event
from decision.core.clock import SYSTEM_CLOCK
from decision.runtime.receivers import of_urls
from tests.support import needs
from tests.support.dashboards import client_of
from tests.support.layers import TEAM, raiser, stored_records
from tests.support.needs import eventually
from tests.support.receivers import webhook


@pytest.fixture
def otel(monkeypatch):
    """The real SDK. A process can set its provider only once, so each test lends its own."""
    sdk, api = needs.module("opentelemetry.sdk.trace"), needs.module("opentelemetry.trace")
    export = needs.module("opentelemetry.sdk.trace.export")
    kept = needs.module("opentelemetry.sdk.trace.export.in_memory_span_exporter")
    exporter, provider = kept.InMemorySpanExporter(), sdk.TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(export.SimpleSpanProcessor(exporter))
    monkeypatch.setattr(api, "get_tracer_provider", lambda: provider)
    return SimpleNamespace(
        api=api,
        provider=provider,
        span=provider.get_tracer("host").start_as_current_span,
        named=lambda name: [one for one in exporter.get_finished_spans() if one.name == name],
    )


def querying(otel):
    def rule(request):
        with otel.span("query"):
            return "tech"

    return rule


@pytest.mark.parametrize("awaited", [False, True])
def test_a_served_decision_adds_a_feature_flag_event_to_the_callers_span(make_layer, otel, awaited):
    layer = make_layer(mode="ACTIVE")
    scenario = layer.scenario("S", TEAM, rule=querying(otel), version="1")

    with otel.span("request"):
        given = {"facts": {"text": "private"}, "subject": "someone"}
        if awaited:
            decision = asyncio.run(scenario.adecide("billing", **given))
        else:
            decision = scenario.decide("billing", **given)

    [request], [query] = otel.named("request"), otel.named("query")
    [event] = request.events
    assert (event.name, dict(event.attributes)) == (
        "feature_flag.evaluation",
        {
            "feature_flag.key": "S",
            "feature_flag.provider.name": "decision",
            "feature_flag.version": scenario.version,
            "feature_flag.result.variant": "candidate",
            "feature_flag.result.reason": "split",
            "decision.reason": "PROPOSED",
            "decision.id": decision.id,
        },
    )
    assert query.parent.span_id == request.context.span_id
    assert stored_records(layer)[0].trace_id == f"{request.context.trace_id:032x}"


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"rule": raiser(ValueError("private"))}, ("baseline", "error", "provider_error")),
        ({"rule": lambda request: None}, ("baseline", "default", None)),
        ({"guard": lambda request: False}, ("candidate", "targeting_match", None)),
    ],
)
def test_the_event_says_whose_answer_was_served_and_why(make_layer, otel, options, said):
    scenario = make_layer(mode="ACTIVE").scenario("S", Boolean("?"), **options)

    with otel.span("request"):
        scenario.decide(True)

    found = otel.named("request")[0].events[0].attributes
    keys = ("feature_flag.result.variant", "feature_flag.result.reason", "error.type")
    assert tuple(map(found.get, keys)) == said and "private" not in str(dict(found))


def test_each_candidate_in_the_background_gets_a_span_linked_to_the_request(make_layer, otel):
    tenant, seen = ContextVar("tenant"), []
    other = {"other": lambda request: seen.append(tenant.get()) or 1 / 0}
    layer = make_layer(context=[tenant], providers=other, challengers=["other"])
    scenario = layer.scenario("S", TEAM, rule=querying(otel))
    tenant.set("acme")

    with otel.span("request"):
        scenario.decide("billing")
    scenario.decide("billing")

    records, [request] = stored_records(layer), otel.named("request")
    spans = {one.status.is_ok: one for one in otel.named("evaluate S")}
    assert len(spans) == len(otel.named("evaluate S")) == 2 and not request.events
    for span in spans.values():
        assert span.parent is None and span.links[0].context.span_id == request.context.span_id
    assert spans[True].context in [one.parent for one in otel.named("query")]
    assert [one.trace_id for one in records] == [f"{request.context.trace_id:032x}"] * 2 + [
        None
    ] * 2
    assert seen == ["acme", "acme"]


def test_the_dashboard_links_a_record_to_its_trace(make_layer, otel):
    layer = make_layer(trace_url='https://traces.example.com/"{trace_id}')
    scenario = layer.scenario("S", TEAM, rule=lambda request: "tech")
    with otel.span("request") as span:
        decision = scenario.decide("billing")
    scenario.decide("billing")
    assert layer.flush()

    link = f'href="https://traces.example.com/&#34;{span.context.trace_id:032x}"'
    for page in ("records", f"records/{decision.id}"):
        text = client_of(layer).get(f"/scenarios/S/{page}").text
        assert link in text and text.count("traces.example.com") == 1


def test_a_trace_that_is_not_kept_is_not_stored(make_layer, otel):
    layer = make_layer()
    scenario = layer.scenario("S", TEAM, rule=lambda request: "tech")

    with otel.api.use_span(otel.api.NonRecordingSpan(otel.api.SpanContext(1, 1, True))):
        scenario.decide("billing")

    assert (stored_records(layer)[0].trace_id, otel.named("evaluate S")) == (None, [])


def test_a_span_processor_that_raises_costs_no_record(make_layer, otel):
    layer = make_layer()
    scenario = layer.scenario("S", TEAM, rule=lambda request: "tech")

    class Broken(needs.module("opentelemetry.sdk.trace").SpanProcessor):
        def on_end(self, span):
            assert span.name == "request"

    otel.provider.add_span_processor(Broken())
    with otel.span("request"):
        scenario.decide("billing")

    assert [one.effective for one in stored_records(layer)] == ["tech"]


def test_a_provider_that_is_set_after_the_first_call_is_noticed(make_layer, otel, monkeypatch):
    scenario = make_layer().scenario("S", TEAM, rule=lambda request: "tech")
    with monkeypatch.context() as before:
        before.setattr(otel.api, "get_tracer_provider", otel.api.ProxyTracerProvider)
        scenario.decide("billing")
        assert scenario._handle.intake.context is None

    def is_traced():
        with otel.span("request"):
            scenario.decide("billing")
        return otel.named("evaluate S")

    eventually(is_traced)


def test_the_url_of_a_notification_is_in_no_span(otel):
    needs.module("apprise")
    instrumentor = needs.module("opentelemetry.instrumentation.requests").RequestsInstrumentor()
    instrumentor.instrument(tracer_provider=otel.provider)
    try:
        with webhook() as hook:
            of_urls([hook.url])[0].send(Event("kill", None, "x", SYSTEM_CLOCK.now()))
            assert hook.taken and not otel.named("POST")
            needs.module("requests").post(hook.url.replace("json", "http"), json={})
            assert otel.named("POST")
    finally:
        instrumentor.uninstrument()


def test_a_host_that_uses_neither_imports_neither():
    program = (
        "import sys, decision\n"
        "with decision.DecisionLayer() as layer:\n"
        "    layer.scenario('S', decision.Boolean('?'), rule=lambda r: True).decide(False)\n"
        "print(*{'apprise', 'opentelemetry', 'decision.rollout.watching'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)

    assert done.stdout.split() == []
