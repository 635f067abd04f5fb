"""The demo's last chapter: traffic goes on, and a ramp climbs by itself."""

from collections.abc import Iterator
from itertools import islice
from time import monotonic
from typing import Any

from decision.cli.demo_shop import Call
from decision.core import threads
from decision.core.errors import DecisionError
from decision.core.settings import RampPolicy
from decision.rollout.audit import trail
from decision.rollout.ramp import STARTED
from decision.store.control import read_controls

POLICY = RampPolicy(steps=(50, 75, 100), hold_seconds=1, min_calls=100)
_PATIENCE_S = 300


def climb(call: Any, traffic: Iterator[Call]) -> Iterator[str]:
    """Yields a line for each entry that the audit trail gains."""
    scenario = call.scenario
    db, deadline = scenario.layer.database, monotonic() + _PATIENCE_S
    scenario.rollout(100, auto=True, reason="the demo asks for it")
    started = next(one for one in trail(db, scenario.name) if one.action == STARTED)
    yield f"Start    decision rollout {scenario.name} --percent 100 --auto"
    yield f"Plan     {started.summary}"
    told, running = started.id, True
    while running:
        if monotonic() > deadline:
            raise DecisionError("the demo's ramp did not finish")
        for arguments, _ in islice(traffic, 25):
            call.decide(**arguments).applied()
        threads.sleep(0.02)
        running = read_controls(db)[scenario.name].ramp is not None
        for entry in reversed(trail(db, scenario.name)):
            if entry.id > told:
                told = entry.id
                yield f"{f'{entry.percent:g}%':8} By {entry.who}. {entry.reason}"
