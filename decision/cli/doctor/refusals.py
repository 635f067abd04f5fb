"""What the providers' servers have refused, from the notes that workers left in the store."""

from collections.abc import Iterator, Sequence
from contextlib import closing

from decision.core.clock import DAY_US, SYSTEM_CLOCK, from_micros
from decision.core.notes import NoteKind, sentence
from decision.store import catalog
from decision.store.db.database import Database
from decision.store.health import Finding
from decision.store.read.notes import read_notes

_DAYS = 7
_FIX = "change or remove that setting of the provider; once you have, this passes in a week"


def refusals(url: str, scenarios: Sequence[str]) -> Iterator[Finding]:
    since_us = SYSTEM_CLOCK.micros() - _DAYS * DAY_US
    with closing(Database(url)) as db:
        for one in (c for name in scenarios for c in catalog.beside(db, catalog.current(db, name))):
            for note in read_notes(db, one.scenario, one.version):
                if note.last_us < since_us:
                    continue
                seen = f"last at {from_micros(note.last_us):%Y-%m-%d %H:%M} UTC"
                message = f"{one.title}: {sentence(note.kind, note.key)} ({seen})"
                if note.kind == NoteKind.PARAMETER_REFUSED:
                    yield Finding("provider", "warn", message, _FIX)
                elif note.kind == NoteKind.PARAMETER_CHANGED:
                    yield Finding("provider", "ok", message)
