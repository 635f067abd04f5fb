"""`decision backtest`."""

import shlex
import sys
from collections import deque
from contextlib import closing, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from decision.cli.backtesting import CASE_CLOCK, Backtester, candidate_named
from decision.cli.common import (
    StoreOptions,
    candidate_option,
    json_option,
    note,
    print_json,
    progress,
    scratch_store,
    store_options,
)
from decision.cli.gate import EXIT_STATUS
from decision.cli.importing import import_named
from decision.cli.sandbox import check_spending, max_usd_option, sandbox
from decision.core.errors import InputError
from decision.evidence.backtest import Backtest, Change
from decision.evidence.draw_files import write_differences
from decision.evidence.model import Verdict
from decision.evidence.wording import amount, unit
from decision.runtime.api.scenario import Scenario
from decision.store.schema import open_store

_SHOWN = 3


@click.command()
@click.argument("target", metavar="MODULE:FUNCTION")
@click.option("--version", metavar="HASH", help="Only the cases that this version recorded.")
@candidate_option
@click.option("--review", metavar="FILE", help="Write the unlabelled differences to a new file.")
@max_usd_option
@store_options
@json_option
def backtest(
    target: str,
    version: str | None,
    candidate: str | None,
    review: str | None,
    max_usd: float | None,
    store: StoreOptions,
    as_json: bool,
) -> None:
    """Run today's new logic on the stored cases, and show what it fixes and what it breaks.

    The legacy function does not run, and nothing is stored. Exits 1 if the code is worse than
    what was recorded, and 3 if --max-usd ran out first. It never grants a PASS.
    """
    if review and (review == "-" or Path(review).is_file()):
        raise InputError(f"--review needs the name of a new file, and {review} is none")
    # What the host prints must not mix with the result.
    with (
        scratch_store(None) as (url, _),
        redirect_stdout(sys.stderr),
        replace(sandbox(store, url, max_usd), call_clock=CASE_CLOCK),
    ):
        scenario = _scenario_of(target)
        plan = scenario._handle.plan
        chosen = candidate_named(plan, candidate)
        check_spending(scenario.name, [chosen], max_usd)
        live_url = store.database_url or scenario.layer._setup.own_database_url
        with closing(open_store(live_url, create=False)) as db, progress("Testing") as show:
            run = Backtester(db, plan, chosen, version)
            if review:
                write_differences(db, review, run.run(show))
            else:
                deque(run.run(show), 0)
            result = run.result()
    if as_json:
        print_json(result)
    else:
        click.echo("\n".join(lines_of(result)))
    if result.unlabelled and review:
        label = shlex.join(["decision", "label", result.scenario, review])
        note(f"Fill in the labels that you know, then run this, and test again: {label}")
    elif result.unlabelled:
        note("To label the new differences, write them to a file with --review FILE.")
    if result.worse or not result.complete:
        sys.exit(EXIT_STATUS[Verdict.FAIL if result.worse else Verdict.INSUFFICIENT])


def _scenario_of(target: str) -> Scenario[Any]:
    found = import_named(target)
    if not isinstance(scenario := getattr(found, "scenario", found), Scenario):
        raise InputError(f"{target} is not a wrapped function or a scenario")
    return scenario


def lines_of(result: Backtest) -> list[str]:
    def count(change: Change, meaning: str) -> str:
        names = [repr(one.subject or one.id) for one in result.examples[change][:_SHOWN]]
        such = f", such as {', '.join(names)}" if names and change is not Change.FIXED else ""
        return f"{getattr(result, change):,}  {meaning}{such}"

    shown = partial(amount, in_cost=result.in_cost)
    gain = f"{shown(result.gain)} {unit(result.in_cost)}"
    if result.unlabelled:
        gain += f" ({shown(result.gain_low)} to {shown(result.gain_high)} once all are labelled)"
    rows = {
        "Cases": f"{result.cases:,}",
        "Fixed": count(Change.FIXED, "were wrong and are right"),
        "Broken": count(Change.BROKEN, "were right and are wrong"),
        "Still wrong": count(Change.STILL_WRONG, "were wrong and stay so"),
        "Unlabelled": count(Change.UNLABELLED, "have a new answer and no label"),
        "Failed": result.failed and f"{result.failed:,}  give a new error or a timeout",
        "Skipped": result.skipped and f"{result.skipped:,}  have no legacy answer that fits",
        "Partial": result.partial and f"{result.partial:,}  hold only a part of their input",
        "Gain": gain,
    }
    recorded = ", ".join(one.version for one in result.recorded)
    return [
        f"{result.scenario}, version {result.version}, against the recorded {recorded}",
        *(f"  {name:<13}{text}" for name, text in rows.items() if text),
        *(f"{error} ({n:,})" for error, n in result.errors.items()),
        *([] if result.complete else ["It stopped early, since --max-usd was used up."]),
        result.why,
    ]
