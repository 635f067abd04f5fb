"""Which calls, and which version, a question is about."""

from datetime import datetime
from typing import TypedDict

from decision.core.clock import DAY_US, HOUR_US, SYSTEM_CLOCK, Clock, to_micros
from decision.core.errors import InputError
from decision.core.record import Declaration
from decision.core.vocabulary import DEFAULT_WORKSPACE, Mode
from decision.store import catalog
from decision.store.db.database import Database
from decision.store.read.counts import Scope

DEFAULT_DAYS = 7


class Window(TypedDict, total=False):
    """The arguments of `scope_of` that a caller may leave out."""

    workspace: str | None
    since: datetime | None
    until: datetime | None
    clock: Clock


def scope_of(
    scenario: str,
    workspace: str | None = DEFAULT_WORKSPACE,
    since: datetime | None = None,
    until: datetime | None = None,
    clock: Clock = SYSTEM_CLOCK,
) -> Scope:
    """The last 7 days by default, widened to whole hours, which are the fastest to count."""
    now_us = clock.micros()
    until_us = (now_us // HOUR_US + 1) * HOUR_US if until is None else to_micros(until)
    if since is None:
        since_us = (min(until_us, now_us) - DEFAULT_DAYS * DAY_US) // HOUR_US * HOUR_US
    elif (since_us := to_micros(since)) >= until_us and until is not None:
        raise InputError("since must be before until")
    return Scope(scenario, workspace, max(since_us, 0), max(since_us, until_us, 0))


def meant_version(
    db: Database, scenario: str, version: str | None, clock: Clock = SYSTEM_CLOCK
) -> Declaration:
    """The named version, or else the current one. It never guesses among several that run."""
    declared = catalog.current(db, scenario, version)
    if version is None:
        running = {one.version for one in catalog.workers(db, scenario, now_us=clock.micros())}
        # A process that has the scenario OFF by configuration runs no version of it.
        running -= {
            one.version for one in catalog.declarations(db, scenario) if one.mode is Mode.OFF
        }
        if len(running) > 1:
            raise InputError(
                f"{len(running)} versions of {scenario} are running ({', '.join(sorted(running))}; "
                f"{declared.version} was declared last); name one with --version"
            )
    return declared
