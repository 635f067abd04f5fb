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


def deploy(code, name):
    Path(name).write_text(code)
    return runpy.run_path(name)


def test_finishing_with_a_model_never_interrupts_serving(monkeypatch):
    trained([{"text": f"{t} {n}", "label": team} for t, team in ANSWERS.items() for n in range(40)])
    model = {"provider": "learned", "providers": {"learned": {"type": "local", "model": "model"}}}
    patient = {"timeout-ms": 30_000, "store-timeout-ms": 30_000}
    Path("decision.yaml").write_text(json.dumps(model | patient))
    monkeypatch.setenv("DECISION_CONFIG", "decision.yaml")
    wrap, label, roll_out, shrunk = blocks(PAGE, "python")

    first = deploy(wrap + label, "first.py")
    commands = [line for block in blocks(PAGE, "sh") for line in block.splitlines()]
    for line in commands:
        if line.split()[1] in ("report", "gate", "rollout", "status"):
            assert cli(*shlex.split(line)[1:]).exit_code == 0, line
    exec(roll_out, first)

    second = deploy(wrap[: wrap.index("@routing.wrap")] + shrunk, "second.py")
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
