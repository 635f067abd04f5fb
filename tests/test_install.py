"""Installs into fresh environments, which downloads the dependencies. So these run in CI only."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support.needs import ROOT, module, program

pytestmark = [
    pytest.mark.skipif(not os.environ.get("CI"), reason="slow: set CI=true to run it"),
    pytest.mark.timeout(900),
]

PACKAGE = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "constant"
version = "1"

[project.entry-points."decision.providers"]
constant = "constant:create"
unused = "constant_absent:create"
"""
PROVIDER = """
from decision import Proposal

def create(settings, services):
    return lambda request: Proposal(settings["answer"], 0.9)
"""
HOST = """
from decision import Choice, DecisionLayer

providers = {"mine": {"type": "constant", "answer": "b"}}
limits = {"timeout-ms": 60_000, "store-timeout-ms": 60_000}
config = {"mode": "ACTIVE", "provider": "mine", "providers": providers, **limits}
with DecisionLayer(config) as layer:
    print(layer.scenario("PICK", Choice("Which?", ["a", "b"])).decide("a").value)
"""


def run(*command):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def installed(folder, requirement):
    """The `bin` of a new environment that holds the requirement and its dependencies alone."""
    venv.create(folder, with_pip=True)
    run(folder / "bin/pip", "install", "--no-compile", requirement)
    return folder / "bin"


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    module("build")
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    return installed(folder / "venv", next(folder.glob("*.whl")))


@pytest.fixture
def from_git(tmp_path):
    program("git")
    return installed(tmp_path / "venv", f"git+{ROOT.as_uri()}")


@pytest.mark.parametrize("source", ["from_wheel", "from_git"])
def test_the_demo_and_init_run_outside_the_checkout(source, request):
    decision = request.getfixturevalue(source) / "decision"
    printed = run(decision, "demo")
    assert printed.index("PASS") < printed.index("Refused")
    run(decision, "init")
    assert Path("decision.yaml").read_text() == (ROOT / "config/decision.yaml").read_text()


def test_a_separate_package_adds_a_provider_and_only_the_named_type_is_imported(from_wheel):
    Path("package").mkdir()
    Path("package/pyproject.toml").write_text(PACKAGE)
    Path("package/constant.py").write_text(PROVIDER)
    run(from_wheel / "pip", "install", "./package")
    assert run(from_wheel / "python", "-c", HOST) == "b\n"


def test_pytest_finds_the_fixtures_with_no_set_up(from_wheel):
    run(from_wheel / "pip", "install", "pytest")
    Path("test_host.py").write_text("def test(decision_layer): assert decision_layer.ready()")
    assert "1 passed" in run(from_wheel / "pytest", "test_host.py")
