"""The verdict on a `Value`."""

import math
import time

import numpy as np
import pytest

from decision.evidence.differences import calls_needed
from decision.rollout.commands import RolloutRefusedError
from tests.support.layers import raiser


def compared(layer, new, **options):
    return layer.compare(new, name="S", subject="n", **options)(lambda n: {"a": n, "b": n})


def judged(layer, function, calls=()):
    for n in calls:
        function(n)
    assert layer.flush()
    return layer.report("S")


def test_it_passes_with_no_labels_once_enough_calls_bound_the_rate(make_layer):
    layer = make_layer()
    function = compared(layer, lambda n: {"b": n, "a": n})
    report = judged(layer, function, range(100))
    assert (report.verdict, report.margin) == ("INSUFFICIENT", 0.001)
    assert "2,900 more calls" in report.next_step
    assert "2,900 more calls" in judged(layer, function, [5] * 50).next_step
    assert judged(layer, function, range(100, 3000)).verdict == "PASS"
    function.scenario.rollout(10, reason="no difference")


def test_one_difference_stands_until_it_is_labelled_for_the_candidate(make_layer, database_url):
    layer = make_layer(margin=0.1, database_url=database_url)
    function = compared(layer, lambda n: {"a": n, "b": n + (n == 7)})
    report = judged(layer, function, [*range(40), 7])
    assert (report.verdict, report.differences[0].standing) == ("FAIL", 1)
    with pytest.raises(RolloutRefusedError, match=r"differs .* at b "):
        function.scenario.rollout(10, reason="")
    for label, verdict in [("candidate", "PASS"), ("baseline", "FAIL"), ("both", "PASS")]:
        function.scenario.label(label, subject=7)
        assert judged(layer, function).verdict == verdict


def test_a_retry_that_agrees_does_not_hide_a_difference(make_layer):
    layer, results = make_layer(margin=0.1), [None, None]
    function = compared(layer, lambda n: results.pop() if results else {"a": n, "b": n})
    judged(layer, function, [0])
    assert judged(layer, function, range(40)).verdict == "FAIL"


@pytest.mark.parametrize("result", [lambda: iter(()), raiser(KeyError()), lambda: time.sleep(0.3)])
def test_a_call_that_could_not_be_compared_is_no_agreement(make_layer, result):
    layer = make_layer(margin=0.05, timeout_ms=200)
    function = compared(layer, lambda n: {"a": n, "b": n} if n else result())
    assert judged(layer, function, range(100)).verdict != "PASS"


def test_a_rate_at_the_margin_passes_at_most_one_time_in_twenty_however_often_it_is_read():
    margin, runs = 0.001, 200_000
    # The call at which each further failure comes. A PASS is a wait that outlasts what is needed.
    at = np.random.default_rng(1).geometric(margin, (runs, 30)).cumsum(axis=1)
    passed = (at > [calls_needed(failed, margin) for failed in range(30)]).any(axis=1)
    assert 0.045 < passed.mean() < 0.05 + 2 * math.sqrt(0.05 / runs)


def test_both_sides_are_timed(make_layer):
    layer = make_layer()
    function = layer.compare(lambda n: time.sleep(0.01), name="S")(lambda n: time.sleep(0.002))
    timing = judged(layer, function, range(10)).timing
    assert 1.5 < timing.baseline.p50_ms <= timing.baseline.p99_ms
    assert 8 < timing.candidate.p50_ms <= timing.candidate.p99_ms
    assert timing.speedup == timing.baseline.p50_ms / timing.candidate.p50_ms


def test_a_segment_is_judged_by_its_own_differences_and_calls(make_layer):
    layer = make_layer(margin=0.1, segments=["plan"])
    compare = layer.compare(lambda n, plan: n + (n == 107), name="S", subject="n")
    function = compare(lambda n, plan: n)
    for plan, calls in (("free", range(40)), ("pro", range(100, 140)), ("rare", range(200, 205))):
        for n in calls:
            function(n, plan)

    def verdicts():
        return {one.value: one.verdict for one in judged(layer, function).segments}

    assert verdicts() == {"free": "PASS", "pro": "FAIL", "rare": "INSUFFICIENT"}
    function.scenario.label("candidate", subject=107)
    assert verdicts()["pro"] == "PASS"
