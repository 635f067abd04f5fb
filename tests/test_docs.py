import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from decision import DecisionLayer, Settings
from decision.toolkit import read_yaml, validated
from tests.support.needs import ROOT, module

PAGES = [*ROOT.glob("*.md"), *sorted((ROOT / "docs").rglob("*.md"))]
AGENT_PAGES = [f"docs/agents/{page.name}" for page in PAGES if page.parent.name == "agents"]


def blocks(page, language):
    found = re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"))
    assert found, f"{page} has no {language} block"
    return found


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/reference/compare.md",
        "docs/reference/layer.md",
        "docs/reference/rules.md",
        *AGENT_PAGES,
    ],
)
def test_a_pages_python_runs_as_one_script(page):
    Path("script.py").write_text("\n".join(blocks(page, "python")), "utf-8")
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "script.py"], env=environment, capture_output=True)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    for shown in re.findall(r"(?m)^print\(.*\)  # (.*)", Path("script.py").read_text("utf-8")):
        assert shown in done.stdout.decode()


def test_the_rules_pages_table_compiles():
    [table] = blocks("docs/reference/rules.md", "yaml")
    Path("rules.yaml").write_text(table)
    with DecisionLayer("rules.yaml") as layer:
        assert "triage" in layer.settings.providers


@pytest.mark.parametrize("name", ["evaluate-in", "local-model", "monitoring"])
def test_a_pages_settings_are_accepted(name):
    for text in blocks(f"docs/reference/{name}.md", "yaml"):
        Path("decision.yaml").write_text(text)
        assert validated(Settings, read_yaml(Path("decision.yaml"))) != Settings()


def test_the_routers_page_has_routes_that_it_accepts():
    router_type = module("decision.agents.router").ModelRouter
    [routes] = blocks("docs/agents/model-router.md", "yaml")
    Path("routes.yaml").write_text(routes)
    with DecisionLayer() as layer, router_type(layer, "routes.yaml") as router:
        assert router.spending(router.start("1", "Add", language="en")).left_micros == 2_000_000


def anchors(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))
    headings = re.findall(r"(?m)^#+ (.*)", prose)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []
