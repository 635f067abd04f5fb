"""Which calls, and which version, a question is about."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime
from typing import TypedDict, Unpack

from decision.core.clock import DAY_US, HOUR_US, SYSTEM_CLOCK, Clock, to_micros
from decision.core.errors import InputError
from decision.core.record import Declaration, candidate_of, pair_number
from decision.core.settings import MAIN
from decision.core.vocabulary import DEFAULT_WORKSPACE, Mode
from decision.store import catalog
from decision.store.db.database import Database
from decision.store.read.counts import HOURS_KEPT_US, Scope, folded_until_us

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


def counted_scope(db: Database, scenario: str, **where: Unpack[Window]) -> Scope:
    """As `scope_of`, and widened to whole days where the counts are folded."""
    scope = scope_of(scenario, **where)
    if scope.since_us >= where.get("clock", SYSTEM_CLOCK).micros() - HOURS_KEPT_US:
        return scope
    folded_us = folded_until_us(db, scenario)
    if scope.since_us < folded_us:
        scope = replace(scope, since_us=scope.since_us // DAY_US * DAY_US)
    if scope.until_us < folded_us:
        scope = replace(scope, until_us=-(-scope.until_us // DAY_US) * DAY_US)
    return scope


def meant_version(
    db: Database,
    scenario: str,
    version: str | None,
    clock: Clock = SYSTEM_CLOCK,
    candidate: str | None = None,
) -> Declaration:
    """The named version or candidate, or else the main one. It never guesses among several.

    A candidate's own hash stands for it against the legacy code that runs now.
    """
    declared = catalog.current(db, scenario, version, candidate)
    if version is not None and "." in version:
        return declared
    known = catalog.declarations(db, scenario)
    running = {one.version for one in catalog.workers(db, scenario, now_us=clock.micros())}
    # A process that has the scenario OFF by configuration runs no version of it.
    running -= {one.version for one in known if one.mode is Mode.OFF}
    name = candidate or MAIN
    namesakes = {one.version for one in known if one.candidate_name == name}
    rivals = sorted(set(map(candidate_of, running & namesakes)))
    if version is None and len(rivals) > 1:
        raise InputError(
            f"{len(rivals)} versions of {declared.title} are running ({', '.join(rivals)}; "
            f"{declared.candidate} was declared last); name one with --version"
        )
    pair = current_pair(known, declared.candidate, running)
    return replace(pair, candidate_name=declared.candidate_name)


def current_pair(
    known: Sequence[Declaration], candidate: str, running: Collection[str]
) -> Declaration:
    """`known` has the one last declared first. In a deploy, the newer legacy code counts."""
    last, *others = (one for one in known if one.candidate == candidate)
    live = [last, *(one for one in others if one.version in running)]
    return max(live, key=lambda one: pair_number(one.version))
