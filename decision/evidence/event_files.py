"""The events of KPIs from a file, such as a warehouse exports."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from itertools import chain, groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any
from unicodedata import normalize

from decision.core.clock import (
    DAY_US,
    HOUR_US,
    SECOND_US,
    SYSTEM_CLOCK,
    Clock,
    from_micros,
    to_micros,
)
from decision.core.errors import InputError
from decision.core.questions import storable
from decision.core.record import Declaration
from decision.core.settings import MAX_KPI_VALUE
from decision.evidence.model import Figures
from decision.store.db.database import Database
from decision.store.read.trials import last_touch_us, units_among
from decision.store.rows import UNDATED, EventRow, wide_unit_key
from decision.store.write.imports import ROWS_AT_ONCE
from decision.store.write.spool import Spool
from decision.store.write.trials import count_kpis, note_export, store_exported
from decision.tabular.headers import squeezed
from decision.tabular.table import Row, Table
from decision.tabular.values import without_zero_fraction

_UNITS = ("unit", "unit_id", "subject", "user_id")
_NAMES = ("kpi", "event", "metric", "name")
_TIMES = ("at", "time", "timestamp", "date", "day", "created_at")
_BATCH_ROWS = 2000
_READING = 0.5
_MOST_REFUSED = 0.01
"""With a larger share of its rows refused, a file is not taken to be complete."""
_GROUPED = re.compile(r"\d{1,3}([.,\s]\d{3})+")
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d+", re.IGNORECASE)

_Event = tuple[int, str, int, int, float]
"""A unit's key, a KPI, a time, its leeway, and a value."""


class TrackedFile(Figures):
    rows: int
    illegal: int
    events: int
    """The values of one unit, KPI and time are one event."""
    touched: int
    """The events of units that a trial has touched."""
    until: datetime | None
    """The time up to which the file is taken to hold every event."""


def track_file(
    db: Database,
    declared: Declaration,
    path: str | Path,
    *,
    until: datetime | None = None,
    zone: tzinfo = UTC,
    on_problem: Callable[[InputError], object] = lambda problem: None,
    on_progress: Callable[[int, float | None], object] = lambda rows, share: None,
    clock: Clock = SYSTEM_CLOCK,
) -> TrackedFile:
    """Stores every good row, in flat memory, and hands each other row's line to `on_problem`.

    What it says of a unit, a KPI and a time replaces what an earlier file said.
    """
    scenario, kpis, now_us = declared.scenario, declared.policy.kpis, clock.micros()
    if not kpis:
        raise InputError(f"{scenario} has no kpis in its policy; add them, and restart a worker")
    totals: Counter[str] = Counter(rows=0, illegal=0, events=0, touched=0)

    def refuse(problem: InputError) -> None:
        totals["illegal"] += 1
        on_problem(problem)

    known = [*_UNITS, *_NAMES, *_TIMES, "value", *kpis]
    with Table(path, optional=known, on_bad_row=refuse) as table, closing(Spool()) as spool:
        rows = iter(table)
        first = list(islice(rows, 1))
        reader, rows = _Reader(db, declared, table, first, zone, refuse), chain(first, rows)
        while batch := list(islice(rows, _BATCH_ROWS)):
            spool.add(reader.events(batch))
            totals["rows"], share = totals["rows"] + len(batch), table.share_read()
            on_progress(totals["rows"], share and share * _READING)
        for _ in count_kpis(db, declared):
            pass
        events, size = _summed(spool, scenario, now_us), spool.size
        while some := list(islice(events, ROWS_AT_ONCE)):
            totals.update(events=len(some), touched=store_exported(db, some))
            on_progress(totals["rows"], _READING + (1 - _READING) * totals["events"] / size)
    is_whole = totals["events"] and totals["illegal"] <= _MOST_REFUSED * totals["rows"]
    if until is None and not is_whole:
        return TrackedFile(**totals, until=None)
    until_us = min(to_micros(until) if until else reader.latest_us or now_us, now_us)
    # Only units that were touched after the file's last event show that it is an old one.
    if until is None and last_touch_us(db, scenario) <= until_us + HOUR_US:
        until_us = now_us
    # Last, so that no unit is counted while its events are still on their way in.
    note_export(db, scenario, reader.named, until_us)
    return TrackedFile(**totals, until=from_micros(until_us))


def _summed(events: Iterable[_Event], scenario: str, now_us: int) -> Iterator[EventRow]:
    """One for each unit, KPI and time, from events in that order."""
    for (unit, kpi, at_us), same in groupby(events, itemgetter(0, 1, 2)):
        leeway_us, total = 0, 0.0
        for one in same:
            leeway_us, total = max(leeway_us, one[3]), total + one[4]
        yield EventRow(scenario, unit, kpi, at_us, True, leeway_us, total, now_us)


class _Reader:
    """A row has a column for each KPI, or else one that names the KPI and one for its value."""

    def __init__(
        self,
        db: Database,
        declared: Declaration,
        table: Table,
        first: Sequence[Row],
        zone: tzinfo,
        refuse: Callable[[InputError], None],
    ) -> None:
        self._db, self._scenario, self._table = db, declared.scenario, table
        self._zone, self._refuse = zone, refuse
        self._kpis = {squeezed(name): name for name in declared.policy.kpis}
        self._kpi_named = lru_cache(64)(lambda text: self._kpis.get(squeezed(text)))
        self._unit, self._name, self._time = (
            next((name for name in names if name in table.columns), "")
            for names in (_UNITS, _NAMES, _TIMES)
        )
        if not self._unit:
            table.require("unit")
        self._columns = self._value_columns()
        self._read = {name: table.reader(name, float | bool | None) for name in self._columns}
        self._read_time = table.reader(self._time, datetime)
        self._check_for_a_time(first)
        self.latest_us = 0
        self.named = {kpi for kpi in self._columns.values() if kpi}

    def _value_columns(self) -> dict[str, str | None]:
        """Each with its KPI, unless the row names that."""
        table, kpis = self._table, list(self._kpis.values())
        if own := [name for name in kpis if name in table.columns]:
            self._name = ""
            return {name: name for name in own}
        if self._name:
            if set(table.columns) - {self._unit, self._name, self._time}:
                table.require("value")
            return {"value": None} if "value" in table.columns else {}
        if len(kpis) > 1 or "value" not in table.columns:
            raise InputError(
                f"{table.name}: no column is named after a KPI ({', '.join(kpis)}); rename one, or "
                "add the columns kpi and value"
            )
        return {"value": kpis[0]}

    def _check_for_a_time(self, first: Sequence[Row]) -> None:
        """Under another name it would be passed over, and events outside a window would count."""
        for place, column in enumerate([] if self._time else self._table.columns, 1):
            read, found = self._table.reader(column, datetime), None
            with suppress(InputError):
                found = [read(row) for row in first if not row.text(column).isdecimal()]
            if column != self._unit and (found or re.search("time|date|_at$|^ts$", column)):
                raise InputError(
                    f"{self._table.name}: column {place} seems to hold times; name it at if they "
                    "are those of the events, and else remove it"
                )

    def events(self, rows: Sequence[Row]) -> Iterator[_Event]:
        units = self._as_meant([row.text(self._unit) for row in rows])
        for row, unit in zip(rows, units, strict=True):
            try:
                yield from self._events_of(row, unit)
            except InputError as problem:
                self._refuse(problem)

    def _events_of(self, row: Row, unit: str) -> list[_Event]:
        if not unit or not storable(unit):
            raise self._table.error(row.line, "has no usable unit")
        if _ROUNDED.fullmatch(unit):
            cause = "a spreadsheet has rounded the unit's id; save that column as text"
            raise self._table.error(row.line, cause)
        values: list[tuple[Any, Any]] = [
            (kpi, self._read[column](row)) for column, kpi in self._columns.items()
        ]
        if self._name:
            if (kpi := self._kpi_named(row.text(self._name))) is None:
                cause = f"{self._name}: expected one of {', '.join(self._kpis.values())}"
                raise self._table.error(row.line, cause)
            self.named.add(kpi)
            values = [(kpi, values[0][1] if values else 1)]
        if any(abs(value or 0) > MAX_KPI_VALUE for _, value in values):
            raise self._table.error(row.line, f"a value is beyond {MAX_KPI_VALUE:g}")
        if self._time and not row.text(self._time) and not any(value for _, value in values):
            return []  # As an outer join leaves a unit that had no event.
        when, key = self._when(row), wide_unit_key(unit)
        return [(key, kpi, *when, float(value)) for kpi, value in values if value is not None]

    def _when(self, row: Row) -> tuple[int, int]:
        """A time that was cut to the day, the minute or the second may be any within it."""
        if not self._time:
            return UNDATED, 0
        at = self._read_time(row)
        leeway_us = SECOND_US if at.second else 60 * SECOND_US if at.minute or at.hour else DAY_US
        leeway_us = 1000 if at.microsecond else leeway_us
        at_us = to_micros(at if at.tzinfo else at.replace(tzinfo=self._zone))
        if at_us <= 0:
            raise self._table.error(row.line, f"{self._time}: is not after 1970")
        self.latest_us = max(self.latest_us, at_us + leeway_us)
        return at_us, leeway_us - 1

    def _as_meant(self, units: list[str]) -> list[str]:
        """`1234.0` and `1,234` are the unit 1234, unless a trial has that very name."""
        doubtful = {
            unit: plain
            for unit in units
            if not unit.isalnum() and (plain := _without_format(unit)) != unit
        }
        if not doubtful:
            return units
        with self._db.read() as connection:
            keys = map(wide_unit_key, doubtful)
            known = {row.unit for row in units_among(connection, self._scenario, keys)}
        meant = {
            unit: plain for unit, plain in doubtful.items() if wide_unit_key(unit) not in known
        }
        return [meant.get(unit, unit) for unit in units]


def _without_format(unit: str) -> str:
    if _GROUPED.fullmatch(unit):
        return re.sub(r"\D", "", unit)
    # Some systems save an accent apart from its letter.
    return normalize("NFC", without_zero_fraction(unit))
