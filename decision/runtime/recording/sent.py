"""Accounts for the batches that were sent to Celery's workers."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType

from decision.core.notes import NoteKind, Topic, sentence
from decision.core.vocabulary import Reason
from decision.runtime.recording.recorder import Recorder
from decision.runtime.recording.sweeper import Named, Sweeper
from decision.store.rows import Recorded
from decision.store.write import sent
from decision.store.write.notes import Seen


def finish_sent(
    recorder: Recorder,
    id_: str,
    records: Mapping[int, Recorded] = MappingProxyType({}),
    *,
    reason: Reason = Reason.DROPPED,
    why: tuple[NoteKind, str] | None = None,
) -> None:
    """Stores the records by their places, and counts the other calls. Raises `StoreError`."""
    setup = recorder.setup
    if (done := sent.finish(setup.db, id_, records, reason)) is None:
        return
    sweeper = Sweeper(setup.db)
    named = [Named(subject, workspace, at_us) for subject, workspace, _, at_us in done.unrecorded]
    if rows := [*named, *(one.row for one in done.records)]:
        sweeper.add(rows)
    setup.metrics.recorded(done.records)
    for (cell, _), calls in done.skips.items():
        setup.metrics.count(cell, calls)
    if why is not None:
        (kind, key), row, now_us = why, done.row, setup.clock.micros()
        topic = Topic(row.scenario, row.version, kind.value, key, "")
        recorder.writer.add_note(topic, Seen(len(row.calls), now_us, now_us))
        recorder.warnings.warn((kind, row.scenario), "%s: %s", row.scenario, sentence(kind, key))
    sweeper.sweep()


def drop_overdue(recorder: Recorder) -> Iterator[None]:
    """Any process's, in any scenario, since the sender may be gone. Yields after each."""
    for id_ in sent.overdue(recorder.setup.db, recorder.setup.clock.micros()):
        finish_sent(recorder, id_, why=(NoteKind.BATCH_EXPIRED, "celery-expiry-ms"))
        yield
