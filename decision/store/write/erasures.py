"""An erasure, and how it reaches work that was still queued somewhere.

It is noted first, and then carried out. A note holds 31 bits of a hash, too few to name anyone.
A process looks for notes before a commit, and stores an alias in place of a name. It looks again
afterwards to finish the work, so whichever of a commit and an erasure is last sees the other.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import bindparam, func, select

from decision.core.vocabulary import Mode
from decision.store.control import changing
from decision.store.db.database import Database
from decision.store.rows import alias, compact, unit_key
from decision.store.tables import audit, erasure
from decision.store.write.erasing import Eraser

ERASE, NO_SCENARIO = "erase", "(erasures)"
"""Its action and its scenario in the audit trail. It is no change to any scenario, nor to all."""

Trace = tuple[str | None, int | None, str | None, int]
"""The subject, unit key, workspace and time of what was stored. An event has no workspace."""

_NOTES = select(erasure).where(erasure.c.created_us >= bindparam("since_us"))


@dataclass(frozen=True, slots=True)
class Erased:
    """How many `cases` were removed, and how many `records` and `labels` no longer name anyone.

    `other` counts the rest, such as a trial's units and events.
    """

    cases: int
    records: int
    labels: int
    other: int
    scenarios: tuple[str, ...]

    def __str__(self) -> str:
        counts = {"case": self.cases, "record": self.records, "label": self.labels}
        if self.other:
            counts["other row"] = self.other
        cases, *rest = (f"{n:,} {noun}{'s' * (n != 1)}" for noun, n in counts.items())
        return f"Removed {cases}, and took the ids off {', '.join(rest[:-1])} and {rest[-1]}."


def erase(
    db: Database,
    *,
    subject: str | None,
    unit: str | None,
    workspace: str | None,
    who: str,
    now_us: int,
) -> Erased:
    """A subject, a unit or both, in one workspace or all; with neither, the whole workspace.

    After a `StoreError`, running it again finishes the work.
    """
    assert subject or unit or workspace
    eraser = Eraser(db, os.urandom(16).hex(), workspace)
    keys = [None if name is None else unit_key(name) for name in (subject, unit)]
    with db.write() as connection:
        values = (eraser.salt, *keys, workspace, now_us)
        connection.execute(erasure.insert(), dict(zip(erasure.c.keys(), values, strict=True)))
    if unit is not None:
        eraser.unit(unit_key(unit), [unit])
    if subject is not None:
        eraser.subjects([subject])
    if subject is None and unit is None:
        eraser.everyone()
    done = _summed(eraser.removed)
    named = [what for what, name in (("A subject", subject), ("A unit", unit)) if name]
    what = " and ".join(named).capitalize() or "A workspace"
    _log(db, f"{what}. {done}", workspace, who, now_us)
    db.drop_old_pages()
    return done


def last_finished(db: Database) -> int | None:
    """It changes with each erasure, for those who remember what they have read."""
    [id_] = db.column(select(func.max(audit.c.id)).where(audit.c.scenario == NO_SCENARIO))
    return id_  # type: ignore[no-any-return]


def erased_among(db: Database, since_us: int, traces: Callable[[], Iterable[Trace]]) -> set[Trace]:
    """Those that were made before an erasure of theirs. The oldest is of that time."""
    return {one for _, *found in _hits(db, since_us, traces) for some in found for one in some}


def sweep(db: Database, since_us: int, traces: Callable[[], Iterable[Trace]]) -> None:
    """Applies erasures to what was just stored, of which the oldest is of that time."""
    for note, of_unit, of_subject, of_workspace in _hits(db, since_us, traces):
        eraser = Eraser(db, note.salt, note.workspace, (since_us, note.created_us))
        if of_unit:
            eraser.unit(note.unit_key, _subjects(one for one in of_unit if one[1] is None))
            eraser.labels_alone(_subjects(of_unit))
        eraser.subjects(_subjects(of_subject))
        if of_workspace:
            eraser.everyone(_subjects(of_workspace))


def _hits(
    db: Database, since_us: int, traces: Callable[[], Iterable[Trace]]
) -> Iterator[tuple[Any, list[Trace], list[Trace], list[Trace]]]:
    """Each note, with what it erases by the unit, by the subject and by the workspace."""
    with db.read() as connection:
        notes = connection.execute(_NOTES, {"since_us": since_us}).all()
    by_subject, by_unit, by_workspace = (defaultdict[object, list[Trace]](list) for _ in range(3))
    for trace in set(traces()) if notes else ():
        key = None if trace[0] is None else unit_key(trace[0])
        by_subject[key].append(trace)
        by_unit[key if trace[1] is None else trace[1]].append(trace)
        by_workspace[trace[2]].append(trace)
    by_subject[None] = by_unit[None] = []
    for note in notes:
        is_everyone = note.subject_key is None and note.unit_key is None
        yield (
            note,
            _before(note, by_unit[note.unit_key]),
            _before(note, by_subject[note.subject_key]),
            _before(note, by_workspace[note.workspace] if is_everyone else ()),
        )


def _before(note: Any, traces: Sequence[Trace]) -> list[Trace]:
    earlier = (trace for trace in traces if trace[3] <= note.created_us)
    return [one for one in earlier if None in (one[2], note.workspace) or one[2] == note.workspace]


def _subjects(traces: Iterable[Trace]) -> list[str]:
    """Each may be stored under its own name, or under its alias."""
    names = {trace[0] for trace in traces if trace[0]}
    return sorted({*names, *map(alias, names)})


def _summed(removed: Counter[tuple[str, str]]) -> Erased:
    kinds = Counter[str]()
    for (kind, _), rows in removed.items():
        kinds[kind] += rows
    scenarios = tuple(sorted({scenario for _, scenario in +removed}))
    return Erased(kinds["cases"], kinds["records"], kinds["labels"], kinds["other"], scenarios)


def _log(db: Database, summary: str, workspace: str | None, who: str, now_us: int) -> None:
    with changing(db) as change:
        entry = {
            "scenario": NO_SCENARIO,
            "action": ERASE,
            "who": who,
            "reason": summary,
            "mode": Mode.SHADOW.value,
            "percent": 0,
            "workspaces": workspace and compact([workspace]),
            "created_us": now_us,
        }
        change.connection.execute(audit.insert(), entry)
