"""Accounts for the batches that were sent to Celery's workers."""

from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType

from decision.core.notes import NoteKind, sentence
from decision.core.vocabulary import Reason
from decision.runtime.recording.matching import Unmatched
from decision.runtime.recording.recorder import Recorder
from decision.runtime.recording.sweeper import Named
from decision.store.rows import Recorded
from decision.store.write import sent


def finish_sent(
    recorder: Recorder,
    id_: str,
    records: Mapping[int, Recorded] = MappingProxyType({}),
    ids: Sequence[str] = (),
    *,
    reason: Reason = Reason.DROPPED,
    why: tuple[NoteKind, str] | None = None,
) -> None:
    """Stores the records by their places, and counts the other calls. Raises `StoreError`.

    `ids` span its records. They are matched even if it was stored before: that worker may have
    died just then. The row goes last, since the sender's flush waits for that.
    """
    setup, unmatched = recorder.setup, Unmatched(recorder.setup.db)
    unmatched.add(ids)
    masked = dict(zip(records, unmatched.sweeper.masked_records([*records.values()]), strict=True))
    if (done := sent.finish(setup.db, id_, masked, reason, why, setup.clock.micros())) is not None:
        setup.metrics.recorded(done.records)
        for (cell, is_further), calls in done.skipped.items():
            setup.metrics.count(cell, calls, is_further)
        unmatched.add(scenarios=[done.row.scenario])
        named = [Named(subject, tenant, at_us) for subject, tenant, _, at_us in done.unrecorded]
        unmatched.sweeper.add([*named, *(one.row for one in records.values())])
        if why is not None:
            name = done.row.scenario
            recorder.warnings.warn((why[0], name), "%s: %s", name, sentence(*why))
    unmatched.match()
    sent.remove(setup.db, id_)


def drop_overdue(recorder: Recorder) -> Iterator[None]:
    """Any process's, in any scenario, since the sender may be gone. Yields after each."""
    for id_ in sent.overdue(recorder.setup.db, recorder.setup.clock.micros()):
        finish_sent(recorder, id_, why=(NoteKind.BATCH_EXPIRED, "celery-expiry-ms"))
        yield
