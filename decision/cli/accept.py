"""`decision accept`."""

from typing import Any

import click

from decision.cli.common import (
    StoreOptions,
    candidate_option,
    json_option,
    print_json,
    store_options,
)
from decision.cli.report import version_option
from decision.cli.rollout import reason_option
from decision.evidence.gate import gate
from decision.evidence.scope import meant_version
from decision.rollout import commands


@click.command()
@click.argument("scenario")
@click.argument("path")
@click.option("--undo", is_flag=True, help="Take an acceptance back.")
@reason_option
@version_option
@candidate_option
@store_options
@json_option
def accept(store: StoreOptions, as_json: bool, candidate: str | None, **asked: Any) -> None:
    """Say that a candidate is meant to differ at PATH, such as 'lines.*.tax'.

    It holds for this version's differences there, past and future, and is kept in the audit trail.
    """
    with store.open() as db:
        if candidate is not None:
            meant = meant_version(db, asked["scenario"], asked["version"], candidate=candidate)
            asked["version"] = meant.version
        entry = commands.accept(db, **asked)
        if as_json:
            print_json({"database": db.shown_url, **dict(entry)})
            return
        judgment = gate(db, asked["scenario"], version=entry.version)
        state = "no longer accepted" if asked["undo"] else "accepted"
        click.echo(f"{asked['path']} is {state}. {judgment.verdict}: {judgment.why[0]}")
