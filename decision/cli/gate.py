"""`decision gate`: the verdict, as an exit status that a pipeline can act on."""

import sys
from typing import Any

import click

from decision.cli.common import (
    StoreOptions,
    candidate_option,
    console,
    json_option,
    print_json,
    store_options,
)
from decision.cli.report import print_verdict, version_option
from decision.evidence.gate import gate as judge
from decision.evidence.model import Verdict
from decision.rollout.report import advised, state_of

EXIT_STATUS = {Verdict.PASS: 0, Verdict.FAIL: 1, Verdict.INSUFFICIENT: 3}


@click.command()
@click.argument("scenario")
@version_option
@candidate_option
@store_options
@json_option
def gate(scenario: str, store: StoreOptions, as_json: bool, **which: Any) -> None:
    """Judge a version over all workspaces and its whole history.

    Exits 0 on PASS, 1 on FAIL and 3 on INSUFFICIENT.
    """
    with store.open() as db:
        judgment = judge(db, scenario, **which)
        state = state_of(db, judgment)
    judgment = advised(judgment, state)
    if as_json:
        print_json(judgment)
    else:
        print_verdict(console(), judgment, state)
    sys.exit(EXIT_STATUS[judgment.verdict])
