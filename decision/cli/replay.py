"""`decision replay`."""

import inspect
import sys
from contextlib import redirect_stdout
from dataclasses import asdict, replace
from typing import Any

import click

from decision.cli.common import (
    StoreOptions,
    candidate_option,
    json_option,
    note,
    print_json,
    problem_teller,
    progress,
    scratch_store,
    serve_options,
    store_options,
)
from decision.cli.dashboard import serve
from decision.cli.importing import import_named
from decision.cli.replaying import Replay, Tally
from decision.cli.report import print_report
from decision.cli.sandbox import check_spending, max_usd_option, sandbox
from decision.core.errors import InputError
from decision.evidence.report import build_report
from decision.rollout.report import stated
from decision.runtime.api.scenario import Scenario
from decision.store import catalog


@click.command()
@click.argument("target", metavar="MODULE:FUNCTION")
@click.argument("file")
@click.option("--label-column", metavar="NAME", help="The column of the truth.  [default: label]")
@click.option("--sampled", is_flag=True, help="The rows that have a label were picked at random.")
@candidate_option
@max_usd_option
@serve_options
@store_options
@json_option
def replay(
    target: str,
    file: str,
    label_column: str | None,
    sampled: bool,
    candidate: str | None,
    max_usd: float | None,
    serving: bool,
    port: int | None,
    store: StoreOptions,
    as_json: bool,
) -> None:
    """Send a CSV or JSON Lines file through a wrapped function in SHADOW, and print the report.

    Columns fill the parameters of the same name, and a `label` column is the truth. It also reads
    what `decision export --cases` wrote. The function really runs, once for each row. Records go to
    a throwaway store, unless --database-url is given.
    """
    causes: dict[str, str] = {}
    with scratch_store(store.database_url) as (url, db):
        forced = replace(sandbox(store, url, max_usd), refused=causes.__setitem__)
        # What the host prints must not mix with the report.
        with redirect_stdout(sys.stderr), forced:
            function = _wrapped_function(target)
            scenario = function.scenario
            check_spending(scenario.name, scenario._handle.plan.candidates, max_usd)
            if candidate is not None:  # A wrong name shows before the work.
                scenario.layer.report(scenario, candidate=candidate)
            run = Replay(
                function,
                label_column=label_column,
                sampled=sampled,
                report=problem_teller(),
                why_refused=lambda: causes[scenario.name],
            )
            with progress("Replaying") as show:
                run.run(file, show)
            version = scenario.evidence_version
            if candidate is not None:
                version = catalog.named(db, scenario.name, candidate).version
        tally = run.tally
        if not tally.replayed:
            cause = (
                f"none of its {tally.rows:,} rows could be replayed"
                if tally.rows
                else "has no rows"
            )
            raise InputError(f"{file}: {cause}")
        report = build_report(db, scenario.name, workspace=None, version=version, only_version=True)
        report = stated(db, report)
        if as_json:
            print_json(report.model_dump(mode="json") | {"replay": asdict(tally)})
        else:
            click.echo(f"{_summary(tally)}\n")
            print_report(report, as_json=False)
        if store.database_url:
            note(f"The records are in {db.shown_url}.")
        else:
            note("These records are thrown away. A rollout rests on the live store's own evidence.")
        if serving:
            serve(db, scenario=scenario.name, port=port)


def _wrapped_function(target: str) -> Any:
    found = import_named(target)
    if not isinstance(getattr(found, "scenario", None), Scenario):
        raise InputError(f"{target} is not wrapped; decorate it with @scenario.wrap")
    if "self" in inspect.signature(found).parameters:
        raise InputError(f"{target} is a method; name it on an instance, as in app:service.route")
    return found


def _summary(tally: Tally) -> str:
    troubles = {
        "could not be converted": tally.unconvertible,
        "raised": tally.raised,
        "had an illegal label": tally.bad_labels,
    }
    ending = "".join(f"; {n:,} {trouble}" for trouble, n in troubles.items() if n)
    return f"Replayed {tally.replayed:,} of {tally.rows:,} rows{ending}."
