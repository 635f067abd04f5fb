"""Adds to the record of a compared function the paths that differ, and counts both times."""

import zlib
from collections.abc import Callable

from decision.core.call import Call
from decision.core.notes import NoteKind
from decision.core.pipeline import Evaluation
from decision.core.record import Declaration
from decision.core.results import Result
from decision.core.stopwatch import bucket_of
from decision.core.vocabulary import Reason
from decision.runtime.evaluation.records import RecordMaker
from decision.runtime.setup.forced import Forced
from decision.store.rows import Recorded, cell_id, compact


class RewriteRecordMaker(RecordMaker):
    def __init__(
        self, declared: Declaration, forced: Forced, note: Callable[[str, NoteKind, str], None]
    ) -> None:
        super().__init__(declared, None, 0)
        self._forced, self._note = forced, note

    def make(self, call: Call, mode: str, evaluation: Evaluation, seconds: float) -> Recorded:
        recorded, legacy = super().make(call, mode, evaluation, seconds), call.baseline
        new: Result | None = legacy.candidate
        if new and new.seconds is not None and legacy.seconds is not None:
            self._note(call.workspace, NoteKind.BASELINE_TIME, str(bucket_of(legacy.seconds)))
            self._note(call.workspace, NoteKind.CANDIDATE_TIME, str(bucket_of(new.seconds)))
        # The candidate's result counts even where it is not served, unless a person's rule spoke.
        if new is None or evaluation.override_reason or evaluation.reason is Reason.GUARD:
            new = evaluation.value
        if not legacy.ran:
            cell = recorded.cell._replace(agreed=None)
            recorded = Recorded(recorded.row._replace(cell_id=cell_id(cell)), cell)
        elif new.differences:
            recorded = _with_paths(recorded, new)
            if self._forced.differed is not None:
                self._forced.differed(recorded, legacy, new)
        if self._forced.observer is not None:
            self._forced.observer(recorded)
        return recorded


def _with_paths(recorded: Recorded, result: Result) -> Recorded:
    row, paths = recorded.row, result.differences
    cell = recorded.cell._replace(differences=compact({p: p in result.noise for p in paths}))
    # A retry stands for an earlier call only if it differs in the same way.
    key = row.retry_key and row.retry_key ^ zlib.crc32(compact(paths).encode()) >> 1
    return Recorded(row._replace(cell_id=cell_id(cell), retry_key=key), cell)
