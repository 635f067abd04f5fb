"""What processes have declared, and which of them are running."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, select

from decision.core.clock import SECOND_US
from decision.core.errors import InputError
from decision.core.questions import Question, question_from
from decision.core.record import Declaration, pair_number
from decision.core.settings import MAIN, Policy, suggestion
from decision.core.value import Value
from decision.core.vocabulary import Mode, stored_mode
from decision.store import tables
from decision.store.db.database import Database
from decision.store.db.statements import upsert
from decision.store.rows import POOLED
from decision.store.terms import policy_from, terms_in

HEARTBEAT_S = 10
RUNNING_FOR_US = 3 * HEARTBEAT_S * SECOND_US
"""A worker that has been silent for longer is taken to have stopped."""

_version, _cell = tables.version.c, tables.cell.c
# Built once, as they are run for each verdict.
_ALL_DECLARED = select(tables.version).order_by(_version.declared_us.desc())
_WITH_CHALLENGERS = select(_version.scenario).where(_version.challengers.is_not(None))
_DECLARED = _ALL_DECLARED.where(_version.scenario == bindparam("scenario"))
_POOLED = select(_cell.id).where(_cell.scenario == bindparam("scenario"), _cell.workspace == POOLED)
_POOLED = _POOLED.limit(1)


class Worker(NamedTuple):
    """One process's view of one scenario. `revision` is that of `rollout.state.Serving`."""

    id: str
    scenario: str
    host: str
    pid: int
    version: str
    mode: str
    percent: float
    revision: int
    seen_us: int


def scenarios(db: Database, workspaces: Collection[str] | None = None) -> list[str]:
    """All that were declared, or those that these workspaces have called."""
    query = select(_version.scenario).distinct()
    if workspaces is not None:
        called = select(tables.cell.c.scenario).where(tables.cell.c.workspace.in_(workspaces))
        query = query.where(_version.scenario.in_(called.distinct()))
    return sorted(db.column(query))


def declarations(db: Database, scenario: str) -> list[Declaration]:
    """The scenario's versions, the one last declared first, and challengers after all others.

    Raises `InputError` if it has none.
    """
    rows = db.rows(_DECLARED, {"scenario": scenario})
    if not rows:
        advice = suggestion(scenario, scenarios(db))
        raise InputError(f"unknown scenario {scenario!r} in {db.shown_url}; {advice}")
    return _declarations(rows)


def all_declarations(db: Database) -> dict[str, list[Declaration]]:
    """The `declarations` of every scenario, in one query."""
    rows: dict[str, list[Any]] = {}
    for row in db.rows(_ALL_DECLARED):
        rows.setdefault(row.scenario, []).append(row)
    return {name: _declarations(own) for name, own in rows.items()}


def _declarations(rows: Sequence[Any]) -> list[Declaration]:
    return [
        Declaration(
            row.scenario,
            row.version,
            _question(row.question),
            _policy(row.policy, row.terms),
            stored_mode(row.mode),
            row.provider_version,
            name=row.name,
            first_declared_us=row.first_declared_us,
            candidate_name=row.challenger or MAIN,
            challengers=json.loads(row.challengers or "{}"),
            risk_share=row.risk_share or 1.0,
        )
        for row in sorted(rows, key=lambda row: row.challenger is not None)
    ]


def current(
    db: Database, scenario: str, version: str | None = None, candidate: str | None = None
) -> Declaration:
    """The named version or candidate, or else the main one last declared. Raises `InputError`."""
    if candidate is not None:
        if version is not None:
            raise InputError("name either a candidate or a version, not both")
        return named(db, scenario, candidate)
    known = {one.version: one for one in declarations(db, scenario)}
    if version is None:
        return next(iter(known.values()))
    if version not in known:
        # The hash of code that has taken over a version of release 0.1.0, or a first pair.
        claimed = select(_version.version).where(
            _version.scenario == scenario, _version.code == version
        )
        for name in [*sorted(db.column(claimed)), version.removesuffix(".1")]:
            if name in known:
                return known[name]
        raise InputError(
            f"{scenario} has no version {version!r}; {suggestion(version, list(known))}"
        )
    return known[version]


def candidates(known: Sequence[Declaration], main: Declaration) -> dict[str, Declaration]:
    """A main version and its challengers by name, each against its latest legacy code."""
    found = {MAIN: main}
    for name, code in main.challengers.items():
        if pairs := [one for one in known if one.candidate == code]:
            latest = max(pairs, key=lambda one: pair_number(one.version))
            found[name] = replace(latest, candidate_name=name)
    return found


def beside(db: Database, declared: Declaration) -> list[Declaration]:
    """The candidates that it last ran with, itself included, the main one first."""
    known = declarations(db, declared.scenario)
    # Of a main one, each pair with other legacy code has its own challengers.
    for main in sorted(known, key=lambda one: one.version != declared.version):
        if declared.candidate in (main.candidate, *main.challengers.values()) and (
            main.candidate_name == MAIN
        ):
            return [
                replace(declared, candidate_name=name)
                if one.candidate == declared.candidate
                else one
                for name, one in candidates(known, main).items()
            ]
    return [declared]


def with_challengers(connection: Connection, scenario: str | None = None) -> set[str]:
    """The scenarios, of all or of one, whose calls may have several records."""
    query = _WITH_CHALLENGERS
    if scenario is not None:
        query = query.where(_version.scenario == scenario)
    return set(connection.scalars(query))


def named(db: Database, scenario: str, candidate: str) -> Declaration:
    """One of the candidates last declared, or else the last with that name. Raises `InputError`."""
    known = declarations(db, scenario)
    found = {one.candidate_name: one for one in reversed(known)} | candidates(known, known[0])
    if candidate not in found:
        advice = suggestion(candidate, list(found))
        raise InputError(f"{scenario} has no candidate {candidate!r}; {advice}")
    return found[candidate]


def questions(connection: Connection, scenario: str) -> Mapping[str, Question[Any]]:
    """The question of each of the scenario's versions."""
    query = select(_version.version, _version.question).where(_version.scenario == scenario)
    return {version: _question(text) for version, text in connection.execute(query)}


def workspaces(db: Database, scenario: str | None = None) -> list[str]:
    """Every workspace that has had a call."""
    query = select(tables.cell.c.workspace).where(tables.cell.c.workspace != POOLED).distinct()
    if scenario is not None:
        query = query.where(tables.cell.c.scenario == scenario)
    return sorted(db.column(query))


def has_tenants(db: Database, scenario: str) -> bool:
    """Whether any workspace but the default one has called it."""
    return bool(db.rows(_POOLED, {"scenario": scenario}))


def workers(db: Database, scenario: str | None = None, *, now_us: int) -> list[Worker]:
    """The workers that are running."""
    query = select(tables.worker).where(tables.worker.c.seen_us >= now_us - RUNNING_FOR_US)
    if scenario is not None:
        query = query.where(tables.worker.c.scenario == scenario)
    return sorted(Worker(*row) for row in db.rows(query))


def shares_lock_with_active(db: Database, now_us: int) -> bool:
    """SQLite has one lock for all writers, and each ACTIVE call waits for it."""
    return bool(db.file) and any(one.mode == Mode.ACTIVE for one in workers(db, now_us=now_us))


def announce(db: Database, views: Sequence[Worker]) -> None:
    """A worker's heartbeat."""
    statement = upsert(db, tables.worker, replace=Worker._fields[2:])
    with db.write() as connection:
        connection.execute(statement, [view._asdict() for view in sorted(views)])


def sign_off(db: Database, worker_ids: Sequence[str]) -> None:
    with db.write() as connection:
        connection.execute(delete(tables.worker).where(tables.worker.c.id.in_(worker_ids)))


@lru_cache(maxsize=1024)
def _question(text: str) -> Question[Any]:
    return question_from(json.loads(text), Value)


@lru_cache(maxsize=1024)
def _policy(policy: str, terms: str | None) -> Policy:
    return policy_from(terms_in(policy, terms))
