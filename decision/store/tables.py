"""The declared schema. `migrations/` builds the same tables, and a test holds the two equal.

Times are whole microseconds since 1970 in UTC, so no session's time zone can shift them.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    MetaData,
    String,
    Table,
    Text,
    func,
)
from sqlalchemy.types import TypeEngine

VERSION_TABLE = "decision_alembic_version"
ADDITION_TABLE = "decision_alembic_addition"
"""Alembic's table for additive revisions, kept apart since 0.1.0 stops at any that it sees."""

MAX_BUDGET_NAME = 320
MAX_REQUEST_ID = 128
MAX_NOTE = 32


class _MediumText(Text):
    """MySQL's, without the time that it takes to import that dialect."""

    __visit_name__ = "MEDIUMTEXT"


metadata = MetaData()

SERIAL = BigInteger().with_variant(Integer(), "sqlite")
DOCUMENT = Text().with_variant(_MediumText(), "mysql", "mariadb")


def key(length: int) -> TypeEngine[str]:
    """An indexed string, compared byte by byte: faster than a locale, and the same everywhere."""
    return String(length).with_variant(String(length, collation="C"), "postgresql")


def required(name: str, type_: Any, **options: Any) -> Column[Any]:
    return Column(name, type_, nullable=False, **options)


scenario = Table(
    "decision_scenario",
    metadata,
    # Locked by whoever changes this scenario's stored records: see `statements.lock_scenarios`.
    Column("name", key(128), primary_key=True),
    # Days since 1970. The counts before that day are folded: see `write/folding.py`.
    Column("folded_day", Integer),
    # The id up to which retention has looked at its labels: see `write/stray_labels.py`.
    Column("checked_label", BigInteger),
)

version = Table(
    "decision_version",
    metadata,
    Column("scenario", key(128), primary_key=True),
    Column("version", key(16), primary_key=True),
    required("question", DOCUMENT),
    required("policy", Text),
    # The policy again, where release 0.1.0 does not rewrite it: see `terms.py`.
    Column("terms", DOCUMENT),
    required("mode", String(8)),
    Column("provider_version", String(128)),
    # The scenario's own `version=`.
    Column("name", String(128)),
    # The hash of the new logic, and the wrapped functions as JSON. Release 0.1.0 wrote neither.
    Column("code", String(16)),
    Column("legacy", DOCUMENT),
    # Its name when it was last declared, unless that is `main`.
    Column("challenger", String(80)),
    # JSON: the hashes of the challengers that were last declared beside it, by name.
    Column("challengers", Text),
    # See `write/risks.py`. It is set once.
    Column("risk_share", Double),
    required("first_declared_us", BigInteger),
    required("declared_us", BigInteger),
    # Renewed hourly by every process that runs this version.
    required("seen_us", BigInteger),
)

retention = Table(
    "decision_retention",
    metadata,
    Column("scenario", key(128), primary_key=True),
    Column("days", Integer, primary_key=True, autoincrement=False),
    required("declared_us", BigInteger),
)

worker = Table(
    "decision_worker",
    metadata,
    Column("id", key(32), primary_key=True),
    Column("scenario", key(128), primary_key=True),
    required("host", String(255)),
    required("pid", Integer),
    required("version", key(16)),
    required("mode", String(8)),
    required("percent", Double),
    # The sum of the scenario's and the fleet's control revisions that this worker has applied.
    required("revision", BigInteger),
    required("seen_us", BigInteger),
)

batch = Table(
    "decision_batch",
    metadata,
    # The latest batches that each writer committed, so that a retry never counts one twice.
    Column("writer", key(32), primary_key=True),
    Column("number", BigInteger, primary_key=True, autoincrement=False),
    required("written_us", BigInteger),
)

sent = Table(
    "decision_sent",
    metadata,
    # Batches that are with Celery, and whose calls are not counted yet.
    Column("id", key(32), primary_key=True),
    required("scenario", key(128)),
    required("version", key(16)),
    required("provider", String(80)),
    required("due_us", BigInteger),
    required("size", Integer),
    required("tries", Integer),
    required("calls", DOCUMENT),
)

record = Table(
    "decision_record",
    metadata,
    required("created_us", BigInteger),
    required("cell_id", BigInteger),
    required("duration_ms", Double),
    Column("confidence", Double),
    Column("cost_micros", BigInteger),
    # Equal for retries of one subject. Cleared once a later retry has replaced this record.
    Column("retry_key", Integer),
    Column("id", key(32), primary_key=True),
    required("scenario", key(128)),
    required("workspace", key(128)),
    Column("subject", key(128)),
    Column("refs", Text),
    required("version", key(16)),
    required("mode", String(8)),
    required("reason", String(16)),
    required("baseline", String(80)),
    Column("proposed", String(80)),
    required("effective", String(80)),
    Column("detail", String(128)),
    Column("override_reason", String(128)),
    # Set where `retry_key` goes by the refs alone, as the call has an attempt.
    Column("input_key", Integer),
    # Set where the unit is not the subject. Negative once the unit was erased.
    Column("unit_key", Integer),
    # JSON: the codes of the options that the call brought. Empty if they were too many to keep.
    Column("options", Text),
    Column("trace_id", String(32)),
    # The fact that the policy names under `stake`, before its cap.
    Column("stake", Double),
    # Set where its cell has none: see `facets.py`.
    Column("segments", Text),
    Column("label", String(80)),
    # Who was right by that label: see `tallies.Result`.
    Column("result", String(8)),
    # True once the record was drawn at random for labelling, whether or not it got a label.
    Column("sampled", Boolean),
    # The judge's answer, and who was right by it.
    Column("model_label", String(80)),
    Column("model_result", String(8)),
    # Set where the record was committed without its count: see `write/tails.py`.
    Column("mark", BigInteger),
    Index("decision_record_by_time", "scenario", "created_us"),
    Index("decision_record_by_cell", "cell_id", "created_us"),
    Index("decision_record_by_subject", "subject", "workspace", "retry_key"),
)

RETRIED_RECORD = record.c.subject.is_not(None) & record.c.retry_key.is_(None)

cell = Table(
    "decision_cell",
    metadata,
    # One combination of all that a report is cut by. The id is a hash of the other columns.
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    # The cell that also counts these calls: see `rows.POOLED`.
    Column("pooled_id", BigInteger),
    # See `facets.py`. The rest is `rows.Cell`, in order.
    Column("offset_id", BigInteger),
    required("scenario", key(128)),
    required("workspace", key(128)),
    required("version", key(16)),
    required("mode", String(8)),
    required("reason", String(16)),
    required("provider", String(80)),
    Column("model", String(128)),
    # The bands of the two answers. Null for calls that were skipped.
    Column("baseline", String(80)),
    Column("effective", String(80)),
    # Whether the proposal agrees with the baseline. Null without a proposal.
    Column("agreed", Boolean),
    required("changed", Boolean),
    Column("segments", Text),
    # The chance that each of these calls had of being kept, if it was under 1.
    Column("chance", Double),
    Column("detail", String(128)),
    # JSON: the paths at which a candidate's result differed, each with whether it was noise.
    Column("differences", Text),
    # Set for the calls of a trial's two groups, under `labelled-when`.
    Column("trial", Boolean),
    # The name of the fact that was the stake; and for changes, its band: see `core.stakes`.
    Column("staked", String(128)),
    Column("stake_band", Double),
    # How many segments each of its records holds itself; and whether it is a facet or an offset.
    Column("spread", Integer),
    Column("facet", Boolean),
    Index("decision_cell_by_scenario", "scenario", "workspace"),
    Index("decision_cell_by_version", "scenario", "workspace", "facet", "version"),
)

SEGMENTS = func.coalesce(record.c.segments, cell.c.segments).label("segments")
"""Of a record that is joined to its cell."""

count = Table(
    "decision_count",
    metadata,
    Column("cell_id", BigInteger, primary_key=True, autoincrement=False),
    # What is counted: see `tallies.py`.
    Column("tally", key(32), primary_key=True),
    # Hours since 1970 at the time of the decision.
    Column("hour", Integer, primary_key=True, autoincrement=False),
    required("n", BigInteger),
    required("cost_micros", BigInteger),
    sqlite_with_rowid=False,
)

tail = Table(
    "decision_tail",
    metadata,
    # Where to find records that are not in `decision_count` yet: see `write/tails.py`.
    Column("last_id", key(32), primary_key=True),
    Column("last_mark", BigInteger, primary_key=True, autoincrement=False),
    required("first_id", key(32)),
    required("scenario", key(128)),
    required("counted", BigInteger),
    required("opened_us", BigInteger),
    sqlite_with_rowid=False,
)

unit = Table(
    "decision_unit",
    metadata,
    # The labelled changes of one unit, and their wins less their losses; then the drawn ones'.
    Column("scenario", key(128), primary_key=True),
    Column("version", key(16), primary_key=True),
    Column("workspace", key(128), primary_key=True),
    Column("unit_key", Integer, primary_key=True, autoincrement=False),
    required("labels", BigInteger),
    required("net", BigInteger),
    required("drawn", BigInteger),
    required("drawn_net", BigInteger),
    Index("decision_unit_by_labels", "scenario", "version", "labels"),
    sqlite_with_rowid=False,
)

draw = Table(
    "decision_draw",
    metadata,
    # How many of a workspace's changes were drawn, and how often it was drawn from on its own.
    Column("scenario", key(128), primary_key=True),
    Column("version", key(16), primary_key=True),
    Column("workspace", key(128), primary_key=True),
    required("n", BigInteger),
    required("alone", BigInteger),
)

unrecorded = Table(
    "decision_unrecorded",
    metadata,
    # A subject's call that left no record.
    Column("subject", key(128), primary_key=True),
    Column("workspace", key(128), primary_key=True),
    Column("scenario", key(128), primary_key=True),
    Column("created_us", BigInteger, primary_key=True, autoincrement=False),
    Index("decision_unrecorded_by_time", "created_us"),
    sqlite_with_rowid=False,
)

note = Table(
    "decision_note",
    metadata,
    # The columns of `core.notes.Topic`. MySQL reserves the word `key`.
    Column("scenario", key(128), primary_key=True),
    Column("version", key(16), primary_key=True),
    Column("kind", key(32), primary_key=True),
    Column("what", key(200), primary_key=True),
    Column("workspace", key(128), primary_key=True),
    required("n", BigInteger),
    required("first_us", BigInteger),
    required("last_us", BigInteger),
)

outcome = Table(
    "decision_outcome",
    metadata,
    Column("record_id", key(32), primary_key=True),
    required("outcome", String(16)),
    required("value", String(80)),
    required("created_us", BigInteger),
    # The scenario, until the outcome has been added to `decision_count`.
    Column("uncounted_in", key(128)),
    Index("decision_outcome_uncounted", "uncounted_in"),
)

label = Table(
    "decision_label",
    metadata,
    # Every label that a record was given. It carries the value of its latest.
    Column("id", SERIAL, primary_key=True),
    required("scenario", key(128)),
    required("workspace", key(128)),
    # Set when the label was given by subject.
    Column("subject", key(128)),
    # Null while a label given by subject waits for its call. See also `targets.NO_RECORD`.
    Column("record_id", key(32)),
    # Null for a draw, and where a label is withdrawn.
    Column("value", String(80)),
    required("sampled", Boolean),
    Column("who", String(128)),
    required("created_us", BigInteger),
    Index("decision_label_by_subject", "subject", "workspace"),
    Index("decision_label_by_time", "subject", "workspace", "scenario", "created_us"),
    Index("decision_label_by_record", "record_id"),
    Index("decision_label_by_scenario", "scenario", "id"),
    Index("decision_label_sampled", "scenario", "sampled", "id"),
)

review = Table(
    "decision_review",
    metadata,
    # One reviewer's turn with one record. `seat` tells apart two browsers under one name.
    Column("record_id", key(32), primary_key=True),
    Column("seat", key(32), primary_key=True),
    required("scenario", key(128)),
    required("version", key(16)),
    required("workspace", key(128)),
    required("who", key(128)),
    required("taken_us", BigInteger),
    # Nobody else is offered the record until then.
    required("until_us", BigInteger),
    Column("value", String(80)),
    # What is still to be done with the record: see `reviews.Awaits`.
    Column("awaits", key(16)),
    # Whether this answer agrees with another person's that it did not see. Null for a first one.
    Column("agreed", Boolean),
    Index("decision_review_by_lease", "scenario", "until_us"),
    Index("decision_review_by_awaits", "scenario", "awaits"),
    Index("decision_review_by_agreed", "scenario", "agreed"),
)

case = Table(
    "decision_case",
    metadata,
    # A call's input, where the scenario captures it. `id` is the call's.
    Column("scenario", key(128), primary_key=True),
    Column("id", key(32), primary_key=True),
    # `rows.INPUT`, or the id of the record whose candidate's result it holds.
    Column("part", key(32), primary_key=True),
    required("workspace", key(128)),
    Column("subject", key(128)),
    Column("unit_key", Integer),
    required("created_us", BigInteger),
    required("expires_us", BigInteger),
    # That of being stored, once the call was evaluated: the best that any of its records gave it.
    required("chance", Double),
    # How many candidates there were.
    required("records", Integer),
    required("size", Integer),
    # Typed JSON.
    required("document", DOCUMENT),
    Index("decision_case_by_time", "scenario", "created_us", "expires_us", "size"),
    Index("decision_case_by_subject", "subject", "scenario", "created_us"),
)

erasure = Table(
    "decision_erasure",
    metadata,
    # Kept for as long as work from before it may be queued: see `write/erasures.py`.
    Column("salt", key(32), primary_key=True),
    Column("subject_key", Integer),
    Column("unit_key", Integer),
    Column("workspace", key(128)),
    required("created_us", BigInteger),
    Index("decision_erasure_by_time", "created_us"),
)

trial_unit = Table(
    "decision_trial_unit",
    metadata,
    # A unit in one of a trial's two groups. See `rows.UnitRow`.
    Column("scenario", key(128), primary_key=True),
    Column("unit", BigInteger, primary_key=True, autoincrement=False),
    Column("version", key(16), primary_key=True),
    required("workspace", key(128)),
    required("served", Boolean),
    required("seen_us", BigInteger),
    Column("touched_us", BigInteger),
    required("open_calls", BigInteger),
    Index("decision_trial_unit_by_time", "scenario", "version", "seen_us"),
    sqlite_with_rowid=False,
)

event = Table(
    "decision_event",
    metadata,
    # What followed for a unit. See `rows.EventRow`.
    Column("scenario", key(128), primary_key=True),
    Column("unit", BigInteger, primary_key=True, autoincrement=False),
    Column("kpi", key(64), primary_key=True),
    Column("at_us", BigInteger, primary_key=True, autoincrement=False),
    Column("exported", Boolean, primary_key=True),
    required("leeway_us", BigInteger),
    required("value", Double),
    required("stored_us", BigInteger),
    Index("decision_event_by_time", "scenario", "stored_us"),
    sqlite_with_rowid=False,
)

event_source = Table(
    "decision_event_source",
    metadata,
    # Up to when files hold a KPI's events, and when `track` last gave one.
    Column("scenario", key(128), primary_key=True),
    Column("kpi", key(64), primary_key=True),
    required("exported_us", BigInteger),
    required("tracked_us", BigInteger),
)

trial_kpi = Table(
    "decision_trial_kpi",
    metadata,
    # The terms under which a KPI is in `decision_trial_sum`, for the units up to `counted_to`.
    Column("scenario", key(128), primary_key=True),
    Column("version", key(16), primary_key=True),
    Column("kpi", key(64), primary_key=True),
    required("terms", Text),
    required("counted_to", BigInteger),
)

trial_sum = Table(
    "decision_trial_sum",
    metadata,
    # A group's units by the hour in which they were touched, or else seen. See `trials.Sum`.
    Column("scenario", key(128), primary_key=True),
    Column("version", key(16), primary_key=True),
    Column("workspace", key(128), primary_key=True),
    Column("measure", key(64), primary_key=True),
    Column("hour", Integer, primary_key=True, autoincrement=False),
    Column("served", Boolean, primary_key=True),
    required("n", BigInteger),
    required("total", BigInteger),
    required("squares", BigInteger),
    required("latest_us", BigInteger),
    sqlite_with_rowid=False,
)

ended_session = Table(
    "decision_ended_session",
    metadata,
    # Those of the dashboard that were signed out of, until they would have run out.
    Column("id", key(32), primary_key=True),
    required("until_us", BigInteger),
)

control = Table(
    "decision_control",
    metadata,
    # The empty name stands for the whole fleet.
    Column("scenario", key(128), primary_key=True),
    required("mode", String(8)),
    required("percent", Double),
    Column("version", key(16)),
    Column("workspaces", DOCUMENT),
    required("revision", BigInteger),
    required("changed_us", BigInteger),
    # What the gate saw at the rollout, for the guardrails to compare with.
    Column("expectation", Text),
    # JSON: every rollout, and the ramp. See `control.Change.put`.
    Column("state", DOCUMENT),
)

audit = Table(
    "decision_audit",
    metadata,
    Column("id", SERIAL, primary_key=True),
    required("scenario", key(128)),
    required("action", String(32)),
    required("who", String(128)),
    required("reason", Text),
    required("mode", String(8)),
    required("percent", Double),
    Column("version", key(16)),
    Column("workspaces", DOCUMENT),
    Column("evidence", DOCUMENT),
    required("created_us", BigInteger),
    Column("summary", DOCUMENT),
    Index("decision_audit_by_scenario", "scenario", "id"),
)

watch = Table(
    "decision_watch",
    metadata,
    # What was last seen or told of one topic, such as a version's verdict.
    Column("scenario", key(128), primary_key=True),
    Column("topic", key(64), primary_key=True),
    required("state", String(500)),
)

receiver = Table(
    "decision_receiver",
    metadata,
    # Who is told of a scenario's events. `receiver` is a short hash, and never a URL.
    Column("scenario", key(128), primary_key=True),
    Column("receiver", key(16), primary_key=True),
    required("seen_us", BigInteger),
)

message = Table(
    "decision_message",
    metadata,
    # An event for one receiver, until it is sent: see `outbox.Message`.
    Column("id", SERIAL, primary_key=True),
    required("receiver", key(16)),
    required("scenario", key(128)),
    required("kind", String(32)),
    required("text", Text),
    required("created_us", BigInteger),
    required("attempts", Integer),
    required("due_us", BigInteger),
    required("leased_us", BigInteger),
    # Else SQLite would give a sent message's id to the next one.
    sqlite_autoincrement=True,
)

account = Table(
    "decision_budget",
    metadata,
    Column("name", key(MAX_BUDGET_NAME), primary_key=True),
    # Such as 2030-05-17 for a day. Empty for a budget that never renews.
    Column("period", key(16), primary_key=True),
    # As of the latest claim, granted or not. Null when unlimited.
    Column("limit_micros", BigInteger),
    required("spent_micros", BigInteger),
    required("held_micros", BigInteger),
    required("calls", BigInteger),
    required("blocked", Boolean),
    required("used_us", BigInteger),
    # When a claim last did not fit.
    Column("denied_us", BigInteger),
)

reservation = Table(
    "decision_reservation",
    metadata,
    # Starts with the time, so that new rows are appended and old ones form a range.
    Column("id", key(32), primary_key=True),
    required("budget", key(MAX_BUDGET_NAME)),
    required("period", key(16)),
    required("reserved_micros", BigInteger),
    # What is known so far, which is final once the row is settled.
    required("cost_micros", BigInteger),
    required("settled", Boolean),
    Column("note", String(MAX_NOTE)),
    Column("request_id", key(MAX_REQUEST_ID)),
    Column("model", String(128)),
    # JSON, to price a receipt that gives tokens.
    Column("price", String(255)),
    required("created_us", BigInteger),
    # JSON. Apart from `price`, in which 0.1.0 takes no key that it does not know.
    Column("price_tiers", Text),
    Index("decision_reservation_pending", "settled", "id"),
)
