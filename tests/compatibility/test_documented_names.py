import importlib
import re

import pytest

import decision
from decision import toolkit
from tests.support.needs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
IMPORTS = {
    (module, name)
    for page in PAGES
    for module, names in re.findall(r"from (decision\S*) import ([\w, ]+)", page.read_text("utf-8"))
    for name in names.replace(",", " ").split()
} | {(package.__name__, name) for package in (decision, toolkit) for name in package.__all__}


@pytest.mark.parametrize(("module", "name"), sorted(IMPORTS))
def test_a_documented_name_imports(module, name):
    assert hasattr(importlib.import_module(module), name)
