import json
import os
from pathlib import Path

import pytest

from tests.support.layers import stored_records
from tests.support.needs import eventually, module

SHOP = """
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

class ToFile(SpanProcessor):
    def on_end(self, span):
        if span.links:
            Path("span.new").write_text(span.to_json())
            os.rename("span.new", "span")

provider = TracerProvider()
provider.add_span_processor(ToFile())
if os.getpid() != HOST:
    trace.set_tracer_provider(provider)

layer = new_layer()
scenario = layer.scenario("S", WAY, rule=lambda request: "new")
"""


def is_judged_and_traced(make, monkeypatch, start=lambda: None):
    module("opentelemetry.sdk.trace")
    shop = make(SHOP.replace("HOST", str(os.getpid())), judge="own")
    monkeypatch.setattr(shop.trace, "get_tracer_provider", lambda: shop.provider)
    start()

    with shop.provider.get_tracer("host").start_as_current_span("request") as request:
        shop.scenario.decide("old")

    assert shop.layer.flush(120)
    [record] = eventually(lambda: [one for one in stored_records(shop.layer) if one.model_label])
    assert (record.model_label, record.trace_id) == ("new", f"{request.context.trace_id:032x}")
    [link] = json.loads(Path("span").read_text())["links"]
    assert link["context"]["span_id"] == f"0x{request.context.span_id:016x}"


def test_what_a_child_process_changed_is_judged_and_traced(in_children, monkeypatch):
    is_judged_and_traced(in_children, monkeypatch)


@pytest.mark.parametrize("broker", ["redis"], indirect=True)
def test_what_a_celery_worker_changed_is_judged_and_traced(in_celery, broker, monkeypatch):
    is_judged_and_traced(in_celery, monkeypatch, broker.start_worker)
