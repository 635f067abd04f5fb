"""Stores labels, and keeps each record's label and the rollup in step with their history."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import starmap
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, case, func, select, update

from decision.store.catalog import questions, with_challengers
from decision.store.db.bulk import Bulk, fetch
from decision.store.db.database import Database
from decision.store.db.statements import among, chunks, insert_ignoring, lock_scenarios, unindexed
from decision.store.read.calls import by_call, id_range
from decision.store.rows import LabelRow, UnrecordedRow
from decision.store.tables import label, record, unrecorded
from decision.store.tallies import result_of
from decision.store.write.counts import Adjustments
from decision.store.write.imports import write_in_turns
from decision.store.write.shared_labels import GIVEN, standings_of_calls
from decision.store.write.targets import NO_RECORD, records_among, targets_of

_FEW = 3
_LABELS = Bulk(lambda _: label.insert(), LabelRow._fields)
_SET_STANDING = update(record)
_SET_ONE = _SET_STANDING.where(record.c.id == bindparam("record_id"))
_ANY_LABEL = select(label.c.id).limit(1)
_UNRECORDED = Bulk(lambda db: insert_ignoring(db, unrecorded))
_aimed_at = func.coalesce(label.c.record_id, "")
_of_its_subject = [label.c[name] == record.c[name] for name in ("subject", "workspace", "scenario")]
# Only a subject's first labels can be waiting for a call.
_first_aim = select(_aimed_at).where(*_of_its_subject).order_by(label.c.created_us).limit(1)
_given_since = (
    select(record.c.created_us)
    .where(*_of_its_subject, label.c.created_us >= record.c.created_us, _aimed_at != record.c.id)
    .correlate(record)
    .limit(1)
)
_since = case(
    {"?": -1, "": 0},
    value=func.coalesce(_first_aim.scalar_subquery(), "?"),
    else_=func.coalesce(_given_since.scalar_subquery(), -1),
)
# For each new record, from when its subject's labels may be about it.
_AWAITED = select(*record.c["subject", "workspace", "scenario"], _since.label("since_us")).where(
    record.c.id.between(bindparam("first"), bindparam("last")), _since >= 0
)


@dataclass(slots=True)
class Labelled:
    """What became of some labels.

    `unknown` has the position of each with no record, and whether its call is known to have left
    none.
    """

    given: int = 0
    stored: int = 0
    unknown: dict[int, bool] = field(default_factory=dict)


def store_labels(db: Database, labels: Sequence[LabelRow]) -> Labelled:
    """Labels stored records of one scenario. Very many take several transactions.

    A label whose record is unknown is not kept, and one that changes nothing is not kept again.
    Of several for one record, the last counts.
    """
    done = Labelled()
    if labels:
        put = partial(put_labels, done=done, blanks_for_all=True)
        write_in_turns(db, labels[0].scenario, labels, put)
    return done


def put_labels(
    connection: Connection,
    labels: Sequence[LabelRow],
    *,
    done: Labelled | None = None,
    blanks_for_all: bool = False,
) -> None:
    """As `store_labels`, in a transaction that holds the scenario's lock. It adds to `done`.

    A draw with no label marks the record that it names, or with `blanks_for_all` its whole call.
    """
    scenario, done = labels[0].scenario, done or Labelled()
    latest: dict[str, tuple[LabelRow, Any]] = {}
    pairs = zip(labels, targets_of(connection, labels), strict=True)
    for position, (row, target) in enumerate(pairs, done.given):
        if target is None or target.id == NO_RECORD:
            done.unknown[position] = target is not None
        else:
            latest[target.id] = (row, target)
    fresh = [
        (row, target)
        for row, target in latest.values()
        if _value_after(row, target.label) != target.label or (row.sampled and not target.sampled)
    ]
    _LABELS.insert(connection, list(starmap(_aimed, fresh)))
    if with_challengers(connection, scenario):
        if blanks_for_all:
            _mark_the_others(connection, fresh)
        _relabel(connection, scenario, [target for _, target in fresh])
    else:
        standings = (
            (target, _value_after(row, target.label), row.sampled or target.sampled)
            for row, target in fresh
        )
        _apply(connection, scenario, standings)
    done.given += len(labels)
    done.stored += len(fresh)


def _mark_the_others(connection: Connection, pairs: Iterable[tuple[LabelRow, Any]]) -> None:
    blank = {target.id: row for row, target in pairs if row.value is None and row.sampled}
    found = by_call(connection, select(*record.c["id", "workspace"]), record.c.id, blank)
    marks = [
        _aimed(row._replace(subject=None), other)
        for id_, row in blank.items()
        for other in found.get(id_, ())
        if other.id != id_
    ]
    _LABELS.insert(connection, marks)


def record_ids(db: Database, labels: Sequence[LabelRow]) -> list[str | None]:
    """Where each label of one scenario would land: see `targets_of`."""
    if not labels:
        return []
    with db.read() as connection:
        return [target and target.id for target in targets_of(connection, labels)]


def store_early_labels(db: Database, labels: Sequence[LabelRow]) -> None:
    """Keeps labels whose records may still be on their way, and applies those that it can.

    It looks for records again after its commit, as a writer looks for labels after its own
    (`settle_labels`). So whichever of the two commits last sees the other.
    """
    for scenario in sorted({row.scenario for row in labels}):
        own = [row for row in labels if row.scenario == scenario]
        with db.write() as connection:
            lock_scenarios(connection, [scenario])
            before = connection.scalar(select(func.max(label.c.id))) or 0
            targets = targets_of(connection, own)
            _LABELS.insert(connection, list(map(_aimed, own, targets)))
            _relabel(connection, scenario, filter(None, targets))
            shared = with_challengers(connection, scenario)
        if shared or record_ids(db, own) != [one and one.id for one in targets]:
            _attach(db, [(label.c.scenario == scenario) & (label.c.id > before)])


def settle_labels(
    db: Database, first_id: str, last_id: str, *, shared: Collection[str] = ()
) -> None:
    """Applies the labels that came before the records with ids in this range.

    In the `shared` scenarios, those include the labels that other records of their calls have.
    """
    with db.read() as connection:
        if connection.scalar(_ANY_LABEL) is None:
            return
        awaited = fetch(connection, _AWAITED, {"first": first_id, "last": last_id})
    by_id = label.c.record_id.between(first_id, last_id) & unindexed(label.c.subject).is_(None)
    of_calls = label.c.record_id.between(*id_range(first_id, last_id))
    others = [of_calls & unindexed(label.c.scenario).in_(shared)] if shared else []
    _attach(db, [by_id, *others, *_given_after(awaited)])


def store_unrecorded(db: Database, calls: Sequence[UnrecordedRow]) -> None:
    """Notes calls that left no record, so that their labels land on no other call's."""
    with db.write() as connection:
        _UNRECORDED.insert(connection, sorted(calls))
    if db.rows(_ANY_LABEL):
        _attach(db, _given_after(calls))


def _given_after(calls: Iterable[tuple[str, str, str, int]]) -> Iterator[ColumnElement[bool]]:
    """The labels of each subject, workspace and scenario from that time on, and a few more."""
    places: dict[tuple[str, str, bool], dict[str, int]] = defaultdict(dict)
    for subject, workspace, scenario, since_us in calls:
        times = places[scenario, workspace, since_us > 0]
        times[subject] = min(since_us, times.get(subject, since_us))
    for (scenario, workspace, _), times in places.items():
        for subjects in chunks(list(times)):
            yield (
                label.c.subject.in_(subjects)
                & (label.c.workspace == workspace)
                & (label.c.scenario == scenario)
                & (label.c.created_us >= min(map(times.__getitem__, subjects)))
            )


def _value_after(row: Any, value: str | None) -> str | None:
    """A draw leaves a record's label as it is."""
    return value if row.value is None and row.sampled else row.value


def _aimed(row: LabelRow, target: Any) -> tuple[Any, ...]:
    """The label's row, with its record's workspace and id."""
    if target is None:
        return row
    scenario, _, subject, _, value, sampled, who, created_us = row
    return scenario, target.workspace, subject, target.id, value, sampled, who, created_us


def _attach(db: Database, conditions: Iterable[ColumnElement[bool]]) -> None:
    """Points each of these labels at the record that it now belongs to."""
    found: dict[str, set[int]] = defaultdict(set)
    with db.read() as connection:
        for which in conditions:
            for scenario, id_ in fetch(
                connection, select(label.c.scenario, label.c.id).where(which)
            ):
                found[scenario].add(id_)
    repoint = update(label).where(label.c.id == bindparam("label_id"))
    for scenario, all_ids in found.items():
        for ids in chunks(sorted(all_ids)):
            with db.write() as connection:
                lock_scenarios(connection, [scenario])
                rows = fetch(connection, select(label).where(label.c.id.in_(ids)))
                pairs = [p for p in zip(rows, targets_of(connection, rows), strict=True) if p[1]]
                moved = [(row, target) for row, target in pairs if row.record_id != target.id]
                if moved:
                    changes = [{"label_id": r.id, "record_id": target.id} for r, target in moved]
                    connection.execute(repoint, changes)
                left = [row.record_id for row, _ in moved if row.record_id]
                _relabel(connection, scenario, [target for _, target in pairs], left)


def _relabel(
    connection: Connection, scenario: str, targets: Iterable[Any], more_ids: Sequence[str] = ()
) -> None:
    """Gives each record the latest label of its history. A record that was drawn stays drawn."""
    by_id = {target.id: target for target in targets if target.id != NO_RECORD}
    if with_challengers(connection, scenario):
        _apply(connection, scenario, standings_of_calls(connection, scenario, [*by_id, *more_ids]))
        return
    by_id |= records_among(connection, scenario, more_ids)
    values, drawn = _histories(connection, scenario, [*by_id])
    _apply(connection, scenario, ((row, values.get(k), k in drawn) for k, row in by_id.items()))


def _apply(
    connection: Connection, scenario: str, standings: Iterable[tuple[Any, Any, Any]]
) -> None:
    """Sets each record's label and whether it was drawn, and moves it in the rollup."""
    asked, adjustments = questions(connection, scenario), Adjustments()
    changes: dict[tuple[str | None, str | None, bool | None], list[str]] = defaultdict(list)

    @cache
    def who_was_right(version: str, baseline: str, effective: str, value: str | None) -> str:
        return result_of(asked[version], baseline, effective, value).value

    for row, value, drawn in standings:
        sampled, result = True if drawn else None, None
        if value != row.label or sampled != row.sampled:
            if value is not None or sampled:
                result = who_was_right(row.version, row.baseline, row.effective, value)
            adjustments.move(row, result, sampled, row.retried)
            changes[value, result, sampled].append(row.id)
    rare: list[dict[str, Any]] = []  # Hardly two of a `Score`'s labels are the same.
    for (value, result, sampled), ids in changes.items():
        standing = {"label": value, "result": result, "sampled": sampled}
        if len(ids) < _FEW:
            rare += ({**standing, "record_id": id_} for id_ in ids)
            continue
        for part in among(connection, _SET_STANDING, record.c.id, ids, **standing):
            connection.execute(*part)
    if rare:
        connection.execute(_SET_ONE, rare)
    adjustments.write(connection)


def _histories(
    connection: Connection, scenario: str, record_ids: Sequence[str]
) -> tuple[dict[str, str | None], set[str]]:
    """Each record's value, and those ever drawn. The order is the store's: clocks may differ."""
    parts = among(connection, GIVEN, label.c.record_id, record_ids, in_scenario=scenario)
    given = sorted(row for part in parts for row in fetch(connection, *part))
    values: dict[str, str | None] = {}
    for row in given:
        values[row.record_id] = _value_after(row, values.get(row.record_id))
    return values, {row.record_id for row in given if row.sampled}
