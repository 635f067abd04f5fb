import re
from pathlib import Path

import pytest

from decision import DecisionLayer, Settings
from decision.core.resources import shipped
from decision.runtime.setup.config import load_settings

STARTER = shipped("config") / "decision.yaml"


@pytest.mark.parametrize("name", ["decision.yaml", "production.yaml", "rules.yaml"])
def test_an_example_configuration_builds_a_layer(name):
    with DecisionLayer(shipped("config") / name) as layer:
        assert layer.settings.model_fields_set


def test_the_starter_holds_only_defaults():
    assert load_settings(STARTER).model_dump() == Settings().model_dump()


def test_the_starter_loads_with_its_examples_uncommented():
    Path("all.yaml").write_text(re.sub(r"(?m)^#(?=  )", "", STARTER.read_text()))
    with DecisionLayer("all.yaml") as layer:
        assert layer.settings.policy_of("TICKET_ROUTING").provider == "triage"
