"""`decision status`."""

import click
from rich.console import Console

from decision.cli.common import StoreOptions, console, json_option, print_json, store_options
from decision.cli.report import table, verdict_text
from decision.core.settings import MAIN
from decision.core.vocabulary import Mode
from decision.rollout.audit import AuditEntry, trail
from decision.rollout.ramp import ENDED, STARTED
from decision.rollout.status import ScenarioStatus, WorkerStatus
from decision.rollout.status import status as read_status
from decision.store.write.erasures import ERASE


@click.command()
@click.argument("scenario", required=False)
@click.option(
    "--history",
    type=click.IntRange(0, 100_000),
    default=10,
    show_default=True,
    metavar="N",
    help="How many of the latest changes to show.",
)
@store_options
@json_option
def status(scenario: str | None, history: int, store: StoreOptions, as_json: bool) -> None:
    """Show mode, percent, version and verdict, which workers have obeyed, and the audit trail."""
    with store.open() as db:
        found, changes = read_status(db, scenario), trail(db, scenario, limit=history)
    if as_json:
        print_json({**dict(found), "audit": changes})
        return
    out = console()
    out.print(f"Database: {found.database}\n", style="dim", soft_wrap=True)
    if not found.scenarios:
        out.print("No process has declared a scenario yet.")
    for one in found.scenarios:
        _print_scenario(out, one, every_worker=scenario is not None)
    if changes:
        versions = {(c.scenario, c.version) for c in changes if c.version}
        several = len(versions) > len(dict(versions))
        rows = [
            [f"{c.at:%Y-%m-%d %H:%M:%S}", c.scenario or "(all)", _describe_change(c, several)]
            for c in changes
        ]
        out.print(table(["When (UTC)", "Scenario", "Change"], rows))


def describe_state(state: ScenarioStatus | AuditEntry | WorkerStatus) -> str:
    if state.mode is not Mode.ACTIVE:
        return state.mode
    if getattr(state, "trial", False):
        return f"ACTIVE at {state.percent:g}%, as a trial"
    workspaces = getattr(state, "workspaces", None)
    return f"ACTIVE at {state.percent:g}%" + (f" in {', '.join(workspaces)}" if workspaces else "")


def _describe_change(change: AuditEntry, several: bool) -> str:
    reason = f": {change.reason}" if change.reason else ""
    if change.action == ERASE:
        return f"{change.action} by {change.who}{reason}"
    if path := (change.evidence or {}).get("path"):
        return f"{change.action} {path} by {change.who}{reason}"
    if change.action in (STARTED, ENDED):
        return f"{change.action} by {change.who}{reason}"
    which = f" of {change.version}" if change.version and several else ""
    return f"{change.action}{which} to {describe_state(change)} by {change.who}{reason}"


def _print_scenario(out: Console, one: ScenarioStatus, *, every_worker: bool) -> None:
    out.print(f"{one.scenario}: {describe_state(one)}", style="bold", soft_wrap=True)
    obeyed = sum(worker.obeyed and not worker.kill_file for worker in one.workers)
    running = f"{obeyed} of {len(one.workers)} workers obey" if one.workers else "no worker running"
    name = "" if one.candidate == MAIN else f"{one.candidate}, "
    out.print(f"  {name}version {one.version},", verdict_text(one.verdict), f"({running})")
    for worker in one.workers:
        other = f", on version {worker.version}" if worker.version != one.version else ""
        if every_worker or other or not worker.obeyed or worker.mode is not one.mode:
            how = "kill file" if worker.kill_file else "obeyed" if worker.obeyed else "BEHIND"
            state = f"{describe_state(worker)}{other}, {how}"
            out.print(f"  {worker.host} pid {worker.pid}: {state}", soft_wrap=True)
    ramp = [one.ramp.plan, one.ramp.waiting] if one.ramp else []
    ramp = [sentence for sentence in ramp if sentence not in one.next_step]
    for sentence in filter(None, [one.served, one.warning, *ramp, f"Next: {one.next_step}\n"]):
        out.print(f"  {sentence}", soft_wrap=True)
