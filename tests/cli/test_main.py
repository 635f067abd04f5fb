import re
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from decision.cli.main import COMMANDS, main
from tests.support.needs import ROOT


def leaves(command=main, path=()):
    if not isinstance(command, click.Group):
        yield path, command
        return
    context = click.Context(command)
    for name in command.list_commands(context):
        yield from leaves(command.get_command(context, name), (*path, name))


def test_help_loads_no_command_and_no_heavy_library():
    code = (
        "import sys, decision.pytest_plugin; from decision.cli.main import main;"
        "main(['--help'], standalone_mode=False);"
        "print({'pydantic', 'sqlalchemy', 'rich', 'decision.cli.common'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert all(name in printed for name in COMMANDS)
    assert printed.endswith("set()\n")


def test_the_manual_lists_every_command():
    listed = re.findall(r"(?m)^\| `decision ([\w-]+)", (ROOT / "docs/reference/cli.md").read_text())
    assert set(listed) == set(COMMANDS)


def test_every_command_has_help_and_takes_both_store_options_or_neither():
    for path, command in leaves():
        assert CliRunner().invoke(main, [*path, "--help"]).exit_code == 0
        options = {name for parameter in command.params for name in parameter.opts}
        assert command.help
        assert ("--config" in options) == ("--database-url" in options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("replya", "did you mean 'replay'"),
        ("--config a.yaml export", "Options go after the command"),
        ("replay a:b c --max-usd nan", "--max-usd"),
        ("export", "Missing argument 'SCENARIO'"),
        ("export A --since lately", "an age such as 36h"),
        ("export A --since 1d --until 2d", "must be before"),
        ("export A --workspace a --all-workspaces", "not both"),
        ("export A --config absent.yaml", "absent.yaml: cannot be read"),
        ("export A --database-url nonsense", "should look like"),
        ("export A", "there is no store"),
    ],
)
def test_a_mistake_gives_one_line_and_status_2_and_creates_nothing(arguments, message, tmp_path):
    result = CliRunner().invoke(main, arguments.split())
    assert result.exit_code == 2
    assert message in result.stderr
    assert result.stderr.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_ctrl_c_is_quiet(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("decision.cli.setup.upgrade", interrupt)
    result = CliRunner().invoke(main, ["db", "upgrade"])
    assert (result.exit_code, result.output) == (130, "")


def test_a_closed_pipe_is_quiet():
    command = [sys.executable, "-m", "decision", "db", "upgrade", "--sql"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        run.stdout.close()
        assert (run.stderr.read(), run.wait()) == (b"", 141)


@pytest.mark.parametrize("command", ["replay a:b rows.csv", "evaluate-router tasks --routes r"])
def test_nan_is_no_sum_of_money(command):
    result = CliRunner().invoke(main, [*command.split(), "--max-usd", "nan"])
    assert result.exit_code == 2
    assert "--max-usd" in result.stderr
