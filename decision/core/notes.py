"""Counted notes: things that happened to a scenario's version, and that its report should tell."""

from enum import StrEnum
from typing import NamedTuple

MAX_KEY = 200
MOST_KEYS = 100
"""For one kind in one version. Later ones are counted together, as `OTHER`."""

OTHER = "(other)"


class NoteKind(StrEnum):
    PROVIDER_ERROR = "provider_error"
    GUARD_ERROR = "guard_error"
    OVERRIDE_ERROR = "override_error"
    LEGACY_ERROR = "legacy_error"
    MISSING_FACT = "missing_fact"
    SEEN_FACT = "seen_fact"
    STEP_FAILED = "step_failed"
    PARAMETER_CHANGED = "parameter_changed"
    PARAMETER_REFUSED = "parameter_refused"
    BASELINE_TIME = "baseline_time"
    CANDIDATE_TIME = "candidate_time"
    WORKER_VANISHED = "worker_vanished"
    OVER_CPU_SHARE = "over_cpu_share"
    QUEUE_FULL = "queue_full"
    NOT_READ = "not_read"
    CHILD_REPLACED = "child_replaced"
    CHILD_FAILED = "child_failed"
    CHILDREN_BEHIND = "children_behind"
    WORKERS_BEHIND = "workers_behind"
    BROKER_FAILED = "broker_failed"
    BROKER_FULL = "broker_full"
    BATCH_EXPIRED = "batch_expired"
    OTHER_CODE = "other_code"
    CASE_LOST = "case_lost"
    JUDGE_MISSED = "judge_missed"


_HEADINGS: dict[str, str] = {
    NoteKind.PROVIDER_ERROR: "The provider raised",
    NoteKind.GUARD_ERROR: "A guard raised",
    NoteKind.OVERRIDE_ERROR: "The override raised",
    NoteKind.LEGACY_ERROR: "The legacy function raised",
    NoteKind.MISSING_FACT: "A rule never matched, since no call had the fact",
    NoteKind.STEP_FAILED: "The cascade went on after a failure of",
    NoteKind.PARAMETER_CHANGED: "The server did not take",
    NoteKind.PARAMETER_REFUSED: "Calls failed, since the server refused",
    NoteKind.CASE_LOST: "Some cases were not stored:",
    NoteKind.JUDGE_MISSED: "The judge left changes unanswered, with",
    NoteKind.WORKER_VANISHED: "A worker vanished, and its last calls may be missing",
    NoteKind.OVER_CPU_SHARE: "Calls were sampled out at random, to spare the host's CPU; the "
    "verdict allows for that. To keep more, set evaluate-in to process or celery, make the new "
    "logic cheaper, or raise",
    NoteKind.NOT_READ: "Calls were dropped, since their input did not arrive in the worker:",
    NoteKind.CHILD_REPLACED: "A child process was replaced, since it",
    NoteKind.CHILD_FAILED: "Calls were dropped, since no child process could start:",
    NoteKind.CHILDREN_BEHIND: "Calls were sampled out at random, since the child processes could "
    "not keep up; the verdict allows for that. To keep more, set evaluate-in to celery, or raise",
    NoteKind.WORKERS_BEHIND: "Calls were sampled out at random, since Celery's workers could not "
    "keep up; the verdict allows for that. To keep more, add workers",
    NoteKind.BROKER_FAILED: "Calls were dropped, since Celery's broker did not take them:",
    NoteKind.BROKER_FULL: "Calls were dropped, since too many wait in Celery's broker. Add "
    "workers, lower sample-rate, or raise",
    NoteKind.BATCH_EXPIRED: "Calls were dropped, since no Celery worker finished them in time. "
    "Start workers that import the scenario, with -Q and the celery-queue, or raise",
    NoteKind.OTHER_CODE: "Calls were dropped, since a Celery worker lacks this version's code",
    NoteKind.QUEUE_FULL: "Calls were dropped, since the queue was full. Lower sample-rate, raise "
    "provider-threads if the provider waits, or raise",
}


class Topic(NamedTuple):
    """What a note counts. `key` comes from code, such as a class's name: never from a call's data.

    An empty `workspace` stands for something that concerns them all.
    """

    scenario: str
    version: str
    kind: str
    key: str
    workspace: str


def sentence(kind: str, key: str) -> str:
    """A kind that only a later release knows is shown by its name."""
    return f"{_HEADINGS.get(kind) or kind.replace('_', ' ').capitalize()} {key}".strip()
