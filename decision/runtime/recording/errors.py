"""Tells the report of what went wrong in the new logic, and the log of its exceptions."""

from decision.core.notes import NoteKind
from decision.core.record import Declaration
from decision.runtime.recording.recorder import Recorder

_LOGGED = {
    NoteKind.PROVIDER_ERROR: "the provider raised",
    NoteKind.GUARD_ERROR: "a guard raised",
    NoteKind.OVERRIDE_ERROR: "the override raised",
    NoteKind.STEP_FAILED: "the cascade went on after a failure of",
}


def tell_error(
    recorder: Recorder, declared: Declaration, workspace: str, kind: NoteKind, place: str
) -> None:
    recorder.note(declared, workspace, kind, place)
    if kind in _LOGGED:
        name = declared.title
        recorder.warnings.warn((kind, name, place), "%s: %s %s", name, _LOGGED[kind], place)
