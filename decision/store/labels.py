"""Stores labels, and keeps each record's label and the rollup in step with their history."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, func, or_, select, update

from decision.store.adjustments import STANDING, Adjustments
from decision.store.catalog import questions
from decision.store.database import Database
from decision.store.rows import LabelRow
from decision.store.statements import chunks, lock_scenarios
from decision.store.tables import label, record
from decision.store.tallies import result_of

_TARGET = (record.c.id, record.c.created_us, record.c.label, record.c.sampled, record.c.workspace)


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
            row._replace(record_id=target.id, workspace=target.workspace)._asdict()
            for row, target in latest.values()
            if row.value not in (None, target.label) or (row.sampled and not target.sampled)
        ]
        if fresh:
            connection.execute(label.insert(), fresh)
            _relabel(connection, labels[0].scenario, [row["record_id"] for row in fresh])
    done.stored = len(fresh)
    done.unchanged = len(labels) - done.stored - len(done.unknown)
    return done


def store_early_labels(db: Database, labels: Sequence[LabelRow]) -> None:
    """Keeps labels whose records may still be on their way, and applies those that it can.

    They are committed before they are applied, and a writer commits records before it calls
    `settle_labels`. So whichever of the two comes last sees the other.
    """
    with db.write() as connection:
        before = connection.scalar(select(func.max(label.c.id))) or 0
        connection.execute(label.insert(), [row._asdict() for row in labels])
    _attach(db, label.c.id > before)


def settle_labels(db: Database, first_id: str, last_id: str) -> None:
    """Applies the labels that came before the records with ids in this range."""
    earlier = label.alias("earlier")
    by_subject = select(earlier.c.id).where(
        record.c.id.between(first_id, last_id),
        earlier.c.subject == record.c.subject,
        earlier.c.scenario == record.c.scenario,
        earlier.c.workspace == record.c.workspace,
        or_(
            earlier.c.record_id.is_(None),
            (earlier.c.record_id != record.c.id) & (earlier.c.created_us >= record.c.created_us),
        ),
    )
    with db.read() as connection:
        if connection.scalar(select(label.c.id).limit(1)) is None:
            return
    _attach(db, label.c.id.in_(by_subject))
    _attach(db, label.c.record_id.between(first_id, last_id) & label.c.subject.is_(None))


def _attach(db: Database, which: ColumnElement[bool]) -> None:
    """Points each of these labels at the record that it now belongs to."""
    found: dict[str, list[int]] = defaultdict(list)
    with db.read() as connection:
        for scenario, id_ in connection.execute(select(label.c.scenario, label.c.id).where(which)):
            found[scenario].append(id_)
    repoint = update(label).where(label.c.id == bindparam("label_id"))
    for scenario, all_ids in found.items():
        for ids in chunks(all_ids, 2000):
            with db.write() as connection:
                lock_scenarios(connection, [scenario])
                rows = connection.execute(select(label).where(label.c.id.in_(ids))).all()
                pairs = [p for p in zip(rows, _targets(connection, rows), strict=True) if p[1]]
                moved = [(row, target) for row, target in pairs if row.record_id != target.id]
                if moved:
                    changes = [{"label_id": r.id, "record_id": target.id} for r, target in moved]
                    connection.execute(repoint, changes)
                left = {row.record_id for row, _ in moved if row.record_id}
                _relabel(connection, scenario, sorted(left | {target.id for _, target in pairs}))


def _targets(connection: Connection, labels: Sequence[Any]) -> list[Any]:
    """For each label of one scenario, its record or `None`."""
    scenario = labels[0].scenario
    by_id: dict[str, Any] = {}
    for ids in chunks([row.record_id for row in labels if row.subject is None]):
        rows = connection.execute(select(*_TARGET, record.c.scenario).where(record.c.id.in_(ids)))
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
        record.c.scenario == scenario, record.c.workspace == workspace, record.c.retry_key >= 0
    )
    rows = [
        row
        for part in chunks(list(subjects))
        for row in connection.execute(query.where(record.c.subject.in_(part)))
    ]
    return sorted(rows, key=lambda row: (row.created_us, row.id))


def _record_at_the_time(connection: Connection, row: Any) -> Any:
    """The subject's latest record when the label was given, or else the first one after."""
    age = row.created_us - record.c.created_us
    query = select(*_TARGET).where(
        record.c.subject == row.subject,
        record.c.scenario == row.scenario,
        record.c.workspace == row.workspace,
    )
    return connection.execute(
        query.order_by(age < 0, func.abs(age), record.c.id.desc()).limit(1)
    ).first()


def _relabel(connection: Connection, scenario: str, record_ids: Sequence[str]) -> None:
    """Gives each record the latest label of its history. A record that was drawn stays drawn."""
    asked = questions(connection, scenario)
    answers = (record.c.version, record.c.baseline, record.c.effective, record.c.label)
    history = select(
        label.c.created_us, label.c.id, *label.c["scenario", "record_id", "value", "sampled"]
    )
    adjustments, changes = Adjustments(), []
    for ids in chunks(record_ids):
        values: dict[str, str] = {}
        drawn: set[str] = set()
        given = connection.execute(history.where(label.c.record_id.in_(ids)))
        for _, _, owner, id_, value, sampled in sorted(map(tuple, given)):
            if owner == scenario and value is not None:
                values[id_] = value
            if owner == scenario and sampled:
                drawn.add(id_)
        for row in connection.execute(select(*STANDING, *answers).where(record.c.id.in_(ids))):
            value, sampled = values.get(row.id), row.id in drawn or None
            if (value, sampled) != (row.label, row.sampled):
                result = None
                if value is not None or sampled:
                    result = result_of(asked[row.version], row.baseline, row.effective, value).value
                adjustments.move(row, result, sampled, row.retried)
                changes.append(
                    {"key": row.id, "label": value, "result": result, "sampled": sampled}
                )
    if changes:
        connection.execute(update(record).where(record.c.id == bindparam("key")), changes)
    adjustments.write(connection)
