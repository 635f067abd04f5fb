"""Tells of exceptions in the new logic, in the log and in the report."""

from decision.core.notes import NoteKind
from decision.core.record import Declaration
from decision.runtime.recording.recorder import Recorder

_WHO = {
    NoteKind.PROVIDER_ERROR: "the provider",
    NoteKind.GUARD_ERROR: "a guard",
    NoteKind.OVERRIDE_ERROR: "the override",
}


def tell_error(
    recorder: Recorder, declared: Declaration, workspace: str, kind: NoteKind, place: str
) -> None:
    recorder.note(declared, workspace, kind, place)
    name = declared.scenario
    recorder.warnings.warn((kind, name, place), "%s: %s raised %s", name, _WHO[kind], place)
