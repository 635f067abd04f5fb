"""What the commands share: options, the store, printing and progress.

@click.command()
@click.argument("scenario")
@store_options
@json_option
def show(scenario: str, store: StoreOptions, as_json: bool) -> None:
    with store.open() as db:
        ...
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import wraps
from itertools import count
from math import isnan
from typing import TYPE_CHECKING, Any

import click

from decision.core.clock import parse_moment
from decision.core.vocabulary import DEFAULT_WORKSPACE

if TYPE_CHECKING:
    from rich.console import Console

    from decision.core.settings import Settings
    from decision.store.db.database import Database

Command = Callable[..., Any]

_PROBLEMS_ON_A_TERMINAL = 20


class NumberRange(click.FloatRange):
    """click's own lets `nan` through."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return self.fail("nan is not a number.", param, ctx) if isnan(number) else number


@dataclass(frozen=True, slots=True)
class StoreOptions:
    """`--config`, `--section` and `--database-url`, each `None` unless on the command line."""

    config: str | None = None
    section: str | None = None
    database_url: str | None = None

    def settings(self) -> "Settings":
        """The command line beats the environment, which beats the file."""
        from decision.runtime.setup.config import load_settings

        context = click.get_current_context(silent=True)  # `manage.py` puts its settings there.
        config = self.config or (context.obj if context else None)
        settings = load_settings(config, section=self.section)
        return settings.model_copy(
            update={"database_url": self.database_url or settings.database_url}
        )

    @contextmanager
    def open(self, *, create: bool = False, urgent: bool = False) -> Iterator["Database"]:
        """The store. One that does not exist is an error unless `create`.

        Its counts are brought up to date first, unless the command is too `urgent` to wait.
        """
        from decision.store.schema import open_store
        from decision.store.write.counts import catch_up

        with closing(open_store(self.settings().database_url, create=create)) as db:
            if not urgent:
                catch_up(db)
            yield db


@contextmanager
def scratch_store(url: str | None) -> Iterator[tuple[str, "Database"]]:
    """The store at `url`, created if need be, or else one that is deleted afterwards."""
    from tempfile import TemporaryDirectory

    from decision.store.schema import open_store

    with TemporaryDirectory(prefix="decision-") as folder:
        url = url or f"sqlite:///{folder}/scratch.db"
        with closing(open_store(url, create=True)) as db:
            yield url, db


def store_options(command: Command) -> Command:
    """Gives the command a `store: StoreOptions` argument."""

    @click.option("--config", metavar="FILE", help="YAML configuration [env: DECISION_CONFIG].")
    @click.option("--section", metavar="A.B", help="The nested part of that file to read.")
    @click.option("--database-url", metavar="URL", help="The store [env: DECISION_DATABASE_URL].")
    @wraps(command)
    def with_store(
        *args: Any, config: str | None, section: str | None, database_url: str | None, **rest: Any
    ) -> Any:
        return command(*args, store=StoreOptions(config, section, database_url), **rest)

    return with_store


json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
candidate_option = click.option(
    "--candidate", metavar="NAME", help="A challenger, instead of the main candidate."
)


def serve_options(command: Command) -> Command:
    """Gives the command `serving` and `port`. A missing extra shows before the work, not after."""

    @click.option("--serve", "serving", is_flag=True, help="Then serve the dashboard until Ctrl-C.")
    @click.option("--port", type=click.IntRange(0, 65535), help="With --serve; 8765 by default.")
    @wraps(command)
    def with_serve(*args: Any, **rest: Any) -> Any:
        if rest["serving"]:
            from decision.cli.dashboard import require_dashboard

            require_dashboard()
        elif rest["port"] is not None:
            raise click.UsageError("--port goes with --serve.")
        return command(*args, **rest)

    return with_serve


def moment(text: str) -> datetime:
    try:
        return parse_moment(text)
    except ValueError as error:  # Some releases of click would show only the text.
        raise click.BadParameter(str(error)) from None


def range_options(command: Command) -> Command:
    """Gives the command `workspace` (`None` for all), `since` and `until` (`None` if not given)."""

    @click.option("--workspace", metavar="NAME", help=f"[default: {DEFAULT_WORKSPACE}]")
    @click.option("--all-workspaces", is_flag=True, help="Cover every workspace.")
    @click.option("--since", type=moment, metavar="WHEN", help="A UTC date or time, or an age: 7d.")
    @click.option("--until", type=moment, metavar="WHEN", help="The same; now by default.")
    @wraps(command)
    def with_range(*args: Any, workspace: str | None, all_workspaces: bool, **rest: Any) -> Any:
        if workspace and all_workspaces:
            raise click.UsageError("Give --workspace or --all-workspaces, not both.")
        if rest["since"] and rest["until"] and rest["since"] >= rest["until"]:
            raise click.UsageError("--since must be before --until.")
        chosen = None if all_workspaces else workspace or DEFAULT_WORKSPACE
        return command(*args, workspace=chosen, **rest)

    return with_range


def print_json(result: object) -> None:
    """Prints a pydantic model, a dataclass or plain data."""
    from pydantic_core import to_json

    click.echo(to_json(result, indent=2, inf_nan_mode="null").decode())


def note(message: str) -> None:
    """Says something beside the result, on standard error."""
    click.echo(message, err=True)


def problem_teller() -> Callable[[object], None]:
    """A function that tells of every bad row, except that a terminal is not flooded."""
    told = count(1)

    def tell(problem: object) -> None:
        number = next(told)
        if number <= _PROBLEMS_ON_A_TERMINAL or not sys.stderr.isatty():
            note(str(problem))
        elif number == _PROBLEMS_ON_A_TERMINAL + 1:
            note("More rows have problems; add 2> FILE to see them all.")

    return tell


def console(*, stderr: bool = False) -> "Console":
    """A console on which names from users stay text: no markup and no emoji codes."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


@contextmanager
def progress(
    description: str, *, hidden: bool = False
) -> Iterator[Callable[[int, float | None], None]]:
    """Yields `show(rows_done, share_done_or_None)`. Draws only if standard error is a terminal."""
    if hidden or not sys.stderr.isatty():
        yield lambda rows, share: None
        return
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[rows]:,} rows"),
        TimeRemainingColumn(),
    )
    with Progress(
        *columns, console=console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task(description, total=None, rows=0)
        yield lambda rows, share: bar.update(
            task, rows=rows, completed=share, total=None if share is None else 1
        )
