"""`sys.exit` in code that the layer runs on the caller's thread."""

import signal
import sys

import pytest

from tests.support.layers import TEAM, raiser, stored_reasons


def leave(*_):
    sys.exit(3)


@pytest.mark.parametrize(
    ("part", "reason"), [("guard", "GUARD_ERROR"), ("override", "OVERRIDE_ERROR")]
)
def test_in_a_guard_or_override_it_is_as_any_other_error(make_layer, part, reason):
    layer = make_layer(mode="ACTIVE")
    decision = layer.scenario("S", TEAM, rule=lambda _: "tech", **{part: leave}).decide("billing")
    assert (decision.value, decision.reason) == ("billing", reason)
    assert stored_reasons(layer) == {reason: 1}


def test_in_an_option_of_wrap_it_skips_the_call(make_layer):
    layer = make_layer()
    route = layer.scenario("S", TEAM, rule=lambda _: "tech").wrap(facts=leave)(lambda _: "billing")
    assert route(1) == "billing"
    assert stored_reasons(layer) == {"INVALID_REQUEST": 1}


def test_the_hosts_own_signal_handler_and_ctrl_c_still_end_it(make_layer):
    layer = make_layer(mode="ACTIVE")
    signalled = layer.scenario("S", TEAM, guard=lambda _: signal.raise_signal(signal.SIGUSR1))
    before = signal.signal(signal.SIGUSR1, leave)
    try:
        with pytest.raises(SystemExit):
            signalled.decide("billing")
    finally:
        signal.signal(signal.SIGUSR1, before)
    with pytest.raises(KeyboardInterrupt):
        layer.scenario("T", TEAM, guard=raiser(KeyboardInterrupt())).decide("billing")
