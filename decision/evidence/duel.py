"""The verdict on one candidate against another, on the calls that both saw.

Those calls go into a store in memory, with the champion's answer in the baseline's place. So it
has all that any verdict has: costs, units, segments, strata and a date.
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache
from itertools import count
from math import isqrt
from typing import Any, NamedTuple

from decision.core.call import call_id
from decision.core.clock import DAY_US, HOUR_US, SYSTEM_CLOCK, Clock
from decision.core.questions import NO_ANSWERS
from decision.core.record import Declaration
from decision.core.stakes import stake_in, top_of
from decision.core.value import Value
from decision.core.vocabulary import Mode, Reason
from decision.evidence.model import Cause, Judgment, Verdict
from decision.evidence.rollup import read_history
from decision.evidence.verdict import judge, judgment_of
from decision.evidence.wording import many
from decision.evidence.worth import Scoring
from decision.store import schema
from decision.store.db.database import Database
from decision.store.read import pairs
from decision.store.read.counts import Scope, read_hourly
from decision.store.read.differences import accepted_paths
from decision.store.rows import Cell, LabelRow, Recorded, RecordRow, cell_id
from decision.store.tallies import CALLS, Result, label_tally
from decision.store.write import versions
from decision.store.write.counts import DRAWS
from decision.store.write.labels import put_labels
from decision.store.write.records import Inserter

MOST_READ = 20_000
"""Of more records than this, those with no label are counted from a sample."""

_UNCHANGED_SAMPLE = 4000


class _Size(NamedTuple):
    """Of whichever version has more."""

    unchanged: int
    changes: int
    labelled_changes: int


_MOST = _Size(5_000_000, 500_000, 10_000)
"""It looks back no further than the hour in which there is more than one of these."""

# Records of unequal chance are in different strata. This parts them, and changes no weight.
_OWN_STRATUM = 1 - 1e-9


def judge_against(
    db: Database,
    declared: Declaration,
    champion: Declaration,
    *,
    workspace: str | None = None,
    since_us: int = 0,
    clock: Clock = SYSTEM_CLOCK,
) -> Judgment:
    """The gain is over the champion. It covers the latest calls, which retention has left whole."""
    now_us = clock.micros()
    since_us = max(now_us - declared.policy.retention_days * DAY_US, since_us)
    scope, size = _latest(
        db, Scope(declared.scenario, workspace, since_us, now_us), declared, champion
    )
    if isinstance(declared.question, Value):
        return _of_results(db, scope, declared, champion)
    calls = _Calls(db, scope, declared, champion, size)
    with closing(Database("sqlite://", prepare=schema.prepare)) as scratch:
        calls.store_in(scratch)
        history = read_history(scratch, declared)
        history.by_hour = not calls.is_whole
        judgment = judge(declared, history)
    names = {"the baseline": champion.candidate_name, "The new logic": declared.candidate_name}
    why = judgment.why
    for usual, name in names.items():
        why = [sentence.replace(usual, name) for sentence in why]
    return judgment.model_copy(update={"why": why, "next_step": why[-1]})


def _of_results(
    db: Database, scope: Scope, declared: Declaration, champion: Declaration
) -> Judgment:
    """Results are not stored. It is worse where it keeps a legacy one that was meant to change."""
    own = judgment_of(db, declared, scope.workspace)
    meant = accepted_paths(db, scope.scenario, champion.version)
    undone = sum(
        theirs.result == Result.WIN
        or (theirs.label is None and not meant.isdisjoint(json.loads(theirs.differences or "{}")))
        for theirs, ours in pairs.pairs_of(
            db, scope, champion.version, declared.version, changed=True
        )
        if not ours.changed
    )
    if not undone:
        return own
    step = f"Give it the changes of {champion.candidate_name}, or roll that one back first."
    fact = (
        f"In {many(undone, 'call')}, {declared.candidate_name} gives the legacy result where "
        f"{champion.candidate_name} was right to differ."
    )
    found = {"verdict": Verdict.FAIL, "cause": Cause.DIFFERENT, "next_step": step}
    return own.model_copy(update=found | {"why": [fact, step]})


class _Calls:
    """Wherever the two differ, one of them has changed the baseline, and has a sample of such."""

    def __init__(
        self, db: Database, scope: Scope, declared: Declaration, champion: Declaration, size: _Size
    ) -> None:
        self._db, self._scope, self._declared, self._champion = db, scope, declared, champion
        self._stake, self._cell = stake_in(declared), cache(self._new_cell)
        self._band, self._differ = cache(self._band_of), cache(Scoring(declared).differ)
        self._every_change = _step_for(size.changes, MOST_READ)
        self._every_other = _step_for(size.unchanged, _UNCHANGED_SAMPLE)
        self.is_whole = self._every_change == self._every_other == 1

    def store_in(self, scratch: Database) -> None:
        declared, records, labels = self._declared, [], []
        counts: Counter[tuple[Cell, int]] = Counter()
        for ours, theirs, calls in self._pairs():
            cell = self._cell_of(ours, theirs)
            drawn = bool((ours if ours.changed else theirs).sampled)
            has_standing = cell.changed and (drawn or ours.label is not None)
            if has_standing or self.is_whole:
                records.append(_record(ours, theirs, cell))
            elif calls:
                counts[cell, ours.created_us // HOUR_US] += calls
            if has_standing:
                about = (declared.scenario, ours.workspace, None, ours.id)
                labels.append(LabelRow(*about, ours.label, drawn, None, 0))
        order = pairs.order_of_draws(self._db, self._scope)
        labels.sort(key=lambda row: order.get(call_id(row.record_id or ""), 0))
        apart = pairs.drawn_alone(self._db, declared, self._champion)
        versions.declare(scratch, [(replace(declared, challengers={}), 0)], 0)
        Inserter(scratch).insert(records, counts)
        with scratch.write() as connection:
            if labels:
                put_labels(connection, labels)
            DRAWS.insert(
                connection, [(declared.scenario, declared.version, w, 0, 1) for w in apart]
            )

    def _pairs(self) -> Iterator[tuple[Any, Any, int]]:
        """Each with how many calls it stands for."""
        db, scope, every = self._db, self._scope, self._every_change
        own, other = self._declared.version, self._champion.version
        for ours, theirs in pairs.pairs_of(db, scope, own, other, changed=True, every=every):
            yield ours, theirs, 1 if ours.result else every
        for theirs, ours in pairs.pairs_of(db, scope, other, own, changed=True, every=every):
            if not ours.changed:
                yield ours, theirs, 1 if theirs.result else every
        every = self._every_other
        for ours, theirs in pairs.pairs_of(db, scope, own, other, changed=False, every=every):
            if not theirs.changed:
                yield ours, theirs, every

    def _cell_of(self, ours: Any, theirs: Any) -> Cell:
        chance, top = min(ours.chance or 1, theirs.chance or 1), None
        changed = bool(ours.changed or theirs.changed)
        differs = changed and self._differ(theirs.effective, ours.effective)
        if differs and not ours.changed:  # These were drawn as the champion's changes.
            chance *= _OWN_STRATUM
        if differs and self._stake is not None and ours.stake is not None:
            top = top_of(ours.stake, self._stake.max)
        answers = map(self._band, (theirs.effective, ours.effective))
        return self._cell(
            ours.workspace, *answers, differs, ours.segments, chance, ours.staked, top
        )

    def _new_cell(
        self,
        workspace: str,
        old: str,
        new: str,
        differs: bool,
        segments: str | None,
        chance: float,
        staked: str | None,
        top: float | None,
    ) -> Cell:
        one = self._declared
        where = (one.scenario, workspace, one.version, Mode.SHADOW.value, Reason.PROPOSED.value)
        cell = Cell(*where, one.policy.provider, None, old, new, not differs, differs, segments)
        return cell._replace(chance=chance if chance < 1 else None, staked=staked, stake_band=top)

    def _band_of(self, code: str) -> str:
        question = self._declared.question
        return code if code.startswith(NO_ANSWERS) else question.band(question.decode(code))


def _latest(
    db: Database, scope: Scope, declared: Declaration, champion: Declaration
) -> tuple[Scope, _Size]:
    """The latest hours of the scope that can be read in bounded time, and what they hold."""
    hourlies = [read_hourly(db, scope, one.version) for one in (declared, champion)]
    total = _Size(0, 0, 0)
    for hour in sorted({*hourlies[0], *hourlies[1]}, reverse=True):
        if hour < scope.since_us // HOUR_US:
            break
        if any(n > limit for n, limit in zip(total, _MOST, strict=True)):
            return replace(scope, since_us=(hour + 1) * HOUR_US), total
        sizes = (_size_of(hourly.get(hour, ())) for hourly in hourlies)
        total = _Size(*(n + max(own) for n, *own in zip(total, *sizes, strict=True)))
    return scope, total


def _size_of(counts: Sequence[tuple[str, bool, int]]) -> _Size:
    calls = Counter[bool]()
    for tally, changed, n in counts:
        calls[changed] += n * (tally == CALLS)
    labelled = sum(n for tally, changed, n in counts if changed and label_tally(tally))
    return _Size(calls[False], calls[True], labelled)


def _step_for(records: int, wanted: int) -> int:
    """A prime that no round unit of time is a multiple of, since a clock may tick in those."""
    if records <= MOST_READ:
        return 1
    steps = count(max(records // wanted, 7))
    return next(n for n in steps if all(n % k for k in range(2, isqrt(n) + 1)))


def _record(ours: Any, theirs: Any, cell: Cell) -> Recorded:
    row = RecordRow(
        *(ours.created_us, cell_id(cell), 0.0, None, None, 0, ours.id, cell.scenario),
        *(ours.workspace, ours.subject, None, cell.version, cell.mode, cell.reason),
        *(theirs.effective, ours.effective, ours.effective, None, None),
        unit_key=ours.unit_key,
        stake=ours.stake,
    )
    return Recorded(row, cell)
