"""A version's evidence in the order of its decisions, and in the strata of its sample."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from functools import cached_property
from typing import Any

from decision.core.clock import HOUR_US
from decision.core.vocabulary import SKIPS, Mode, Reason
from decision.evidence.gain import Part, Study
from decision.evidence.strata import CLEARLY, Drawn, cuts, last_periods, unevenness
from decision.evidence.sums import Sums, TrialBuilder, trial_of
from decision.store.read.counts import Hourly
from decision.store.read.history import Alike, HistoryReader
from decision.store.read.records import Position
from decision.store.tallies import CALLS, LabelTally, standing_tallies

# An hour is too coarse where it holds this share of the changes or labels, so its records are read.
_LARGE_HOUR = 1 / 8
_MOST_CHANGES_READ = 30_000
_MOST_PERIODS_IN_AN_HOUR = 500
_BUSIEST_WORKSPACES = 30
_TOO_FEW_DRAWS_TO_TELL = 4

_Key = tuple[int, str | None, float]
"""A period, a workspace whose sample stands apart (`None` for the rest), and a weight."""


class Course:
    """Periods are hours, or parts of an hour that end with a label. They are numbered from 0.

    Without `finely`, no record is read.
    """

    def __init__(self, reader: HistoryReader, whole: Sums, *, finely: bool) -> None:
        self._reader, trial = reader, trial_of(whole)
        recorded = [kind for kind in whole if kind.reason not in SKIPS]
        # Release 0.1.0 stored no chance.
        by_mode = reader.declared.policy.sample_rate < 1 and any(
            kind.mode == Mode.SHADOW and kind.chance is None for kind in recorded
        )
        self._alike = {Alike(k.changed, k.chance, k.mode if by_mode else None) for k in recorded}
        self._hours: list[tuple[Any, ...]] = [
            (alike, *row) for alike in self._alike for row in reader.hours(alike)
        ]
        self._unmarked: set[int] = set()
        if by_mode and any(kind.reason == Reason.SAMPLED_OUT for kind in whole):
            marked = {hour for alike, hour, *_ in self._hours if alike.chance}
            self._unmarked = reader.sampled_hours() - marked
        self._apart = (
            _workspaces_apart(reader, trial.changes, trial.drawn) if trial.drawn else set()
        )
        changes = self._changes_of_large_hours(trial.changes) if finely and trial.changes else {}
        dated = {_end(hour): hour * HOUR_US for _, hour, *_ in self._hours}
        for hour, rows in changes.items():
            dated |= {(row.created_us, row.id): row.created_us for row in _period_ends(rows)}
            dated[_end(hour)] = rows[-1].created_us
        self.ends = sorted(dated)
        self.dates = [dated[end] for end in self.ends]
        """For each period, a time up to which it holds every change."""
        self._counts: defaultdict[_Key, TrialBuilder] = defaultdict(TrialBuilder)
        self._add_hours(changes.keys())
        for rows in changes.values():
            for row in rows:
                builder = self._counts[self._key_of(row)]
                for tally in (CALLS, *standing_tallies(row.result, row.sampled, False)):
                    builder.add(tally, True, 1)

    def __len__(self) -> int:
        return len(self.ends)

    @property
    def hourly(self) -> Hourly:
        hourly: Hourly = defaultdict(list)
        for alike, hour, tally, n, _ in self._hours:
            hourly[hour].append((tally, alike.changed, int(n)))
        return dict(sorted(hourly.items()))

    @cached_property
    def periods(self) -> list[TrialBuilder]:
        """Each with all its workspaces and weights together."""
        periods = [TrialBuilder() for _ in self.ends]
        for (period, _, _), builder in self._counts.items():
            periods[period].merge(builder)
        return periods

    @cached_property
    def strata(self) -> dict[tuple[str | None, float], list[int]]:
        """By workspace and weight, the last period of each stratum but the latest."""
        found: defaultdict[tuple[str | None, float], list[Drawn]] = defaultdict(list)
        for (period, workspace, weight), one in self._counts.items():
            found[workspace, weight].append(Drawn(period, one.changes, one.drawn))
        strata = {group: last_periods(sorted(own)) for group, own in found.items()}
        if len(strata) > 1:
            # A workspace with few draws cannot show by itself that they have ceased.
            ceased = last_periods(self._all_drawn())[-1:]
            if ceased and not any(one.drawn for one in self.periods[ceased[0] + 1 :]):
                strata = {group: sorted({*own, *ceased}) for group, own in strata.items()}
        return strata

    def study(self, first: int = 0, last: int | None = None) -> Study:
        """Of those periods and all between."""
        return _study(self._parts(range(first, len(self) if last is None else last + 1)))

    def studies(self, lasts: Iterable[int]) -> Iterator[Study]:
        """Up to the end of each of these periods, which rise."""
        parts: defaultdict[Part, TrialBuilder] = defaultdict(TrialBuilder)
        first = 0
        for last in lasts:
            for part, builder in self._parts(range(first, last + 1)).items():
                parts[part].merge(builder)
            first = last + 1
            yield _study(parts)

    def split(self, last: int) -> tuple[Study, Study]:
        """Up to the end of that period, and the rest."""
        head, tail = self._parts(range(last + 1)), self._parts(range(last + 1, len(self)))
        hour = (end := self.ends[last])[0] // HOUR_US
        if end != _end(hour):  # The hour's unchanged records are all in its first period.
            for alike in (one for one in self._alike if not one.changed):
                part = Part(None, self._weight(alike, hour))
                if later := self._reader.unchanged_after(alike, end):
                    head[part].add(CALLS, False, -later)
                    tail[part].add(CALLS, False, later)
        return _study(head), _study(tail)

    def before(self, draws: Iterable[Any]) -> "Course":
        """As it would be had these changes not been drawn, nor labelled."""
        earlier = copy(self)
        for name in ("periods", "strata", "_by_period"):
            vars(earlier).pop(name, None)
        earlier._counts = defaultdict(TrialBuilder)
        for key, builder in self._counts.items():
            earlier._counts[key].merge(builder)
        for row in draws:
            if (builder := earlier._counts[self._key_of(row)]).drawn:
                builder.add(LabelTally(row.result, True, False).name, True, -1)
        return earlier

    def behind(self) -> tuple[int, int]:
        """From when the changes after the first draw are short of draws, and by how many."""
        if (first_us := self._reader.first_draw_us()) is None:
            return 0, 0
        found = cuts(self._all_drawn())
        best = max((cut for cut in found if self.dates[cut.place + 1] >= first_us), default=None)
        if best is None or best.evidence < 1:
            return 0, 0
        return self.ends[best.place][0] + 1, int(best.shortfall)

    @cached_property
    def _by_period(self) -> list[list[tuple[Part, TrialBuilder]]]:
        found: list[list[tuple[Part, TrialBuilder]]] = [[] for _ in self.ends]
        for (period, workspace, weight), builder in self._counts.items():
            stratum = (workspace, bisect_left(self.strata[workspace, weight], period))
            found[period].append((Part(stratum if builder.changes else None, weight), builder))
        return found

    def _all_drawn(self) -> list[Drawn]:
        """The queue draws in proportion to weight."""
        calls = [0.0] * len(self)
        for (period, _, weight), one in self._counts.items():
            calls[period] += one.changes * weight
        return [Drawn(n, calls[n], one.drawn) for n, one in enumerate(self.periods)]

    def _parts(self, periods: range) -> defaultdict[Part, TrialBuilder]:
        parts: defaultdict[Part, TrialBuilder] = defaultdict(TrialBuilder)
        for period in periods:
            for part, builder in self._by_period[period]:
                parts[part].merge(builder)
        return parts

    def _changes_of_large_hours(self, changes: float) -> dict[int, list[Any]]:
        hours: defaultdict[int, TrialBuilder] = defaultdict(TrialBuilder)
        for alike, hour, tally, n, _ in self._hours:
            if alike.changed:
                hours[hour].add(tally, True, int(n))
        found, room = {}, float(_MOST_CHANGES_READ)
        labels = sum(one.labelled for one in hours.values())
        for hour, one in sorted(hours.items()):
            is_large = (
                one.labelled and max(one.changes / changes, one.labelled / labels) >= _LARGE_HOUR
            )
            if is_large and 0 < one.changes <= room:
                room -= one.changes
                # Fewer are there if retention has removed some.
                if len(rows := self._reader.changes_in(hour)) >= one.changes:
                    found[hour] = rows
        return found

    def _add_hours(self, changes_read: Iterable[int]) -> None:
        rows, read = [*self._hours], set(changes_read)
        for alike in (one for one in self._alike if one.changed and self._apart):
            for hour, tally, n, workspace in self._reader.hours(alike, sorted(self._apart)):
                rows += [(alike, hour, tally, n, workspace), (alike, hour, tally, -n, None)]
        for alike, hour, tally, n, workspace in rows:
            if not (alike.changed and hour in read):
                key = (self._period_at((hour * HOUR_US, "")), workspace, self._weight(alike, hour))
                self._counts[key].add(tally, alike.changed, int(n))

    def _key_of(self, row: Any) -> _Key:
        return (
            self._period_at((row.created_us, row.id)),
            row.workspace if row.workspace in self._apart else None,
            self._weight(row, row.created_us // HOUR_US),
        )

    def _period_at(self, position: Position) -> int:
        # What was stored since the hours were read joins the last period.
        return min(bisect_left(self.ends, position), len(self.ends) - 1)

    def _weight(self, of: Any, hour: int) -> float:
        """How many calls such a record stands for."""
        if of.chance is None and of.mode == Mode.SHADOW and hour in self._unmarked:
            return 1 / (self._reader.declared.policy.sample_rate or 1)
        return 1 / float(of.chance or 1)


def _end(hour: int) -> Position:
    return (hour + 1) * HOUR_US - 1, "~"


def _study(parts: dict[Part, TrialBuilder]) -> Study:
    return {part: builder.trial() for part, builder in parts.items()}


def _period_ends(changes: Sequence[Any]) -> list[Any]:
    """Changes with a label, and those that were drawn; of many, some, and always the last."""
    ends = []
    for rows in ([c for c in changes if c.result], [c for c in changes if c.sampled]):
        ends += rows[:: -(len(rows) // _MOST_PERIODS_IN_AN_HOUR + 1)]
    return [row for row in ends if row is not changes[-1]]


def _workspaces_apart(reader: HistoryReader, changes: float, drawn: float) -> set[str]:
    """Those that were drawn from on their own, or clearly more or less often than the rest."""
    if isinstance(reader.workspace, str):
        return set()
    rows = sorted(reader.draws_by_workspace(), key=lambda row: -row.n)
    apart = {row.workspace for row in rows if row.alone}
    busiest = {
        row.workspace: row.n
        for row in rows[:_BUSIEST_WORKSPACES]
        if row.n > _TOO_FEW_DRAWS_TO_TELL and not row.alone
    }
    sizes = reader.changes_by_workspace([*busiest]) if busiest else {}
    return apart | {
        name for name, n in sizes.items() if unevenness(busiest[name], n, drawn, changes) > CLEARLY
    }
