import re
from pathlib import Path

import pytest

from decision import DecisionLayer
from decision.providers import jev, llm, openai_decisions
from tests.support.needs import ROOT
from tests.test_docs import blocks


def run(page):
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    return names


def test_the_providers_page_runs_and_its_provider_keeps_the_contract():
    contract = run("docs/reference/providers.md")["TestShouting"]()
    contract.test_it_answers_legally_or_declines()
    contract.test_its_version_is_short_and_the_same_each_time()


def test_the_budget_page_runs(capsys):
    run("docs/reference/budget.md")
    assert capsys.readouterr().out == "228\n"


@pytest.mark.parametrize("page", ["docs/reference/providers.md", "docs/reference/budget.md"])
def test_each_configuration_is_accepted(page, monkeypatch, decisions_sdk):
    monkeypatch.setenv("LLM_API_KEY", "key")
    monkeypatch.setenv("TYPESAFE_API_KEY", "key")
    for text in blocks(page, "yaml"):
        Path("decision.yaml").write_text(text)
        with DecisionLayer("decision.yaml") as layer:
            assert layer.settings.providers


@pytest.mark.parametrize(
    "settings", [llm.LlmSettings, jev.JevSettings, openai_decisions.DecisionsSettings]
)
def test_every_setting_is_on_the_page(settings):
    named = set(
        re.findall(r"`([a-z-]+)`", (ROOT / "docs/reference/providers.md").read_text("utf-8"))
    )
    assert {name.replace("_", "-") for name in settings.model_fields} <= named
