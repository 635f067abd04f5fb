"""Follows each guide in an empty folder, as a reader would."""

import os
import re
import subprocess
import sys
from itertools import chain
from pathlib import Path

import pytest

from tests.support.needs import ROOT, module

GUIDES = ROOT / "docs" / "guides"
JOURNEYS = [
    ["replace-a-function"],
    ["improve-a-judgment", "try-a-model", "run-it-in-production"],
]


def steps(guide):
    """Writes each block that starts with a file's name, and yields commands with their output."""
    text = (GUIDES / f"{guide}.md").read_text("utf-8")
    for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text):
        if named := re.match(r"# (\w+\.(py|yaml))\n", block):
            Path(named[1]).write_text(block, "utf-8")
        elif language == "console":
            yield from re.findall(r"(?ms)^\$ (.*?)\n(.*?)(?=^\$ |\Z)", block)
        else:
            assert language != "python", f"{guide} has Python that is not run"


def printed(command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    # A file that is rewritten within a second would else be read from its stale bytecode.
    more = {"PATH": path, "PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": "1"}
    more |= {"DECISION_TIMEOUT_MS": "30000", "DECISION_SHADOW_CPU_SHARE": "1"}  # On a busy machine.
    done = subprocess.run(command, shell=True, env=os.environ | more, capture_output=True)
    assert done.returncode == (b"FAIL for" in done.stdout and " gate " in command), done.stderr
    return (done.stdout + done.stderr).decode()


def without_figures(text):
    """The traffic is random, so numbers, hashes, ids and the width of a column may differ."""
    return " ".join(re.sub(r"[-+]?[\w.,:]*\d[\w.,:]*|─+", "#", text).split())


@pytest.mark.parametrize("guides", JOURNEYS, ids=lambda guides: guides[0])
def test_the_commands_print_what_the_guide_shows(guides):
    module("sklearn")
    for guide in guides:
        for command, shown in steps(guide):
            output = printed(command)
            assert bool(shown) == bool(output), command
            for part in shown.split("…"):
                assert without_figures(part) in without_figures(output), f"{command}\n{output}"


def test_every_guide_is_followed():
    assert {page.stem for page in GUIDES.iterdir()} == {*chain(*JOURNEYS)}
