"""The budget ledger's tables."""

from sqlalchemy import BigInteger, Boolean, Column, Index, String, Table

from decision.store.tables import key, metadata, required

MAX_BUDGET_NAME = 320
MAX_REQUEST_ID = 128
MAX_NOTE = 32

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
    Index("decision_reservation_pending", "settled", "id"),
)
