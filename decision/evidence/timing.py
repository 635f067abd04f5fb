"""How long the legacy function and its candidate take."""

from decision.core.notes import NoteKind
from decision.core.record import Declaration
from decision.core.stopwatch import milliseconds_at
from decision.evidence.model import Speed, Timing
from decision.store.db.database import Database
from decision.store.read.notes import read_notes

_CACHES_MS = 0.003
"""The same code takes this much more or less on another thread, whose caches are colder."""

TIMES = (NoteKind.BASELINE_TIME, NoteKind.CANDIDATE_TIME)
"""Notes that count calls by their time's bucket, and are not for people to read."""


def timing_of(db: Database, declared: Declaration, workspace: str | None) -> Timing | None:
    """`None` if no call was timed. Both sides are timed on the same calls."""
    buckets: dict[str, dict[int, int]] = {kind: {} for kind in TIMES}
    for note in read_notes(db, declared.scenario, declared.version, workspace):
        if note.kind in buckets and note.key.isdigit():
            buckets[note.kind][int(note.key)] = note.n
    if not all(buckets.values()):
        return None
    old, new = (Speed(p50_ms=_at(0.5, side), p99_ms=_at(0.99, side)) for side in buckets.values())
    sample = sum(buckets[NoteKind.CANDIDATE_TIME].values())
    speedup = old.p50_ms / new.p50_ms if abs(old.p50_ms - new.p50_ms) > _CACHES_MS else 1.0
    return Timing(baseline=old, candidate=new, speedup=speedup, sample=sample)


def _at(share: float, buckets: dict[int, int]) -> float:
    rank = share * sum(buckets.values())
    for bucket in sorted(buckets):
        if rank <= buckets[bucket]:
            break
        rank -= buckets[bucket]
    return milliseconds_at(bucket + rank / buckets[bucket])
