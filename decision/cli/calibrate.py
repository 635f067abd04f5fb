"""`decision calibrate`: coverage, accuracy and gain at each confidence threshold."""

from itertools import groupby
from typing import Any

import click

from decision.cli.common import (
    StoreOptions,
    candidate_option,
    console,
    json_option,
    print_json,
    range_options,
    store_options,
)
from decision.cli.report import table, version_option
from decision.evidence import thresholds
from decision.evidence.wording import amount


@click.command()
@click.argument("scenario")
@click.option(
    "--accuracy", default=0.95, show_default=True, help="How often a taken proposal must be right."
)
@click.option("--assume-random", is_flag=True, help="Take the labels to stand for all proposals.")
@range_options
@version_option
@candidate_option
@store_options
@json_option
def calibrate(scenario: str, store: StoreOptions, as_json: bool, **asked: Any) -> None:
    """Show what each confidence threshold would have done, and recommend one."""
    with store.open() as db:
        found = thresholds.calibrate(db, scenario, **asked)
    if as_json:
        print_json(found)
        return
    out = console()
    out.print(f"{scenario}, version {found.version}\n", style="bold")
    gain = "Saved per decision" if found.in_cost else "Gain"
    out.print(table(["", "Threshold", "Coverage", "Labels", "Accuracy", gain], _rows(found), 5))
    if found.error is not None:
        out.print(f"\nCalibration error {found.error:.1%}, by {found.basis} labels.")
    for sentence in found.why:
        out.print(sentence, soft_wrap=True)


def _rows(found: thresholds.Recommendation) -> list[list[object]]:
    """Of thresholds that take the same proposals, the highest, and any that has a remark."""
    remarks = {found.threshold: "in force"}
    for remark, one in (("recommended", found.recommended), ("cheapest", found.cheapest)):
        if one:
            remarks[one.threshold] = ", ".join(filter(None, [remarks.get(one.threshold), remark]))
    rows: list[list[object]] = []
    for _, group in groupby(found.thresholds, lambda line: (line.coverage, line.labelled)):
        *lower, highest = group
        for line in [*(line for line in lower if line.threshold in remarks), highest]:
            accuracy = "" if line.accuracy is None else f"{line.accuracy:.1%}"
            gain = "" if line.gain is None else amount(line.gain, found.in_cost)
            shown = [f"{line.threshold:g}", f"{line.coverage:.1%}", line.labelled, accuracy, gain]
            rows.append([remarks.get(line.threshold, ""), *shown])
    return rows
