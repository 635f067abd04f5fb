"""Additions that workers of 0.1.0 can run beside.

MySQL commits each statement, so every step passes over what a run that was cut short has made.
"""

from typing import Any

from alembic import context, op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, String, Text, inspect
from sqlalchemy.dialects import mysql

revision = "0001.1"
down_revision = None

# `Ab`, `ab` and `ab ` must stay distinct. Each server reads its own comment and skips the other.
EXACT_TEXT = "utf8mb4 /*M! COLLATE utf8mb4_nopad_bin */ /*!80017 COLLATE utf8mb4_0900_bin */"

DOCUMENT = Text().with_variant(mysql.MEDIUMTEXT(), "mysql", "mariadb")


def key(length: int) -> Any:
    return String(length).with_variant(String(length, collation="C"), "postgresql")


def required(name: str, type_: Any, **options: Any) -> Column[Any]:
    return Column(name, type_, nullable=False, **options)


def create(name: str, *columns: Column[Any], **options: Any) -> None:
    """Its indexes are steps of their own: see `add_index`."""
    if context.is_offline_mode() or not inspect(op.get_bind()).has_table(name):
        op.create_table(name, *columns, mysql_charset=EXACT_TEXT, mysql_engine="InnoDB", **options)


def add_column(table: str, column: Column[Any]) -> None:
    if column.name not in _names("get_columns", table):
        op.add_column(table, column)


def add_index(name: str, table: str, *columns: str) -> None:
    if name not in _names("get_indexes", table):
        op.create_index(name, table, list(columns))


def _names(listing: str, table: str) -> set[str]:
    if context.is_offline_mode():
        return set()
    return {one["name"] for one in getattr(inspect(op.get_bind()), listing)(table)}


def upgrade() -> None:
    create(
        "decision_note",
        Column("scenario", key(128), primary_key=True),
        Column("version", key(16), primary_key=True),
        Column("kind", key(32), primary_key=True),
        Column("what", key(200), primary_key=True),
        Column("workspace", key(128), primary_key=True),
        required("n", BigInteger),
        required("first_us", BigInteger),
        required("last_us", BigInteger),
    )
    add_column("decision_cell", Column("chance", Double))
    add_column("decision_cell", Column("detail", String(128)))
    add_column("decision_cell", Column("differences", Text))
    add_column("decision_control", Column("state", DOCUMENT))
    add_column("decision_audit", Column("summary", DOCUMENT))
    add_column("decision_record", Column("input_key", Integer))
    add_column("decision_record", Column("unit_key", Integer))
    add_column("decision_record", Column("options", Text))
    by_subject = ("subject", "workspace", "scenario")
    add_index("decision_label_by_time", "decision_label", *by_subject, "created_us")
    create(
        "decision_unit",
        Column("scenario", key(128), primary_key=True),
        Column("version", key(16), primary_key=True),
        Column("workspace", key(128), primary_key=True),
        Column("unit_key", Integer, primary_key=True, autoincrement=False),
        *(required(name, BigInteger) for name in ("labels", "net", "drawn", "drawn_net")),
        sqlite_with_rowid=False,
    )
    add_index("decision_unit_by_labels", "decision_unit", "scenario", "version", "labels")
    create(
        "decision_draw",
        Column("scenario", key(128), primary_key=True),
        Column("version", key(16), primary_key=True),
        Column("workspace", key(128), primary_key=True),
        required("n", BigInteger),
        required("alone", BigInteger),
    )
    create(
        "decision_unrecorded",
        *(Column(name, key(128), primary_key=True) for name in by_subject),
        Column("created_us", BigInteger, primary_key=True, autoincrement=False),
        sqlite_with_rowid=False,
    )
    add_index("decision_unrecorded_by_time", "decision_unrecorded", "created_us")
    add_column("decision_version", Column("code", String(16)))
    add_column("decision_version", Column("legacy", DOCUMENT))
    add_column("decision_version", Column("name", String(128)))
    add_column("decision_version", Column("challenger", String(80)))
    add_column("decision_version", Column("challengers", Text))
    add_column("decision_version", Column("risk_share", Double))
    create(
        "decision_review",
        Column("record_id", key(32), primary_key=True),
        Column("seat", key(32), primary_key=True),
        required("scenario", key(128)),
        required("version", key(16)),
        required("workspace", key(128)),
        required("who", key(128)),
        required("taken_us", BigInteger),
        required("until_us", BigInteger),
        Column("value", String(80)),
        Column("awaits", key(16)),
        Column("agreed", Boolean),
    )
    add_index("decision_review_by_lease", "decision_review", "scenario", "until_us")
    add_index("decision_review_by_awaits", "decision_review", "scenario", "awaits")
    add_index("decision_review_by_agreed", "decision_review", "scenario", "agreed")
    create(
        "decision_case",
        Column("scenario", key(128), primary_key=True),
        Column("id", key(32), primary_key=True),
        Column("part", key(32), primary_key=True),
        required("workspace", key(128)),
        Column("subject", key(128)),
        Column("unit_key", Integer),
        required("created_us", BigInteger),
        required("expires_us", BigInteger),
        required("chance", Double),
        required("records", Integer),
        required("size", Integer),
        required("document", DOCUMENT),
    )
    by_time = ("scenario", "created_us")
    add_index("decision_case_by_time", "decision_case", *by_time, "expires_us", "size")
    add_index("decision_case_by_subject", "decision_case", "subject", *by_time)
    create(
        "decision_erasure",
        Column("salt", key(32), primary_key=True),
        Column("subject_key", Integer),
        Column("unit_key", Integer),
        Column("workspace", key(128)),
        required("created_us", BigInteger),
    )
    add_index("decision_erasure_by_time", "decision_erasure", "created_us")
    create(
        "decision_trial_unit",
        Column("scenario", key(128), primary_key=True),
        Column("unit", BigInteger, primary_key=True, autoincrement=False),
        Column("version", key(16), primary_key=True),
        required("workspace", key(128)),
        required("served", Boolean),
        required("seen_us", BigInteger),
        Column("touched_us", BigInteger),
        required("open_calls", BigInteger),
        sqlite_with_rowid=False,
    )
    add_index(
        "decision_trial_unit_by_time", "decision_trial_unit", "scenario", "version", "seen_us"
    )
    create(
        "decision_event",
        Column("scenario", key(128), primary_key=True),
        Column("unit", BigInteger, primary_key=True, autoincrement=False),
        Column("kpi", key(64), primary_key=True),
        Column("at_us", BigInteger, primary_key=True, autoincrement=False),
        Column("exported", Boolean, primary_key=True),
        required("leeway_us", BigInteger),
        required("value", Double),
        required("stored_us", BigInteger),
        sqlite_with_rowid=False,
    )
    add_index("decision_event_by_time", "decision_event", "scenario", "stored_us")
    create(
        "decision_event_source",
        Column("scenario", key(128), primary_key=True),
        Column("kpi", key(64), primary_key=True),
        required("exported_us", BigInteger),
        required("tracked_us", BigInteger),
    )
    create(
        "decision_trial_kpi",
        Column("scenario", key(128), primary_key=True),
        Column("version", key(16), primary_key=True),
        Column("kpi", key(64), primary_key=True),
        required("terms", Text),
        required("counted_to", BigInteger),
    )
    create(
        "decision_trial_sum",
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
    add_column("decision_cell", Column("trial", Boolean))
    create(
        "decision_ended_session",
        Column("id", key(32), primary_key=True),
        required("until_us", BigInteger),
    )
    create(
        "decision_sent",
        Column("id", key(32), primary_key=True),
        required("scenario", key(128)),
        required("version", key(16)),
        required("provider", String(80)),
        required("due_us", BigInteger),
        required("size", Integer),
        required("tries", Integer),
        required("calls", DOCUMENT),
    )
    add_column("decision_reservation", Column("price_tiers", Text))
    add_column("decision_record", Column("trace_id", String(32)))
    add_column("decision_budget", Column("denied_us", BigInteger))
    create(
        "decision_watch",
        Column("scenario", key(128), primary_key=True),
        Column("topic", key(64), primary_key=True),
        required("state", String(500)),
    )
    create(
        "decision_receiver",
        Column("scenario", key(128), primary_key=True),
        Column("receiver", key(16), primary_key=True),
        required("seen_us", BigInteger),
    )
    create(
        "decision_message",
        Column("id", BigInteger().with_variant(Integer(), "sqlite"), primary_key=True),
        required("receiver", key(16)),
        required("scenario", key(128)),
        required("kind", String(32)),
        required("text", Text),
        required("created_us", BigInteger),
        required("attempts", Integer),
        required("due_us", BigInteger),
        required("leased_us", BigInteger),
        sqlite_autoincrement=True,
    )
    add_column("decision_record", Column("stake", Double))
    add_column("decision_cell", Column("staked", String(128)))
    add_column("decision_cell", Column("stake_band", Double))
    add_column("decision_record", Column("segments", Text))
    add_column("decision_cell", Column("offset_id", BigInteger))
    add_column("decision_cell", Column("spread", Integer))
    add_column("decision_cell", Column("facet", Boolean))
    by_workspace = ("scenario", "workspace")
    add_index("decision_cell_by_version", "decision_cell", *by_workspace, "facet", "version")
    add_column("decision_scenario", Column("folded_day", Integer))
    add_column("decision_scenario", Column("checked_label", BigInteger))
    add_column("decision_record", Column("model_label", String(80)))
    add_column("decision_record", Column("model_result", String(8)))
    add_column("decision_version", Column("terms", DOCUMENT))
    add_column("decision_record", Column("mark", BigInteger))
    create(
        "decision_tail",
        Column("last_id", key(32), primary_key=True),
        Column("last_mark", BigInteger, primary_key=True, autoincrement=False),
        required("first_id", key(32)),
        required("scenario", key(128)),
        required("counted", BigInteger),
        required("opened_us", BigInteger),
        sqlite_with_rowid=False,
    )
