"""The pages on the layer, its settings and its verdicts say what the code does."""

import re
from dataclasses import fields
from pathlib import Path

import pytest

from decision import DecisionLayer
from decision.core.record import Record
from decision.core.settings import Capture, Guardrails, Kpi, RampPolicy, Settings, Stake
from decision.core.vocabulary import Reason
from decision.evidence.model import Cause
from decision.store.tables import metadata
from tests.support.needs import ROOT, module
from tests.test_docs import blocks


def keys(model):
    return {field.alias for field in model.model_fields.values()}


def code_words(*pages):
    text = "\n".join((ROOT / f"docs/reference/{page}.md").read_text("utf-8") for page in pages)
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"`+([^`]+)`+", text))))


@pytest.mark.parametrize(
    ("pages", "names"),
    [
        (["configuration"], keys(Settings) | keys(Guardrails) | keys(RampPolicy)),
        (["cases"], keys(Capture)),
        (["costs"], keys(Stake)),
        (["trials"], keys(Kpi)),
        (["layer"], {reason.value for reason in Reason}),
        (["statistics", "compare", "trials"], {cause.value for cause in Cause}),
        (["store"], {field.name for field in fields(Record)}),
        (["store"], {name.removeprefix("decision_") for name in metadata.tables}),
    ],
    ids=["settings", "capture", "stake", "kpi", "reasons", "causes", "record", "tables"],
)
def test_every_name_is_on_its_page(pages, names):
    assert names - code_words(*pages) == set()


@pytest.mark.parametrize(
    "page", ["cases", "challengers", "configuration", "costs", "judge", "trials"]
)
def test_a_pages_configuration_is_accepted(page):
    for text in blocks(f"docs/reference/{page}.md", "yaml"):
        Path("decision.yaml").write_text(text, "utf-8")
        with DecisionLayer("decision.yaml") as layer:
            assert layer.settings.scenario_policies


def test_the_report_pages_example_counts_what_it_says():
    names = {}
    exec("\n".join(blocks("docs/reference/report.md", "python")), names)
    assert names["report"].labelled == 100


def test_the_dashboard_pages_application_refuses_a_stranger():
    module("fastapi")
    names = {}
    exec("\n".join(blocks("docs/reference/dashboard.md", "python")), names)
    with module("starlette.testclient").TestClient(names["app"], "http://a.example.com") as client:
        assert client.get("/ops/decision/").status_code == 403
