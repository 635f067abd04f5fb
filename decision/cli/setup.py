"""`decision init` and `decision db upgrade`."""

import json
import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import click
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from decision.cli.common import StoreOptions, json_option, print_json, store_options
from decision.core.resources import shipped
from decision.store.db.database import Database
from decision.store.db.urls import parse_url
from decision.store.schema import REVISIONS, revision, upgrade, upgrade_sql

_WHERE = ("host", "port")
_DEFAULT_URL = "sqlite:///decision.db"


@click.command()
@store_options
@json_option
def init(store: StoreOptions, as_json: bool) -> None:
    """Write a commented configuration file, and create the store.

    The file is --config, or decision.yaml. One that exists is kept, so this is safe to run again.
    """
    path = Path(store.config or os.environ.get("DECISION_CONFIG") or "decision.yaml")
    is_new = not path.exists()
    settings = replace(
        store, config=str(shipped("config") / "decision.yaml" if is_new else path)
    ).settings()
    # The store comes first: a file that names an address which failed would be kept on a retry.
    done = _upgraded(settings.database_url)
    if is_new:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(_starter(store.database_url), encoding="utf-8")
    if as_json:
        print_json({"config": str(path), "written": is_new, **done})
        return
    click.echo(f"{'Wrote' if is_new else 'Kept'} {path}.\n{_sentence(done)}")
    click.echo(
        f'Next: build the layer with DecisionLayer("{path}"), and give the other commands '
        f"--config {path} or set DECISION_CONFIG."
    )


def _starter(url: str | None) -> str:
    text = (shipped("config") / "decision.yaml").read_text(encoding="utf-8")
    if url is None:
        return text
    try:
        given = make_url(url)
    except (ArgumentError, ValueError):  # Such as one with several hosts.
        given = parse_url(url)
    where = {key: value for key, value in given.query.items() if key in _WHERE}
    public = URL.create(
        given.drivername, given.username, None, given.host, given.port, given.database, where
    )
    written = json.dumps(public.render_as_string())
    if public != given:
        written += "  # Its password and options are left out: set DECISION_DATABASE_URL."
    return text.replace(_DEFAULT_URL, written)


@click.group()
def db() -> None:
    """Manage the store's tables."""


@db.command("upgrade")
@click.option("--sql", is_flag=True, help="Print the DDL, and connect to nothing.")
@click.option(
    "--from", "start", type=click.Choice(REVISIONS), help="With --sql: the revision in place."
)
@store_options
@json_option
def upgrade_command(sql: bool, start: str | None, store: StoreOptions, as_json: bool) -> None:
    """Create the tables, or bring them up to this release. Safe to run again, and concurrently."""
    url = store.settings().database_url
    if start and not sql:
        raise click.UsageError("--from goes with --sql.")
    if sql:
        ddl = upgrade_sql(url, start)
        print_json({"sql": ddl}) if as_json else click.echo(ddl)
    elif as_json:
        print_json(_upgraded(url))
    else:
        click.echo(_sentence(_upgraded(url)))


def _upgraded(url: str) -> dict[str, object]:
    with closing(Database(url)) as database:
        changed = upgrade(database)
        return {"database": database.shown_url, "revision": revision(database), "changed": changed}


def _sentence(done: dict[str, object]) -> str:
    when = "now" if done["changed"] else "already"
    return f"The store {done['database']} is {when} at schema {done['revision']}."
