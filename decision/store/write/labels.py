"""Stores labels, and keeps each record's label and the rollup in step with their history."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, func, select, update

from decision.store.catalog import questions
from decision.store.db.bulk import Bulk, fetch
from decision.store.db.database import Database
from decision.store.db.statements import chunks, lock_scenarios, unindexed
from decision.store.rows import LabelRow
from decision.store.tables import label, record
from decision.store.tallies import result_of
from decision.store.write.counts import STANDING, Adjustments

_TARGET = (
    *STANDING,
    *record.c["scenario", "workspace", "version", "baseline", "effective", "label"],
)
_LABELS = Bulk(lambda _: label.insert(), LabelRow._fields)
_SET_STANDING = update(record).where(record.c.id.in_(bindparam("ids", expanding=True)))
_ANY_LABEL = select(label.c.id).limit(1)
_aimed_at = func.coalesce(label.c.record_id, "")
_could_be_its = _ANY_LABEL.where(
    label.c.subject == record.c.subject,
    label.c.workspace == record.c.workspace,
    unindexed(label.c.scenario) == record.c.scenario,
    _aimed_at != record.c.id,
    (_aimed_at == "") | (label.c.created_us >= record.c.created_us),
)
_AWAITED = (
    select(record.c.subject)
    .distinct()
    .where(
        record.c.id.between(bindparam("first"), bindparam("last")),
        _could_be_its.scalar_subquery().is_not(None),
    )
)


@dataclass(slots=True)
class Labelled:
    """What became of some labels. `unknown` holds the positions of those with no record."""

    stored: int = 0
    unchanged: int = 0
    unknown: list[int] = field(default_factory=list)


def store_labels(db: Database, labels: Sequence[LabelRow]) -> Labelled:
    """Labels stored records of one scenario, in one transaction: pass a few thousand at a time.

    A label whose record is unknown is not kept, and one that changes nothing is not kept again.
    Of several for one record, the last counts.
    """
    done = Labelled()
    if not labels:
        return done
    with db.write() as connection:
        lock_scenarios(connection, [labels[0].scenario])
        latest: dict[str, tuple[LabelRow, Any]] = {}
        for position, (row, target) in enumerate(
            zip(labels, _targets(connection, labels), strict=True)
        ):
            if target is None:
                done.unknown.append(position)
            else:
                latest[target.id] = (row, target)
        fresh = [
            (row, target)
            for row, target in latest.values()
            if row.value not in (None, target.label) or (row.sampled and not target.sampled)
        ]
        _LABELS.insert(connection, [_aimed(*pair) for pair in fresh])
        standings = [(t, row.value or t.label, row.sampled or t.sampled) for row, t in fresh]
        _apply(connection, labels[0].scenario, standings)
    done.stored = len(fresh)
    done.unchanged = len(labels) - done.stored - len(done.unknown)
    return done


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
            targets = _targets(connection, own)
            _LABELS.insert(connection, list(map(_aimed, own, targets)))
            _relabel(connection, scenario, filter(None, targets))
        with db.read() as connection:
            now = _targets(connection, own)
        if [one and one.id for one in now] != [one and one.id for one in targets]:
            _attach(db, [(label.c.scenario == scenario) & (label.c.id > before)])


def settle_labels(db: Database, first_id: str, last_id: str) -> None:
    """Applies the labels that came before the records with ids in this range."""
    with db.read() as connection:
        if connection.scalar(_ANY_LABEL) is None:
            return
        subjects = [
            row.subject for row in fetch(connection, _AWAITED, {"first": first_id, "last": last_id})
        ]
    by_id = label.c.record_id.between(first_id, last_id) & unindexed(label.c.subject).is_(None)
    _attach(db, [by_id, *(label.c.subject.in_(part) for part in chunks(subjects))])


def _aimed(row: LabelRow, target: Any) -> tuple[Any, ...]:
    """The label's row, with its record's workspace and id."""
    if target is None:
        return row
    return (row.scenario, target.workspace, row.subject, target.id, *row[4:])


def _attach(db: Database, conditions: Iterable[ColumnElement[bool]]) -> None:
    """Points each of these labels at the record that it now belongs to."""
    found: dict[str, list[int]] = defaultdict(list)
    with db.read() as connection:
        for which in conditions:
            for scenario, id_ in fetch(
                connection, select(label.c.scenario, label.c.id).where(which)
            ):
                found[scenario].append(id_)
    repoint = update(label).where(label.c.id == bindparam("label_id"))
    for scenario, all_ids in found.items():
        for ids in chunks(all_ids):
            with db.write() as connection:
                lock_scenarios(connection, [scenario])
                rows = fetch(connection, select(label).where(label.c.id.in_(ids)))
                pairs = [p for p in zip(rows, _targets(connection, rows), strict=True) if p[1]]
                moved = [(row, target) for row, target in pairs if row.record_id != target.id]
                if moved:
                    changes = [{"label_id": r.id, "record_id": target.id} for r, target in moved]
                    connection.execute(repoint, changes)
                left = record.c.id.in_([row.record_id for row, _ in moved if row.record_id])
                touched = fetch(connection, select(*_TARGET).where(left))
                _relabel(connection, scenario, [*touched, *(target for _, target in pairs)])


def _targets(connection: Connection, labels: Sequence[Any]) -> list[Any]:
    """For each label of one scenario, its record or `None`."""
    scenario = labels[0].scenario
    by_id: dict[str, Any] = {}
    for ids in chunks([row.record_id for row in labels if row.subject is None]):
        rows = fetch(connection, select(*_TARGET).where(record.c.id.in_(ids)))
        by_id.update((row.id, row) for row in rows if row.scenario == scenario)
    subjects: dict[str, set[str]] = defaultdict(set)
    for row in labels:
        if row.subject is not None:
            subjects[row.workspace].add(row.subject)
    latest = {
        (workspace, row.subject): row
        for workspace, names in subjects.items()
        for row in _live_records(connection, scenario, workspace, names)
    }
    targets = []
    for row in labels:
        if row.subject is None:
            target = by_id.get(row.record_id)
        else:
            target = latest.get((row.workspace, row.subject))
            if target is not None and target.created_us > row.created_us:
                target = _record_at_the_time(connection, row)
        targets.append(target)
    return targets


def _live_records(
    connection: Connection, scenario: str, workspace: str, subjects: Iterable[str]
) -> list[Any]:
    """The subjects' records that no retry has replaced, oldest first."""
    query = select(*_TARGET, record.c.subject).where(
        unindexed(record.c.scenario) == scenario,
        record.c.workspace == workspace,
        record.c.retry_key >= 0,
    )
    rows = [
        row
        for part in chunks(list(subjects))
        for row in fetch(connection, query.where(record.c.subject.in_(part)))
    ]
    return sorted(rows, key=lambda row: (row.created_us, row.id))


def _record_at_the_time(connection: Connection, row: Any) -> Any:
    """The subject's latest record when the label was given, or else the first one after."""
    age = row.created_us - record.c.created_us
    query = select(*_TARGET).where(
        record.c.subject == row.subject,
        unindexed(record.c.scenario) == row.scenario,
        record.c.workspace == row.workspace,
    )
    return connection.execute(
        query.order_by(age < 0, func.abs(age), record.c.id.desc()).limit(1)
    ).first()


def _relabel(connection: Connection, scenario: str, targets: Iterable[Any]) -> None:
    """Gives each record the latest label of its history. A record that was drawn stays drawn."""
    by_id = {target.id: target for target in targets}
    standings = []
    for ids in chunks(list(by_id)):
        values, drawn = _histories(connection, scenario, ids)
        standings += [(by_id[id_], values.get(id_), id_ in drawn) for id_ in ids]
    _apply(connection, scenario, standings)


def _apply(
    connection: Connection, scenario: str, standings: Iterable[tuple[Any, Any, Any]]
) -> None:
    """Sets each record's label and whether it was drawn, and moves it in the rollup."""
    asked = questions(connection, scenario)
    adjustments = Adjustments()
    changes: dict[tuple[str | None, str | None, bool | None], list[str]] = defaultdict(list)

    @cache
    def who_was_right(version: str, baseline: str, effective: str, value: str | None) -> str:
        return result_of(asked[version], baseline, effective, value).value

    for row, value, drawn in standings:
        sampled = True if drawn else None
        if (value, sampled) != (row.label, row.sampled):
            known = value is not None or sampled
            result = (
                who_was_right(row.version, row.baseline, row.effective, value) if known else None
            )
            adjustments.move(row, result, sampled, row.retried)
            changes[value, result, sampled].append(row.id)
    for (value, result, sampled), changed in changes.items():
        for ids in chunks(changed):
            standing = {"label": value, "result": result, "sampled": sampled}
            connection.execute(_SET_STANDING, {"ids": ids, **standing})
    adjustments.write(connection)


def _histories(
    connection: Connection, scenario: str, record_ids: Sequence[str]
) -> tuple[dict[str, str], set[str]]:
    """Each record's latest value, and the records that were ever drawn."""
    query = select(*label.c["created_us", "id", "record_id", "value", "sampled"]).where(
        label.c.record_id.in_(record_ids), unindexed(label.c.scenario) == scenario
    )
    given = sorted(map(tuple, fetch(connection, query)))
    values = {id_: value for _, _, id_, value, _ in given if value is not None}
    return values, {id_ for _, _, id_, _, sampled in given if sampled}
