import json

import pytest

from tests.support.layers import TEAM


def fail(request, *_):
    return json.loads(request.evidence) if request.evidence else request.facts["zq-secret"]


async def fail_later(request):
    return fail(request)


LINE = f"test_errors.py:{fail.__code__.co_firstlineno + 1}"


@pytest.mark.parametrize("mode", ["SHADOW", "ACTIVE"])
@pytest.mark.parametrize(
    ("hook", "who"),
    [
        ({"rule": fail}, "the provider"),
        ({"rule": fail_later}, "the provider"),
        ({"guard": fail}, "a guard"),
        ({"override": fail}, "the override"),
    ],
)
def test_errors_are_logged_once_and_counted_by_class_file_and_line(
    make_layer, caplog, mode, hook, who
):
    layer = make_layer(mode=mode)
    scenario = layer.scenario("S", TEAM, **hook)
    assert layer.ready()
    for _ in range(50):
        scenario.decide("billing")
    scenario.decide("billing", evidence="zq-secret")
    assert layer.flush()

    often, once = layer.report("S").notes
    assert (often.count, once.count) == (50, 1)
    assert often.key.startswith("KeyError at ") and often.key.endswith(LINE)
    # The host's line, not the one in `json`.
    assert once.key.startswith("JSONDecodeError at ") and once.key.endswith(LINE)
    assert often.text.lower().startswith(f"{who} raised")
    assert set(caplog.messages) == {f"S: {who} raised {note.key}" for note in (often, once)}
    assert len(caplog.messages) == 2 and "zq-secret" not in caplog.text
