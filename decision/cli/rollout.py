"""`decision rollout`, `trial`, `rollback`, `kill` and `resume`."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
from decision.cli.status import describe_state
from decision.core.errors import StoreError
from decision.core.vocabulary import Mode
from decision.rollout import commands
from decision.rollout.audit import AuditEntry
from decision.store.control import FLEET, read_controls
from decision.store.db.database import Database

reason_option = click.option("--reason", default="", help="Why, for the audit trail.")


@click.command()
@click.argument("scenario")
@click.option("--percent", type=float, required=True, help="The share of units to serve, 0 to 100.")
@click.option("--only-workspace", multiple=True, metavar="NAME", help="Serve only these tenants.")
@click.option("--auto", is_flag=True, help="Wait for a PASS, then climb there step by step.")
@click.option("--force", is_flag=True, help="Go up without a PASS.")
@click.option("--skip-legacy", is_flag=True, help="At 100%, run the legacy code in 1% of calls.")
@candidate_option
@reason_option
@version_option
@store_options
@json_option
def rollout(only_workspace: list[str], store: StoreOptions, as_json: bool, **asked: Any) -> None:
    """Serve a candidate to a share of units; the rest keep what they get. Going up needs a PASS."""
    with store.open() as db:
        entry = commands.rollout(db, workspaces=only_workspace or None, **asked)
        _print(db, entry, as_json)


@click.command()
@click.argument("scenario")
@click.option("--percent", type=float, required=True, help="The share of units to serve, up to 50.")
@candidate_option
@reason_option
@version_option
@store_options
@json_option
def trial(store: StoreOptions, as_json: bool, **asked: Any) -> None:
    """Serve a candidate to a share of units, and compare them with a control group as large.

    It needs no labels, but is refused after a FAIL or with too many lost calls. Run it again to
    change the share, and end it with a rollout or a rollback.
    """
    with store.open() as db:
        _print(db, commands.trial(db, **asked), as_json)


@click.command()
@click.argument("scenario")
@click.option("--all", is_flag=True, help="Undo every rollout: back to the legacy code.")
@click.option("--candidate", metavar="NAME", help="Undo this one's rollout, and not the latest.")
@reason_option
@store_options
@json_option
def rollback(scenario: str, store: StoreOptions, as_json: bool, **asked: Any) -> None:
    """Undo the latest rollout on every worker: back to the champion, or else to SHADOW."""
    with _storing("rollback", store) as db:
        _print(db, commands.rollback(db, scenario, **asked), as_json)
    if not as_json:
        export = f"decision export {shlex.quote(scenario)} --served-changes --all-workspaces"
        click.echo(f"To list the changes that were already served: {export}")


@click.command()
@click.argument("scenario", required=False)
@reason_option
@store_options
@json_option
def kill(scenario: str | None, reason: str, store: StoreOptions, as_json: bool) -> None:
    """Turn a scenario OFF on every worker, or every scenario. This beats all other settings."""
    with _storing("kill", store) as db:
        _print(db, commands.kill(db, scenario, reason=reason), as_json)


@click.command()
@click.argument("scenario", required=False)
@reason_option
@store_options
@json_option
def resume(scenario: str | None, reason: str, store: StoreOptions, as_json: bool) -> None:
    """End a kill, in SHADOW."""
    with _storing("resume", store) as db:
        try:
            _print(db, commands.resume(db, scenario, reason=reason), as_json)
        except commands.NotKilledError as error:
            # No failure: a script may resume just in case.
            if as_json:
                print_json({"database": db.shown_url, "scenario": scenario, "action": None})
            else:
                click.echo(f"{error} Database: {db.shown_url}")


@contextmanager
def _storing(action: str, store: StoreOptions) -> Iterator[Database]:
    try:
        with store.open(urgent=True) as db:
            yield db
    except StoreError as error:
        raise StoreError(commands.not_stored(action, error)) from None


def _print(db: Database, entry: AuditEntry, as_json: bool) -> None:
    controls = {}
    with suppress(StoreError):  # The change itself is stored by now.
        controls = read_controls(db)
    killed = [name for name, row in controls.items() if row.mode is Mode.OFF]
    own = controls.get(entry.scenario or FLEET)
    if as_json:
        print_json({"database": db.shown_url, **dict(entry)})
        return
    if entry.scenario is None and entry.action == "resume":
        click.echo(f"The fleet is no longer killed. Database: {db.shown_url}")
    elif own and (own.ramp or any(one.version != entry.version for one in own.rollouts)):
        click.echo(f"{entry.scenario}: {entry.summary} Database: {db.shown_url}")
        if own.ramp:
            click.echo(f"To see what it waits for: decision status {shlex.quote(own.scenario)}")
        elif entry.action == "rollback":
            command = f"decision rollback {shlex.quote(own.scenario)} --all"
            click.echo(f"To go back to the legacy code: {command}")
    else:
        state = "OFF" if FLEET in killed else describe_state(entry)
        click.echo(f"{entry.scenario or 'Every scenario'} is {state}. Database: {db.shown_url}")
        if entry.action == "trial":
            click.echo(f"It is a trial: {entry.percent:g}% more are its control group.")
        if (entry.evidence or {}).get("skip_legacy"):
            click.echo("The legacy function now runs only as the fallback, and in 1% of calls.")
    for name in killed:
        if entry.action != "kill" and (entry.scenario is None or name in (FLEET, entry.scenario)):
            command = shlex.join(["decision", "resume", *filter(None, [name])])
            click.echo(f"{name or 'The whole fleet'} stays killed until: {command}")
