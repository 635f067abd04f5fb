"""Tells the report, and the log, why one candidate was not given all calls."""

from functools import partial

from decision.core.notes import NoteKind, sentence
from decision.core.record import Declaration
from decision.runtime.recording.recorder import Recorder


class Notices:
    def __init__(self, declared: Declaration, recorder: Recorder) -> None:
        self.note = partial(recorder.note, declared)
        self._name, self._warn = declared.title, recorder.warnings.warn

    def thinned(self, calls: int, cost_s: float) -> None:
        self.note("", NoteKind.OVER_CPU_SHARE, "shadow-cpu-share", calls)
        why = sentence(NoteKind.OVER_CPU_SHARE, "shadow-cpu-share")
        message = "%s takes %.3g ms of CPU a call. %s"
        self._warn(("cpu", self._name), message, self._name, cost_s * 1000, why)

    def lost(self, kind: NoteKind, key: str, n: int = 1) -> None:
        self.note("", kind, key, n)
        self._warn((kind, self._name, key), "%s: %s", self._name, sentence(kind, key))

    def full(self, workspace: str, has_bytes: bool) -> None:
        setting = "queue-capacity" if has_bytes else "queue-megabytes"
        self.note(workspace, NoteKind.QUEUE_FULL, setting)
        why = sentence(NoteKind.QUEUE_FULL, setting)
        self._warn(("full", self._name), "%s: %s", self._name, why)
