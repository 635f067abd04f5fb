"""Runs `decision doctor`."""

import json

from click.testing import CliRunner

from decision.cli.main import main


def doctor(*arguments, healthy=True):
    done = CliRunner().invoke(main, ["doctor", "--json", *arguments], catch_exceptions=False)
    result = json.loads(done.stdout)
    assert (done.exit_code, result["ok"], done.stderr) == (int(not healthy), healthy, ""), result
    assert all(bool(check["fix"]) == (check["status"] != "ok") for check in result["checks"])
    return result["checks"]


def problem(*arguments, status="fail"):
    """The message and the fix of the only check that is not ok."""
    [found] = [c for c in doctor(*arguments, healthy=status != "fail") if c["status"] != "ok"]
    assert found["status"] == status
    return f"{found['message']} Fix: {found['fix']}"
