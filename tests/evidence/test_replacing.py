"""A margin claims that the new logic can replace the legacy code."""

import asyncio
import random
import traceback

import pytest

from decision import Boolean
from tests.support.trials import Desk


class Denied(Exception):  # noqa: N818
    pass


def guarded(make_layer, **settings):
    layer = make_layer(margin=0.01, **settings)
    scenario = layer.scenario("S", Boolean("Allow?"), rule=lambda request: True)

    @scenario.wrap(subject="n")
    def allow(n):
        if n % 3 == 0:
            raise Denied("Ada may not") if n % 30 else KeyError("Ada")
        return True

    return layer, allow


def call_all(allow, calls):
    for n in range(calls):
        if n % 3:
            allow(n)
        else:
            with pytest.raises((Denied, KeyError)):
                allow(n)


@pytest.mark.parametrize("mode", ["SHADOW", "ACTIVE"])
def test_calls_that_the_legacy_function_refuses_are_counted_by_class(make_layer, mode):
    layer, allow = guarded(make_layer, mode=mode)
    call_all(allow, 30)
    assert layer.flush()
    report = layer.report("S")
    assert (report.eligible, report.skipped, report.lost) == (30, {"LEGACY_RAISED": 10}, 0)
    assert {note.key: note.count for note in report.notes} == {"Denied": 9, "KeyError": 1}
    assert "Ada" not in report.model_dump_json()


def test_a_candidate_that_allows_what_the_legacy_function_refuses_does_not_pass(make_layer):
    layer, allow = guarded(make_layer)
    call_all(allow, 1800)
    assert layer.flush()
    report = layer.report("S")
    assert report.gain.low > -0.01
    assert (report.verdict, report.cause) == ("INSUFFICIENT", "NO_ANSWER")
    assert "600 of 1,800 calls (600 LEGACY_RAISED)" in report.why[0]


def test_refusals_are_sampled_like_other_calls(make_layer):
    layer, allow = guarded(make_layer, sample_rate=0.2)
    call_all(allow, 1800)
    assert layer.flush()
    report = layer.report("S")
    assert report.eligible == 1800 and 60 < report.skipped["LEGACY_RAISED"] < 180


@pytest.mark.parametrize("is_async", [False, True])
def test_the_exception_and_its_traceback_reach_the_caller_unchanged(make_layer, is_async):
    layer, refusal = make_layer(), Denied("no")

    def legacy():
        raise refusal

    async def later():
        raise refusal

    wrapped = layer.scenario("S", Boolean("Allow?")).wrap(later if is_async else legacy)
    with pytest.raises(Denied) as caught:
        asyncio.run(wrapped()) if is_async else wrapped()
    assert caught.value is refusal and refusal.__context__ is None
    names = [frame.name for frame in traceback.extract_tb(refusal.__traceback__)]
    assert names[-2:] == ["wrapper", wrapped.__name__] and names.count("wrapper") == 1
    assert layer.flush() and layer.report("S").skipped == {"LEGACY_RAISED": 1}


@pytest.mark.parametrize(
    ("share", "given", "verdict"),
    [
        (0.9, {"answer": None}, "INSUFFICIENT"),
        (0.02, {"answer": "raise"}, "INSUFFICIENT"),
        (0.02, {"answer": "nonsense"}, "INSUFFICIENT"),
        (0.3, {"answer": "tech", "confidence": 0.1}, "INSUFFICIENT"),
        (0.02, {"baseline": "nonsense"}, "INSUFFICIENT"),
        (0.001, {"answer": "raise"}, "PASS"),
    ],
)
def test_unanswered_calls_count_against_the_margin(make_layer, share, given, verdict):
    desk, rng = Desk(make_layer, margin=0.01), random.Random(4)
    missing = sum(rng.random() < share for _ in range(2500))
    desk.send(missing, **given)
    desk.send(2500 - missing)
    report = desk.report()
    assert missing and report.verdict == verdict
    assert (f"{missing:,} of 2,500 calls" in report.why[0]) == (verdict != "PASS")


def test_a_candidate_that_is_better_where_it_answers_needs_no_margin(make_layer):
    desk = Desk(make_layer, margin=0.01)
    desk.send(360, None)
    desk.wins(40)
    assert desk.report().verdict == "PASS"


def test_a_pilot_does_not_hide_what_the_sampled_calls_lack(make_layer):
    """6.8% of all calls get no answer, and about 3% of the recorded ones."""
    desk = Desk(make_layer, margin=0.05, sample_rate=0.05)
    desk.scenario.rollout(100, reason="", force=True, workspaces=["pilot"])
    desk.send(1500, workspace="pilot")
    desk.send(19_000)
    desk.send(1500, None)
    assert desk.report(workspace=None).cause == "NO_ANSWER"
