"""What deploying a module would do to the rollouts that run now."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, redirect_stdout
from typing import NamedTuple

from decision.cli.common import StoreOptions
from decision.cli.importing import import_host
from decision.core.clock import SYSTEM_CLOCK
from decision.core.errors import InputError
from decision.core.record import Declaration
from decision.core.settings import Settings
from decision.core.vocabulary import Mode
from decision.rollout.lineup import Lineup, displaced, share_of
from decision.runtime.setup.forced import Forced, open_layers
from decision.store import catalog
from decision.store.control import Control, Rollout, read_controls
from decision.store.db.database import Database
from decision.store.health import Finding
from decision.store.ledger.entries import Budget
from decision.store.write import versions

_CHECK = "rollout"


class Code(NamedTuple):
    """One layer of the module, and the candidates of its scenarios."""

    settings: Settings
    declared: list[Declaration]


def load(module: str, store: StoreOptions) -> list[Code]:
    """Imports it beside a store in memory: to declare a version in the real one is to deploy it."""
    settings = store.settings() if store.config or store.section else None
    with redirect_stdout(sys.stderr), Forced(settings=settings, database_url=store.database_url):
        with Forced("sqlite://", settings=settings, cap=Budget("doctor", 0)):
            import_host(module)
        found = [
            Code(one.setup.settings, [d for plan in plans for d, _ in plan.declarations()])
            for one in list(open_layers)
            if (plans := list(one.setup.plans.values()))
        ]
    if not found:
        raise InputError(f"importing {module} declares no scenario")
    return sorted(found, key=lambda code: code.declared[0].scenario)


def rollouts(code: Code, everything: Sequence[Code]) -> Iterator[Finding]:
    url = code.settings.database_url
    elsewhere = {d.scenario for one in everything if one is not code for d in one.declared}
    with closing(Database(url)) as db:
        controls = [one for one in read_controls(db).values() if one.rollouts or one.ramp]
        for control in controls:
            own = [one for one in code.declared if one.scenario == control.scenario]
            if own:
                yield from _scenario(db, control, own)
            elif control.scenario not in elsewhere:
                message = f"{control.scenario} is rolled out, and this code does not declare it"
                fix = "if it is this backend's, name the module that does"
                yield Finding(_CHECK, "warn", message, fix)
    if not controls:
        yield Finding(_CHECK, "ok", "none is running, so this code ends none")


def _scenario(db: Database, control: Control, own: Sequence[Declaration]) -> Iterator[Finding]:
    name = control.scenario
    if own[0].mode is Mode.OFF:
        message = f"{name} is rolled out, and this configuration turns it OFF"
        fix = "check with the backend's own configuration, or roll it back before the deploy"
        yield Finding(_CHECK, "fail", message, fix)
        return
    kept = {one.declared.candidate: one for one in versions.look_up(db, own)}
    lineup = Lineup(catalog.declarations(db, name))
    workers = catalog.workers(db, name, now_us=SYSTEM_CLOCK.micros())
    live = lineup.live(workers).union(kept)
    stack = [one for one in control.rollouts if one.version in live]
    serving = displaced(Rollout("", 100), stack)
    running = {one.version: f"rollout to {share_of(one.percent, one.workspaces)}" for one in stack}
    if control.ramp:
        running.setdefault(control.ramp.version, "ramp")
        serving.add(control.ramp.version)
    for version, what in running.items():
        whose = f"{name}: {lineup.name_of(version)}"
        if version in kept:
            anew = "" if kept[version].known else "; the legacy code changed, so evidence restarts"
            yield Finding(_CHECK, "ok", f"{whose} keeps its {what}{anew}")
        elif version in serving:
            message = f"{whose} is not in this code, so a deploy would end its {what}"
            fix = (
                "leave that version as it is, and add the change as a challenger, as in "
                'challengers={"v2": function}; or roll it back before the deploy'
            )
            yield Finding(_CHECK, "fail", message, fix)
        else:
            message = f"{whose} is not in this code, so no rollback can return to it"
            yield Finding(_CHECK, "warn", message, "keep it until its successor has held")
    if not running:
        yield Finding(_CHECK, "ok", f"{name}: an earlier deploy has ended its rollout")
