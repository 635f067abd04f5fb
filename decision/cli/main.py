"""The `decision` command. A subcommand's module is imported only when it is run."""

import io
import os
import sys
from importlib import import_module
from typing import Any, NoReturn

import click

from decision.core.errors import DecisionError

# Name: where the click command is, and its line in `decision --help`.
COMMANDS: dict[str, tuple[str, str]] = {
    # Try it out.
    "demo": ("decision.cli.demo:demo", "Watch one candidate pass and one be refused."),
    "replay": ("decision.cli.replay:replay", "Send a file through a wrapped function."),
    # Set up.
    "init": ("decision.cli.setup:init", "Write a configuration file and create the store."),
    "db": ("decision.cli.setup:db", "Create or upgrade the store's tables."),
    # Judge.
    "report": ("decision.cli.report:report", "Show what was compared, and who was right."),
    "label": ("decision.cli.label:label", "Store what was right, from a file."),
    "track": ("decision.cli.track:track", "Store the events of KPIs, from a file."),
    "gate": ("decision.cli.gate:gate", "Exit 0 on PASS, 1 on FAIL, 3 on INSUFFICIENT."),
    "accept": ("decision.cli.accept:accept", "Accept a path at which a rewrite differs."),
    "calibrate": ("decision.cli.calibrate:calibrate", "Recommend a confidence threshold."),
    "dashboard": ("decision.cli.dashboard:dashboard", "Serve the evidence and the controls."),
    "export": ("decision.cli.export:export", "Write records or cases as CSV or JSON Lines."),
    # Improve.
    "weak-spots": ("decision.cli.weak_spots:weak_spots", "Find where the new logic loses."),
    "backtest": ("decision.cli.backtest:backtest", "Run today's code on the stored cases."),
    # Roll out.
    "rollout": ("decision.cli.rollout:rollout", "Serve the new logic to a share of units."),
    "trial": ("decision.cli.rollout:trial", "Serve a share beside a control group, to judge KPIs."),
    "rollback": ("decision.cli.rollout:rollback", "Put a scenario back in SHADOW."),
    "kill": ("decision.cli.rollout:kill", "Turn a scenario OFF, or all of them."),
    "resume": ("decision.cli.rollout:resume", "End a kill, in SHADOW."),
    "status": ("decision.cli.status:status", "Show modes, verdicts, workers and changes."),
    # Providers.
    "budget": ("decision.cli.budget:budget", "Show spending, and settle calls of unknown cost."),
    "train": ("decision.cli.train:train", "Train a local model on your own labels."),
    "evaluate-router": (
        "decision.cli.evaluate_router:evaluate_router",
        "Compare four ways of choosing a model on a task set.",
    ),
    # Operate.
    "erase": ("decision.cli.erase:erase", "Remove a person's cases and ids."),
    "doctor": ("decision.cli.doctor.command:doctor", "Check the set-up, and say how to fix it."),
}

USER_MISTAKE = 2
INTERRUPTED = 130
BROKEN_PIPE = 141


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            from decision.core.settings import suggestion

            ctx.fail(f"No such command {cmd_name!r}; {suggestion(cmd_name, list(COMMANDS))}")
        module, _, attribute = COMMANDS[cmd_name][0].partition(":")
        command: click.Command = getattr(import_module(module), attribute)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            _fail(f"{error.format_message()} Options go after the command (see decision --help).")

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A name in another script must not end a report on a terminal that lacks it.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except click.exceptions.NoArgsIsHelpError:
            raise
        except click.UsageError as error:
            _fail(f"{error.format_message()} (see {(error.ctx or ctx).command_path} --help)")
        except click.ClickException as error:
            _fail(error.format_message())
        except BrokenPipeError:
            # Python flushes once more at exit, and would complain of the same pipe.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(BROKEN_PIPE)
        except (DecisionError, OSError) as error:
            _fail(str(error))
        except (KeyboardInterrupt, click.Abort):
            # Not click's status 1, which `decision gate` uses for FAIL.
            sys.exit(INTERRUPTED)


def _fail(message: str) -> NoReturn:
    click.echo(f"Error: {' '.join(line.strip() for line in message.splitlines())}", err=True)
    sys.exit(USER_MISTAKE)


@click.group("decision", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="shadow-decision", message="decision %(version)s")
def main() -> None:
    """Replace a judgment in a running backend with rules or a model, safely."""
