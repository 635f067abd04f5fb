"""`decision track`: the events of KPIs, from a file."""

import sys
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import click

from decision.cli.common import (
    StoreOptions,
    json_option,
    moment,
    print_json,
    problem_teller,
    progress,
    store_options,
)
from decision.cli.main import USER_MISTAKE
from decision.core.errors import InputError
from decision.evidence.event_files import track_file
from decision.store import catalog


@click.command()
@click.argument("scenario")
@click.argument("file")
@click.option("--until", type=moment, metavar="WHEN", help="Up to when the file holds every event.")
@click.option("--timezone", metavar="NAME", help="Of times that name none. By default UTC.")
@store_options
@json_option
def track(
    scenario: str,
    file: str,
    until: datetime | None,
    timezone: str | None,
    store: StoreOptions,
    as_json: bool,
) -> None:
    """Store events from a CSV or JSON Lines file with the columns unit, at and one for each KPI.

    The columns kpi and value may stand in for the last. Without at, a value is the unit's total.
    Good rows are stored and the others are named by line, with exit status 2. It is safe to run
    again.
    """
    zone = _zone(timezone)
    with store.open() as db:
        with progress("Tracking") as show_progress:
            done = track_file(
                db,
                catalog.current(db, scenario),
                file,
                until=until,
                zone=zone,
                on_problem=problem_teller(),
                on_progress=show_progress,
            )
        if as_json:
            print_json({"database": db.shown_url, **dict(done)})
        else:
            refused = f" Rows refused: {done.illegal:,}." if done.illegal else ""
            reach = f" Complete up to {done.until:%Y-%m-%d %H:%M} UTC." if done.until else ""
            click.echo(
                f"Events: {done.events:,} stored, {done.touched:,} of them for touched units."
                f"{refused}{reach} Database: {db.shown_url}"
            )
    if done.illegal:
        sys.exit(USER_MISTAKE)


def _zone(name: str | None) -> tzinfo:
    try:
        return ZoneInfo(name) if name else UTC
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"unknown time zone {name!r}; write one such as Europe/Berlin") from None
