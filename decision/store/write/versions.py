"""Stores what processes declare, and gives each pair of candidate and legacy code its name.

A candidate's first pair has the candidate's hash, `abc`. After an edit of the legacy code it is
`abc.2`, and so on. Evidence is kept under the pair's name, and a rollout under the candidate's.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from decision.core.legacy import Legacy, continues, wrapped_elsewhere
from decision.core.record import Declaration, candidate_of, pair_name, pair_number
from decision.core.settings import MAIN, Policy
from decision.store import tables
from decision.store.db.database import Database
from decision.store.db.statements import chunks, lock_scenarios, upsert
from decision.store.rows import compact
from decision.store.terms import policy_columns, restated, terms_in
from decision.store.write.risks import risk_shares

_LOCK = "(versions)"
_version = tables.version.c


class Placed(NamedTuple):
    """`declared` has the stored name and the terms in force. `known` is false if it is new."""

    declared: Declaration
    known: bool
    legacy: frozenset[Legacy]
    earliest_us: int


def look_up(db: Database, declared: Sequence[Declaration]) -> list[Placed]:
    """Where `declare` would put them. Nothing is written."""
    with db.read() as connection:
        return _place_all(connection, declared, restating=False)


def declare(
    db: Database,
    declared: Sequence[tuple[Declaration, int]],
    now_us: int,
    *,
    renewing: bool = False,
) -> list[Placed]:
    """Stores declarations, each with the time at which the code made it.

    Only the policy keys that a process has written replace stored ones, and none when it is
    `renewing`: a process that started since may have changed them.
    """
    days = [
        {"scenario": one.scenario, "days": one.policy.retention_days, "declared_us": now_us}
        for one, _ in sorted(declared, key=lambda pair: pair[0].scenario)
    ]
    renew = upsert(
        db,
        tables.version,
        replace=["policy", "terms", "mode", "name", "code", "legacy", "challenger", "challengers"],
        greatest=["declared_us", "seen_us"],
    )
    with db.write() as connection:
        lock_scenarios(connection, [_LOCK])
        placed = _place_all(connection, [one for one, _ in declared], restating=not renewing)
        lineups = _lineups(connection, declared, placed)
        rows = [
            _row(one.version, to, at, now_us) | lineups[one.scenario, one.version]
            for (one, at), to in zip(declared, placed, strict=True)
        ]
        connection.execute(renew, sorted(rows, key=lambda row: row["scenario"]))
        connection.execute(upsert(db, tables.retention, greatest=["declared_us"]), days)
    return placed


def _lineups(
    connection: Connection, declared: Sequence[tuple[Declaration, int]], placed: Sequence[Placed]
) -> dict[tuple[str, str], dict[str, Any]]:
    """For each scenario and hash, the columns that say what it runs beside."""
    together, stored = defaultdict(list), defaultdict(list)
    for (one, at), to in zip(declared, placed, strict=True):
        together[one.scenario].append((one, at, to.declared))
    names = ("scenario", "version", "declared_us", "challenger", "challengers", "risk_share")
    for some in chunks(sorted(together)):
        for row in connection.execute(select(*_version[names]).where(_version.scenario.in_(some))):
            stored[row.scenario].append(row)
    found = {}
    for scenario, own in together.items():
        rows = {row.version: row for row in stored[scenario]}
        known = {candidate_of(row.version): row.risk_share for row in rows.values()}
        hashes = {one.version: named.candidate for one, _, named in own}
        codes = hashes.values()
        shares = risk_shares([*map(known.get, codes)], [code not in known for code in codes])
        for (one, at, named), share in zip(own, shares, strict=True):
            columns = _names(one, at, rows.get(named.version), hashes)
            found[scenario, one.version] = columns | {"risk_share": share}
    return found


def _names(one: Declaration, at_us: int, row: Any, hashes: Mapping[str, str]) -> dict[str, Any]:
    """Its name and its challengers. A process from before a deploy leaves the new ones be."""
    if row is not None and row.declared_us > at_us:
        return {"challenger": row.challenger, "challengers": row.challengers}
    others = {name: hashes[code] for name, code in one.challengers.items()}
    name = None if one.candidate_name == MAIN else one.candidate_name
    # Never null again: labels may yet come for the calls that it shared.
    shared = others or name or (row is not None and row.challengers is not None)
    return {"challenger": name, "challengers": compact(others) if shared else None}


def _row(code: str, placed: Placed, declared_us: int, now_us: int) -> dict[str, Any]:
    one, declared_us = placed.declared, max(declared_us, placed.earliest_us)
    return {
        "scenario": one.scenario,
        "version": one.version,
        "question": compact(one.question.describe()),
        **policy_columns(one.policy),
        "mode": one.mode.value,
        "provider_version": one.provider_version,
        "name": one.name,
        "code": code,
        "legacy": compact(sorted(placed.legacy)),
        "first_declared_us": declared_us,
        "declared_us": declared_us,
        "seen_us": now_us,
    }


def _place_all(
    connection: Connection, declared: Sequence[Declaration], *, restating: bool
) -> list[Placed]:
    columns = _version["scenario", "version", "code", "legacy", "policy", "terms", "declared_us"]
    stored = defaultdict(list)
    for some in chunks(sorted({one.scenario for one in declared})):
        for row in connection.execute(select(*columns).where(_version.scenario.in_(some))):
            stored[row.scenario].append(row)
    return [_place(one, stored[one.scenario], restating) for one in declared]


def _place(one: Declaration, rows: Sequence[Any], restating: bool) -> Placed:
    pairs = _pairs_of(one, rows)
    if not pairs:
        return Placed(one, False, one.legacy, 0)
    for row in pairs:
        if continues(known := _legacy_of(row), one.legacy):
            # Terms are the candidate's, so its latest pair has those in force.
            terms = _terms(one.policy, pairs[0], restating)
            return Placed(
                replace(one, version=row.version, policy=terms), True, known | one.legacy, 0
            )
    latest = pairs[0]
    name = pair_name(latest.version, 1 + max(pair_number(row.version) for row in pairs))
    new = replace(one, version=name, policy=_terms(one.policy, latest, True))
    legacy = one.legacy.union(wrapped_elsewhere(_legacy_of(latest), one.legacy))
    return Placed(new, False, legacy, latest.declared_us + 1)


def _pairs_of(one: Declaration, rows: Iterable[Any]) -> list[Any]:
    """The candidate's rows, the one last declared first.

    Release 0.1.0 hashed less, and stored no `code`. Its row goes to the first code that claims it.
    """
    rows = sorted(rows, key=lambda row: (-row.declared_us, -pair_number(row.version)))
    own = [row for row in rows if one.version in (row.code, candidate_of(row.version))]
    return own or [row for row in rows if row.code is None and row.version == one.narrow_version]


def _legacy_of(row: Any) -> frozenset[Legacy]:
    return frozenset(Legacy(*fields[:3]) for fields in json.loads(row.legacy or "[]"))


def _terms(own: Policy, row: Any, restating: bool) -> Policy:
    keys = set(Policy.model_fields) if restating else set()
    return restated(terms_in(row.policy, row.terms), own, keys)
