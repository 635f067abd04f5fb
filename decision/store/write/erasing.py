"""Takes a person off every table, and leaves each count and verdict as it was.

A record keeps its answers and its label. Its unit becomes a negative number that stands for
nobody, so the unit's changes still count as one unit's.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from math import inf
from types import SimpleNamespace
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, delete, func, or_, select, update

from decision.store import catalog, tables
from decision.store.db.bulk import fetch
from decision.store.db.database import Database
from decision.store.db.statements import IN_LIMIT, chunks, lock_scenarios, unindexed
from decision.store.rows import unit_key, wide_unit_key
from decision.store.tables import case, label, record, unrecorded
from decision.store.write.cases import remove_cases
from decision.store.write.counts import STANDING, Adjustments
from decision.store.write.sent import forget_subjects
from decision.store.write.targets import NO_RECORD
from decision.store.write.trials import rename_units

_ERASED = ""
"""The subject of a record that a retry replaced, which is known by its having one."""

_CLEARED = ("refs", "trace_id", "retry_key", "input_key")
_NAMES_SOMEONE = or_(
    record.c.subject > _ERASED,
    record.c.unit_key >= 0,
    *(record.c[name].is_not(None) for name in _CLEARED),
)
_Condition = ColumnElement[bool]


@dataclass
class Eraser:
    """In one `workspace` or (`None`) all, and of all time or only the calls made `during` a range.

    `removed` counts rows by kind and scenario.
    """

    db: Database
    salt: str
    workspace: str | None
    during: tuple[int, int] | None = None
    removed: Counter[tuple[str, str]] = field(default_factory=Counter)

    def subjects(self, names: Sequence[str]) -> None:
        self._in_flight(names)
        for some in chunks(names):
            self._cases(case.c.subject.in_(some))
            self._records_of(some)
            self._labels(some)
            self._trials(some)

    def unit(self, key: int, names: Sequence[str]) -> None:
        """`names` are the unit's, since a call that gave none has its subject for one."""
        self._in_flight(names)
        self._cases(case.c.unit_key == key)
        for subjects in self._scan(record.c.unit_key == key):
            self.labels_alone(subjects)
        for some in chunks(names):
            self._cases(case.c.subject.in_(some), case.c.unit_key.is_(None))
            self._records_of(some, record.c.unit_key.is_(None))
            self.labels_alone(some)
            self._trials(some)

    def everyone(self, names: Sequence[str] | None = None) -> None:
        """`names` are the subjects that may have labels, if they are known."""
        self._in_flight(None)
        self._cases()
        self._trials(names)
        for subjects in self._scan(_NAMES_SOMEONE):
            self._trials(subjects)  # An event has no workspace, and its unit may be in no trial.
        for some in self._labelled_subjects() if names is None else chunks(names):
            self._labels(some)

    def labels_alone(self, subjects: Sequence[str]) -> None:
        """A subject may have decisions of other units, whose labels must still find them."""
        for some in chunks(subjects):
            query = select(record.c.subject).where(record.c.subject.in_(some))
            spared = self.db.column(query.where(*self._within(record)).distinct())
            self._labels(sorted({*some}.difference(spared)))

    def _in_flight(self, subjects: Sequence[str] | None) -> None:
        """The subjects of batches that are with Celery. `None` is all of them."""
        named, until_us = {*(subjects or ())}, self.during[1] if self.during else inf

        def is_erased(workspace: str, subject: str, at_us: int) -> bool:
            is_named = subjects is None or subject in named
            return is_named and self.workspace in (None, workspace) and at_us <= until_us

        if subjects is None or named:
            for scenario, calls in forget_subjects(self.db, is_erased).items():
                self.removed["other", scenario] += calls

    def _cases(self, *only: _Condition) -> None:
        for scenario in catalog.scenarios(self.db):
            found = remove_cases(self.db, scenario, *only, *self._within(case))
            self.removed["cases", scenario] += sum(found)

    def _records_of(self, subjects: Sequence[str], *only: _Condition) -> None:
        which = [record.c.subject.in_(subjects), *only, *self._within(record)]
        query = select(record.c.scenario, record.c.id).where(*which).limit(IN_LIMIT)
        while rows := self.db.rows(query):
            for scenario in sorted({row.scenario for row in rows}):
                self._blank(scenario, [r.id for r in rows if r.scenario == scenario], False)

    def _scan(self, which: _Condition) -> Iterator[list[str]]:
        """For what no index finds. It holds no lock while it looks, and yields the subjects."""
        time = record.c.created_us
        query = select(record.c.id, record.c.subject, time).where(which, *self._within(record))
        for scenario in catalog.scenarios(self.db):
            own = query.where(record.c.scenario == scenario).order_by(time).limit(IN_LIMIT)
            start_us = self.during[0] if self.during else 0
            while rows := self.db.rows(own.where(time >= start_us)):
                self._blank(scenario, [row.id for row in rows], True)
                yield sorted({row.subject for row in rows if row.subject})
                start_us = rows[-1].created_us

    def _blank(self, scenario: str, ids: list[str], with_unit: bool) -> None:
        """Unless `with_unit`, a unit that is not the subject stays: others' records share it."""
        with self.db.write() as connection:
            lock_scenarios(connection, [scenario])
            adjustments, groups, old_keys = Adjustments(), dict[Any, list[str]](), set()
            query = select(*STANDING, (record.c.baseline != record.c.effective).label("differs"))
            for row in fetch(connection, query.where(record.c.id.in_(ids))):
                key = row.unit_key
                if key is None and row.subject:
                    key = unit_key(row.subject)
                if key is not None and key >= 0 and (with_unit or row.unit_key is None):
                    old_keys.add(key)
                    # Only changes are counted by unit.
                    key = -1 - self._stand_in(key, 4) if row.differs else None
                    _move_to_unit(adjustments, row, key)
                groups.setdefault((_ERASED if row.retried else None, key), []).append(row.id)
            blank = update(record).values(dict.fromkeys(_CLEARED))
            for (subject, key), some in groups.items():
                these = blank.where(record.c.id.in_(some)).values(subject=subject, unit_key=key)
                self._count("records", scenario, connection, these)
            named = update(label).where(label.c.record_id.in_(ids), label.c.subject.is_not(None))
            self._count("labels", scenario, connection, named.values(subject=None))
            adjustments.write(connection)
            unit = tables.unit.c
            emptied = (unit.scenario == scenario, unit.unit_key.in_(old_keys), unit.labels <= 0)
            connection.execute(delete(tables.unit).where(*emptied))

    def _labels(self, subjects: Sequence[str]) -> None:
        """Those that no record holds any more, and the notes of calls that left none."""
        has_record = func.coalesce(label.c.record_id, NO_RECORD) != NO_RECORD
        for table in (label, unrecorded):
            which = [table.c.subject.in_(subjects), *self._within(table)]
            for scenario in self.db.column(select(table.c.scenario).where(*which).distinct()):
                own = [*which, unindexed(table.c.scenario) == scenario]
                with self.db.write() as connection:
                    lock_scenarios(connection, [scenario])
                    if table is label:
                        kept = update(label).where(*own, has_record).values(subject=None)
                        self._count("labels", scenario, connection, kept)
                    kind = "labels" if table is label else "other"
                    self._count(kind, scenario, connection, delete(table).where(*own))

    def _trials(self, units: Sequence[str] | None) -> None:
        """With no `units`, all that a trial has seen in the workspace."""
        seen = tables.trial_unit.c
        sources = (seen.scenario, tables.event_source.c.scenario)
        for scenario in catalog.scenarios(self.db):
            if not any(
                self.db.rows(select(one).where(one == scenario).limit(1)) for one in sources
            ):
                continue
            own = select(seen.unit).where(seen.scenario == scenario)
            if units is None:
                keys = self.db.column(own.where(seen.workspace == self.workspace).distinct())
            else:
                keys = [*map(wide_unit_key, units)]
            for some in chunks(keys):
                others = own.where(seen.unit.in_(some), seen.workspace != self.workspace)
                spared = self.db.column(others) if self.workspace else ()
                names = {key: self._stand_in(key, 8) for key in {*some}.difference(spared)}
                with self.db.write() as connection:
                    lock_scenarios(connection, [scenario])
                    self.removed["other", scenario] += rename_units(connection, scenario, names)

    def _labelled_subjects(self) -> Iterator[list[str]]:
        for table in (label, unrecorded):
            subject, after = table.c.subject, ""
            query = select(subject).where(*self._within(table)).distinct().order_by(subject)
            while some := self.db.column(query.where(subject > after).limit(IN_LIMIT)):
                yield some
                after = some[-1]

    def _within(self, table: Table) -> list[_Condition]:
        only = [] if self.workspace is None else [table.c.workspace == self.workspace]
        if self.during is not None:
            only.append(unindexed(table.c.created_us) <= self.during[1])
        return only

    def _stand_in(self, key: int, size: int) -> int:
        """The same for as long as the erasure's note is kept, and then beyond anyone's finding."""
        digest = blake2b(f"{self.salt}{key}".encode(), digest_size=size).digest()
        return int.from_bytes(digest) >> 1

    def _count(self, kind: str, scenario: str, connection: Connection, statement: Any) -> None:
        self.removed[kind, scenario] += connection.execute(statement).rowcount


def _move_to_unit(adjustments: Adjustments, row: Any, key: int | None) -> None:
    """Out of the tallies under the old key, and into the same ones under the new."""
    if row.result is not None:
        adjustments.move(row, None, None, False)
        fields = {"unit_key": key, "result": None, "sampled": None, "retried": False}
        moved = SimpleNamespace(**row._asdict() | fields)
        adjustments.move(moved, row.result, row.sampled, row.retried)
