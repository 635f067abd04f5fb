import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from decision import DecisionLayer
from tests.support.needs import ROOT

AGENT_PAGES = [
    f"docs/{name}.md"
    for name in ("goal-continuation", "worker-result", "agent-routing", "model-router")
]


def blocks(page, language):
    found = re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"))
    assert found, f"{page} has no {language} block"
    return found


@pytest.mark.parametrize(
    "page", ["README.md", "docs/compare.md", "docs/layer.md", "docs/rules.md", *AGENT_PAGES]
)
def test_a_pages_python_runs_as_one_script(page):
    Path("script.py").write_text("\n".join(blocks(page, "python")), "utf-8")
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "script.py"], env=environment, capture_output=True)
    assert (done.returncode, done.stderr.decode()) == (0, "")


def test_the_rules_pages_table_compiles():
    [table] = blocks("docs/rules.md", "yaml")
    Path("rules.yaml").write_text(table)
    with DecisionLayer("rules.yaml") as layer:
        assert "triage" in layer.settings.providers
