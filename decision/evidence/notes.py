"""The counted notes of a report."""

from decision.core.clock import Clock, from_micros
from decision.core.notes import OTHER, NoteKind, sentence
from decision.evidence.model import Note
from decision.store.db.database import Database
from decision.store.read.counts import Scope
from decision.store.read.notes import StoredNote, read_notes
from decision.store.read.vanished import vanished


def notes_of(db: Database, scope: Scope, version: str, clock: Clock) -> list[Note]:
    """Those that were seen in the time range, or on both sides of it."""
    notes = _told(read_notes(db, scope.scenario, version, scope.workspace))
    if gone := vanished(db, scope.scenario, version, clock.micros()):
        notes = _with_vanished(notes, gone)
    return [
        Note(
            kind=one.kind,
            key=one.key,
            text=sentence(one.kind, one.key),
            count=one.n,
            first_seen=from_micros(one.first_us),
            last_seen=from_micros(one.last_us),
        )
        for one in notes
        if one.last_us >= scope.since_us and one.first_us < scope.until_us
    ]


def _with_vanished(notes: list[StoredNote], seen_us: list[int]) -> list[StoredNote]:
    """Those of the last day are not yet among the stored notes."""
    kind = NoteKind.WORKER_VANISHED.value
    earlier = [one for one in notes if one.kind == kind]
    times = seen_us + [time for one in earlier for time in (one.first_us, one.last_us)]
    n = len(seen_us) + sum(one.n for one in earlier)
    others = [one for one in notes if one.kind != kind]
    return sorted([StoredNote(kind, "", n, min(times), max(times)), *others], key=lambda o: -o.n)


def _told(notes: list[StoredNote]) -> list[StoredNote]:
    """A fact is missing only if no process has ever seen it. Past the limit, any may have been."""
    seen = {one.key for one in notes if one.kind == NoteKind.SEEN_FACT}
    return [
        one
        for one in notes
        if one.kind != NoteKind.SEEN_FACT
        and (one.kind != NoteKind.MISSING_FACT or seen.isdisjoint((one.key, OTHER)))
    ]
