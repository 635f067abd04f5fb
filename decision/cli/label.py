"""`decision label`: what was right, from a file."""

import shlex
import sys

import click

from decision.cli.common import (
    StoreOptions,
    json_option,
    note,
    print_json,
    problem_teller,
    progress,
    store_options,
)
from decision.cli.main import USER_MISTAKE
from decision.core.clock import SYSTEM_CLOCK
from decision.core.record import Declaration
from decision.core.vocabulary import DEFAULT_WORKSPACE
from decision.evidence.label_files import label_file
from decision.evidence.scope import meant_version
from decision.rollout.audit import operator
from decision.store import catalog
from decision.store.db.database import Database


@click.command()
@click.argument("scenario")
@click.argument("file")
@click.option(
    "--workspace",
    metavar="NAME",
    help="For subjects, where the file has no workspace column. With --draw, draw from it alone.",
)
@click.option("--sampled", is_flag=True, help="Your word that the rows were drawn at random.")
@click.option(
    "--draw",
    type=click.IntRange(1, 100_000),
    metavar="N",
    help="Instead, write N changes drawn at random to a new FILE, for someone to fill in.",
)
@click.option("--version", metavar="HASH", help="The version whose question and changes to use.")
@click.option("--candidate", metavar="NAME", help="With --draw, draw for this candidate alone.")
@store_options
@json_option
def label(
    scenario: str,
    file: str,
    workspace: str | None,
    sampled: bool,
    draw: int | None,
    version: str | None,
    candidate: str | None,
    store: StoreOptions,
    as_json: bool,
) -> None:
    """Store labels from a CSV or JSON Lines file with the columns subject or id, and label.

    Good rows are stored and the others are named by line, with exit status 2. It is safe to run
    again.
    """
    with store.open() as db:
        if draw:
            declared = meant_version(db, scenario, version, SYSTEM_CLOCK, candidate)
            _draw(db, declared, file, draw, workspace, candidate is not None, as_json)
        else:
            declared = catalog.current(db, scenario, version, candidate)
            _store(db, declared, file, workspace or DEFAULT_WORKSPACE, sampled, as_json)


def _store(
    db: Database, declared: Declaration, file: str, workspace: str, sampled: bool, as_json: bool
) -> None:
    with progress("Labelling") as show_progress:
        done = label_file(
            db,
            declared,
            file,
            workspace=workspace,
            sampled=sampled,
            who=operator(),
            on_problem=problem_teller(),
            on_progress=show_progress,
        )
    if as_json:
        found = done.model_dump(exclude=set() if done.conflicts else {"conflicts"})
        print_json({"database": db.shown_url, **found})
    else:
        figures = ", ".join(f"{n:,} {name}" for name, n in done if n and name != "rows")
        click.echo(f"Rows: {figures or 'none'}. Database: {db.shown_url}")
    if done.unknown or done.illegal or done.conflicts:
        sys.exit(USER_MISTAKE)


def _draw(
    db: Database,
    declared: Declaration,
    file: str,
    size: int,
    workspace: str | None,
    alone: bool,
    as_json: bool,
) -> None:
    from decision.evidence.draw_files import draw_file  # It loads all the statistics.

    drawn = draw_file(db, declared, file, size, workspace=workspace, alone=alone, who=operator())
    if as_json and file != "-":
        print_json({"database": db.shown_url, "drawn": drawn})
        return
    again = shlex.join(["decision", "label", declared.scenario, file])
    note(f"Changes drawn: {drawn:,}. Database: {db.shown_url}")
    if not drawn:
        note("No change is waiting for a label, so there is nothing to fill in.")
        return
    note(f"Fill in every label, since a blank one counts against the new logic, then run: {again}")
