from random import Random

import pytest
from prometheus_client import CollectorRegistry, Histogram

from decision import Proposal
from decision.runtime.metrics import _BUCKETS_S, _observe_all
from tests.support.layers import TEAM, metric


def test_only_proposals_are_comparisons_and_no_business_id_is_a_label(make_layer):
    registry = CollectorRegistry()
    answers = {"same": "billing", "other": "tech", "unsure": Proposal("tech", 0.1), "none": None}
    layer = make_layer(registry=registry)
    scenario = layer.scenario(
        "S",
        TEAM,
        rule=lambda request: answers[request.evidence],
        guard=lambda request: "billing" if request.evidence == "guarded" else None,
    )
    for evidence in [*answers, "guarded", "raises"]:
        scenario.decide("billing", evidence=evidence, subject="ticket-1", workspace="acme")
    assert layer.flush()

    def compared(stage, agreement):
        return metric(registry, "decision_comparison_total", stage=stage, agreement=agreement)

    assert (compared("proposed", "agree"), compared("proposed", "disagree")) == (1, 2)
    assert (compared("effective", "agree"), compared("effective", "disagree")) == (2, 1)
    assert metric(registry, "decision_total", scenario="S", mode="SHADOW", provider="rule") == 6
    assert metric(registry, "decision_duration_seconds_count") == 6
    assert metric(registry, "decision_failure_total", stage="provider") == 1
    assert metric(registry, "decision_queue_depth") == 0
    values = {v for f in registry.collect() for s in f.samples for v in s.labels.values()}
    assert values.isdisjoint({"ticket-1", "acme"})


def test_durations_that_are_counted_together_fall_where_the_client_would_put_each():
    random = Random(3)
    durations = [0, 1, 5, 60_000, 1e9, *(10 ** random.uniform(-3, 5) for _ in range(500))]
    ours, theirs = (Histogram("h", "", buckets=_BUCKETS_S, registry=None) for _ in range(2))
    for duration in durations:
        theirs.observe(duration / 1000)
    _observe_all(ours, durations)

    def values(histogram):
        return [s.value for s in histogram.collect()[0].samples if s.name != "h_created"]

    assert values(ours) == pytest.approx(values(theirs))


def test_several_layers_share_one_registry(make_layer):
    registry = CollectorRegistry()
    for name in "AB":
        make_layer(mode="ACTIVE", registry=registry).scenario(name, TEAM).decide("billing")
    assert metric(registry, "decision_total") == 2
