"""Follows docs/reference/rollout.md with a trained model, to its last step."""

import json
import runpy
import shlex
from pathlib import Path

from decision.rollout.audit import trail
from decision.rollout.guardrails import enforce
from decision.store import catalog
from decision.store.control import read_controls
from tests.support.local_models import trained
from tests.support.trials import cli
from tests.test_docs import blocks

PAGE, NAME = "docs/reference/rollout.md", "TICKET_ROUTING"
ANSWERS = {"I want a refund": "billing", "It will not start": "tech"}
DECLARE = """
from decision import Choice, DecisionLayer

layer = DecisionLayer()
routing = layer.scenario("TICKET_ROUTING", Choice("Which team?", ["billing", "tech"]))
"""
LEGACY = """
@routing.wrap(evidence="text", subject="ticket_id")
def route(ticket_id: int, text: str) -> str:
    return "billing" if "invoice" in text else "tech"
"""


def deploy(code, name):
    Path(name).write_text(code)
    return runpy.run_path(name)


def test_finishing_with_a_model_never_interrupts_serving(monkeypatch):
    trained([{"text": f"{t} {n}", "label": team} for t, team in ANSWERS.items() for n in range(40)])
    model = {"provider": "learned", "providers": {"learned": {"type": "local", "model": "model"}}}
    patient = {"timeout-ms": 30_000, "store-timeout-ms": 30_000}
    Path("decision.yaml").write_text(json.dumps(model | patient))
    monkeypatch.setenv("DECISION_CONFIG", "decision.yaml")
    [commands], [shrunk] = blocks(PAGE, "sh"), blocks(PAGE, "py")

    first = deploy(DECLARE + LEGACY, "first.py")
    with first["layer"] as layer:
        for n in range(400):
            text = [*ANSWERS][n % 4 > 0]
            assert first["route"](n, text) == "tech"
        assert layer.flush()
        for n in range(0, 400, 4):
            first["routing"].label("billing", subject=n)
        assert layer.flush()
        for line in commands.splitlines():
            assert cli(*shlex.split(line)[1:]).exit_code == 0, line
        first["routing"].rollout(100, reason="held at 10% for a week")
        assert first["route"](400, "I want a refund") == "billing"

    second = deploy(DECLARE + shrunk, "second.py")
    with second["layer"] as layer:
        route, texts = second["route"], [*ANSWERS]
        assert layer.ready() and second["routing"].version == first["routing"].version
        for n in range(1200):
            text = texts[n % 4 > 0]
            assert route(n, text) == ANSWERS[text]
            if n % 100 == 99:
                declared, control = (
                    catalog.current(layer.database, NAME),
                    read_controls(layer.database),
                )
                assert not enforce(layer.database, declared, control[NAME])
        assert [entry.action for entry in trail(layer.database)] == ["rollout", "rollout"]
        assert "served to 100%" in cli("status", NAME).stdout

        assert cli("rollback", NAME, "--reason", "a drill").exit_code == 0
        second["routing"].rollback(reason="at once")
        assert route(0, "It will not start") == "billing"
