import os
import subprocess
import sys

import pytest

from tests.support.needs import ROOT


@pytest.fixture
def shell():
    """Runs `decision` in a process of its own, where the examples can be imported."""

    def run(*arguments, status=0, stdin=None, **variables):
        done = subprocess.run(
            [sys.executable, "-m", "decision", *map(str, arguments)],
            env=os.environ | {"PYTHONPATH": str(ROOT)} | variables,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run
