"""A version's evidence in the order of its decisions, and in the strata of its sample."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from copy import copy
from functools import cache, cached_property
from typing import Any, NamedTuple

from decision.core.clock import HOUR_US
from decision.core.vocabulary import SKIPS, Mode, Reason
from decision.evidence.gain import Part, Span, Study
from decision.evidence.strata import CLEARLY, Drawn, cuts, last_periods, unevenness
from decision.evidence.sums import Sums, TrialBuilder, add_label, corrections, span_of, trial_of
from decision.evidence.worth import Scoring, Worth
from decision.store.read.counts import Hourly
from decision.store.read.history import Alike, HistoryReader
from decision.store.read.records import Position
from decision.store.tallies import CALLS, judge_tallies

# An hour is too coarse where it holds this share of the changes or labels, so its records are read.
_LARGE_HOUR = 1 / 8
_MOST_CHANGES_READ = 30_000
_MOST_PERIODS_IN_AN_HOUR = 500
_BUSIEST_WORKSPACES = 30
_TOO_FEW_DRAWS_TO_TELL = 4

_new = tuple.__new__

_Key = tuple[int, str | None, float, Span]
"""A period, a workspace whose sample stands apart (`None` for the rest), a weight and a span."""


class _Hour(NamedTuple):
    alike: Alike
    hour: int
    tally: str
    n: int
    workspace: str | None
    worth: Worth | None


class Course:
    """Periods are hours, or parts of an hour that end with a label. They are numbered from 0.

    Without `finely`, no record is read.
    """

    def __init__(
        self,
        reader: HistoryReader,
        scoring: Scoring,
        whole: Sums,
        neithers: Iterable[Any],
        *,
        finely: bool,
    ) -> None:
        self._reader, self._scoring, trial = reader, scoring, trial_of(whole)
        self._has_draws = trial.drawn > 0
        self._by_worth = any(kind.worth for kind in whole)
        recorded = [kind for kind in whole if kind.reason not in SKIPS]
        # Release 0.1.0 stored no chance.
        by_mode = reader.declared.policy.sample_rate < 1 and any(
            kind.mode == Mode.SHADOW and kind.chance is None for kind in recorded
        )
        self._alike = {Alike(k.changed, k.chance, k.mode if by_mode else None) for k in recorded}
        self._hours = self._read_hours(self._alike)
        self._unmarked: set[int] = set()
        if by_mode and any(kind.reason == Reason.SAMPLED_OUT for kind in whole):
            marked = {hour for alike, hour, *_ in self._hours if alike.chance}
            self._unmarked = reader.sampled_hours() - marked
        self._apart = (
            _workspaces_apart(reader, trial.changes, trial.drawn) if trial.drawn else set()
        )
        changes = self._changes_of_large_hours(trial.changes) if finely and trial.changes else {}
        hours = {row.hour for row in self._hours}
        dated = {_end(hour): hour * HOUR_US for hour in hours}
        for hour, rows in changes.items():
            dated |= {(row.created_us, row.id): row.created_us for row in _period_ends(rows)}
            dated[_end(hour)] = rows[-1].created_us
        self.ends = sorted(dated)
        self.dates = [dated[end] for end in self.ends]
        """For each period, a time up to which it holds every change."""
        self._counts: defaultdict[_Key, TrialBuilder] = defaultdict(TrialBuilder)
        periods = {hour: bisect_left(self.ends, (hour * HOUR_US, "")) for hour in hours}
        self._add_changes(periods, changes.keys())
        for row in neithers:
            if row.created_us // HOUR_US not in changes and self.ends:
                builder = self._counts[self._key_of(row)]
                for tally, n, worth in corrections(scoring, row):
                    builder.add(tally, True, n, worth)
        for rows in changes.values():
            for row in rows:
                builder = self._counts[self._key_of(row)]
                for tally in (CALLS, *judge_tallies(row.model_result, None, None, False)):
                    builder.add(tally, True, 1)
                if row.result:
                    add_label(builder, scoring, row)
        self.quiet = self._add_unchanged(periods)
        """By period, the unchanged records that have no change of their kind beside them."""

    def __len__(self) -> int:
        return len(self.ends)

    @property
    def hourly(self) -> Hourly:
        hourly: Hourly = defaultdict(list)
        for alike, hour, tally, n, _, _ in self._hours:
            hourly[hour].append((tally, alike.changed, n))
        return dict(sorted(hourly.items()))

    def calls_by_hour(self) -> dict[int, float]:
        """With those that were sampled out."""
        calls: defaultdict[int, float] = defaultdict(float)
        for row in self._hours:
            calls[row.hour] += row.n * (row.tally == CALLS) * self._weight(row.alike, row.hour)
        return calls

    @cached_property
    def labelled(self) -> list[int]:
        """The periods in which a change has a label, in order."""
        return sorted({key[0] for key, one in self._counts.items() if one.labelled})

    @cached_property
    def strata(self) -> dict[tuple[str | None, float], list[int]]:
        """By workspace and weight, the last period of each stratum but the latest."""
        found: defaultdict[tuple[str | None, float], list[_Key]] = defaultdict(list)
        for key in self._counts:
            found[key[1:3]].append(key)
        for part in self.quiet:
            found.setdefault((None, part.weight), [])
        if not self._has_draws:
            return {group: [] for group in found}
        strata = {group: last_periods(self._drawn(keys)) for group, keys in found.items()}
        if len(strata) > 1:
            # A workspace with few draws cannot show by itself that they have ceased.
            ceased = last_periods(self._drawn(self._counts))[-1:]
            if ceased and not any(
                one.drawn for key, one in self._counts.items() if key[0] > ceased[0]
            ):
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
                part = Part(None, self._weight(alike, hour), span_of(self._scoring.unchanged))
                if later := self._reader.unchanged_after(alike, end):
                    head[part].add(CALLS, False, -later)
                    tail[part].add(CALLS, False, later)
        return _study(head), _study(tail)

    def before(self, draws: Iterable[Any]) -> "Course":
        """As it would be had these changes not been drawn, nor labelled."""
        earlier = copy(self)
        for name in ("labelled", "strata", "by_period"):
            vars(earlier).pop(name, None)
        earlier._counts = defaultdict(TrialBuilder)
        for key, builder in self._counts.items():
            earlier._counts[key].merge(builder)
        for row in draws:
            if (builder := earlier._counts[self._key_of(row)]).drawn:
                add_label(builder, self._scoring, row, -1)
        return earlier

    def behind(self) -> tuple[int, int]:
        """From when the changes after the first draw are short of draws, and by how many."""
        if (first_us := self._reader.first_draw_us()) is None:
            return 0, 0
        drawn = self._drawn(self._counts)
        late = (cut for cut in cuts(drawn) if self.dates[drawn[cut.place].period + 1] >= first_us)
        best = max(late, default=None)
        if best is None or best.evidence < 1:
            return 0, 0
        return self.ends[drawn[best.place].period][0] + 1, int(best.shortfall)

    @cached_property
    def by_period(self) -> list[list[tuple[Part, TrialBuilder]]]:
        """All but those that are `quiet`."""
        found: list[list[tuple[Part, TrialBuilder]]] = [[] for _ in self.ends]
        strata = self.strata
        for (period, workspace, weight, span), builder in self._counts.items():
            stratum = None
            if builder.changes:
                stratum = (workspace, bisect_left(strata[workspace, weight], period))
            found[period].append((_new(Part, (stratum, weight, span)), builder))
        return found

    def _drawn(self, keys: Iterable[_Key]) -> list[Drawn]:
        """In order. The queue draws in proportion to weight and stake."""
        calls, draws = defaultdict[int, float](float), defaultdict[int, float](float)
        pull_of = cache(self._scoring.pull_of)
        for key in keys:
            (period, _, weight, span), one = key, self._counts[key]
            calls[period] += one.changes * weight * pull_of(span)
            draws[period] += one.drawn
        return [_new(Drawn, (period, calls[period], draws[period])) for period in sorted(calls)]

    def _parts(self, periods: range) -> defaultdict[Part, TrialBuilder]:
        parts: defaultdict[Part, TrialBuilder] = defaultdict(TrialBuilder)
        if unchanged := self._scoring.unchanged:  # Even no records are counted in cost.
            parts[Part(span=unchanged.span)] = TrialBuilder()
        for own in self.by_period[periods.start : periods.stop]:
            for part, builder in own:
                parts[part].merge(builder)
        for part, records in self.quiet.items():
            if some := [records[period] for period in periods if period in records]:
                parts[part].add(CALLS, False, sum(some))
        return parts

    def _changes_of_large_hours(self, changes: float) -> dict[int, list[Any]]:
        hours: defaultdict[int, TrialBuilder] = defaultdict(TrialBuilder)
        for alike, hour, tally, n, _, _ in self._hours:
            if alike.changed:
                hours[hour].add(tally, True, n)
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

    def _read_hours(
        self, kinds: Iterable[Alike], apart: Sequence[str] | None = None
    ) -> list[_Hour]:
        worth, unchanged = self._scoring.worth, self._scoring.unchanged
        rows = self._reader.hours(kinds, apart, by_worth=self._by_worth)
        return [
            _new(_Hour, (alike, hour, tally, int(n), workspace, own))
            for alike, (hour, tally, n, workspace, *cell) in rows
            for own in [worth(*cell) if cell and alike.changed else unchanged]
        ]

    def _add_changes(self, periods: dict[int, int], hours_read: Container[int]) -> None:
        rows = [row for row in self._hours if row.alike.changed]
        changed = [one for one in self._alike if one.changed]
        for row in self._read_hours(changed, sorted(self._apart)):
            rows += [row, row._replace(n=-row.n, workspace=None)]
        for alike, hour, tally, n, workspace, worth in rows:
            if hour not in hours_read:
                period = periods[hour] if hour in periods else self._period_at((hour * HOUR_US, ""))
                key = (period, workspace, self._weight(alike, hour), span_of(worth))
                self._counts[key].add(tally, True, n, worth)

    def _add_unchanged(self, periods: dict[int, int]) -> dict[Part, dict[int, int]]:
        """Gives back those that join no change. Most do not, and a number is cheap to add up."""
        span = span_of(self._scoring.unchanged)
        quiet: defaultdict[float, dict[int, int]] = defaultdict(dict)
        for alike, hour, tally, n, _, _ in self._hours:
            if not alike.changed:
                period, weight = periods[hour], self._weight(alike, hour)
                if builder := self._counts.get((period, None, weight, span)):
                    builder.add(tally, False, n)
                else:
                    own = quiet[weight]
                    own[period] = own.get(period, 0) + (n if tally == CALLS else -n)
        return {Part(None, weight, span): own for weight, own in quiet.items()}

    def _key_of(self, row: Any) -> _Key:
        return (
            self._period_at((row.created_us, row.id)),
            row.workspace if row.workspace in self._apart else None,
            self._weight(row, row.created_us // HOUR_US),
            self._scoring.span(row.baseline, row.effective, row.stake_band),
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
    if isinstance(reader.workspace, str) or not reader.has_tenants:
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
