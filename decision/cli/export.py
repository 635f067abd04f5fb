"""`decision export`."""

import sys
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import click

from decision.cli.common import StoreOptions, note, progress, range_options, store_options
from decision.core.clock import DAY_US, SYSTEM_CLOCK, to_micros
from decision.core.vocabulary import Mode
from decision.evidence.export import COLUMNS, export_row
from decision.store.catalog import current
from decision.store.read.records import RecordFilter, iter_records
from decision.tabular.table import Format, write_table


@click.command()
@click.argument("scenario")
@click.option("-o", "--out", default="-", metavar="FILE", help="Standard output by default.")
@click.option(
    "--format", type=click.Choice(["csv", "jsonl"]), help="By default, as FILE's name says."
)
@click.option("--json", "format", flag_value="jsonl", help="The same as --format jsonl.")
@click.option("--changed", is_flag=True, help="Only where the new logic differed.")
@click.option(
    "--served-changes",
    is_flag=True,
    help="Only where callers got something other than the baseline: what a rollback cannot undo.",
)
@click.option("--version", metavar="HASH", help="Only this version's records.")
@range_options
@store_options
def export(
    scenario: str,
    out: str,
    format: Format | None,
    changed: bool,
    served_changes: bool,
    version: str | None,
    workspace: str | None,
    since: datetime | None,
    until: datetime | None,
    store: StoreOptions,
) -> None:
    """Write a scenario's records as CSV or JSON Lines, oldest first.

    It covers the last 7 days by default; with --served-changes, all time. Fill in the `label`
    column and `decision label` reads the file back.
    """
    until_us = to_micros(until) if until else SYSTEM_CLOCK.micros()
    earliest_us = 0 if served_changes else until_us - 7 * DAY_US
    which = RecordFilter(
        scenario=scenario,
        workspace=workspace,
        since_us=to_micros(since) if since else earliest_us,
        until_us=until_us,
        version=version,
        mode=Mode.ACTIVE if served_changes else None,
        changed=changed or served_changes or None,
    )
    count = 0
    with (
        store.open() as db,
        progress("Exporting", hidden=out == "-" and sys.stdout.isatty()) as show,
    ):
        current(db, scenario, version)  # Raises for a name that is unknown.

        def rows() -> Iterator[Any]:
            nonlocal count
            for count, record in enumerate(iter_records(db, which), 1):
                if count % 1000 == 0:
                    show(count, None)
                yield export_row(record)

        write_table(out, COLUMNS, rows(), format)
    where = "all workspaces" if workspace is None else f"workspace {workspace}"
    note(f"Exported {count:,} records of {where}{'' if out == '-' else f' to {out}'}.")
