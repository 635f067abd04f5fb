"""`decision erase`."""

from dataclasses import asdict

import click

from decision.cli.common import StoreOptions, json_option, note, print_json, store_options
from decision.core.clock import SYSTEM_CLOCK
from decision.rollout.erasing import erase_person


@click.command()
@click.option("--subject", metavar="ID", help="Erase this subject.")
@click.option("--unit", metavar="ID", help="Erase this unit, with all of its subjects.")
@click.option(
    "--workspace", metavar="NAME", help="Only in this workspace. On its own: everyone in it."
)
@store_options
@json_option
def erase(
    subject: str | None, unit: str | None, workspace: str | None, store: StoreOptions, as_json: bool
) -> None:
    """Remove a person's cases, and take their ids off all else, in every scenario.

    Counts and verdicts stay as they are. It cannot be undone.
    """
    with store.open() as db:
        done = erase_person(db, subject, unit, workspace, clock=SYSTEM_CLOCK)
    if as_json:
        print_json({"database": db.shown_url, **asdict(done)})
        return
    click.echo(f"{done} Database: {db.shown_url}")
    if not done.scenarios:
        note("Nothing that is stored matched. An id must be spelt exactly as the calls gave it.")
