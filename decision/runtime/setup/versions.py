"""The names that the store has for this process's versions.

Records are made before the store has been asked, so they carry the hash of the code, and get the
stored name on their way in. For most scenarios the two are the same.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from decision.core.clock import Clock
from decision.core.reach import forget_sources
from decision.core.record import Declaration
from decision.runtime.logs import log
from decision.runtime.setup.plan import Plan
from decision.store.db.database import Database
from decision.store.rows import Cell, Recorded, RecordRow, cell_id
from decision.store.write import versions

_CELL_ID, _VERSION = map(RecordRow._fields.index, ("cell_id", "version"))
_new = tuple.__new__


class Versions:
    def __init__(self, db: Database, clock: Clock) -> None:
        self._db, self._clock = db, clock
        self._stored: dict[tuple[str, str], Declaration] = {}
        self.names: Mapping[tuple[str, str], str] = {}
        """Those that differ, by scenario and hash. It is replaced, and never edited."""

    def stored(self, declared: Declaration) -> Declaration:
        """With the name and the terms that the store had, once it has been asked."""
        return self._stored.get((declared.scenario, declared.version), declared)

    def is_placed(self, declared: Declaration) -> bool:
        return (declared.scenario, declared.version) in self._stored

    def declare(self, plans: Iterable[Plan], *, renewing: bool = False) -> None:
        forget_sources()
        if declared := [one for plan in plans for one in plan.declarations()]:
            placed = versions.declare(self._db, declared, self._clock.micros(), renewing=renewing)
            self._take([one for one, _ in declared], placed)

    def look_up(self, plans: Iterable[Plan]) -> bool:
        """Takes the names of those that are stored, and says whether all are."""
        declared = [one for plan in plans for one, _ in plan.declarations()]
        placed = versions.look_up(self._db, declared) if declared else []
        known = [(one, to) for one, to in zip(declared, placed, strict=True) if to.known]
        self._take([one for one, _ in known], [to for _, to in known])
        return len(known) == len(declared)

    def records(self, records: Sequence[Recorded]) -> Sequence[Recorded]:
        return [self._record(one) for one in records] if self.names else records

    def renamed(self, row: Any) -> Any:
        """Any named tuple with a scenario and a version, such as a cell or a note's topic."""
        name = self.names.get((row.scenario, row.version))
        return row if name is None else row._replace(version=name)

    def _record(self, recorded: Recorded) -> Recorded:
        row = recorded.row
        if (name := self.names.get((row.scenario, row.version))) is None:
            return recorded
        fields = list(row)  # `_replace` would cost as much as making the record did.
        cell, fields[_CELL_ID] = _moved(recorded.cell, name)
        fields[_VERSION] = name
        return _new(Recorded, (_new(RecordRow, fields), cell))

    def _take(self, declared: Sequence[Declaration], placed: Sequence[versions.Placed]) -> None:
        for own, (stored, *_) in zip(declared, placed, strict=True):
            if not self.is_placed(own):
                _tell_of_kept_terms(own, stored)
            self._stored[own.scenario, own.version] = stored
        now = self._stored.copy()
        names = {key: one.version for key, one in now.items() if one.version != key[1]}
        if names != self.names:
            self.names = names


@lru_cache(maxsize=1 << 15)
def _moved(cell: Cell, name: str) -> tuple[Cell, int]:
    moved = cell._replace(version=name)
    return moved, cell_id(moved)


def _tell_of_kept_terms(own: Declaration, stored: Declaration) -> None:
    mine, kept = (
        one.policy.model_dump(include={"margin", "costs", "stake"})
        | one.policy.guardrails.model_dump(by_alias=True)
        for one in (own, stored)
    )
    written = own.policy.model_dump(by_alias=True, exclude_unset=True)
    written |= written.get("guardrails", {})
    if listed := [f"{k}: {v}" for k, v in kept.items() if v != mine[k] and k not in written]:
        message = "%s keeps its stored terms (%s); to change one, write it in the configuration"
        log.warning(message, own.scenario, ", ".join(listed))
