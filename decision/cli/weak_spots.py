"""`decision weak-spots`."""

import gc

import click

from decision.cli.common import (
    StoreOptions,
    candidate_option,
    json_option,
    note,
    print_json,
    store_options,
)
from decision.cli.report import version_option
from decision.evidence import weak_spots as search
from decision.evidence.cases import no_cases
from decision.evidence.scope import meant_version
from decision.evidence.wording import cost


@click.command("weak-spots")
@click.argument("scenario")
@click.option("--workspace", metavar="NAME", help="Only its cases.  [default: all workspaces]")
@version_option
@candidate_option
@store_options
@json_option
def weak_spots(
    scenario: str,
    workspace: str | None,
    version: str | None,
    candidate: str | None,
    store: StoreOptions,
    as_json: bool,
) -> None:
    """Find the facts and words with which the new logic loses, in its stored cases.

    Each is shown as a condition that can be pasted into a rule's `when`.
    """
    with store.open() as db:
        declared = meant_version(db, scenario, version, candidate=candidate)
        gc.disable()  # All that is read is kept, and would be gone through again and again.
        try:
            found = search.weak_spots(db, declared, workspace)
        finally:
            gc.enable()
        if not found.cases:
            raise no_cases(db, scenario, declared.version, workspace)
    if as_json:
        print_json(found.listed)
        if not found.spots:
            note(found.summary)
        return
    click.echo(f"{declared.title}, version {declared.version}\n{found.summary}")
    if found.spots:
        click.echo(f"\n{'Losses':>8}{'Wins':>8}  When")
        for spot in found.spots:
            added = "" if spot.cost is None else f"  # costs {cost(spot.cost)}"
            click.echo(f"{spot.losses:>8,}{spot.wins:>8,}  {spot.when}{added}")
        click.echo("\nOnce you have fixed them, test the fix: decision backtest MODULE:FUNCTION")
