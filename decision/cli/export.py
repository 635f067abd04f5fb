"""`decision export`."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any

import click

from decision.cli.common import StoreOptions, note, progress, range_options, store_options
from decision.core.clock import DAY_US, SYSTEM_CLOCK, to_micros
from decision.core.errors import InputError
from decision.core.vocabulary import Mode
from decision.evidence import case_files
from decision.evidence.export import COLUMNS
from decision.store.catalog import current
from decision.store.db.database import Database
from decision.store.read.cases import CaseFilter, has_cases
from decision.store.read.records import RecordFilter, iter_fields
from decision.tabular.table import Format
from decision.tabular.writing import Page, paged, write_pages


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
@click.option(
    "--cases", is_flag=True, help="Instead, the captured inputs, as a file that replay reads."
)
@click.option("--version", metavar="HASH", help="Only this version's records.")
@click.option("--candidate", metavar="NAME", help="Only this candidate's records.")
@range_options
@store_options
def export(
    scenario: str,
    out: str,
    format: Format | None,
    changed: bool,
    served_changes: bool,
    cases: bool,
    version: str | None,
    candidate: str | None,
    workspace: str | None,
    since: datetime | None,
    until: datetime | None,
    store: StoreOptions,
) -> None:
    """Write a scenario's records as CSV or JSON Lines, oldest first.

    It covers the last 7 days by default; with --served-changes or --cases, all time. Fill in the
    `label` column and `decision label` reads the file back.
    """
    if cases and served_changes:
        raise click.UsageError("Give --cases or --served-changes, not both.")
    until_us = to_micros(until) if until else SYSTEM_CLOCK.micros()
    earliest_us = 0 if served_changes or cases else until_us - 7 * DAY_US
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
        declared = current(db, scenario, version, candidate)  # Raises for an unknown name.
        which = replace(which, version=declared.version) if candidate else which
        found = paged(_cases(db, which)) if cases else iter_fields(db, which, COLUMNS)

        def pages() -> Iterator[Page]:
            nonlocal count
            for page in found:
                show(count := count + len(page[0]), None)
                yield page

        write_pages(out, case_files.COLUMNS if cases else COLUMNS, pages(), format)
    where = "all workspaces" if workspace is None else f"workspace {workspace}"
    what = "cases" if cases else "records"
    note(f"Exported {count:,} {what} of {where}{'' if out == '-' else f' to {out}'}.")


def _cases(db: Database, like: RecordFilter) -> Iterator[list[Any]]:
    if not has_cases(db, like.scenario):
        raise InputError(f"{like.scenario} has no cases; set `capture: true` in its policy")
    names = ("scenario", "workspace", "version", "changed", "since_us", "until_us")
    which = CaseFilter(now_us=SYSTEM_CLOCK.micros(), **{n: getattr(like, n) for n in names})
    return case_files.case_rows(db, which)
