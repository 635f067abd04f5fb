"""Fills a store with a week of generated traffic, through the product's own write path.

python -m benchmarks.large_store sqlite:///large.db 500000
"""

import sys
from contextlib import closing
from itertools import accumulate
from random import Random

from sqlalchemy import text

from decision import Choice
from decision.core.clock import DAY_US, HOUR_US, SYSTEM_CLOCK
from decision.core.record import Declaration
from decision.core.settings import Policy
from decision.core.vocabulary import DEFAULT_WORKSPACE, Mode, Outcome, Reason
from decision.runtime.evaluation.segments import Segments
from decision.store import tables
from decision.store.db.bulk import Bulk
from decision.store.db.database import Database
from decision.store.rows import Cell, LabelRow, Recorded, RecordRow, cell_id, compact, retry_key
from decision.store.schema import open_store
from decision.store.write import versions
from decision.store.write.counts import Adjustments
from decision.store.write.labels import store_labels
from decision.store.write.records import Inserter

SCENARIO = "TICKET_ROUTING"
VERSION = "0123456789ab"
TEAMS = ["billing", "tech", "sales", "account", "shipping", "returns", "legal", "other"]

_PLANS = [compact({"plan": plan}) for plan in ("free", "free", "free", "pro", "pro", "enterprise")]
_TEAM_WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(TEAMS) + 1)))
_SPAN_US = 7 * DAY_US - HOUR_US
_BATCH = 20_000
_OUTCOME_SHARE = 0.8
_LABEL_SHARE = 0.01
_RANDOM_LABELS = 300


def fill(
    db: Database,
    records: int,
    *,
    scenario: str = SCENARIO,
    workspaces: int = 1,
    seed: int = 0,
    version: str = VERSION,
    segments: int = 0,
) -> Declaration:
    """Eight teams and three plans; a candidate that is better; some faults, drops and labels.

    The subjects are "0", "1" and so on, spread over the workspaces in turn. So many `segments`
    of 100 values each take the place of the plans.
    """
    question = Choice("Which team takes this ticket?", TEAMS)
    names = tuple(f"fact{number}" for number in range(segments))
    policy = Policy(provider="triage", segments=names or ("plan",))
    declared = Declaration(scenario, version, question, policy, Mode.SHADOW, "1")
    now_us = SYSTEM_CLOCK.micros()
    versions.declare(db, [(declared, now_us - _SPAN_US)], now_us)
    traffic, inserter = _Traffic(declared, records, workspaces, now_us, Random(seed)), Inserter(db)
    for start in range(0, records, _BATCH):
        calls = [traffic.call(number) for number in range(start, min(start + _BATCH, records))]
        entries = [entry for entry, _ in calls]
        dropped = Cell(scenario, DEFAULT_WORKSPACE, version, Mode.SHADOW, Reason.DROPPED, "triage")
        hour = entries[0][0].created_us // HOUR_US
        inserter.insert(entries, {(dropped, hour): len(entries) // 500 + 1})
        _store_outcomes(db, [row for row, _ in entries[: int(len(entries) * _OUTCOME_SHARE)]])
        store_labels(db, traffic.labels(calls))
    if db.dialect == "postgresql":  # As autovacuum would have, during the week.
        with db.read() as connection:
            connection.execute(text("VACUUM ANALYZE"))
    return declared


class _Traffic:
    def __init__(self, of: Declaration, records: int, workspaces: int, now_us: int, rng: Random):
        scenario, self._version = of.scenario, of.version
        self._facts = () if "plan" in of.policy.segments else of.policy.segments
        self._segments = Segments(self._facts)
        self._scenario, self._records, self._now_us, self._rng = scenario, records, now_us, rng
        self._workspaces = [DEFAULT_WORKSPACE, *(f"tenant-{n}" for n in range(1, workspaces))]
        self._prefix = f"{Random(scenario + of.version).getrandbits(48):012x}"
        self._retry_key = retry_key(scenario, of.version, None)

    def call(self, number: int) -> tuple[Recorded, str]:
        """A record, and what was right."""
        chance, scenario = self._rng.random, self._scenario
        truth, one, other = self._rng.choices(TEAMS, cum_weights=_TEAM_WEIGHTS, k=3)
        baseline = effective = truth if chance() < 0.85 else one
        sureness = 1 - 0.5 * chance() ** 4
        answer = truth if chance() < sureness else other
        proposed, confidence, duration_ms = None, None, 20 + 200 * chance() ** 6
        if (fate := chance()) < 0.01:
            reason, duration_ms = Reason.TIMEOUT, 250
        elif fate < 0.05:
            reason = Reason.ABSTAIN
        elif sureness < 0.8:
            reason, proposed, confidence = Reason.LOW_CONFIDENCE, answer, sureness
        else:
            reason, proposed, confidence, effective = Reason.PROPOSED, answer, sureness, answer
        workspace, mode = self._workspaces[number % len(self._workspaces)], Mode.SHADOW.value
        segments, own, spread = self._segments.of(
            {f: self._rng.randrange(100) for f in self._facts}
        )
        cell = Cell(
            *(scenario, workspace, self._version, mode, reason.value, "triage", "triage-1"),
            baseline=baseline,
            effective=effective,
            agreed=None if proposed is None else proposed == baseline,
            changed=effective != baseline,
            segments=segments if self._facts else _PLANS[number % len(_PLANS)],
            spread=spread,
        )
        created_us = self._now_us - _SPAN_US + _SPAN_US * number // self._records
        row = RecordRow(
            *(created_us, cell_id(cell), duration_ms, confidence, 40, self._retry_key),
            *(f"{self._prefix}{number:013d}", scenario, workspace, str(number), None),
            self._version,
            *(mode, reason.value, baseline, proposed, effective),
            detail=None,
            override_reason=None,
            segments=own,
        )
        return Recorded(row, cell), truth

    def labels(self, calls: list[tuple[Recorded, str]]) -> list[LabelRow]:
        drawn_share = min(0.5, _RANDOM_LABELS * 8 / self._records)
        return [
            LabelRow(row.scenario, row.workspace, None, row.id, truth, drawn, None, self._now_us)
            for (row, cell), truth in calls
            if (drawn := cell.changed and self._rng.random() < drawn_share)
            or self._rng.random() < _LABEL_SHARE
        ]


_OUTCOMES = Bulk(lambda _: tables.outcome.insert())


def _store_outcomes(db: Database, rows: list[RecordRow]) -> None:
    """As they stand once they have been counted."""
    observed = Outcome.OBSERVED.value
    adjustments = Adjustments()
    for row in rows:
        adjustments.add(row, observed)
    with db.write(patient=True) as connection:
        _OUTCOMES.insert(
            connection, [(r.id, observed, r.baseline, r.created_us, None) for r in rows]
        )
        adjustments.write(connection)


if __name__ == "__main__":
    with closing(open_store(sys.argv[1], create=True)) as store:
        fill(store, int(sys.argv[2]))
