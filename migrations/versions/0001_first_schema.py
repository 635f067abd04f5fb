"""The first schema."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, String, Text
from sqlalchemy.dialects import mysql

revision = "0001"
down_revision = None

SERIAL = BigInteger().with_variant(Integer(), "sqlite")
DOCUMENT = Text().with_variant(mysql.MEDIUMTEXT(), "mysql", "mariadb")

# `Ab`, `ab` and `ab ` must stay distinct. Each server reads its own comment and skips the other.
EXACT_TEXT = "utf8mb4 /*M! COLLATE utf8mb4_nopad_bin */ /*!80017 COLLATE utf8mb4_0900_bin */"


def key(length: int) -> Any:
    return String(length).with_variant(String(length, collation="C"), "postgresql")


def required(name: str, type_: Any, **options: Any) -> Column[Any]:
    return Column(name, type_, nullable=False, **options)


def create(name: str, *parts: Any, **options: Any) -> None:
    op.create_table(name, *parts, mysql_charset=EXACT_TEXT, mysql_engine="InnoDB", **options)


def upgrade() -> None:
    create(
        "decision_scenario",
        Column("name", key(128), primary_key=True),
    )
    create(
        "decision_version",
        Column("scenario", key(128), primary_key=True),
        Column("version", key(16), primary_key=True),
        required("question", DOCUMENT),
        required("policy", Text),
        required("mode", String(8)),
        Column("provider_version", String(128)),
        required("first_declared_us", BigInteger),
        required("declared_us", BigInteger),
        required("seen_us", BigInteger),
    )
    create(
        "decision_retention",
        Column("scenario", key(128), primary_key=True),
        Column("days", Integer, primary_key=True, autoincrement=False),
        required("declared_us", BigInteger),
    )
    create(
        "decision_worker",
        Column("id", key(32), primary_key=True),
        Column("scenario", key(128), primary_key=True),
        required("host", String(255)),
        required("pid", Integer),
        required("version", key(16)),
        required("mode", String(8)),
        required("percent", Double),
        required("revision", BigInteger),
        required("seen_us", BigInteger),
    )
    create(
        "decision_batch",
        Column("writer", key(32), primary_key=True),
        Column("number", BigInteger, primary_key=True, autoincrement=False),
        required("written_us", BigInteger),
    )
    create(
        "decision_record",
        required("created_us", BigInteger),
        required("cell_id", BigInteger),
        required("duration_ms", Double),
        Column("confidence", Double),
        Column("cost_micros", BigInteger),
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
        Column("label", String(80)),
        Column("result", String(8)),
        Column("sampled", Boolean),
        Index("decision_record_by_time", "scenario", "created_us"),
        Index("decision_record_by_cell", "cell_id", "created_us"),
        Index("decision_record_by_subject", "subject", "workspace", "retry_key"),
    )
    create(
        "decision_cell",
        Column("id", BigInteger, primary_key=True, autoincrement=False),
        required("scenario", key(128)),
        required("workspace", key(128)),
        required("version", key(16)),
        required("mode", String(8)),
        required("reason", String(16)),
        required("provider", String(80)),
        Column("model", String(128)),
        Column("baseline", String(80)),
        Column("effective", String(80)),
        Column("agreed", Boolean),
        required("changed", Boolean),
        Column("segments", Text),
        Column("pooled_id", BigInteger),
        Index("decision_cell_by_scenario", "scenario", "workspace"),
    )
    create(
        "decision_count",
        Column("cell_id", BigInteger, primary_key=True, autoincrement=False),
        Column("tally", key(32), primary_key=True),
        Column("hour", Integer, primary_key=True, autoincrement=False),
        required("n", BigInteger),
        required("cost_micros", BigInteger),
        sqlite_with_rowid=False,
    )
    create(
        "decision_outcome",
        Column("record_id", key(32), primary_key=True),
        required("outcome", String(16)),
        required("value", String(80)),
        required("created_us", BigInteger),
        Column("uncounted_in", key(128)),
        Index("decision_outcome_uncounted", "uncounted_in"),
    )
    create(
        "decision_label",
        Column("id", SERIAL, primary_key=True),
        required("scenario", key(128)),
        required("workspace", key(128)),
        Column("subject", key(128)),
        Column("record_id", key(32)),
        Column("value", String(80)),
        required("sampled", Boolean),
        Column("who", String(128)),
        required("created_us", BigInteger),
        Index("decision_label_by_subject", "subject", "workspace"),
        Index("decision_label_by_record", "record_id"),
        Index("decision_label_by_scenario", "scenario", "id"),
        Index("decision_label_sampled", "scenario", "sampled", "id"),
    )
    create(
        "decision_control",
        Column("scenario", key(128), primary_key=True),
        required("mode", String(8)),
        required("percent", Double),
        Column("version", key(16)),
        Column("workspaces", DOCUMENT),
        required("revision", BigInteger),
        required("changed_us", BigInteger),
        Column("expectation", Text),
    )
    create(
        "decision_audit",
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
        Index("decision_audit_by_scenario", "scenario", "id"),
    )
    create(
        "decision_budget",
        Column("name", key(320), primary_key=True),
        Column("period", key(16), primary_key=True),
        Column("limit_micros", BigInteger),
        required("spent_micros", BigInteger),
        required("held_micros", BigInteger),
        required("calls", BigInteger),
        required("blocked", Boolean),
        required("used_us", BigInteger),
    )
    create(
        "decision_reservation",
        Column("id", key(32), primary_key=True),
        required("budget", key(320)),
        required("period", key(16)),
        required("reserved_micros", BigInteger),
        required("cost_micros", BigInteger),
        required("settled", Boolean),
        Column("note", String(32)),
        Column("request_id", key(128)),
        Column("model", String(128)),
        Column("price", String(255)),
        required("created_us", BigInteger),
        Index("decision_reservation_pending", "settled", "id"),
    )
